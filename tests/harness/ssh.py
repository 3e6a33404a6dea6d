"""OpenSSH's programs, with the settings that `orch ssh config` prints and no others."""

import contextlib
import shlex
import shutil

from .cli import Cli
from .wait import wait_until


def host_of(alloc):
    return f"{alloc['ID']}.orch"


class _Program(Cli):
    """Has the variables of an orch Cli, and runs with these first arguments."""

    def __init__(self, orch, name, *first):
        super().__init__(shutil.which(name) or name)
        self._orch, self._first = orch, first

    def environment(self, token=None, env=None):
        return self._orch.environment(token, env)

    def run(self, *args, **options):
        return super().run(*self._first, *args, **options)

    def spawn(self, *args, **options):
        return super().spawn(*self._first, *args, **options)

    def terminal(self, *args, **options):
        return super().terminal(*self._first, *args, **options)


class OpenSsh:
    """`ssh`, `scp` and `sftp` are each a Cli. The flags are for `orch ssh config`."""

    def __init__(self, orch, directory, *flags, programs=None):
        self._orch, self._directory = orch, directory
        self.config = directory / "ssh_config"
        self.config.write_text(orch.output("ssh", "config", *flags))
        self.ssh, self.scp, self.sftp = (
            self.tool(programs / name if programs else name, "-F", self.config)
            for name in ("ssh", "scp", "sftp"))
        self.command = shlex.join(["ssh", "-F", str(self.config)])

    def tool(self, name, *first):
        return _Program(self._orch, name, *first)

    @contextlib.contextmanager
    def master(self, host, *args, **options):
        """Yields a Cli for ssh by way of a ControlMaster. Its `master` is that process."""
        socket = self._directory / "master"
        with self.ssh.spawn("-MN", "-S", socket, *args, host, **options) as process:
            wait_until(socket.exists, "the ControlMaster")
            shared = self.tool("ssh", "-F", self.config, "-S", socket, "-oProxyCommand=false")
            shared.master = process
            yield shared
