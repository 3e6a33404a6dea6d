"""The drivers that the tests of exec run on, and the host's view of a task under any of them."""

import contextlib
import dataclasses
import os
import socket
from pathlib import Path

import psutil

from . import jobs
from .images import BUSYBOX_IMAGE, NO_SHELL_IMAGE, NO_TAR_IMAGE, TOOLS_IMAGE, Image
from .network import network_of
from .processes import is_alive
from .programs import ORCH
from .wait import TIMEOUT, wait_until


@dataclasses.dataclass(frozen=True)
class Driver:
    name: str
    needs_root: bool = False

    def task(self, *args, **fields):
        return jobs.task(*args, Driver=self.name, **fields)

    def job(self, **task_fields):
        """A service of one task."""
        return jobs.job(self.task(**task_fields))


@dataclasses.dataclass(frozen=True)
class DockerDriver(Driver):
    """A kind of container, for a NomadCluster; dataclasses.replace() makes others. It has only a
    loopback of its own. Its PID 1 is the task's command, by default a `sleep` that reaps nothing.
    """

    name: str = "docker"
    needs_root: bool = True
    image: Image = BUSYBOX_IMAGE
    read_only: bool = False
    user: str = ""
    memory_mb: int = 256

    def task(self, *args, **fields):
        # A PID 1 with no handler ignores the signal to stop, so Nomad need not wait for it.
        own = {"User": self.user, "Resources": {"CPU": 50, "MemoryMB": self.memory_mb},
               "KillTimeout": 10**8}
        task = super().task(*args, **{**own, **fields})
        task["Config"].update(image=self.image.reference, network_mode="none",
                              readonly_rootfs=self.read_only)
        return task


RAW_EXEC = Driver("raw_exec")
EXEC = Driver("exec", needs_root=True)
DRIVERS = [RAW_EXEC, EXEC]
HOSTED_EXEC = Driver("orch_exec", needs_root=True)  # through `orch plugin serve`
DOCKER = DockerDriver()
CONFINED_DOCKER = DockerDriver(read_only=True, user="nobody", memory_mb=32)
NO_SHELL_DOCKER = DockerDriver(image=NO_SHELL_IMAGE)
NO_TAR_DOCKER = DockerDriver(image=NO_TAR_IMAGE)
TOOLS_DOCKER = DockerDriver(image=TOOLS_IMAGE)


def hosting(cluster):
    """The settings of a node that has HOSTED_EXEC too."""
    folder = cluster.directory / "plugins"
    folder.mkdir()
    (folder / "orch").symlink_to(ORCH)
    return f"""
        plugin_dir = "{folder}"
        plugin "orch" {{
          args = ["plugin", "serve", "exec"]
          config {{ state_dir = "{folder}/state" }}
        }}
    """


def parse_status(text):
    """The words of each line of /proc/PID/status, by its name."""
    return {line.split(":")[0]: line.split()[1:] for line in text.splitlines()}


@dataclasses.dataclass
class _Process:
    pids: list  # the host's first, its own last
    namespace: str
    variables: dict
    started: float


def _processes():
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            status = parse_status(Path(f"/proc/{pid}/status").read_text(errors="replace"))
            yield _Process([int(each) for each in status["NSpid"]],
                           os.readlink(f"/proc/{pid}/ns/pid"), process.environ(),
                           process.create_time())


class HostView:
    """Of a running allocation with one task, which may have its own PIDs and root."""

    def __init__(self, alloc):
        def find():
            found = [each for each in _processes()
                     if each.variables.get("NOMAD_ALLOC_ID") == alloc["ID"]]
            return min(found, key=lambda each: each.started, default=None)

        self._task = wait_until(find, f"the task of {alloc['ID']}")
        self.task_pid, self.variables = self._task.pids[0], self._task.variables

    def all_pids(self):
        """The host's PID for each one in the task's namespace."""
        return {each.pids[-1]: each.pids[0] for each in _processes()
                if each.namespace == self._task.namespace and is_alive(each.pids[0])}

    def processes(self):
        """All that the task and its execs have started and that still run, as psutil.Process."""
        is_isolated = self._task.namespace != os.readlink("/proc/self/ns/pid")

        def belongs(each):
            if is_isolated:
                return each.namespace == self._task.namespace
            return each.variables.get("NOMAD_ALLOC_ID") == self.variables["NOMAD_ALLOC_ID"]

        found = []
        for each in filter(belongs, _processes()):
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(each.pids[0]))
        return [each for each in found if is_alive(each.pid)]

    def path(self, inside):
        """The host's path for one in the task."""
        return Path(f"/proc/{self.task_pid}/root{inside}")

    def pids(self, *inner):
        """The host's PIDs of these processes, which must be alive."""
        known = self.all_pids()
        return [known[int(pid)] for pid in inner]

    def wait_for_end(self, inner):
        """For a process that may be gone already."""
        wait_until(lambda: int(inner) not in self.all_pids(), f"the task's process {inner} to end")

    def listen(self, port=0):
        """A socket that listens on the task's loopback, as a server in the task would."""
        with network_of(self.task_pid):
            listener = socket.create_server(("127.0.0.1", port), backlog=4096)
        listener.settimeout(TIMEOUT)
        return listener

    def share_folder(self):
        """A new folder that both can write to: its path in the task, and on the host."""
        inside = f"{self.variables['NOMAD_ALLOC_DIR']}/{jobs.unique('shared')}"
        outside = self.path(inside)
        outside.mkdir()
        outside.chmod(0o777)
        return inside, outside
