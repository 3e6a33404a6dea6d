"""The peers that run no tasks: OpenSSH through a jump host, and bare TLS relays."""

import contextlib
import functools
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import Authority, Cli, Port, wait_until
from harness.programs import environment

SOCAT_FLAGS = ("-b", "262144", "-t", "600")


def find_sshd():
    return os.environ.get("SSHD_BINARY") or shutil.which("sshd")


def openssh_programs():
    """The folder of the ssh and scp that every system is measured with."""
    beside_sshd = f"{Path(sshd).parent}:" if (sshd := find_sshd()) else ""
    return Path(shutil.which("ssh", path=beside_sshd + os.defpath)).parent


class Peer(contextlib.ExitStack):
    """Has a System's `cli` and `exec_args`, over listeners that end with it."""

    def __init__(self):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="orch-")))

    def new_port(self):
        return self.enter_context(contextlib.closing(Port())).number

    def listen(self, port, argv, env=None):
        def is_listening():
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        log = self.directory / f"{port}.log"
        with log.open("wb") as file:
            process = self.enter_context(subprocess.Popen(
                argv, env=environment(env), stdin=subprocess.DEVNULL, stdout=file, stderr=file))
        self.callback(process.kill)
        wait_until(is_listening, f"{argv[0]} to listen")

    def check_route(self, caller_pid):
        """There is only one."""


class Ssh(Peer):
    def __init__(self):
        super().__init__()
        sshd = find_sshd()
        assert sshd, "sshd is not on PATH or in SSHD_BINARY"
        key = self.directory / "key"
        ssh = openssh_programs() / "ssh"
        Cli(ssh.with_name("ssh-keygen")).output("-qt", "ed25519", "-N", "", "-f", key)
        self.cli = Cli(ssh)
        self._config = self.directory / "config"
        self._config.write_text(f"""
            Host jump
              Port {self._start_sshd(sshd, key)}
            Host target
              Port {self._start_sshd(sshd, key)}
              ProxyJump jump
            Host *
              HostName 127.0.0.1
              User bench
              IdentityFile {key}
              Ciphers aes128-gcm@openssh.com
              KexAlgorithms curve25519-sha256
              IgnoreUnknown ObscureKeystrokeTiming
              ObscureKeystrokeTiming no
              StrictHostKeyChecking no
              UserKnownHostsFile /dev/null
              LogLevel error
        """)

    def _start_sshd(self, sshd, key):
        """With users of its own, so that no login file runs and the machine needs no account."""
        users = self.directory / "passwd"
        users.write_text(f"bench:*:{os.getuid()}:{os.getgid()}::{self.directory}:/bin/sh\n"
                         "sshd:*:65534:65534::/:/bin/false\n")
        if os.geteuid() == 0:
            Path("/var/empty").mkdir(exist_ok=True)  # where it confines itself
        port = self.new_port()
        options = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={key}.pub",
                   "AuthenticationMethods=publickey", "StrictModes=no", "PidFile=none",
                   "Subsystem=sftp internal-sftp"]
        self.listen(
            port, [sshd, "-De", "-f", "/dev/null", "-h", key, *(f"-o{each}" for each in options)],
            {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": str(users),
             "NSS_WRAPPER_GROUP": "/etc/group"})
        return port

    def exec_args(self, *argv, tty=False):
        return ("-F", self._config, "-t" if tty else "-T", "target", f"exec {shlex.join(argv)}")

    def scp(self, directory):
        return functools.partial(
            Cli(openssh_programs() / "scp").output, "-F", self._config), "target"


class BareRelay(Peer):
    """socat as the caller, as the server and as the node: TLS, and no protocol above it."""

    def __init__(self):
        super().__init__()
        self.cli = Cli("socat")
        authority = Authority(self.directory / "tls")
        certificate, key = authority.issue("server")
        self._tls = f"cert={certificate},key={key},cafile={authority.ca_file},nodelay"
        self._entrances = {}

    def _dial(self, port):
        return f"OPENSSL:127.0.0.1:{port},commonname=localhost,{self._tls}"

    def _relay_to(self, address):
        port = self.new_port()
        self.listen(port, ["socat", *SOCAT_FLAGS,
                           f"OPENSSL-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,{self._tls}",
                           address])
        return self._dial(port)

    def exec_args(self, *argv, tty=False):
        """Nothing can name a command, so each gets a chain of its own."""
        if argv not in self._entrances:
            script = self.directory / f"command-{len(self._entrances)}"
            script.write_text(f"exec {shlex.join(argv)}")
            terminal = ",pty,setsid,ctty" if tty else ""
            self._entrances[argv] = self._relay_to(self._relay_to(f"EXEC:sh {script}{terminal}"))
        if tty:  # it must not wait for a keyboard to end
            return (*SOCAT_FLAGS, "-t", "0", "STDIO,rawer", self._entrances[argv])
        return (*SOCAT_FLAGS, "STDIO", self._entrances[argv])
