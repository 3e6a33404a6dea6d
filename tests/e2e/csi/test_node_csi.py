"""What a node does for CSI by itself: a plugin's task, and mounts while others are away."""

import subprocess
import sys

import pytest

from harness import jobs, wait_until
from harness.csi import Storage, user
from harness.drivers import EXEC

pytestmark = pytest.mark.root

NO_RESCHEDULING = {"Attempts": 0, "Unlimited": False}


def plugin_job(make_task, kind, command=("sleep", "3600"), **fields):
    plugin = {"ID": jobs.unique("plugin"), "Type": kind, "HealthTimeout": 10**9}
    main = make_task(command=command, CSIPluginConfig=plugin, **fields)
    return jobs.job(TaskGroups=[jobs.group(main, ReschedulePolicy=NO_RESCHEDULING)])


def events(cluster, job):
    return [event["DisplayMessage"] for alloc in cluster.allocs(job)
            for state in (alloc.get("TaskStates") or {}).values() for event in state["Events"]]


def wait_for_event(cluster, job, text):
    wait_until(lambda: any(text in each for each in events(cluster, job)), f"the event {text!r}")


def test_a_plugin_that_cannot_work_fails_and_says_why(cluster):
    listens_in_silence = (sys.executable, "-c", """if True:
        import os, socket
        assert os.environ["CSI_ENDPOINT"] == "unix:///csi/csi.sock"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("/csi/csi.sock")
        listener.listen()
        connection, _ = listener.accept()
        os._exit(42 if connection.recv(3) == b"PRI" else 1)
    """)
    isolated = plugin_job(EXEC.task, "controller", listens_in_silence)
    isolated["TaskGroups"][0]["Tasks"][0]["CSIPluginConfig"]["HealthTimeout"] = 30 * 10**9
    isolated["TaskGroups"][0]["RestartPolicy"] = {"Attempts": 0, "Mode": "fail"}
    cases = {
        "health_timeout of 1s: it has made no socket": plugin_job(jobs.task, "monolith"),
        'driver "exec" cannot run a CSI node plugin': plugin_job(EXEC.task, "node"),
        "must run as the agent's user": plugin_job(jobs.task, "controller", User="nobody"),
        "Exit Code: 42": isolated,
    }
    for job in cases.values():
        cluster.submit(job)
    for text, job in cases.items():
        [alloc] = cluster.wait_for_allocs(job, status="failed")
        wait_for_event(cluster, job, text)
        folder = cluster.node.data_dir / "client/csi/plugins" / alloc["ID"]
        wait_until(lambda: not folder.exists(), "its socket's folder to go")


def test_garbage_collection_removes_nothing_through_a_bind_mount(cluster):
    volume = cluster.directory / jobs.unique("volume")
    volume.mkdir()
    (volume / "data").touch()
    job = jobs.job(jobs.task(command=("true",)), Type="batch")
    cluster.submit(job)
    [alloc] = cluster.wait_for_allocs(job, status="complete")
    local = cluster.node.data_dir / "alloc" / alloc["ID"] / "main/local"
    subprocess.run(["mount", "--bind", volume, local], check=True)
    try:
        cluster.api.request("GET", f"/v1/client/allocation/{alloc['ID']}/gc")
    finally:
        subprocess.run(["umount", local], check=True)
    assert not local.with_name("secrets").exists()
    assert (volume / "data").exists()


@pytest.mark.full
def test_a_node_waits_for_its_plugin_and_servers_and_disturbs_no_task(new_cluster):
    cluster = new_cluster().start(nodes=0)
    node = cluster.add_node(name="a-data-directory-too-long-for-the-address-of-a-socket")
    storage = Storage(cluster).start()
    volume, other = storage.create(), storage.create()
    running = user(volume, "echo started >>/data/starts")
    cluster.run_job(running)
    storage.wait_for_file(volume, "starts")

    # Neither the agent's stop nor an allocation's waits for a mount that keeps failing.
    waiting = user(other)
    with storage.fail("NodeStageVolume", "UNAVAILABLE") as fault:
        cluster.submit(waiting)
        wait_until(lambda: len(fault.hits()) > 1, "a second try")
        wait_for_event(cluster, waiting, "NodeStageVolume")
        assert sum("NodeStageVolume" in each for each in events(cluster, waiting)) == 1
        node.restart()
        cluster.stop_job(waiting)
        cluster.wait_for_allocs(waiting, status="complete")
    storage.wait_until_released(other)

    cluster.stop_job(storage.jobs[0])
    cluster.wait_for_allocs(storage.jobs[0], status="complete")
    cluster.server.stop()
    node.restart()
    node.restart()
    cluster.start_server(cluster.server)
    wait_for_event(cluster, running, "is not running on the node")
    assert cluster.allocs(running)[0]["TaskStates"]["main"]["State"] == "running"
    assert storage.path(volume, "starts").read_text() == "started\n"

    cluster.stop_job(running)
    cluster.wait_for_allocs(running, status="complete")
    node.restart()
    assert len(storage.holdings(volume)[1]) == 2
    cluster.submit(storage.jobs[0])
    storage.wait_until_released(volume)
    root = node.data_dir / "client/csi"
    assert [*root.glob("mounts/*"), *root.glob("*/*/per-alloc/*"),
            *root.glob("*/*/staging/*/*")] == []
    assert storage.path(volume, "starts").exists()
