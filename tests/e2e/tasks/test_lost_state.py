"""A node loses no work and repeats none when its servers lose their state, or it is away."""

import contextlib
import json
import shutil
import signal
import subprocess
import time
import uuid

import pytest

from harness import ApiError, faketime, group, is_alive, job, task, unique, wait_until
from harness.csi import Storage, user
from harness.execs import read_line
from harness.processes import working_in
from harness.rpc import RpcError, RpcLink
from harness.sessions import open_session

QUICK_GRACE = 'server { heartbeat_grace = "200ms" }'


class Work:
    """A job that adds its PID to a ledger at each start, and runs until `finish` is called."""

    def __init__(self, cluster, kind="service", start=True, **group_fields):
        self.cluster = cluster
        self.ledger = cluster.directory / unique("ledger")
        self.gate = self.ledger.with_suffix(".gate")
        script = (f"echo $$ >> {self.ledger}; "
                  f"until [ -e {self.gate} ]; do sleep 0.05; done")
        self.job = job(Type=kind, TaskGroups=[group(
            task(command=("sh", "-c", script)), RestartPolicy={"Attempts": 0, "Mode": "fail"},
            **group_fields)])
        if start:
            cluster.submit(self.job)
            self.wait_for_start()

    def wait_for_start(self):
        self.id = self.cluster.wait_for_allocs(self.job)[0]["ID"]
        [self.pid] = wait_until(self.starts, "the task to start")
        self.folder = self.cluster.node.data_dir / "alloc" / self.id

    def starts(self):
        return [int(pid) for pid in self.ledger.read_text().split()] if self.ledger.exists() else []

    def finish(self):
        self.gate.touch()
        wait_until(lambda: not is_alive(self.pid), "the task to end")

    def wait_for(self, status):
        [alloc] = self.cluster.wait_for_allocs(self.job, status=status)
        assert alloc["ID"] == self.id
        return alloc

    def assert_ran_once(self, status):
        assert self.wait_for(status)["DesiredStatus"] == "run"
        assert len(self.cluster.allocs(self.job)) == 1 and self.starts() == [self.pid]
        assert is_alive(self.pid) == (status == "running")


def swap_state(cluster, keep_as, use=None):
    """Restarts the server on a copy of the state kept as `use`, or on none."""
    server = cluster.server
    server.stop()
    server.data_dir.rename(server.directory / keep_as)
    if use:
        shutil.copytree(server.directory / use, server.data_dir)
    cluster.start_server(server)


def unknown(api, node_id):
    return {each["ID"]: each for each in api.get(f"/v1/node/{node_id}")["UnknownAllocations"]}


def wait_until_node_follows(cluster):
    """A node that has started a new allocation has acted on its list. Returns the node's ID."""
    probe = job(task(command=("true",)), Type="batch")
    cluster.submit(probe)
    return cluster.wait_for_allocs(probe, status="complete")[0]["NodeID"]


def test_an_empty_server_destroys_nothing_and_the_right_state_carries_on(new_cluster):
    cluster = new_cluster().start(
        node_settings='client {\n gc_max_allocs = 2\n gc_interval = "50ms"\n}')
    service, batch = Work(cluster), Work(cluster, "batch")
    volume = {"Volume": {"Name": "data", "PluginID": "mkdir"}}
    cluster.api.put("/v1/volume/host/create", volume)

    swap_state(cluster, keep_as="right")
    wait_until_node_follows(cluster)
    batch.finish()
    node_id = wait_until_node_follows(cluster)
    wait_until(lambda: unknown(cluster.api, node_id)[batch.id]["ClientStatus"] == "complete")
    assert unknown(cluster.api, node_id).keys() == {service.id, batch.id}
    assert service.job["ID"] in cluster.orch.output("node", "status", node_id)
    assert "servers do not know" in cluster.orch.run("node", "status").stderr
    cluster.orch.output("node", "gc", node_id)
    with pytest.raises(ApiError, match="servers do not know"):
        cluster.api.put("/v1/volume/host/create", volume)
    assert is_alive(service.pid) and service.folder.exists() and batch.folder.exists()

    swap_state(cluster, keep_as="empty", use="right")
    batch.assert_ran_once("complete")
    service.assert_ran_once("running")
    assert not unknown(cluster.api, node_id).keys() & {service.id, batch.id}


def test_a_session_outlasts_an_empty_server(new_cluster):
    cluster = new_cluster().start()
    with open_session(cluster, cluster.run_job(job()), tty=False) as session:
        session.caller.send_signal(signal.SIGSTOP)
        swap_state(cluster, keep_as="right")
        wait_until_node_follows(cluster)
        swap_state(cluster, keep_as="empty", use="right")
        session.caller.send_signal(signal.SIGCONT)
        session.caller.stdin.write(b"this\n")
        session.caller.stdin.flush()
        assert "got this" in read_line(session.caller.stdout)


def test_only_a_management_token_purges_and_only_what_it_names(new_cluster):
    cluster = new_cluster(acl=True).start()
    first, second = Work(cluster), Work(cluster)
    swap_state(cluster, keep_as="lost")
    cluster.bootstrap()
    known = Work(cluster)
    node_id = known.wait_for("running")["NodeID"]
    token = cluster.token(rules='node { policy = "write" }')
    assert unknown(cluster.api.with_token(token), node_id)[first.id] == {
        "ID": first.id, "ClientStatus": "running"}

    purge = "node", "purge-unknown", node_id[:8]
    assert "Permission denied" in cluster.orch.run(*purge, first.id, token=token).stderr
    assert cluster.orch.run(*purge).returncode == 1
    route = f"/v1/node/{node_id}/unknown-allocation/{known.id}"
    assert cluster.api.request("DELETE", route).status == 404
    cluster.orch.output(*purge, first.id[:8])
    wait_until(lambda: not first.folder.exists(), "its files to go")
    assert not is_alive(first.pid) and is_alive(second.pid)
    cluster.orch.output("node", "purge-unknown", "-all", node_id)
    wait_until(lambda: not second.folder.exists(), "the other's files to go")
    assert unknown(cluster.api, node_id) == {}
    known.assert_ran_once("running")


def test_garbage_goes_from_a_node_that_was_away_and_an_older_backup_repeats_nothing(new_cluster):
    cluster = new_cluster().start()
    batch = Work(cluster, "batch")
    swap_state(cluster, keep_as="backup", use="backup")
    batch.finish()
    batch.wait_for("complete")
    newer = Work(cluster)

    cluster.node.stop()
    cluster.orch.output("system", "gc")
    cluster.server.restart()
    cluster.node.start()
    wait_until(lambda: not batch.folder.exists(), "its files to go")
    wait_until(lambda: "destroy-alloc" not in json.dumps(cluster.api.get("/v1/operator/snapshot")),
               "the order to be confirmed")

    cluster.node.restart()
    swap_state(cluster, keep_as="newer", use="backup")
    batch.assert_ran_once("complete")
    assert unknown(cluster.api, wait_until_node_follows(cluster)).keys() == {newer.id}
    assert is_alive(newer.pid)


@pytest.mark.parametrize("fate", ["running", "collected"])
def test_a_batch_that_a_backup_had_not_placed_yet_does_not_run_again(new_cluster, fate):
    cluster = new_cluster().start(nodes=0)
    batch = Work(cluster, "batch", start=False)
    cluster.submit(batch.job)
    swap_state(cluster, keep_as="backup", use="backup")
    cluster.add_node()
    batch.wait_for_start()
    if fate == "collected":
        batch.finish()
        batch.wait_for("complete")
        cluster.orch.output("system", "gc")
        wait_until(lambda: not batch.folder.exists(), "its files to go")

    swap_state(cluster, keep_as="newer", use="backup")
    wait_until_node_follows(cluster)
    batch.finish()
    [again] = cluster.wait_for_allocs(batch.job, status="complete")
    assert again["ID"] != batch.id and batch.starts() == [batch.pid]


def test_a_node_of_the_first_release_gets_a_list_only_with_all_that_it_has(new_cluster):
    cluster = new_cluster().start(nodes=0)
    node_id, ids = str(uuid.uuid4()), [str(uuid.uuid4()) for _ in range(33)]
    with RpcLink(cluster.server) as link:
        link.call("Node.Register", SecretID=node_id, Node={
            "ID": node_id, "Name": "old", "Datacenter": "dc1", "NodePool": "default",
            "Protocol": 4})
        for batch in ids[:32], ids[32:]:
            with pytest.raises(RpcError, match="waiting for the node's reports"):
                link.call("Node.GetClientAllocs")
            link.call("Node.UpdateAlloc", Alloc=[{"ID": each} for each in batch])
        assert link.call("Node.GetClientAllocs")["Allocs"] == dict.fromkeys(
            ids, {"DesiredStatus": "run", "ClientStatus": "running"})
        cluster.api.delete(f"/v1/node/{node_id}/unknown-allocation/{ids[0]}")
        assert link.call("Node.GetClientAllocs")["Allocs"].keys() == set(ids[1:])


def test_what_was_not_replaced_is_taken_back_after_a_long_absence(new_cluster):
    cluster = new_cluster().start(server_settings=QUICK_GRACE)
    network = [{"ReservedPorts": [{"Label": "main", "Value": 4321}]}]
    service, system = Work(cluster, Networks=network), Work(cluster, "system")
    batch, stopped = Work(cluster, "batch"), Work(cluster)
    cluster.node.stop()
    for work in service, system, batch, stopped:
        work.wait_for("lost")
    batch.finish()
    cluster.stop_job(stopped.job)
    rival = job(name="a-rival", TaskGroups=[group(Networks=network)])
    cluster.submit(rival)
    cluster.orch.output("system", "gc")

    cluster.node.start()
    batch.assert_ran_once("complete")
    wait_until(lambda: not is_alive(stopped.pid), "the stopped job's task to end")
    service.assert_ran_once("running")
    system.assert_ran_once("running")
    assert cluster.allocs(rival) == []


def test_the_first_node_back_does_not_take_the_work_of_the_others(new_cluster):
    cluster = new_cluster().start(server_settings=QUICK_GRACE)
    service = Work(cluster)
    other = cluster.add_node()
    other.stop()
    cluster.wait_for_node(other, "down")
    cluster.node.stop()
    service.wait_for("lost")
    other.start()
    wait_until_node_follows(cluster)
    cluster.node.start()
    service.assert_ran_once("running")


@pytest.mark.root
def test_a_csi_volume_stays_with_its_task_through_an_absence_and_an_empty_server(new_cluster):
    cluster = new_cluster().start(server_settings=QUICK_GRACE)
    storage = Storage(cluster).start()
    writer = user(storage.create())
    alloc = cluster.run_job(writer)
    cluster.node.stop()
    cluster.wait_for_allocs(writer, status="lost")
    cluster.node.start()
    cluster.wait_for_allocs(writer)

    swap_state(cluster, keep_as="right")
    cluster.node.restart()
    wait_until_node_follows(cluster)
    swap_state(cluster, keep_as="empty", use="right")
    wait_until_node_follows(cluster)
    [after] = cluster.allocs(writer)
    assert (after["ID"], after["ClientStatus"]) == (alloc["ID"], "running")
    assert after["TaskStates"]["main"]["StartedAt"] == alloc["TaskStates"]["main"]["StartedAt"]


@pytest.mark.full
def test_a_minutes_absence_changes_nothing_by_default(new_cluster):
    cluster = new_cluster().start()
    service, batch = Work(cluster), Work(cluster, "batch")
    cluster.add_node()
    cluster.node.stop()
    batch.finish()
    time.sleep(65)  # the absence
    cluster.node.start()
    batch.assert_ran_once("complete")
    service.assert_ran_once("running")


@pytest.mark.root
def test_a_state_that_could_not_be_saved_starts_nothing_and_is_saved_later(new_cluster):
    cluster = new_cluster().start()
    states = cluster.node.data_dir / "client/allocs"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", states], check=True)
    batch = Work(cluster, "batch")
    state = states / batch.id / "state.json"

    def saved_status():
        return json.loads(state.read_text())["Alloc"]["ClientStatus"]

    wait_until(lambda: saved_status() == "running")
    with contextlib.suppress(OSError):
        (states / "filler").write_bytes(bytes(1 << 20))
    batch.finish()
    batch.wait_for("complete")
    witness = cluster.directory / "started"
    refused = job(Type="batch", TaskGroups=[group(
        task(command=("touch", str(witness))), RestartPolicy={"Attempts": 0, "Mode": "fail"})])
    cluster.submit(refused)
    cluster.wait_for_allocs(refused, status="failed")
    assert saved_status() == "running" and not witness.exists()

    (states / "filler").unlink()
    wait_until(lambda: saved_status() == "complete", "the end to be saved")
    batch.assert_ran_once("complete")


def test_a_damaged_state_starts_nothing_twice(new_cluster):
    cluster = new_cluster().start()
    service, stopped = Work(cluster), Work(cluster)
    running, ended, traceless = (Work(cluster, "batch") for _ in range(3))
    pair = cluster.run_job(job(task("b"), task("a")))
    cluster.node.stop()
    ended.finish()
    traceless.finish()
    cluster.stop_job(stopped.job)
    states = cluster.node.data_dir / "client/allocs"
    [exit_file] = (states / traceless.id).glob("*/exit*")
    wait_until(lambda: not working_in(exit_file.parent), "the supervisor to end")
    shutil.rmtree(exit_file.parent)
    for path in states.glob("*/state.json"):
        path.write_text("{")

    cluster.node.start()
    ended.assert_ran_once("complete")
    assert "Outcome Unknown" in str(traceless.wait_for("failed")["TaskStates"])
    wait_until(lambda: not is_alive(stopped.pid), "the stopped job's task to end")
    running.finish()
    running.assert_ran_once("complete")
    service.assert_ran_once("running")
    for name in "ab":
        assert cluster.orch.output("alloc", "exec", "-task", name, pair["ID"],
                                   "printenv", "NOMAD_TASK_NAME") == f"{name}\n"
    assert cluster.api.get(f"/v1/allocation/{pair['ID']}")["TaskStates"] == pair["TaskStates"]
    assert cluster.api.get(f"/v1/job/{traceless.job['ID']}")["Status"] == "dead"
    traceless.assert_ran_once("failed")


def test_a_clock_that_jumps_forward_collects_nothing(new_cluster, tmp_path):
    offset = tmp_path / "offset"

    def set_clock(text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").replace(offset)

    set_clock("+0")
    cluster = new_cluster(acl=True)
    cluster.add_server(QUICK_GRACE, env=faketime.environment(offset))
    cluster.bootstrap()
    cluster.add_node()
    batch = Work(cluster, "batch")
    batch.finish()
    batch.wait_for("complete")
    token = cluster.create_token(cluster.policy('node { policy = "read" }'), ExpirationTTL="1h")
    token_route = f"/v1/acl/token/{token['AccessorID']}"

    set_clock("+400d")
    # Each change makes the leader judge the age of what it concerns.
    cluster.api.put(token_route, {
        "AccessorID": token["AccessorID"], "Name": "renamed", "Type": "client",
        "Policies": token["Policies"]})
    cluster.node.stop()
    cluster.wait_for_node(cluster.node, "down")
    cluster.node.start()
    wait_until_node_follows(cluster)
    assert max(each["SubmitTime"] for each in cluster.api.get("/v1/jobs")) > (
        time.time() + 86400) * 1e9
    set_clock("+0")

    assert cluster.api.with_token(token["SecretID"]).get("/v1/nodes")
    assert cluster.api.get(f"/v1/job/{batch.job['ID']}/evaluations")
    batch.assert_ran_once("complete")
    assert batch.folder.exists()
