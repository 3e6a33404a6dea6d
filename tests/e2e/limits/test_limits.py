"""Sessions, sizes, and connections that have not authenticated: see docs/limits.md."""

import contextlib
import resource
import select
import socket
import struct

import pytest
from websocket import ABNF

from harness import TIMEOUT, JsonExec, job, wait_until
from harness.execs import MIB, command
from harness.native_exec import NativeExec
from harness.sessions import EXEC, open_session, wait_for_state

SILENT = 1500


def refusal(cluster, alloc, **options):
    result = cluster.orch.run(*command(alloc, "echo", "ran"), **options)
    assert (result.returncode, result.stdout) == (255, "")
    return result.stderr


def test_sessions_are_limited_for_each_token_and_node(new_cluster):
    cluster = new_cluster(acl=True).start(
        server_settings="sessions { max_per_token = 1, max_per_node = 2 }")
    alloc = cluster.run_job(job())
    cluster.add_node()
    elsewhere = cluster.run_job(job())
    assert elsewhere["NodeID"] != alloc["NodeID"]
    first, second, third = (cluster.token("read-job", *EXEC) for _ in range(3))
    with open_session(cluster, alloc, first) as held:
        assert "with this token: sessions.max_per_token is 1" in refusal(
            cluster, elsewhere, token=first)
        with open_session(cluster, alloc, second) as ended:
            assert "sessions.max_per_node is 2" in refusal(cluster, alloc, token=third)
            cluster.orch.output(*command(elsewhere, "true"), token=third)
            cluster.server.restart()  # it takes sessions back at the limit, and counts them
            for session in held, ended:
                session.caller.type("still here\n")
                session.caller.expect("got still here")
            assert "sessions.max_per_node is 2" in refusal(cluster, alloc)
        wait_for_state(cluster.api, ended.id, "ended")
        cluster.orch.output(*command(alloc, "true"), token=second)


def test_a_body_too_large_is_refused_before_it_is_sent(cluster):
    response = cluster.api.request("PUT", "/v1/jobs", headers={"Content-Length": 4 * MIB + 1})
    assert (response.status, response.text) == (413, "the body is over 4194304 bytes")


def test_a_body_nested_too_deeply_is_refused(cluster):
    response = cluster.api.request("PUT", "/v1/jobs", b"[" * 4096)
    assert (response.status, response.text) == (
        400, "the body is nested more than 2048 levels deep")


def test_a_filter_or_a_reason_too_long_is_refused(cluster, alloc):
    response = cluster.api.request("GET", "/v1/jobs", filter="ID == " + "x" * 4096)
    assert response.status == 400 and "over 4096 bytes" in response.text
    result = cluster.orch.run(*command(alloc, "true", flags=["-reason", "x" * 1025]))
    assert result.returncode == 255 and "the reason is over 1024 bytes" in result.stderr


def test_a_json_message_too_large_is_refused_before_it_is_sent(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["cat"]) as caller:
        caller.socket.sock.sendall(
            struct.pack(">BBQI", 0x80 | ABNF.OPCODE_TEXT, 0xff, 2 * MIB + 1, 0))
        assert caller.wait() is None
        assert "a message is over 2097152 bytes" in caller.close_reason


def test_a_file_too_large_is_refused_without_reading_it_all(cluster):
    result = cluster.orch.run("job", "run", "/dev/zero")
    assert result.returncode != 0 and "larger than the limit of 1048576 bytes" in result.stderr


def connect(port):
    return socket.create_connection(("127.0.0.1", port.number), TIMEOUT)


def still_open(connections):
    poller = select.poll()
    for each in connections:
        poller.register(each, select.POLLRDHUP)
    closed = dict(poller.poll(0))
    return [each for each in connections if each.fileno() not in closed]


@pytest.fixture
def hold():
    """hold(port, count) makes connections that say nothing, and stay until the test ends."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield lambda port, count: [stack.enter_context(connect(port)) for _ in range(count)]


@pytest.mark.parametrize("tls, limit, descriptors, room", [
    pytest.param(True, 2048, 8192, SILENT, id="within the limit"),
    pytest.param(True, 100, 8192, 100, id="past the limit"),
    pytest.param(False, 2048, 512, 128, id="past the descriptors"),
])
def test_silent_connections_keep_nobody_out(new_cluster, hold, tls, limit, descriptors, room):
    cluster = new_cluster(tls=tls).start(server_settings=f"""
        limits {{
          max_unauthenticated_conns = {limit}
          https_handshake_timeout   = "1h"
          rpc_handshake_timeout     = "1h"
        }}""")
    server, alloc = cluster.server, cluster.run_job(job())
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (descriptors, descriptors))
    with open_session(cluster, alloc) as session:
        crowds = [hold(port, SILENT) for port in (server.http, server.rpc)]
        for crowd in crowds:
            wait_until(lambda: still_open(crowd) == crowd[-room:], "the oldest to be closed")
        cluster.add_node()
        assert cluster.orch.output(*command(alloc, "echo", "ran")) == "ran\n"
        session.caller.type("still here\n")
        session.caller.expect("got still here")
        assert b"reconnecting" not in session.caller.output
        assert all(len(still_open(crowd)) > room - 10 for crowd in crowds)
    for port in "HTTP", "RPC":
        warning = f"over {room} connections to the {port} port have yet to authenticate"
        assert server.log().count(warning) == (room < SILENT)


def test_a_request_that_has_to_make_room_is_told_and_one_that_waits_is_spared(new_cluster, hold):
    cluster = new_cluster().start(0, "limits { max_unauthenticated_conns = 3 }")
    index = cluster.api.request("GET", "/v1/namespaces").index
    waiting, unfinished = hold(cluster.server.http, 2)
    head = f"GET /v1/namespaces?index={index} HTTP/1.1\r\nHost: 127.0.0.1\r\n".encode()
    waiting.sendall(head + b"\r\n")
    unfinished.sendall(head)
    cluster.api.get("/v1/namespaces")  # by its answer, both have been read
    hold(cluster.server.http, 3)
    with unfinished.makefile("rb") as answer:
        text = answer.read()
    assert text.startswith(b"HTTP/1.1 429") and b"over 3 connections to the HTTP port" in text
    cluster.namespace()
    assert waiting.recv(4096).startswith(b"HTTP/1.1 200")


def test_silent_websockets_and_unclosed_connections_keep_nobody_out(new_cluster, hold):
    cluster = new_cluster().start()
    server, alloc = cluster.server, cluster.run_job(job())
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (256, 256))
    with open_session(cluster, alloc) as session, contextlib.ExitStack() as stack:
        for _ in range(256):
            connection, = hold(server.http, 1)
            connection.sendall(b"GET /v1/regions HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        silent = [stack.enter_context(NativeExec(cluster.api)) for _ in range(256)]
        assert cluster.orch.output(*command(alloc, "echo", "ran")) == "ran\n"
        expelled = silent[-22]  # each takes three of the strangers' 64 descriptors
        expelled.wait()
        assert expelled.error == (
            429, "over 21 connections to the HTTP port have yet to authenticate")
        session.caller.type("still here\n")
        session.caller.expect("got still here")
        assert b"reconnecting" not in session.caller.output


def test_a_handshake_that_stalls_is_cut_off(new_cluster, hold):
    cluster = new_cluster(tls=True)
    server = cluster.add_server("""
        log_level = "debug"
        limits { https_handshake_timeout = "200ms", rpc_handshake_timeout = "200ms" }
    """, start=False).start()
    half_a_hello = b"\x16\x03\x01\x02\x00"
    connections = hold(server.http, 2) + hold(server.rpc, 2)
    connections[1].sendall(half_a_hello)
    connections[3].sendall(b"\x04" + half_a_hello)
    wait_until(lambda: not still_open(connections), "them to be closed, before any default", 4)
    wait_until(lambda: server.log().count("no handshake within rpc_handshake_timeout") == 2)
