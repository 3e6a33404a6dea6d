"""What a node takes: as much as fits, and nothing while it is drained or not eligible."""

import collections

import pytest

from harness import TIMEOUT, group, job, task, wait_until
from harness.rollouts import MS, changed, live, roll_out, service


def on_nodes(cluster, submitted):
    return collections.Counter(each["NodeName"] for each in live(cluster, submitted).values())


def reasons(cluster, submitted):
    def find():
        newest = max(cluster.api.get(f"/v1/job/{submitted['ID']}/evaluations"),
                     key=lambda each: each["CreateIndex"])
        return newest["FailedTGAllocs"]

    return wait_until(find, "the job to find no place")["group"]["ConstraintFiltered"]


@pytest.mark.parametrize("program", ["orch", "nomad"])
@pytest.mark.full
def test_a_drain_moves_services_in_turn_and_system_jobs_last(new_cluster, nomad, program):
    cluster = new_cluster().start()
    cli, node_id = getattr(cluster, program), cluster.wait_for_node(cluster.node)["ID"]
    web, system = service(2, {"MinHealthyTime": 300 * MS}), job(Type="system")
    old = roll_out(cluster, web)
    shipper = cluster.run_job(system)
    cluster.add_node()
    cli.output("node", "drain", "-enable", node_id)
    assert on_nodes(cluster, web) == {"node2": 2} and on_nodes(cluster, system) == {"node2": 1}
    first, second = sorted(each["CreateTime"] for each in live(cluster, web).values())
    assert second - first >= 300 * MS
    ended = {each["ID"]: each["ModifyIndex"] for each in cluster.api.get("/v1/allocations")}
    assert max(ended[key] for key in old) < ended[shipper["ID"]]

    cluster.node.restart()
    cluster.server.restart()
    assert "ineligible" in cli.output("node", "status", node_id)
    assert cluster.run_job(job())["NodeName"] == "node2"
    cli.output("node", "eligibility", "-enable", node_id)
    wait_until(lambda: on_nodes(cluster, system) == {"node1": 1, "node2": 1}, "the system job")


def test_what_has_no_other_place_runs_until_the_deadline(new_cluster):
    cluster = new_cluster().start()
    node_id = cluster.wait_for_node(cluster.node)["ID"]
    web, batch, system = service(1), job(Type="batch"), job(Type="system")
    running = [cluster.run_job(each)["ID"] for each in (web, batch, system)]
    cluster.orch.output("node", "drain", "-enable", "-no-deadline", "-detach", node_id)
    assert reasons(cluster, web) == {"not eligible": 1}
    assert [key for each in (web, batch, system) for key in live(cluster, each)] == running
    refused = cluster.orch.run("node", "eligibility", "-enable", node_id)
    assert refused.returncode == 1 and "while it is draining" in refused.stderr

    output = cluster.orch.output(
        "node", "drain", "-enable", "-deadline", "200ms", "-ignore-system", node_id)
    assert output.count("is leaving") == 2 and output.endswith('"node1" is drained\n')
    assert [key for each in (web, batch, system) for key in live(cluster, each)] == running[2:]
    cluster.orch.output("node", "drain", "-disable", node_id)
    for each in web, batch:
        cluster.wait_for_allocs(each)


def test_a_job_is_placed_only_where_it_fits_and_nothing_is_stopped_for_that(new_cluster):
    def asking(memory, cpu=100, command=("sleep", "3600")):
        return [task(command=command, Resources={"MemoryMB": memory, "CPU": cpu})]

    cluster = new_cluster().start(
        node_settings="client { memory_total_mb = 1000, cpu_total_compute = 1000 }")
    web = service(2, Tasks=asking(500))
    roll_out(cluster, web)
    hungry, greedy = job(*asking(400)), job(*asking(0, cpu=900))
    cluster.submit(hungry)
    cluster.submit(greedy)
    assert reasons(cluster, hungry) == {"too little free memory": 1}
    assert reasons(cluster, greedy) == {"too little free CPU": 1}

    cluster.node.settings.append("client { memory_total_mb = 600 }\n")
    cluster.node.restart()
    running = roll_out(cluster, changed(web, None, Tasks=asking(500, command=("sleep", "3601"))))
    cluster.submit(changed(web, None, Tasks=asking(501)))
    assert reasons(cluster, web) == {"too little free memory": 1}
    assert live(cluster, web).keys() == running.keys() and not cluster.allocs(hungry)
    cluster.stop_job(web)
    cluster.wait_for_allocs(hungry)


def test_a_sysbatch_job_runs_once_on_each_node(new_cluster, tmp_path):
    cluster = new_cluster().start()
    script = f"echo ${{node.unique.name}} >> {tmp_path}/ran"
    once = job(TaskGroups=[group(task(command=("sh", "-c", script)))], Type="sysbatch")
    cluster.submit(once)
    cluster.wait_for_allocs(once, 1, "complete")
    cluster.add_node()
    cluster.wait_for_allocs(once, 2, "complete")
    assert (tmp_path / "ran").read_text() == "node1\nnode2\n"
    assert cluster.api.get(f"/v1/job/{once['ID']}")["Status"] == "dead"


@pytest.mark.full
def test_a_drain_moves_copies_that_are_not_healthy_and_can_be_called_off(new_cluster):
    cluster = new_cluster().start()
    node_id = cluster.wait_for_node(cluster.node)["ID"]
    check = {"Type": "script", "Command": "false", "Interval": 1000 * MS, "Timeout": 1000 * MS}
    web = service(2, Services=[{"Name": "web", "TaskName": "main", "Checks": [check]}])
    cluster.submit(web)
    cluster.wait_for_allocs(web, 2)
    once = job(Type="sysbatch")
    working = cluster.run_job(once)
    cluster.add_node()
    with cluster.orch.spawn("node", "drain", "-enable", node_id) as waiting:
        wait_until(lambda: on_nodes(cluster, web) == {"node2": 2}, "the copies to move")
        cluster.wait_for_allocs(web, 2, "complete")
        assert working["ID"] in live(cluster, once)
        cluster.orch.output("node", "drain", "-disable", node_id)
        assert b"called off" in waiting.communicate(timeout=TIMEOUT)[1] and waiting.returncode == 1
