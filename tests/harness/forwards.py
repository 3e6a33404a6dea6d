"""A task with a port that answers, and `orch alloc port-forward` to it."""

import concurrent.futures
import contextlib
import hashlib
import re
import socket

from .drivers import HostView
from .execs import read_line
from .wait import TIMEOUT


def serving_job(backend, mode="host"):
    service = backend.job()
    service["TaskGroups"][0]["Networks"] = [
        {"Mode": mode, "DynamicPorts": [{"Label": "echo"}, {"Label": "idle"}]}]
    return service


@contextlib.contextmanager
def echo_server(alloc):
    """On the task's port "echo". Answers with the hash of what it got, so after a half close."""
    def answer(connection):
        with connection:
            data = connection.makefile("rb").read()
            connection.sendall(hashlib.sha256(data).digest() + data)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                pool.submit(answer, listening.accept()[0])

    host = HostView(alloc)
    with host.listen(int(host.variables["NOMAD_PORT_echo"])) as listening, \
            concurrent.futures.ThreadPoolExecutor(64) as pool:
        pool.submit(serve)
        try:
            yield
        finally:
            listening.shutdown(socket.SHUT_RDWR)


def read_port(process):
    return int(re.search(r"127.0.0.1:(\d+)", str(read_line(process.stdout)))[1])


@contextlib.contextmanager
def forward(cluster, alloc, remote, token):
    with cluster.orch.spawn("alloc", "port-forward", alloc["ID"], remote, token=token) as process:
        yield read_port(process), process
        process.terminate()
        assert process.wait(TIMEOUT) == 0
