"""One agent process, orch's or Nomad's, with its settings, log and data directory."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil

from . import cgroups, processes, sanitizers
from .api import Api
from .ports import Port
from .programs import ORCH, environment, find_nomad
from .wait import TIMEOUT, wait_until


class Agent:
    """Keeps its ports and data across restarts. Cluster.add_agent() makes one.

    `settings` is a list of HCL texts, each a -config file, and may be changed between starts.
    `flags` follow them, and `launch` holds options of subprocess.Popen.
    """

    READY = None  # in the log once it serves
    STATUS_AFTER_SIGTERM = 0

    def __init__(self, directory, ca_file=None, flags=(), env=None, launch=None):
        directory.mkdir()
        self.name = directory.name
        self.directory = directory
        self.data_dir = directory / "data"
        self.settings = []
        self.process = None
        self._resources = contextlib.ExitStack()
        self.http, self.rpc = self._reserve_port(), self._reserve_port()
        self.api = Api(self.http.number, ca_file)
        self._flags, self._env, self._launch = flags, env, launch or {}
        self._log_file = directory / "agent.log"
        self._log_file.touch()

    @staticmethod
    def program():
        raise NotImplementedError

    def _reserve_port(self):
        return self._resources.enter_context(contextlib.closing(Port()))

    def _config_files(self):
        paths = [self.directory / f"settings-{i}.hcl" for i in range(len(self.settings))]
        for path, text in zip(paths, self.settings):
            path.write_text(text)
        return paths

    @property
    def pid(self):
        return self.process.pid

    def log(self):
        """Of all its runs."""
        return self._log_file.read_text(errors="replace")

    def start(self):
        assert not self.process, f"{self.name} is running"
        earlier_starts = self.log().count(self.READY)
        configs = [f"-config={path}" for path in self._config_files()]
        with self._log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [self.program(), "agent", *configs, *self._flags], cwd=self.directory,
                env=environment(self._env), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                **self._launch)

        def is_ready():
            self.check()
            return self.log().count(self.READY) > earlier_starts

        wait_until(is_ready, f"{self.name} to be ready")
        return self

    def check(self):
        """Fails if the agent has ended without being told to."""
        if self.process and self.process.poll() is not None:
            status, self.process = self.process.returncode, None
            raise AssertionError(self._describe_end(status))

    def _describe_end(self, status):
        return f"{self.name} ended with status {status}:\n{self.log()[-8000:]}"

    def stop(self):
        """Sends SIGTERM, and fails unless the agent ends cleanly. Its tasks go on."""
        self.check()
        if not self.process:
            return
        # In this order: a SIGCONT during LeakSanitizer's check at exit would hang it.
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            status = self.process.wait(TIMEOUT)
        finally:
            self.kill()
        assert status == self.STATUS_AFTER_SIGTERM, self._describe_end(status)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def restart(self):
        self.stop()
        self.start()

    @contextlib.contextmanager
    def frozen(self):
        """Holds the agent with SIGSTOP: its connections stay open and fall silent."""
        process = self.process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def close(self):
        with self._resources:
            self.stop()
        sanitizers.check_output(self._log_file.read_bytes())


class OrchAgent(Agent):
    READY = "agent ready: "

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._resources.callback(self._remove_cgroups)

    def _remove_cgroups(self):
        """Those of plugins' tasks that still run, which only a later agent would remove."""
        for alloc in self.data_dir.glob("client/allocs/*"):
            if any(b"/sys/fs/cgroup/" in each.read_bytes() for each in alloc.rglob("handle")):
                cgroups.remove(f"**/{alloc.name}.*")

    @staticmethod
    def program():
        return ORCH


class SanitizedShimAgent(OrchAgent):
    """Its shim is built with the sanitizers, so it runs only in tasks that have the host's root."""

    @staticmethod
    def program():
        return ORCH if "ORCH_BINARY" in os.environ else ORCH.with_name("orch-sanitized-shim")


def nomad_flags(*servers):
    """Those that make orch a gateway to these servers. Without the second, it would dial a port
    that the tests do not own.
    """
    return ["-nomad", ",".join(server.rpc.address for server in servers),
            "-nomad-http", ",".join(server.http.address for server in servers)]


class NomadAgent(Agent):
    READY = "Nomad agent started!"
    STATUS_AFTER_SIGTERM = 1
    TASK_CGROUP = re.compile(r"nomad.*/[0-9a-f]{8}-[0-9a-f-]{27}")

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.serf = self._reserve_port()
        self.data_dir.mkdir(0o711)  # Nomad would close it to a raw_exec task of another user
        sockets = self.directory / "tmp"  # Nomad leaves one behind for each plugin
        sockets.mkdir()
        self._env = {"TMPDIR": str(sockets), **(self._env or {})}
        self._resources.callback(self._end_tasks)

    @staticmethod
    def program():
        return find_nomad()

    @classmethod
    def of_version(cls, version=None):
        """A `kind` for Cluster that stays with this version, or with the one now chosen."""
        program = find_nomad(version)
        assert program, f"needs Nomad {version or ''}, on PATH or in NOMAD_BINARY"
        return type(cls.__name__, (cls,), {"program": staticmethod(lambda: program)})

    def _end_tasks(self):
        """Only its cgroup links an `exec` task to this agent. Nomad 1.6 names those at random."""
        groups = {f"{parent}/{alloc.name}.*" for alloc in self.data_dir.glob("alloc/*")
                  for parent in ("nomad", "nomad/*", "nomad.slice", "nomad.slice/*")}
        for helper in processes.working_in(self.directory):
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in helper, *helper.children():
                    groups |= set(filter(self.TASK_CGROUP.match, cgroups.of_process(process.pid)))
        groups -= cgroups.of_process("self")  # the tests may themselves run in a task
        processes.kill_all_in(self.directory)
        for pattern in groups:
            cgroups.remove(pattern)

    def _config_files(self):
        own = self.directory / "nomad.hcl"
        own.write_text(f"""
            ports {{ serf = {self.serf.number} }}
            server {{ bootstrap_expect = 1 }}
        """)
        return [Path(__file__).with_name("nomad-offline.hcl"), own, *super()._config_files()]
