"""Reading a task's output, from orch's nodes and from Nomad's."""

import base64
import contextlib
import http.client
import json
import os
import pathlib
import re

import pytest

from harness import TIMEOUT, Cluster, job, task, wait_until
from harness.etcd import Etcd
from harness.execs import MIB, read_line
from harness.nomad_front import REGION, NomadFront

UNKNOWN_ID = "11111111-2222-3333-4444-555555555555"
GATE = "until [ -e go ]; do sleep 0.05; done"
TALK = "seq 20000; echo oops >&2; sleep 3600"


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def shell(script, **fields):
    return job(task(command=("sh", "-c", script), **fields))


def read(api, alloc, **query):
    query = {"task": "main", "type": "stdout", "plain": "true", **query}
    return api.request("GET", f"/v1/client/fs/logs/{alloc['ID']}", **query)


@contextlib.contextmanager
def following(api, alloc, query=""):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", api.port)) as connection:
        connection.sock = api.connect()
        connection.request(
            "GET", f"/v1/client/fs/logs/{alloc['ID']}?task=main&type=stdout&follow=true&{query}",
            headers={"X-Nomad-Token": api.token})
        with connection.getresponse() as reply:
            assert reply.status == 200
            yield reply


def run_talker(cluster):
    alloc = cluster.run_job(shell(TALK))
    wait_until(lambda: read(cluster.api, alloc, type="stderr").text == "oops\n"
               and read(cluster.api, alloc).text.endswith("\n20000\n"))
    return alloc


def in_task(cluster, alloc, script):
    return cluster.orch.output("alloc", "exec", alloc["ID"], "sh", "-c", script).strip()


def log_folder(cluster, alloc):
    return pathlib.Path(in_task(cluster, alloc, "echo $NOMAD_ALLOC_DIR/logs"))


@pytest.fixture(scope="module")
def shared_talker(shared_cluster):
    return run_talker(shared_cluster)


@pytest.fixture
def talker(cluster, shared_talker):
    return shared_talker


def test_both_clis_print_each_stream(cli, talker):
    assert cli.run("alloc", "logs", talker["ID"][:8]).stdout == numbers(1, 20000)
    assert cli.run("alloc", "logs", "-stderr", "-job", talker["JobID"]).stdout == "oops\n"
    for flags in (("-n", "3"), ("-c", "18")):
        tail = cli.run("alloc", "logs", "-tail", *flags, talker["ID"])
        assert tail.stdout == numbers(19998, 20000)


@pytest.mark.parametrize("lines", [0, 1, 9000, 30000])
def test_tail_counts_lines_exactly(cluster, talker, lines):
    tail = cluster.orch.run("alloc", "logs", "-n", str(lines), talker["ID"])
    assert (tail.returncode, tail.stdout) == (0, numbers(max(1, 20001 - lines), 20000))


def test_frames_name_their_place_and_heartbeats_follow(cluster, talker):
    with following(cluster.api, talker, "origin=end&offset=6") as reply:
        assert json.loads(reply.read1()) == {
            "Data": base64.b64encode(b"20000\n").decode(), "File": "alloc/logs/main.stdout.0",
            "Offset": len(numbers(1, 20000))}
        assert reply.read1() == b"{}"


def test_it_takes_read_logs_or_read_fs(cluster, talker):
    for capability in ("read-logs", "read-fs"):
        result = cluster.orch.run("alloc", "logs", "-stderr", talker["ID"], "main",
                                  token=cluster.token(capability))
        assert result.stdout == "oops\n"
    for token in ("", cluster.token("read-job", "alloc-exec")):
        reply = read(cluster.api.with_token(token), talker)
        assert (reply.status, reply.text) == (403, "Permission denied")


@pytest.mark.parametrize("loss", ["token", "policy", "expiry"])
def test_following_ends_with_the_right_to_it(cluster, talker, loss):
    policy = cluster.policy('namespace "default" { capabilities = ["read-logs"] }')
    token = cluster.create_token(policy, **({"ExpirationTTL": "2s"} if loss == "expiry" else {}))
    with following(cluster.api.with_token(token["SecretID"]), talker, "plain=true") as reply:
        if loss != "expiry":
            name = policy if loss == "policy" else token["AccessorID"]
            cluster.api.delete(f"/v1/acl/{loss}/{name}")
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


@pytest.mark.parametrize("query, complaint", [
    ({"task": ""}, "must provide task name"), ({"task": "../main"}, "unknown task name"),
    ({"type": "stdin"}, "log type"), ({"origin": "middle"}, "origin must be"),
    ({"offset": "-1"}, "offset must be")])
def test_a_faulty_request_is_told_why(cluster, talker, query, complaint):
    reply = read(cluster.api, talker, **query)
    assert reply.status == 400 and complaint in reply.text


def test_an_unknown_allocation_is_not_found(cluster):
    assert read(cluster.api, {"ID": UNKNOWN_ID}).status == 404


def test_following_crosses_rotations_and_a_restart_and_ends_with_the_task(cluster):
    script = f"[ -e ran ] && exec echo again; touch ran; echo first; {GATE}; seq 500000; exit 1"
    batch = {**shell(script, LogConfig={"MaxFiles": 9, "MaxFileSizeMB": 1}), "Type": "batch"}
    batch["TaskGroups"][0]["RestartPolicy"] = {"Attempts": 1, "Delay": 10**7, "Mode": "fail"}
    alloc = cluster.run_job(batch)
    logs = log_folder(cluster, alloc)
    with cluster.orch.spawn("alloc", "logs", "-f", alloc["ID"]) as follower:
        assert "first" in str(read_line(follower.stdout))
        (logs.parent.parent / "main/go").touch()
        rest, _ = follower.communicate(timeout=TIMEOUT)
    assert (follower.returncode, rest.decode()) == (0, numbers(1, 500000) + "again\n")
    assert (logs / "main.stdout.3").exists()
    assert read(cluster.api, alloc, offset=MIB + 6).body == rest[MIB:]
    assert read(cluster.api, alloc, origin="end", offset=2 * MIB).body == rest[-2 * MIB:]


@pytest.mark.full
def test_a_reader_that_rotation_overtakes_is_told_how_much_and_holds_nothing_up(cluster):
    script = f"{GATE}; head -c {64 * MIB} /dev/zero; echo done >&2; sleep 3600"
    alloc = cluster.run_job(shell(script, LogConfig={"MaxFiles": 2, "MaxFileSizeMB": 1}))
    logs = log_folder(cluster, alloc)
    with following(cluster.api, alloc, "plain=true&until_dead=true") as reply:
        (logs.parent.parent / "main/go").touch()
        wait_until(lambda: read(cluster.api, alloc, type="stderr").body)
        cluster.stop_job(cluster.jobs[-1])
        with pytest.raises(http.client.IncompleteRead) as cut:
            reply.read()
    received = cut.value.partial.count(0)
    gaps = re.findall(rb"\n\[orch: about (\d+) bytes of output were rotated", cut.value.partial)
    assert received < 16 * MIB and received + sum(map(int, gaps)) == 64 * MIB
    assert len(list(logs.glob("main.stdout.*"))) == 2


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_only_regular_files_are_read(cluster, talker, plant):
    logs = log_folder(cluster, talker)
    other = logs.parent / "data/other"
    other.write_text("not a log")
    plant(other, logs / "main.stderr.1")
    try:
        assert read(cluster.api, talker, type="stderr").text == "oops\n"
    finally:
        (logs / "main.stderr.1").unlink()


@pytest.mark.full
def test_logs_cross_servers_and_regions_and_a_lost_node_is_a_failure():
    with Etcd() as etcd, Cluster(region="west") as west, Cluster(region="east") as east:
        for _ in range(2):
            west.add_server(etcd.settings("/west/"))
        west.add_node(servers=west.servers[1:])
        east.add_server(west.as_remote_region())
        alloc = run_talker(west)
        assert read(east.api, alloc, region="west").text == numbers(1, 20000)
        assert read(east.api, alloc, region="west", task="other").status == 400
        flags = ("-region=west", "-f", "-n=1")
        with east.orch.spawn("alloc", "logs", *flags, alloc["ID"]) as follower:
            assert "20000" in str(read_line(follower.stdout))
            west.node.stop()
            _, complaint = follower.communicate(timeout=TIMEOUT)
        assert follower.returncode == 1 and b"cut short" in complaint


@pytest.mark.full
def test_logs_pass_through_from_nomad(nomad):
    with NomadFront() as front:
        alloc = run_talker(front.nomad)
        for cli in (front.gateway.orch, front.gateway.nomad, front.neighbour.orch):
            result = cli.run("alloc", "logs", f"-region={REGION}", alloc["ID"])
            assert (result.returncode, result.stdout) == (0, numbers(1, 20000))
        api = front.gateway.api
        assert read(api.with_token(front.nomad.token("read-job")), alloc).status == 403
        assert read(api, alloc, task="other").status == 400
        assert (read(api, alloc, type="stderr", plain="false").json()
                == read(front.nomad.api, alloc, type="stderr", plain="false").json())
        with following(api, alloc, "plain=true&origin=end&offset=6") as reply:
            assert reply.read(6) == b"20000\n"
            in_task(front.gateway, alloc, "seq 1 >> $NOMAD_ALLOC_DIR/logs/main.stdout.0")
            assert reply.read(2) == b"1\n"
