"""Signal, restart, stats and garbage collection, and what an allocation holds."""

import concurrent.futures
import re
import uuid
from pathlib import Path

import pytest

from harness import Cluster, group, job, task, wait_until
from harness.etcd import Etcd
from harness.execs import MIB, command, wait_for_end

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}
LISTENER = "trap 'echo got' USR1; echo up; while :; do sleep 0.05; done"


def shell(text, name="main", **fields):
    return task(name, ("sh", "-c", text), RestartPolicy=NO_RESTARTS, **fields)


def route(alloc, action):
    return f"/v1/client/allocation/{alloc['ID']}/{action}"


def folder(cluster, alloc):
    return cluster.node.data_dir / "alloc" / alloc["ID"]


def wait_for_output(cluster, alloc, text, name="main"):
    log = folder(cluster, alloc) / f"alloc/logs/{name}.stdout.0"
    wait_until(lambda: log.exists() and log.read_text() == text, f"{name} to print {text!r}")


def states(cluster, alloc):
    return cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]


def wait_for_state(cluster, alloc, state, restarts, name="main"):
    def reached():
        now = states(cluster, alloc)[name]
        return (now["State"], now["Restarts"]) == (state, restarts)

    wait_until(reached, f"{name} to be {state} after {restarts} restarts")


def run_batch(cluster, text="true"):
    batch = job(shell(text), Type="batch")
    cluster.submit(batch)
    return cluster.wait_for_allocs(batch, status="complete")[0]


def test_a_signal_reaches_one_task_or_all(cluster, cli):
    alloc = cluster.run_job(job(shell(LISTENER), shell(LISTENER, "other")))
    for name in ("main", "other"):
        wait_for_output(cluster, alloc, "up\n", name)
    cli.output("alloc", "signal", "-s", "SIGUSR1", "-task", "main", alloc["ID"][:8])
    wait_for_output(cluster, alloc, "up\ngot\n")
    wait_for_output(cluster, alloc, "up\n", "other")
    cli.output("alloc", "signal", "-s", "usr1", alloc["ID"])
    wait_for_output(cluster, alloc, "up\ngot\ngot\n")
    wait_for_output(cluster, alloc, "up\ngot\n", "other")


@pytest.mark.parametrize("action, body, message", [
    ("signal", {"Signal": "SIGNOPE"}, 'unknown signal "SIGNOPE"'),
    ("signal", {}, "missing Signal"),
    ("signal", {"Signal": "KILL", "Task": "nope"}, 'unknown task name "nope"'),
    ("signal", {"Signal": "KILL", "Task": 1}, "Task: must be a string"),
    ("restart", {"TaskName": "nope"}, 'unknown task name "nope"'),
    ("restart", {"Task": "nope"}, 'unknown task name "nope"'),
    ("restart", {"TaskName": ["main"]}, "TaskName: must be a string"),
    ("restart", {"TaskName": "main", "AllTasks": True}, "AllTasks cannot go with"),
])
def test_a_faulty_order_is_refused(cluster, alloc, action, body, message):
    response = cluster.api.request("PUT", route(alloc, action), body)
    assert response.status == 400 and message in response.text


def test_a_restart_is_in_place_and_uses_no_attempt(cluster, cli):
    alloc = cluster.run_job(job(shell("exec sleep 3600"), shell("exec sleep 3600", "other")))
    cli.output("alloc", "restart", "-task", "main", alloc["ID"])
    wait_for_state(cluster, alloc, "running", 1)
    assert states(cluster, alloc)["other"]["Restarts"] == 0
    cli.output("alloc", "restart", alloc["ID"])
    wait_for_state(cluster, alloc, "running", 2)
    wait_for_state(cluster, alloc, "running", 1, "other")


def test_a_restart_of_all_tasks_runs_completed_ones_again(cluster):
    alloc = cluster.run_job(job(task(), shell("echo ran", "once"), Type="batch"))
    wait_for_state(cluster, alloc, "dead", 0, "once")
    refused = cluster.orch.run("alloc", "restart", alloc["ID"], "once")
    assert 'task "once" is not running' in refused.stderr
    cluster.orch.output("alloc", "restart", "-all-tasks", alloc["ID"])
    wait_for_output(cluster, alloc, "ran\nran\n", "once")
    wait_for_state(cluster, alloc, "running", 1)


def test_stats_cover_each_tasks_processes_and_their_sum(cluster):
    hog = "held = b'x' * (40 << 20)\nprint('up', flush=True)\nwhile True: pass"
    alloc = cluster.run_job(job(shell(f'timeout 30 /usr/bin/python3 -c "{hog}"; true'),
                                task("idle")))
    wait_for_output(cluster, alloc, "up\n")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answers = list(pool.map(cluster.api.get, [route(alloc, "stats")] * 4))
    for stats in answers:
        rss = {name: each["ResourceUsage"]["MemoryStats"]["RSS"]
               for name, each in stats["Tasks"].items()}
        assert rss["main"] > 40 * MIB > rss["idle"]
        assert stats["ResourceUsage"]["MemoryStats"]["RSS"] == sum(rss.values())
    wait_until(
        lambda: cluster.api.get(route(alloc, "stats"))["ResourceUsage"]["CpuStats"]["Percent"])
    picked = cluster.orch.json("alloc", "stats", "-json", alloc["ID"], "idle")
    assert list(picked["Tasks"]) == ["idle"]


def test_status_shows_usage(cli, alloc):
    for shown in (cli.run("alloc", "status", alloc["ID"]),
                  cli.run("node", "status", alloc["NodeID"])):
        assert (shown.returncode, shown.stderr) == (0, "")
        assert re.search(r"\d [KMG]iB", shown.stdout)


def test_only_a_finished_allocation_is_collected(cluster, alloc):
    first, second = run_batch(cluster), run_batch(cluster)
    assert "has not finished" in cluster.orch.run("alloc", "gc", alloc["ID"]).stderr
    for _ in range(2):
        cluster.orch.output("alloc", "gc", first["ID"])
    assert not folder(cluster, first).exists() and folder(cluster, second).exists()
    assert cluster.api.request("GET", route(first, "stats")).status == 410
    cluster.orch.output("node", "gc", alloc["NodeID"][:8])
    assert not folder(cluster, second).exists() and folder(cluster, alloc).exists()


def test_system_gc_forgets_only_what_is_dead(cluster, cli, alloc):
    done = run_batch(cluster)
    waiting = job(Type="batch", Datacenters=["nowhere"])
    cluster.submit(waiting)
    cli.output("system", "gc")
    assert cluster.api.request("GET", f"/v1/job/{done['JobID']}").status == 404
    assert cluster.api.request("GET", f"/v1/allocation/{done['ID']}").status == 404
    wait_until(lambda: not folder(cluster, done).exists())
    assert cluster.api.get(f"/v1/job/{waiting['ID']}") and states(cluster, alloc)


@pytest.mark.parametrize("site, status", [
    ("cross-site", 403), ("same-site", 403), ("same-origin", 200), ("none", 200)])
def test_another_sites_page_cannot_collect(cluster, site, status):
    done, headers = run_batch(cluster), {"Sec-Fetch-Site": site}
    for path in (route(done, "gc"), f"/v1/client/gc?node_id={done['NodeID']}"):
        assert cluster.api.request("GET", path, headers=headers).status == status
    assert folder(cluster, done).exists() == (status == 403)
    assert cluster.api.request("GET", "/v1/jobs", headers=headers).status == 200


def test_what_is_missing_or_down_gets_its_own_error(new_cluster):
    cluster = new_cluster().start(server_settings='server { heartbeat_grace = "500ms" }')
    done = run_batch(cluster)
    cluster.node.stop()
    cluster.wait_for_node(cluster.node, "down")
    for path, status, message in [
            ("/v1/client/stats", 400, "missing NodeID"),
            (f"/v1/client/gc?node_id={uuid.uuid4()}", 404, "node not found"),
            (route({"ID": uuid.uuid4()}, "stats"), 404, "Unknown allocation"),
            (route(done, "gc"), 503, "node1 is down"),
            (f"/v1/client/stats?node_id={done['NodeID']}", 503, "node1 is down")]:
        response = cluster.api.request("GET", path)
        assert response.status == status and message in response.text


def test_a_node_collects_the_oldest_past_its_count(new_cluster):
    cluster = new_cluster().start(node_settings="""client {
        gc_interval = "20ms", gc_max_allocs = 2
        gc_disk_usage_threshold = 100, gc_inode_usage_threshold = 100
    }""")
    running, old, new = cluster.run_job(job()), run_batch(cluster), run_batch(cluster)
    wait_until(lambda: not folder(cluster, old).exists())
    assert folder(cluster, running).exists() and folder(cluster, new).exists()


def test_what_is_collected_with_no_server_is_reported_and_not_run_again(new_cluster, tmp_path):
    cluster = new_cluster().start(
        node_settings='client { gc_interval = "20ms", gc_disk_usage_threshold = 0 }')
    batch = job(shell(f"cd {tmp_path}; echo >>runs; until [ -e go ]; do sleep 0.02; done"),
                Type="batch")
    alloc = cluster.run_job(batch)
    cluster.server.stop()
    (tmp_path / "go").touch()
    wait_until(lambda: not folder(cluster, alloc).exists())
    cluster.node.restart()
    cluster.start_server(cluster.server)
    assert cluster.wait_for_allocs(batch, status="complete")[0]["ID"] == alloc["ID"]
    run_batch(cluster)
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_killed_agent_recovers_with_no_server(new_cluster, tmp_path):
    cluster = new_cluster().start()
    text = f"cd {tmp_path}; echo $PPID >>pids; until [ -e go ]; do sleep 0.02; done; echo bye"
    once_more = {"Attempts": 1, "Delay": 10**6, "Interval": 3600 * 10**9, "Mode": "fail"}
    batch = job(task(command=("sh", "-c", text + "; exit 7"), RestartPolicy=once_more),
                Type="batch")
    alloc = cluster.run_job(batch)
    supervisor = int(wait_until(
        lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text()))
    cluster.server.stop()
    cluster.node.kill()
    (tmp_path / "go").touch()
    wait_for_end(supervisor)
    cluster.node.start()
    wait_for_output(cluster, alloc, "bye\nbye\n")
    cluster.start_server(cluster.server)
    failed, = cluster.wait_for_allocs(batch, status="failed")
    events = failed["TaskStates"]["main"]["Events"]
    assert [each["ExitCode"] for each in events if each["Type"] == "Terminated"] == [7, 7]


def test_a_task_is_told_its_ports_and_limits(cluster):
    ports = [{"DynamicPorts": [{"Label": "web-ui"}]}]
    limited = task(Resources={"CPU": 120, "MemoryMB": 64})
    alloc = cluster.run_job(job(TaskGroups=[group(limited, Networks=ports)]))
    lines = cluster.orch.output(*command(alloc, "env")).splitlines()
    env = dict(line.split("=", 1) for line in lines)
    assert (env["NOMAD_CPU_LIMIT"], env["NOMAD_MEMORY_LIMIT"]) == ("120", "64")
    assert int(env["NOMAD_PORT_web_ui"]) == int(env["NOMAD_HOST_PORT_web_ui"]) > 0
    assert env["NOMAD_ADDR_web_ui"] == f"{env['NOMAD_IP_web_ui']}:{env['NOMAD_PORT_web_ui']}"


@pytest.fixture(scope="module")
def regions():
    """West's node is linked to its second server, and east knows only the first."""
    with Etcd() as etcd, Cluster(tls=True, acl=True, region="west") as west, \
            Cluster(tls=west.authority, acl=True, region="east") as east:
        west.add_server(etcd.settings("/west/"))
        east.start(0, west.as_remote_region())
        west.add_server(etcd.settings("/west/"))
        west.bootstrap()
        west.add_node(servers=west.servers[1:])
        yield west, {"holder": west.servers[1], "peer": west.server, "region": east.server}


@pytest.mark.parametrize("entry", ["holder", "peer", "region"])
@pytest.mark.full
def test_each_call_needs_its_right_wherever_it_enters(regions, entry):
    west, servers = regions
    rights = {name: west.token(name) for name in ("read-job", "alloc-lifecycle", "submit-job")}
    for level in ("read", "write"):
        rights[level] = west.token(rules=f'node {{ policy = "{level}" }}')
    rights["management"] = west.management_token
    alloc, done = west.run_job(job(shell(LISTENER))), run_batch(west)
    wait_for_output(west, alloc, "up\n")

    def call(method, path, allowed, refused, body=None):
        def send(right):
            return servers[entry].api.with_token(rights[right]).request(
                method, path, body, region="west", node_id=alloc["NodeID"])

        assert send(refused).status == 403
        response = send(allowed)
        assert response.status == 200, response.text
        return response.json()

    assert "main" in call("GET", route(alloc, "stats"), "read-job", "alloc-lifecycle")["Tasks"]
    assert call("GET", "/v1/client/stats", "read", "read-job")["Memory"]["Used"] > 0
    call("PUT", route(alloc, "signal"), "alloc-lifecycle", "read-job", {"Signal": "SIGUSR1"})
    wait_for_output(west, alloc, "up\ngot\n")
    call("PUT", route(alloc, "restart"), "alloc-lifecycle", "read-job", {})
    wait_for_output(west, alloc, "up\ngot\nup\n")
    call("GET", route(done, "gc"), "submit-job", "read-job")
    assert not folder(west, done).exists()
    done = run_batch(west)
    call("GET", "/v1/client/gc", "write", "read")
    assert not folder(west, done).exists()
    call("PUT", "/v1/system/gc", "management", "write")
    wait_until(lambda: west.api.request("GET", f"/v1/job/{done['JobID']}").status == 404)
    west.api.delete(f"/v1/job/{alloc['JobID']}")


def test_a_private_network_is_never_swapped_for_the_hosts(cluster, tmp_path):
    private = group(shell(f"touch {tmp_path}/ran"), Networks=[{"Mode": "none"}])
    batch = job(Type="batch", TaskGroups=[private])
    cluster.submit(batch)
    failed, = cluster.wait_for_allocs(batch, status="failed")
    messages = [each["DisplayMessage"] for each in failed["TaskStates"]["main"]["Events"]]
    assert 'driver "raw_exec" of task "main" does not support network mode "none"' in messages
    assert not (tmp_path / "ran").exists()


@pytest.mark.root
def test_a_private_network_lasts_as_long_as_its_allocation(new_cluster):
    cluster = new_cluster().start()
    tasks = [task(name, Driver="exec") for name in ("main", "other")]
    service = job(TaskGroups=[group(*tasks, Networks=[{"Mode": "none"}])])
    alloc = cluster.run_job(service)

    def network(name):
        return cluster.orch.output(
            "alloc", "exec", "-task", name, alloc["ID"], "readlink", "/proc/self/ns/net").strip()

    first = network("main")
    assert first == network("other") != str(Path("/proc/self/ns/net").readlink())
    cluster.node.kill()
    cluster.node.start()
    wait_until(lambda: cluster.api.request("PUT", route(alloc, "restart"), {}).status == 200)
    wait_for_state(cluster, alloc, "running", 1)
    assert network("main") == first
    cluster.stop_job(service)
    cluster.wait_for_allocs(service, status="complete")
    assert alloc["ID"] not in Path("/proc/self/mountinfo").read_text()
