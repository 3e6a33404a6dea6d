"""`orch alloc port-forward`."""

import concurrent.futures
import contextlib
import hashlib
import os
import re
import socket

import pytest

from harness import TIMEOUT, job, wait_until
from harness.execs import MIB, read_line

# Answers with the hash of what it got, so only after a half close.
SERVER = """
import hashlib, os, socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        data = self.rfile.read()
        self.wfile.write(hashlib.sha256(data).digest() + data)
socketserver.ThreadingTCPServer.request_queue_size = 128
address = ("127.0.0.1", int(os.environ["NOMAD_PORT_echo"]))
socketserver.ThreadingTCPServer(address, Handler).serve_forever()
"""


def serving_job(driver="raw_exec", mode="host"):
    service = job()
    group = service["TaskGroups"][0]
    group["Networks"] = [{"Mode": mode, "DynamicPorts": [{"Label": "echo"}, {"Label": "idle"}]}]
    group["Tasks"][0].update(Driver=driver, Config={"command": "python3", "args": ["-c", SERVER]})
    return service


@contextlib.contextmanager
def forward(cluster, alloc, remote, token):
    with cluster.orch.spawn("alloc", "port-forward", alloc["ID"], remote, token=token) as process:
        yield int(re.search(r"127.0.0.1:(\d+)", str(read_line(process.stdout)))[1]), process
        process.terminate()
        assert process.wait(TIMEOUT) == 0


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def answers(port):
    with contextlib.suppress(OSError):
        return exchange(port, b"up?")


@pytest.mark.parametrize("driver, mode", [
    ("raw_exec", "host"), pytest.param("exec", "none", marks=pytest.mark.root)])
def test_many_connections_keep_their_bytes_and_half_closes(cluster, driver, mode):
    alloc = cluster.run_job(serving_job(driver, mode))
    payloads = [b"", os.urandom(12 * MIB), *(os.urandom(50_000) for _ in range(30))]
    with forward(cluster, alloc, "echo", cluster.token("alloc-port-forward")) as (port, _):
        wait_until(lambda: answers(port), "the task to listen")
        with concurrent.futures.ThreadPoolExecutor(len(payloads)) as pool:
            replies = list(pool.map(lambda data: exchange(port, data), payloads))
    assert replies == [hashlib.sha256(data).digest() + data for data in payloads]


def test_a_closed_port_resets_the_connection_and_says_why(cluster):
    alloc = cluster.run_job(serving_job())
    with forward(cluster, alloc, "idle", cluster.management_token) as (port, process):
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
            with pytest.raises(ConnectionResetError):
                connection.recv(1)
        assert "refused" in str(read_line(process.stderr))
    wait_until(lambda: "(forward) idle" in cluster.orch.output("session", "list"), "its session")


def test_only_the_allocations_own_ports_are_open_without_node_exec(cluster):
    alloc = cluster.run_job(serving_job())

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
        token = cluster.token("alloc-port-forward", "alloc-node-exec")
        assert cluster.orch.run("alloc", "exec", alloc["ID"], "true", token=token).returncode == 255
        with forward(cluster, alloc, route, token) as (port, _), \
                socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"hello")
            hosts_own.settimeout(TIMEOUT)
            with hosts_own.accept()[0] as accepted:
                assert accepted.recv(5) == b"hello"
