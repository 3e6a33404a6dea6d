"""Debian's etcd on loopback.

    with Etcd(members=3) as etcd:
        hcl = etcd.settings()
        etcd.leader().kill()
"""

import json
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .certificates import Authority
from .ports import Port
from .programs import environment
from .wait import TIMEOUT, wait_until


class Member:
    def __init__(self, etcd, name):
        self._etcd = etcd
        self._process = None
        self.name = name
        self.ports = client, peer = Port(), Port()
        self.endpoint = f"{'https' if etcd.tls_files else 'http'}://{client.address}"
        self.peer_url = f"http://{peer.address}"
        self.log = etcd.directory / f"{name}.log"

    def start(self):
        """Does not wait, since a member is of no use without a quorum: see Etcd.wait_ready."""
        etcd = self._etcd
        election_ms = 100 if len(etcd.members) == 1 else 500
        flags = {
            "name": self.name,
            "data-dir": etcd.directory / self.name,
            "listen-client-urls": self.endpoint,
            "advertise-client-urls": self.endpoint,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{each.name}={each.peer_url}" for each in etcd.members),
            "heartbeat-interval": election_ms // 10,
            "election-timeout": election_ms,
            "pre-vote": "true",
            "enable-grpc-gateway": "false",
            "unsafe-no-fsync": "true",
            "quota-backend-bytes": etcd.quota_bytes,
        }
        if files := etcd.tls_files:
            certificate, key = etcd.authority.issue("server")
            flags |= {"cert-file": certificate, "key-file": key, "client-cert-auth": "true",
                      "trusted-ca-file": files["ca_file"]}
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "etcd",
                 *(f"--{name}={value}" for name, value in flags.items())],
                env=environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    @property
    def running(self):
        return self._process is not None

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def freeze(self):
        """Its sockets stay open, and nothing answers."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def restart(self):
        """With its data, whether it was killed, frozen or well."""
        self.kill()
        self.start()

    def ctl(self, *args, check=True):
        """Runs etcdctl against this member."""
        flags = [f"--endpoints={self.endpoint}"]
        if files := self._etcd.tls_files:
            flags += ["--cacert", files["ca_file"], "--cert", files["cert_file"],
                      "--key", files["key_file"]]
        return subprocess.run(["etcdctl", *flags, *map(str, args)], env=environment(), text=True,
                              capture_output=True, timeout=TIMEOUT, check=check)

    def _answers(self, *args):
        done = self.ctl("--dial-timeout=300ms", "--command-timeout=300ms", *args, check=False)
        return None if done.returncode else done.stdout

    def is_ready(self):
        return self._answers("get", "ready") is not None

    def is_leader(self):
        reply = self.running and self._answers("endpoint", "status", "-w", "json")
        status = reply and json.loads(reply)[0]["Status"]
        return bool(status) and status.get("leader") == status["header"]["member_id"]


class Etcd:
    """With tls, it demands a client certificate. With start=False, its endpoints refuse
    connections until start(). Members die with the thread that started them."""

    def __init__(self, members=1, tls=False, start=True, quota_bytes=0):
        self.quota_bytes = quota_bytes  # 0 for etcd's default
        self.directory = Path(tempfile.mkdtemp(prefix="orch-etcd-"))
        self.tls_files = {}
        if tls:
            self.authority = Authority(self.directory / "tls")
            certificate, key = self.authority.issue("client")
            self.tls_files = {
                "ca_file": self.authority.ca_file, "cert_file": certificate, "key_file": key}
        self.members = [Member(self, f"m{number}") for number in range(members)]
        self.endpoints = [member.endpoint for member in self.members]
        self._starts = start

    def __enter__(self):
        try:
            if self._starts:
                self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception):
        self.close()

    def start(self):
        """Starts the members that are not running, and waits for all."""
        for member in self.members:
            if not member.running:
                member.start()
        self.wait_ready()

    def wait_ready(self):
        for member in self.members:
            if member.running:
                wait_until(member.is_ready, f"etcd member {member.name}")

    def leader(self):
        return wait_until(lambda: next(filter(Member.is_leader, self.members), None), "a leader")

    def fill(self):
        """Writes outside orch's prefix, as another program would, until the quota is reached."""
        def is_refused():
            done = self.members[0].ctl("put", "filler", "x" * 100_000, check=False)
            return "database space exceeded" in done.stderr

        wait_until(is_refused, "etcd to reach its quota")

    def make_room(self):
        member = self.members[0]
        deleted = json.loads(member.ctl("del", "filler", "-w", "json").stdout)
        member.ctl("compact", "--physical", deleted["header"]["revision"])
        for each in self.members:
            each.ctl("defrag")
        member.ctl("alarm", "disarm")

    def settings(self, prefix=None, endpoints=None):
        """The agent's `store` block. Clusters with different prefixes can share one etcd."""
        values = {"endpoints": endpoints or self.endpoints, **self.tls_files}
        if prefix is not None:
            values["prefix"] = prefix
        lines = (f"  {name} = {json.dumps(value, default=str)}\n" for name, value in values.items())
        return f'store "etcd" {{\n{"".join(lines)}}}\n'

    def close(self):
        for member in self.members:
            member.kill()
            for port in member.ports:
                port.close()
        shutil.rmtree(self.directory)
