"""Finding the task: by prefix, job, name and namespace, on any node, and after restarts."""

import pytest

from harness import Authority, group, job, task, unique, wait_until
from harness.execs import command

pytestmark = pytest.mark.each_backend


def identify(cli, *target, variable="NOMAD_ALLOC_ID", **options):
    return cli.output("alloc", "exec", *target, "printenv", variable, **options).strip()


def refusal(cluster, *target):
    result = cluster.orch.run("alloc", "exec", *target, "true")
    assert result.returncode == 255
    return result.stderr


@pytest.mark.parametrize("length", [7, 8, 13, 36])
def test_a_prefix_finds_the_allocation(cli, alloc, length):
    assert identify(cli, alloc["ID"][:length]) == alloc["ID"]


@pytest.mark.orch_only("Nomad takes long to start 17 tasks; test_calls.py tests its prefixes")
def test_an_ambiguous_prefix_is_refused_or_offers_a_choice(cluster):
    crowd = job(TaskGroups=[group(Count=17)])  # two of them must share their first hex digit
    cluster.submit(crowd)
    digits = [alloc["ID"][0] for alloc in cluster.wait_for_allocs(crowd, count=17)]
    prefix = max(digits, key=digits.count)
    assert refusal(cluster, prefix)
    for words in ("exec", prefix, "printenv", "NOMAD_ALLOC_ID"), ("status", "-verbose", prefix):
        with cluster.orch.terminal("alloc", *words) as terminal:
            number, start = terminal.expect(rf"(\d+)  (\w+)  {crowd['ID']}\S+ in def").groups()
            terminal.expect("Which allocation")
            terminal.type(number + b"\r")
            terminal.expect(f"{start.decode()}-")


def test_job_finds_the_job_of_that_exact_name(cluster, cli, backend):
    name = unique("web")
    cluster.run_job(job(backend.task(), name=f"{name}-canary"))
    alloc = cluster.run_job(job(backend.task(), name=name))
    assert identify(cli, "-job", name) == alloc["ID"]


def test_job_passes_over_allocations_that_were_replaced(cluster, backend):
    name = unique("web")
    old = cluster.run_job(job(backend.task(), name=name))
    changed = job(backend.task(Env={"VERSION": "2"}), name=name)
    cluster.submit(changed)
    assert cluster.wait_for_allocs(changed, status="complete")[0]["ID"] == old["ID"]
    new, = cluster.wait_for_allocs(changed)
    assert {identify(cluster.orch, "-job", name) for _ in range(5)} == {new["ID"]}


def test_job_and_task_find_the_group_that_has_the_task(cluster, backend):
    both = job(TaskGroups=[group(backend.task("web"), name="front"),
                           group(backend.task("db"), name="back")])
    cluster.submit(both)
    cluster.wait_for_allocs(both, count=2)
    for name in "web", "db":
        target = "-job", "-task", name, both["ID"]
        assert identify(cluster.orch, *target, variable="NOMAD_TASK_NAME") == name


def test_an_unknown_job_is_named(cluster):
    assert "no-such-job" in refusal(cluster, "-job", "no-such-job")


def test_task_picks_one_of_several(cluster, cli, backend):
    alloc = cluster.run_job(job(backend.task("web"), backend.task("sidecar")))
    for name in "web", "sidecar":
        assert identify(cli, "-task", name, alloc["ID"], variable="NOMAD_TASK_NAME") == name


def test_several_tasks_are_listed_when_none_is_picked(cluster):
    message = refusal(cluster, cluster.run_job(job(task("web"), task("sidecar")))["ID"])
    assert "web" in message and "sidecar" in message


def test_the_namespace_tells_jobs_of_one_name_apart(cluster, cli, backend):
    name, namespace = unique("web"), cluster.namespace()
    here = cluster.run_job(job(backend.task(), name=name))
    there = cluster.run_job(job(backend.task(), name=name, Namespace=namespace))
    assert identify(cli, "-job", name) == here["ID"]
    assert identify(cli, "-namespace", namespace, "-job", name) == there["ID"]
    assert identify(cli, "-namespace", namespace, there["ID"][:8]) == there["ID"]
    assert identify(cli, "-job", name, env={"NOMAD_NAMESPACE": namespace}) == there["ID"]


def test_the_servers_own_region_may_be_named(cluster, cli, alloc):
    assert identify(cli, "-region", cluster.region, alloc["ID"]) == alloc["ID"]


@pytest.mark.orch_only("Nomad routes an exec to its own nodes")
def test_each_exec_runs_on_its_allocations_node(new_cluster):
    cluster = new_cluster().start(nodes=2)
    everywhere = job(Type="system")
    cluster.submit(everywhere)
    data_dirs = {node.name: node.data_dir for node in cluster.nodes}
    for alloc in cluster.wait_for_allocs(everywhere, count=2):
        directory = identify(cluster.orch, alloc["ID"], variable="NOMAD_ALLOC_DIR")
        assert directory.startswith(f"{data_dirs[alloc['NodeName']]}/")


@pytest.mark.orch_only("it is about the links between orch's agents")
def test_certificates_made_by_nomad_serve(new_cluster, nomad, tmp_path):
    cluster = new_cluster(tls=Authority(tmp_path, nomad), acl=True, region="east").start()
    alloc = cluster.run_job(job())
    assert identify(cluster.orch, alloc["ID"]) == alloc["ID"]
    assert identify(cluster.nomad, alloc["ID"]) == alloc["ID"]


@pytest.mark.parametrize("victim", ["server", "node"])
@pytest.mark.orch_only("test_shim_outages.py restarts the gateway and Nomad's agents")
def test_exec_reaches_the_same_task_after_an_agent_is_killed_and_restarted(new_cluster, victim):
    cluster = new_cluster(tls=True, acl=True).start()
    alloc = cluster.run_job(job(task(command=["sh", "-c", "echo $$ >>starts; exec sleep 600"])))

    def starts():
        return cluster.orch.run(*command(alloc, "cat", "starts")).stdout

    before = wait_until(starts, "the task to note its start")
    agent = getattr(cluster, victim)
    agent.kill()
    assert refusal(cluster, alloc["ID"])
    agent.start()
    assert wait_until(starts, "the node to link again") == before
