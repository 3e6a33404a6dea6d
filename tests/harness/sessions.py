"""Sessions that stay until they are ended, and their records."""

import contextlib
import dataclasses
import json

from .execs import read_pids, script
from .jobs import unique
from .terminal import Terminal
from .wait import TIMEOUT, wait_until

EXEC = "alloc-exec", "alloc-node-exec"
ECHO = 'echo "$$"; while read -r line; do echo "got $line"; done'


def rules(*capabilities, namespace="default"):
    return f'namespace "{namespace}" {{ capabilities = {json.dumps(capabilities)} }}\n'


def orch_rules(*rights, jobs=None, commands=None, capabilities=("read-job",), namespace="default"):
    """A block with orch's own attributes, which Nomad stores too."""
    values = {"capabilities": capabilities, "orch_capabilities": rights, "orch_jobs": jobs,
              "allow_exec": commands}
    lines = (f"  {name} = {json.dumps(each)}\n"
             for name, each in values.items() if each is not None)
    return f'namespace "{namespace}" {{\n{"".join(lines)}}}\n'


def find_session(api, reason, **query):
    """The record of the session with that reason, once it is stored."""
    def find():
        listed = api.get("/v1/sessions", namespace="*", **query)
        return next((each for each in listed if each["Reason"] == reason), None)

    return wait_until(find, f"the session {reason}")


def wait_for_state(api, session_id, state, **query):
    def find():
        record = api.get(f"/v1/session/{session_id}", **query)
        return record if record["State"] == state else None

    return wait_until(find, f"session {session_id} to be {state}")


@dataclasses.dataclass
class Session:
    """Its command answers each line with "got LINE". `caller` is a Terminal or a Popen."""

    id: str
    pid: int
    caller: object

    def last_words(self):
        """Waits until orch has failed the caller, and returns what it said."""
        if isinstance(self.caller, Terminal):
            assert self.caller.wait() == 255
            return self.caller.output.decode()
        assert self.caller.wait(TIMEOUT) == 255
        return self.caller.stderr.read().decode()


@contextlib.contextmanager
def open_session(cluster, alloc, token=None, tty=True, orch=None):
    """Yields a Session that is stored, and kills it at the end."""
    reason, orch = unique("reason"), orch or cluster.orch
    words = script(alloc, ECHO, flags=["-reason", reason])
    with (orch.terminal if tty else orch.spawn)(*words, token=token) as caller:
        pid = int(caller.expect(r"(\d+)\r\n")[1]) if tty else read_pids(caller.stdout)[0]
        session = Session(find_session(cluster.api, reason)["ID"], pid, caller)
        yield session
        cluster.api.request("DELETE", f"/v1/session/{session.id}")


def recording_hash(server, session_id, complete=True):
    """Waits for the hash that the server's audit log has for the recording."""
    return wait_until(lambda: next((line["RecordingSHA256"]
                                    for line in audit_lines(server, session_id, "recording-hash")
                                    if line["Complete"] == complete), None), "the recording's hash")


def audit_lines(server, session_id, event):
    path = server.data_dir / "audit.log"
    lines = [json.loads(line) for line in path.read_text().split("\n")[:-1] if session_id in line]
    return [line for line in lines if line["Event"] == event]
