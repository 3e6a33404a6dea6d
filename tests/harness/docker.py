"""Debian's Docker engine, run from its unpacked packages. It needs root."""

import contextlib
import http.client
import io
import json
import os
import socket
import subprocess
import tarfile
import tempfile
import urllib.parse

import psutil

from . import cgroups
from .jobs import unique
from .programs import DOCKER_ROOT, environment
from .wait import TIMEOUT, wait_until

DOCKERD = DOCKER_ROOT / "usr/sbin/dockerd"

# The first process of the engine's namespaces. When its stdin closes, as it also does if the
# harness is killed, it exits, and the kernel ends the engine and every container.
INIT = """
    set -e
    # Copies of other tests' mounts would keep their devices busy.
    findmnt -rno TARGET | grep "^$OTHERS/." | grep -v "^$OWN" | sort -r | xargs -r umount -l || :
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /opt
    ip link set lo up
    "$@" &
    cat >/dev/null
"""


def is_available():
    return os.geteuid() == 0 and DOCKERD.exists()


class Docker:
    """A context manager: an engine in network, mount and PID namespaces of its own, which has no
    way to a registry. It keeps its files in `directory`/docker, and sees what is mounted under
    `directory` later, such as a task's secrets. NomadCluster starts one when a driver needs it.
    """

    def __init__(self, directory):
        self._shared = directory
        self.directory = directory / "docker"
        self.socket = self.directory / "docker.sock"
        self._cgroup = unique("orch-docker")
        self._images = set()

    def __enter__(self):
        assert is_available(), f"Docker needs root and {DOCKERD}, which `./dev setup` unpacks"
        self.directory.mkdir()
        with contextlib.ExitStack() as stack:
            subprocess.run(["mount", "--bind", "--make-private", "--make-shared", self._shared,
                            self._shared], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", self._shared], check=True)
            stack.callback(cgroups.remove, self._cgroup)
            self._process = stack.enter_context(self._launch())
            wait_until(self._is_ready, "Docker to be ready")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _launch(self):
        settings = self.directory / "daemon.json"
        settings.write_text(json.dumps({
            "hosts": [f"unix://{self.socket}"],
            "data-root": f"{self.directory}/data",
            "exec-root": "/run/docker",
            "pidfile": "/run/docker.pid",
            "deprecated-key-path": f"{self.directory}/key.json",
            "cgroup-parent": f"/{self._cgroup}",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "storage-driver": "vfs",
            "bridge": "none",
            **dict.fromkeys(["iptables", "ip6tables", "ip-forward", "ip-masq"], False),
        }))
        path = f"{DOCKER_ROOT}/usr/bin:{DOCKER_ROOT}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
        variables = {"PATH": path, "OWN": str(self._shared), "OTHERS": tempfile.gettempdir()}
        with (self.directory / "docker.log").open("ab") as log:
            return subprocess.Popen(
                ["unshare", "--net", "--mount", "--propagation=slave", "--pid", "--fork",
                 "--kill-child", "--mount-proc", "sh", "-c", INIT, "init", DOCKERD,
                 "--config-file", settings],
                env=environment(variables), stdin=subprocess.PIPE, stdout=log, stderr=log,
                start_new_session=True)

    def _is_ready(self):
        assert self._process.poll() is None, f"Docker ended:\n{self.log()}"
        with contextlib.suppress(FileNotFoundError, ConnectionError):
            return self.request("GET", "/_ping")

    def log(self):
        return (self.directory / "docker.log").read_text(errors="replace")

    def processes(self):
        """The engine's and its containers', as psutil.Process."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def request(self, method, path, body=None, **query):
        """Calls the engine's API, and returns the body of a reply that must be a success."""
        with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT)
            connection.sock.connect(str(self.socket))
            headers = {"Content-Type": "application/json"} if isinstance(body, dict) else {}
            connection.request(method, f"{path}?{urllib.parse.urlencode(query)}",
                               json.dumps(body) if headers else body, headers)
            reply = connection.getresponse()
            text = reply.read()
        assert reply.status < 300, f"{method} {path}: {reply.status} {text}"
        return text

    def add_image(self, image):
        """Makes an Image known to the engine, once."""
        if image in self._images:
            return
        root, archive = self.directory / "images" / image.name, io.BytesIO()
        image.build(root)
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(root, ".")
        self.request("POST", "/images/create", archive.getvalue(), fromSrc="-",
                     repo=image.reference)
        self.request("GET", f"/images/{image.reference}/json")
        self._images.add(image)
