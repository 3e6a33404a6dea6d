"""One caller takes nothing from the others, on a server that has 1 GiB of memory."""

import concurrent.futures
import contextlib
import json
import os
import resource
import select
import socket
from pathlib import Path

import psutil
import pytest

from harness import TIMEOUT, Cluster, JsonExec, NomadAgent, job, sanitizers, unique, wait_until
from harness.execs import KIB, MIB, command
from harness.native_exec import SUBPROTOCOL, NativeExec, start_frame
from harness.sessions import EXEC, open_session, rules

pytestmark = pytest.mark.root

DESCRIPTORS = 1024
# ASan would keep 256 MiB of freed memory.
SMALL_HEAP = {"ASAN_OPTIONS": sanitizers.environment()["ASAN_OPTIONS"] + ":quarantine_size_mb=16"}
FLOODER = "127.0.0.66"
EMPTY_OBJECTS = b'{"x":[' + b"{}," * (4 * MIB // 3 - 4) + b"{}]}"
MANY_OBJECTS = "command=[" + "{}," * 20_000 + "{}]"
MANY_SECRETS = "X-Nomad-CSI-Secrets: " + ",".join(f"{each:x}=" for each in range(40_000)) + "\r\n"
UPGRADE = ("Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
           "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n")


@contextlib.contextmanager
def memory_cgroup(limit):
    """Yields a function that moves the calling process into it."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        parent, setting = Path(f"/sys/fs/cgroup/memory{groups['memory']}"), "memory.limit_in_bytes"
    else:
        parent, setting = Path("/sys/fs/cgroup"), "memory.max"
    group = parent / unique("orch-test")
    group.mkdir()
    try:
        (group / setting).write_text(str(limit))
        yield lambda: (group / "cgroup.procs").write_text("0")
    finally:
        group.rmdir()


@pytest.fixture(scope="module")
def shared_capped():
    with memory_cgroup(1024 * MIB) as enter, Cluster(acl=True) as cluster:
        cluster.add_server(launch={"preexec_fn": enter}, env=SMALL_HEAP)
        resource.prlimit(cluster.server.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        cluster.bootstrap()
        cluster.add_node()
        cluster.alloc = cluster.run_job(job())
        yield cluster


@pytest.fixture
def capped(watch_cluster, shared_capped):
    """Somebody's terminal must outlast the test without noticing it."""
    cluster = watch_cluster(shared_capped)
    with open_session(cluster, cluster.alloc) as session:
        yield cluster
        session.caller.type("still here\n")
        session.caller.expect("got still here")
        assert b"reconnecting" not in session.caller.output


@pytest.fixture
def send(capped):
    """send(method, path, ...) starts a request on a connection that stays until the test ends."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    def start(method, path, body=b"", length=None, token="", source=FLOODER, headers=""):
        connection = stack.enter_context(socket.create_connection(
            ("127.0.0.1", capped.server.http.number), TIMEOUT, (source, 0)))
        head = (f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Nomad-Token: {token}\r\n"
                f"{headers}Content-Length: {length or len(body)}\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            connection.sendall(head.encode() + body)
        return connection

    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield start


@contextlib.contextmanager
def anonymous_policy(cluster, *capabilities):
    cluster.api.put("/v1/acl/policy/anonymous", {"Rules": rules(*capabilities)})
    yield
    cluster.api.delete("/v1/acl/policy/anonymous")


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def unanswered(connections):
    poller = select.poll()
    for each in connections:
        poller.register(each, select.POLLIN)
    answered = dict(poller.poll(0))
    return [each for each in connections if each.fileno() not in answered]


def resident(cluster):
    return psutil.Process(cluster.server.pid).memory_info().rss


def assert_others_are_served(cluster):
    assert cluster.server.api.request("GET", "/v1/agent/health").status == 200
    token = cluster.token("read-job", *EXEC)
    assert cluster.orch.output(*command(cluster.alloc, "echo", "ran"), token=token) == "ran\n"


@pytest.mark.parametrize("token", ["", "unknown"])
def test_a_stranger_is_refused_before_the_body_is_sent(send, token):
    assert status_of(send("PUT", "/v1/jobs", length=4 * MIB, token=token)) == 403


def test_a_route_for_anyone_takes_only_a_small_body(send):
    assert status_of(send("PUT", "/v1/acl/bootstrap", b" " * 40 * KIB, length=4 * MIB)) == 413


def test_a_body_of_empty_objects_is_refused_without_parsing_it(capped):
    before = resident(capped)
    with anonymous_policy(capped, "list-jobs"):
        for api in capped.api, capped.server.api:
            response = api.request("PUT", "/v1/jobs", EMPTY_OBJECTS)
            assert response.status == 413 and "too many values" in response.text
    assert resident(capped) - before < 100 * MIB


def test_a_message_of_empty_objects_is_refused_without_parsing_it(capped):
    with JsonExec(capped.api, capped.alloc["ID"], ["cat"]) as caller:
        caller.send({"x": [{}] * 100_000})
        assert caller.wait() is None and "too many values" in caller.close_reason


@pytest.mark.parametrize("has_token", [False, True])
@pytest.mark.full
def test_unfinished_bodies_cost_only_their_sender(capped, send, has_token):
    token = capped.token("submit-job") if has_token else ""
    body = b" " * (4 * MIB - 1)
    with anonymous_policy(capped, "list-jobs"):
        other = send("PUT", "/v1/jobs", b" " * MIB, length=MIB + 1, source="127.0.0.1")
        flood = [send("PUT", "/v1/jobs", body, 4 * MIB, token) for _ in range(170)]
        wait_until(lambda: len(unanswered(flood)) <= (32 if has_token else 8), "the refusals")
        assert_others_are_served(capped)
        assert unanswered([other])


@pytest.mark.parametrize("has_token", [False, True])
def test_blocking_queries_leave_descriptors_for_callers_and_nodes(capped, send, has_token):
    token = capped.token("list-jobs") if has_token else ""

    def blocking_path(secret):
        index = capped.api.with_token(secret).request("GET", "/v1/namespaces").index
        return f"/v1/namespaces?index={index}"

    other, path = send("GET", blocking_path(""), source="127.0.0.1"), blocking_path(token)
    flood = [send("GET", path, token=token) for _ in range(2 * DESCRIPTORS)]
    wait_until(lambda: len(unanswered(flood)) <= DESCRIPTORS * 3 // 8, "the refusals")
    assert len(unanswered(flood)) > DESCRIPTORS // 8
    capped.add_node()
    assert_others_are_served(capped)
    assert unanswered([other])


@pytest.mark.full
def test_readers_that_stall_cost_only_their_token(capped):
    api = capped.api.with_token(capped.token("read-job", *EXEC))
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            caller = stack.enter_context(JsonExec(api, capped.alloc["ID"], ["cat", "/dev/zero"]))
            caller.socket.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
            while len(caller.stdout) < 5 * MIB and not caller.ended:  # to widen its window
                caller.receive()
            if caller.close_reason:
                break
        assert "over its share of the server's memory" in caller.close_reason
        assert_others_are_served(capped)


@pytest.mark.full
def test_sessions_in_nomad_are_charged_while_their_callers_are_away(nomad, new_cluster):
    real = new_cluster(region="east", kind=NomadAgent).start()
    alloc = real.run_job(job())
    with memory_cgroup(512 * MIB) as enter, Cluster(region="east") as gateway:
        # A shim would hold the output in the task.
        gateway.add_server(real.as_remote_region() + 'remote_region "east" { shim = false }',
                           launch={"preexec_fn": enter}, env=SMALL_HEAP)
        for _ in range(100):
            with NativeExec(gateway.api, acknowledges=False) as caller:
                caller.send(start_frame(alloc, "head", "-c", "9M", "/dev/zero",
                                        ResumeSecret=unique("a-long-secret")))
                caller.until(lambda: caller.stdout or caller.error)
            if caller.error:
                break
        assert caller.error[0] == 429 and "memory" in caller.error[1]


def test_costly_calls_get_half_of_the_loop_at_most(capped):
    api = capped.api.with_token(capped.token("list-jobs"))
    body = json.dumps({"x": [{}] * 20_000}).encode()
    server = psutil.Process(capped.server.pid)
    began, used = os.times().elapsed, sum(server.cpu_times()[:2])
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda _: api.request("PUT", "/v1/jobs", body), range(64)))
    assert {answer.status for answer in answers} <= {400, 403}
    assert sum(server.cpu_times()[:2]) - used < 0.8 * (os.times().elapsed - began)


@pytest.mark.parametrize("query, headers", [(MANY_OBJECTS, ""), ("", MANY_SECRETS)],
                         ids=["query", "header"])
def test_a_head_is_charged_as_it_is_once_parsed(capped, send, query, headers):
    index = capped.server.api.request("GET", "/v1/namespaces").index
    path = f"/v1/namespaces?index={index}&{query}"
    flood = [send("GET", path, headers=headers) for _ in range(8)]
    wait_until(lambda: len(unanswered(flood)) < 8, "a refusal")


def test_a_websocket_is_charged_for_its_head_until_its_first_message(capped, send):
    headers = f"{UPGRADE}Sec-WebSocket-Protocol: {SUBPROTOCOL}\r\n"
    flood = [send("GET", f"/v1/exec?{MANY_OBJECTS}", headers=headers) for _ in range(8)]
    wait_until(lambda: any(b"memory for callers" in each.recv(4096) for each in flood
                           if not unanswered([each])), "a refusal")


def test_a_start_frame_is_charged_as_it_is_once_parsed(capped):
    with anonymous_policy(capped, "read-job", *EXEC), NativeExec(capped.server.api) as caller:
        caller.send(start_frame(capped.alloc, "true", Unknown=[{}] * 60_000))
        caller.wait()
        assert caller.error and caller.error[0] == 413


@pytest.mark.full
def test_strangers_cannot_hide_the_refusals_of_a_token(capped, send):
    path = f"/v1/client/allocation/{capped.alloc['ID']}/exec?command=[%22true%22]"
    for number in range(500):
        address = f"127.1.{number // 250}.{number % 250 + 1}"
        with send("GET", path, source=address, headers=UPGRADE) as stranger:
            while stranger.recv(4096):
                pass
    api, word = capped.api.with_token(capped.token("read-job")), unique("refused")
    for _ in range(20):
        with JsonExec(api, capped.alloc["ID"], [word]) as caller:
            caller.wait()
    log = capped.server.data_dir / "audit.log"
    wait_until(lambda: log.read_text().count(word) == 20, "their lines")


def test_a_stranger_cannot_fill_the_agents_log(capped):
    for _ in range(400):
        with socket.create_connection(("127.0.0.1", capped.server.rpc.number), TIMEOUT,
                                      (FLOODER, 0)) as link:
            link.sendall(b"\xff")
            while link.recv(4096):
                pass
    lines = [line for line in capped.server.log().splitlines() if f"link from {FLOODER}" in line]
    assert 0 < sum("warn" in line.lower() for line in lines) < 200


def test_one_tokens_exports_leave_room_for_anothers(capped, send):
    flooder, other = (capped.token("session-read") for _ in range(2))
    with open_session(capped, capped.alloc) as session:
        path = f"/v1/session/{session.id}/recording"
        wait_until(lambda: capped.api.request("GET", path).status == 200)
        with capped.server.frozen():
            for _ in range(100):
                send("GET", path, token=flooder)
            last = send("GET", path, token=other)
        assert status_of(last) == 200
