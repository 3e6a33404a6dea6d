"""A task in Nomad, and the shims in it as the host sees them."""

import contextlib
import os
import platform
from pathlib import Path

import psutil

from harness import ORCH, unique, wait_until
from harness.drivers import HostView
from harness.execs import script
from harness.sessions import find_session

SHIM = ORCH.parent / "shim" / platform.machine()


def is_shim(process):
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{process.pid}/exe").st_size == SHIM.stat().st_size


class Task(HostView):
    """A running allocation of one task, reached through the Gateway `cluster`."""

    def __init__(self, cluster, job):
        self.cluster, self.job = cluster, job
        self.alloc = cluster.run_job(job)
        super().__init__(self.alloc)

    def run(self, text, *flags, **options):
        """Runs a script. The result's `session` is its record."""
        reason = unique("reason")
        result = self.cluster.orch.run(
            *script(self.alloc, text, [*flags, "-reason", reason]), **options)
        result.session = lambda: find_session(self.cluster.api, reason)
        return result

    def spawn(self, text, *flags, **options):
        return self.cluster.orch.spawn(*script(self.alloc, text, flags), **options)

    def terminal(self, text, *flags, **options):
        return self.cluster.orch.terminal(*script(self.alloc, text, flags), **options)

    def shims(self):
        return list(filter(is_shim, self.processes()))

    def shim_path(self):
        """Runs a session to learn where the shim is, and returns that path in the task."""
        with self.spawn("echo; read line") as caller:
            assert caller.stdout.read(1), caller.stderr.read()
            (path,) = {os.readlink(f"/proc/{each.pid}/exe") for each in self.shims()}
            caller.communicate(b"\n")
        self.wait_until_idle()
        return Path(path)

    def wait_until_idle(self):
        """Waits until the task's own process is its only one."""
        def others():
            return [each for each in self.processes() if each.pid != self.task_pid]

        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not others())
        assert [each.cmdline() for each in others()] == []

    def children_of_init(self):
        """With the zombies."""
        return psutil.Process(self.task_pid).children()

    def state(self):
        state = self.cluster.admin_api.get(f"/v1/allocation/{self.alloc['ID']}")["TaskStates"]
        return state["main"]["State"], state["main"]["Restarts"]

    def nomads_execs(self):
        """The commands of the execs that Nomad's client has logged for this task."""
        return [line for line in self.cluster.behind.node.log().splitlines()
                if "task exec session starting" in line and self.alloc["ID"] in line]
