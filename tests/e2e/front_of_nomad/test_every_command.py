"""Nomad's CLI gives the same results through a gateway as it does directly."""

import base64
import contextlib
import difflib
import functools
import json
import re
import select
import subprocess

import pytest

from harness import Cli, Port, group, job, task, wait_until
from harness.execs import read_line

from .nomad_commands import COMMANDS, DIFFERENCES, NOT_RUN

pytestmark = pytest.mark.full

LINES = [line.strip() for line in COMMANDS.splitlines() if line.strip()]
READS = re.compile(r"\b(list|status|info|inspect|read|get|jobs|allocs|deployments|debug|health)\b")
SECOND = 10**9
JOB = """
    job "%(name)s" {
      group "group" {
        scaling { max = 2 }
        update { max_parallel = 0 } # a deployment would hold up a restart
        task "main" {
          driver = "raw_exec"
          config {
            command = "sh"
            args    = ["-c", "echo up; exec sleep 3600"]
          }
          service {
            name     = "%(name)s"
            provider = "nomad"
          }
          %(action)s
        }
      }
    }
"""
ACTION = 'action "greet" {\n command = "echo"\n args = ["hello"]\n}'
VOLUME = """
    id        = "absent"
    name      = "absent"
    type      = "csi"
    plugin_id = "absent"
    capability {
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
"""


def commands_of(cli, words=()):
    """Those that take -address, from the help. One that is listed, with none below it, is not asked
    for its own: there are hundreds.
    """
    def has_line(pattern):
        return any(re.match(" ".join(words) + pattern, line) for line in LINES)

    if words and has_line(r"( [-{/!]|$)") and not has_line(r" [a-z]"):
        return [" ".join(words)]
    result = cli.run(*words, "-h")
    text, *listing = re.split(r"\n(?:Sub|Common )commands:\n", result.stdout + result.stderr)
    below = [command for name in re.findall(r"^    ([a-z][\w-]*)  ", "".join(listing), re.M)
             for command in commands_of(cli, (*words, name))]
    talks = re.search(r"^ +-address=", text, re.M) and (not below or has_line(" -"))
    return [" ".join(words)] * bool(words and talks) + below


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class Side:
    """One way to Nomad. Its properties make or find what a command works on, directly."""

    def __init__(self, name, cli, front, folder, is_old, closed_port):
        self.x, self.cli, self._nomad, self._api = name, cli, front.nomad, front.nomad.api
        self.folder, self._is_old, self._versions = folder / name, is_old, 0
        self.folder.mkdir()
        self.node, self.gossip = front.alloc["NodeID"], front.nomad.server.serf.address
        self.gossip_key = base64.b64encode(bytes(32)).decode()
        self.now, self.hcl = ("", "") if is_old else ("-now", "-hcl")
        self.no_other_agents = (f"-consul-http-addr=http://{closed_port.address} "
                                f"-vault-address=http://{closed_port.address}")

    def __getitem__(self, field):
        return getattr(self, field)

    def run(self, line):
        words = line.removesuffix("!").format_map(self).split()
        if line.startswith("monitor -"):  # it never ends
            with self.cli.spawn(*words) as process:
                wait_until(lambda: self._api.get("/v1/regions")  # which Nomad logs
                           and select.select([process.stdout], [], [], 0)[0])
                return 0, str("[DEBUG]" in read_line(process.stdout))
        result = self.cli.run(*words, cwd=self.folder, timeout=60)
        return result.returncode, result.stdout + result.stderr

    def _file(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def _find(self, path, key, field="ID"):
        return next(each[field] for each in self._api.get(path) if each[key].startswith(self.x))

    def _submit(self, kind, **fields):
        submitted = job(task(command=("true",)), name=f"{self.x}-{kind}", Type="batch", **fields)
        self._nomad.submit(submitted)
        return submitted["ID"]

    pool_file = property(lambda self: self._file("pool.hcl", f'node_pool "{self.x}" {{}}'))
    policy_file = property(lambda self: self._file("policy.hcl", 'node { policy = "read" }'))
    quota_file = property(lambda self: self._file("quota.hcl", 'name = "absent"'))
    volume_file = property(lambda self: self._file("volume.hcl", VOLUME))
    role = property(lambda self: self._find("/v1/acl/roles", "Name"))
    token = property(lambda self: self._find("/v1/acl/tokens", "Name", "AccessorID"))
    rule = property(lambda self: self._find("/v1/acl/binding-rules", "AuthMethod"))
    scaling = property(lambda self: self._api.get("/v1/scaling/policies", job=self.x)[0]["ID"])
    service = property(lambda self: self._api.get(f"/v1/service/{self.x}")[0]["ID"])
    eval = property(lambda self: self._api.get(f"/v1/allocation/{self.alloc}")["EvalID"])
    deployment = property(lambda self: self._deployment()["ID"])
    parameterized = property(lambda self: self._submit("dispatched", ParameterizedJob={}))
    periodic = property(lambda self: self._submit(
        "periodic", Periodic={"Enabled": True, "SpecType": "cron", "Spec": "0 0 29 2 *"}))
    job_with_canary = property(lambda self: self.canary and f"{self.x}-canary")

    @property
    def job_file(self):
        return self._file("job.hcl", JOB % {"name": self.x, "action": ACTION * (not self._is_old)})

    @property
    def alloc(self):
        return self._nomad.wait_for_allocs({"ID": self.x, "Namespace": "default"})[0]["ID"]

    @property
    def active_key(self):
        keys = self._api.get("/v1/operator/keyring/keys")
        return next(each["KeyID"] for each in keys if each["State"] == "active")

    @property
    def snapshot(self):
        (self.folder / "whole").write_bytes(self._api.request("GET", "/v1/operator/snapshot").body)
        return self.folder / "whole"

    @functools.cached_property
    def method(self):
        self._openssl("genrsa", "-out", "key.pem", "2048")
        key = self._openssl("rsa", "-in", "key.pem", "-pubout").decode()
        settings = self._file("method.json", json.dumps({"JWTValidationPubKeys": [key]}))
        return f"-config=@{settings}"

    @property
    def jwt(self):
        text = encode(b'{"alg":"RS256"}') + b"." + encode(b'{"sub":"a","iat":1,"exp":9000000000}')
        signature = self._openssl("dgst", "-sha256", "-sign", "key.pem", input=text)
        return (text + b"." + encode(signature)).decode()

    def _openssl(self, *args, **options):
        return subprocess.run(["openssl", *args], cwd=self.folder, capture_output=True, check=True,
                              **options).stdout

    def _deployment(self):
        return self._api.get(f"/v1/job/{self.x}-canary/deployment")

    @property
    def canary(self):
        """A new deployment, which waits to be promoted."""
        def deploy(is_ready):
            self._versions += 1
            update = {"Canary": 1, "MinHealthyTime": SECOND // 100, "HealthCheck": "task_states"}
            groups = [group(task(Env={"VERSION": str(self._versions)}), Update=update)]
            index = self._nomad.submit(job(name=f"{self.x}-canary", TaskGroups=groups))["Index"]
            wait_until(lambda: (found := self._deployment()) and found["CreateIndex"] >= index
                       and is_ready(found))

        if not self._versions:
            deploy(lambda found: found["Status"] == "successful")
        deploy(lambda found: found["TaskGroups"]["group"]["HealthyAllocs"])
        return self.deployment


def in_general(text):
    """Without what differs from one run to the next: names, IDs, secrets, times and amounts."""
    for pattern, mask in [
            (r"direct|passed", "SIDE"), (r"https", "http"), (r"eyJ[\w.-]+", "JWT"),
            (r"(?s)-----BEGIN.*?-----END", "KEY"),
            (r"(?<!\.)\b[0-9a-f]{8}(-[0-9a-f-]{27})?\b", "ID"),
            (r"(\d[\d.]*(ns|µs|ms|s|m|h| ?[KMG]i?B| B)?)+", "0"), (r"[ \t]+", " ")]:
        text = re.sub(pattern, mask, text)
    return sorted(line.strip(" ,") for line in text.splitlines())  # Go's maps have no order


def find_fault(line, command, sides):
    (status, text), (passed_status, passed_text) = (side.run(line) for side in sides)
    if bool(status) != line.endswith("!") or re.search("Usage: |This command takes", text):
        return f"Nomad itself ends it with {status}: {text[-500:]}"
    if command in DIFFERENCES:
        agrees = DIFFERENCES[command] in passed_text and DIFFERENCES[command] not in text
    else:
        agrees = in_general(text) == in_general(passed_text)
    if status != passed_status or not agrees:
        changes = difflib.unified_diff(in_general(text), in_general(passed_text), lineterm="", n=0)
        return "\n".join([f"{status} against {passed_status}", *changes])[:2000]
    return None


def test_every_command_gives_the_same_through_a_gateway(front, gateway, nomad, nomad_version,
                                                        tmp_path):
    commands = sorted(set(commands_of(Cli(nomad))) - NOT_RUN, key=len, reverse=True)
    faults, run = {}, set()
    with contextlib.closing(Port()) as closed_port:
        sides = [Side(name, cli, front, tmp_path, nomad_version == "1.6.3", closed_port)
                 for name, cli in (("direct", front.nomad.nomad), ("passed", gateway.nomad))]
        for line in LINES:
            # The rest of the line must be arguments, and not a command that this version lacks.
            command = next((each for each in commands if f"{line} ".startswith(f"{each} ")), None)
            if not command or (command == "monitor" and line.startswith("monitor export")):
                continue
            run.add(command)
            for _ in range(3 if READS.search(command) else 1):  # the cluster may change meanwhile
                if not (fault := find_fault(line, command, sides)):
                    break
            else:
                faults[line] = fault
                print(line, fault)  # in case a later command hangs
    assert not faults, "\n\n".join(f"{line}: {fault}" for line, fault in faults.items())
    assert set(commands) == run and len(run) > 130
    wait_until(lambda: len(gateway.api.get("/v1/sessions")) >= 2)
