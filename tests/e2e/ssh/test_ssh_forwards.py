"""-L, -D, -W and -R. A test holds both ends of each connection."""

import concurrent.futures
import contextlib
import os
import random
import socket
import struct
import subprocess

import pytest

from harness import TIMEOUT, Port, wait_until
from harness.execs import MIB, read_line
from harness.ssh import host_of

pytestmark = pytest.mark.each_backend


@pytest.fixture
def listener(host):
    with host.listen() as listening:
        yield listening


@pytest.fixture
def local_port():
    with contextlib.closing(Port()) as port:
        yield port.number


def port_of(listener):
    return listener.getsockname()[1]


def dial(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT)


def assert_carries(near, far, size=100):
    """Each way in turn, the second after a half close."""
    def send(sender):
        sender.sendall(data)
        sender.shutdown(socket.SHUT_WR)

    data = random.Random(size).randbytes(size)
    with near, far, concurrent.futures.ThreadPoolExecutor(1) as pool:
        for sender, receiver in (near, far), (far, near):
            receiver.settimeout(TIMEOUT)
            pool.submit(send, sender)
            assert receiver.makefile("rb").read() == data


def test_connections_to_one_port_share_a_session(openssh, alloc, listener, local_port, sessions):
    route = f"127.0.0.1:{local_port}:localhost:{port_of(listener)}"
    with openssh.master(host_of(alloc), "-L", route):
        pairs = [(dial(local_port), listener.accept()[0]) for _ in range(20)]
        assert_carries(*pairs.pop(), 6 * MIB)
        for pair in pairs:
            assert_carries(*pair)
        assert [each["Kind"] for each in sessions()] == ["forward"]


@pytest.mark.full
def test_socks_reaches_only_the_loopback(openssh, alloc, listener, local_port):
    def ask(name):
        near = dial(local_port)
        near.sendall(struct.pack("!BBHIx", 4, 1, port_of(listener), 1) + name + b"\0")
        near.recv(8)  # ssh answers before it knows, if at all
        return near

    with openssh.master(host_of(alloc), "-D", f"127.0.0.1:{local_port}") as ssh:
        with ask(b"elsewhere.invalid") as refused:
            assert refused.recv(1) == b""
        assert "only the task's loopback" in read_line(ssh.master.stderr)
        assert_carries(ask(b"localhost"), listener.accept()[0])


def test_stdio_is_forwarded_and_a_refusal_fails(ssh, cluster, alloc, listener):
    words = "-W", f"localhost:{port_of(listener)}", host_of(alloc)
    with ssh.spawn(*words) as process:
        with listener.accept()[0] as far:
            process.stdin.write(b"ping")
            process.stdin.close()
            far.sendall(far.makefile("rb").read().upper())
        assert (process.wait(TIMEOUT), process.stdout.read()) == (0, b"PING")
    denied = ssh.run(*words, token=cluster.token("read-job"))
    assert denied.returncode == 255 and "Permission denied" in denied.stderr
    listener.shutdown(socket.SHUT_RDWR)
    refused = ssh.run(*words)
    assert refused.returncode == 255 and "refused" in refused.stderr


@pytest.mark.own_token
def test_task_reaches_a_local_port_until_that_is_cancelled(openssh, alloc, sessions):
    def dial_in_task():
        return ssh.spawn(host_of(alloc), f"exec busybox nc 127.0.0.1 {port}")

    with socket.create_server(("127.0.0.1", 0)) as local, openssh.master(host_of(alloc)) as ssh:
        local.settimeout(TIMEOUT)
        route = "-R", f"0:127.0.0.1:{port_of(local)}", host_of(alloc)
        port = int(ssh.output("-O", "forward", *route))
        for word in "one", "two":
            with dial_in_task() as inside, local.accept()[0] as outside:
                inside.stdin.write(word.encode())
                outside.sendall(outside.recv(3, socket.MSG_WAITALL) + b"!\n")
                assert read_line(inside.stdout) == f"{word}!"
        ssh.output("-O", "cancel", *route)
        wait_until(lambda: [each for each in sessions()
                            if each["Kind"] == "listen" and each["State"] != "running"], "its end")
        with dial_in_task() as inside:
            assert inside.wait(TIMEOUT) == 1


@pytest.mark.own_token
@pytest.mark.full
def test_listening_takes_its_own_right_and_only_the_loopback(ssh, cluster, backend, alloc):
    for bind, token, cause in [("localhost", cluster.token(*backend.exec_rights), "reverse"),
                               ("elsewhere.invalid", None, "only the task's loopback")]:
        result = ssh.run("-oExitOnForwardFailure=yes", "-R", f"{bind}:0:127.0.0.1:1",
                         host_of(alloc), "echo ran", token=token)
        assert (result.returncode, result.stdout) == (255, "") and cause in result.stderr


def test_last_bytes_arrive_after_ssh_has_left(ssh, alloc, listener, tmp_path):
    """More than the task's kernel takes, and less than that and a window."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    data = random.Random(1).randbytes(150_000)
    (tmp_path / "data").write_bytes(data)
    with open(tmp_path / "data") as file, ssh.spawn(
            "-W", f"localhost:{port_of(listener)}", host_of(alloc), stdin=file) as process:
        with listener.accept()[0] as far:
            # With -W, ssh stops reading its input once the other way has ended.
            wait_until(lambda: os.lseek(file.fileno(), 0, os.SEEK_CUR) == len(data), "ssh to read")
            far.shutdown(socket.SHUT_WR)
            with contextlib.suppress(subprocess.TimeoutExpired):  # if the windows are smaller
                process.wait(2)
            assert far.makefile("rb").read() == data
        assert process.wait(TIMEOUT) == 0
