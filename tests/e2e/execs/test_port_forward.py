"""`orch alloc port-forward`."""

import concurrent.futures
import contextlib
import hashlib
import os
import re
import resource
import socket
import struct
import time

import pytest

from harness import TIMEOUT, job, wait_until
from harness.drivers import EXEC, HostView
from harness.execs import MIB, read_line, session_of
from harness.forwards import echo_server, forward, read_port, serving_job
from harness.native_exec import NativeExec, start_frame

pytestmark = pytest.mark.each_backend


@pytest.fixture
def listener(host):
    """Stands for a server in `alloc`, so that a test holds both ends of each connection."""
    with host.listen() as listening:
        yield listening


def route_to(listener):
    return f"0:{listener.getsockname()[1]}"


@contextlib.contextmanager
def connected(port, listener):
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as near, \
            listener.accept()[0] as far:
        far.settimeout(TIMEOUT)
        yield near, far


def assert_passes(sender, receiver, data=b"ping"):
    sender.sendall(data)
    assert receiver.recv(len(data), socket.MSG_WAITALL) == data


def assert_reset(connection):
    with pytest.raises(ConnectionResetError):
        connection.recv(1)


def assert_turned_away(port):
    """The reset may come before connect returns."""
    with pytest.raises(ConnectionResetError), \
            socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
        connection.recv(1)


def sessions_of(cluster, alloc):
    return [each for each in cluster.api.get("/v1/sessions") if each["AllocID"] == alloc["ID"]]


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def answers(port):
    with contextlib.suppress(OSError):
        return exchange(port, b"up?")


@pytest.mark.full
def test_many_connections_keep_their_bytes_and_half_closes(cluster, backend, driver):
    has_own_network = driver == EXEC and not backend.is_nomad  # Nomad gives that mode no ports
    alloc = cluster.run_job(serving_job(backend, "none" if has_own_network else "host"))
    payloads = [b"", os.urandom(12 * MIB), *(os.urandom(50_000) for _ in range(30))]
    token = cluster.token(*backend.forward_rights)
    with echo_server(alloc), forward(cluster, alloc, "echo", token) as (port, _):
        with concurrent.futures.ThreadPoolExecutor(len(payloads)) as pool:
            replies = list(pool.map(lambda data: exchange(port, data), payloads))
    assert replies == [hashlib.sha256(data).digest() + data for data in payloads]
    assert len(sessions_of(cluster, alloc)) == 1


def test_a_closed_port_resets_that_connection_alone_and_says_why(cluster, backend):
    alloc = cluster.run_job(serving_job(backend))
    with HostView(alloc).listen() as listener, cluster.orch.spawn(
            "alloc", "port-forward", alloc["ID"], "idle", route_to(listener)) as process:
        route = route_to(listener)
        closed, served = read_port(process), read_port(process)
        with connected(served, listener) as (near, far):
            assert_turned_away(closed)
            assert re.search("port idle: .*refused", str(read_line(process.stderr)))
            assert_passes(near, far)
        process.terminate()
    (session,) = sessions_of(cluster, alloc)
    assert session["Command"] == ["idle", route.removeprefix("0:")]


def test_a_stalled_connection_blocks_no_other_and_loses_nothing(cluster, alloc, listener):
    with forward(cluster, alloc, route_to(listener), cluster.management_token) as (port, _), \
            connected(port, listener) as stalled:
        sent = {}
        for end in stalled:
            end.settimeout(0.3)
            sent[end] = 0
            with contextlib.suppress(TimeoutError):
                while sent[end] < 128 * MIB:
                    sent[end] += end.send(bytes(MIB))
            assert sent[end] < 128 * MIB
            end.settimeout(TIMEOUT)
            end.shutdown(socket.SHUT_WR)
        with connected(port, listener) as (near, far):
            assert_passes(near, far)
            far.shutdown(socket.SHUT_WR)
            assert near.recv(1) == b""
            assert_passes(near, far)
        for reader, writer in stalled, stalled[::-1]:
            assert len(reader.makefile("rb").read()) == sent[writer]


@pytest.mark.promise
def test_a_reset_is_passed_on_in_either_direction(cluster, alloc, listener):
    with forward(cluster, alloc, route_to(listener), cluster.management_token) as (port, _):
        for order in 1, -1:
            with connected(port, listener) as ends:
                breaker, other = ends[::order]
                assert_passes(breaker, other)
                breaker.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                breaker.close()
                assert_reset(other)


@pytest.mark.orch_only("it restarts a node; test_shim_outages.py restarts a gateway")
@pytest.mark.full
def test_2000_connections_outlast_a_restart_of_the_server(new_cluster, listener):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard_limit < 4200:
        pytest.skip("needs 4,200 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    cluster = new_cluster(tls=True, acl=True).start()
    alloc = cluster.run_job(job())
    with forward(cluster, alloc, route_to(listener), cluster.management_token) as (port, process):
        with contextlib.ExitStack() as stack:
            nears = [stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
                     for _ in range(2000)]
            fars = [stack.enter_context(listener.accept()[0]) for _ in nears]
            cluster.server.kill()
            for number, near in enumerate(nears):
                near.sendall(b"%4d" % number)
            began = time.monotonic()
            cluster.start_server(cluster.server)
            for far in fars:
                far.settimeout(TIMEOUT)
                far.sendall(far.recv(4))
            assert [int(near.recv(4)) for near in nears] == list(range(2000))
            assert time.monotonic() - began < 30
        assert len(sessions_of(cluster, alloc)) == 1

        cluster.node.restart()
        wait_until(lambda: cluster.orch.run("alloc", "exec", alloc["ID"], "true").returncode == 0,
                   "the node to be back")
        with connected(port, listener) as (near, far):
            assert_passes(near, far)


@pytest.mark.orch_only("it limits the descriptors of a node")
@pytest.mark.full
def test_a_token_gets_half_of_the_nodes_descriptors_and_an_idle_session_is_replaced(
        new_cluster, listener):
    cluster = new_cluster(acl=True).start(
        nodes=0, server_settings='sessions { idle_timeout = "2s" }')
    cluster.add_node(
        launch={"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))})
    alloc = cluster.run_job(job())
    with forward(cluster, alloc, route_to(listener), cluster.management_token) as (port, process):
        with contextlib.ExitStack() as stack:
            pairs = [stack.enter_context(connected(port, listener)) for _ in range(128)]
            assert_turned_away(port)
            assert "share of the node's file descriptors" in str(read_line(process.stderr))
            assert_passes(*pairs[0])
            cluster.orch.output("alloc", "exec", alloc["ID"], "true")
            assert "idle for 2s" in str(read_line(process.stderr))
            assert_reset(pairs[0][0])
        with connected(port, listener) as (near, far):
            assert_passes(near, far)


@pytest.mark.parametrize("cause", ["killed by", "access was lost", "has ended"])
def test_a_kill_a_revocation_or_the_allocations_end_ends_the_command(cluster, backend, cause):
    service = serving_job(backend)
    alloc = cluster.run_job(service)
    token = cluster.token(*backend.forward_rights)
    with cluster.orch.spawn("alloc", "port-forward", alloc["ID"], "echo", token=token) as process:
        port = read_port(process)
        session = session_of(cluster.api, alloc)
        if cause == "killed by":
            cluster.orch.output("session", "kill", session["ID"])
        elif cause == "access was lost":
            cluster.admin_api.delete(f"/v1/acl/token/{session['AccessorID']}")
        else:
            cluster.stop_job(service)
            cause = "is complete" if backend.is_nomad else cause
            wait_until(lambda: not answers(port) and process.poll(), "the command to end")
        assert process.wait(TIMEOUT) == 255
        assert cause in str(process.stderr.read())


def test_a_program_forwards_one_connection_or_only_the_ports_that_it_named(
        cluster, alloc, listener):
    port = str(listener.getsockname()[1])
    with NativeExec(cluster.api) as single:
        single.send(start_frame(alloc, Kind="forward", Target=port))
        single.write(b"ping")
        with listener.accept()[0] as far:
            assert far.recv(4) == b"ping"
            far.sendall(b"pong")
            single.until(lambda: single.stdout == b"pong")
    with NativeExec(cluster.api) as multiplexed:
        multiplexed.send(start_frame(alloc, Kind="forward", Ports=["1"]))
        line = f"{port}\n".encode()
        multiplexed.write(struct.pack(">BBHII", 0, 0, 1, 1, len(line)) + line)  # data with SYN
        multiplexed.until(lambda: b"not started for this port\n" in multiplexed.stdout)


@pytest.mark.orch_only("in Nomad a forward takes the rights of an exec; see test_shim.py")
def test_only_the_allocations_own_ports_are_open_without_node_exec(cluster, backend):
    alloc = cluster.run_job(serving_job(backend))

    def refusal(remote, *capabilities):
        result = cluster.orch.run("alloc", "port-forward", alloc["ID"], remote,
                                  token=cluster.token(*capabilities))
        assert result.returncode == 255
        return result.stderr

    assert "Permission denied" in refusal("echo", "alloc-exec", "alloc-node-exec")
    assert "label" in refusal("nope", "alloc-port-forward")
    assert "[LOCAL:]REMOTE" in refusal("example.com:80", "alloc-port-forward")
    with socket.create_server(("127.0.0.1", 0)) as hosts_own:
        route = f"0:{hosts_own.getsockname()[1]}"
        assert "Permission denied" in refusal(route, "alloc-port-forward")
        both = cluster.orch.run("alloc", "port-forward", alloc["ID"], "echo", route,
                                token=cluster.token("alloc-port-forward"))
        assert "Permission denied" in both.stderr and not both.stdout
        token = cluster.token("alloc-port-forward", "alloc-node-exec")
        assert cluster.orch.run("alloc", "exec", alloc["ID"], "true", token=token).returncode == 255
        with forward(cluster, alloc, route, token) as (port, _), \
                socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"hello")
            hosts_own.settimeout(TIMEOUT)
            with hosts_own.accept()[0] as accepted:
                assert accepted.recv(5) == b"hello"
