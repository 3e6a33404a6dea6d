"""A user's calls on the RPC port, as a Nomad server forwards them."""

import base64
import json
import queue

import msgpack
import pytest

from harness import TIMEOUT, Cluster, job
from harness.rpc import DATA, FIN, STREAMING, SYN, WINDOW, RpcError, RpcLink


class ExecLink(RpcLink):
    def exec(self, *inputs, **args):
        """Returns the output, and the exit code or the error's message."""
        stream = next(self._stream_ids)
        inbox = self._inboxes[stream] = queue.Queue()
        values = {"Method": "Allocations.Exec"}, {"Region": "global", **args}, *inputs
        request = STREAMING + b"".join(msgpack.packb(value, use_bin_type=False) for value in values)
        self._send(DATA, SYN, stream, len(request), request)

        def replies():
            unpacker = msgpack.Unpacker()
            while True:
                unpacker.feed(inbox.get(timeout=TIMEOUT))
                yield from unpacker

        incoming, stdout, outcome = replies(), b"", None
        assert next(incoming) == {"Error": ""}
        while outcome is None:
            reply = next(incoming)
            message = json.loads(reply["Payload"] or "{}")
            stdout += base64.b64decode(message.get("stdout", {}).get("data", ""))
            if reply["Error"]:
                outcome = reply["Error"]["Message"]
            elif message.get("exited"):
                outcome = message["result"].get("exit_code", 0)
        self._send(WINDOW, FIN, stream, 0)
        return stdout, outcome


@pytest.fixture(scope="module")
def plain():
    with Cluster(acl=True) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def target(plain):
    return {"AllocID": plain.run_job(job())["ID"], "Task": "main"}


@pytest.fixture
def link(plain):
    with ExecLink(plain.server) as connection:
        yield connection


def test_exec_takes_raw_input_and_gives_json_output(plain, target, link):
    inputs = {}, {"Stdin": {"Data": b"\0\xff"}}, {"Stdin": {"Data": b"end", "Close": True}}
    token = plain.token("alloc-exec", "alloc-node-exec")
    result = link.exec(*inputs, **target, Cmd=["sh", "-c", "cat; exit 3"], AuthToken=token)
    assert result == (b"\0\xffend", 3)


def test_exec_without_both_capabilities_runs_nothing(plain, target, link, tmp_path):
    command = {**target, "Cmd": ["touch", str(tmp_path / "ran")]}
    for token in "", plain.token("read-job"), plain.token("alloc-exec"):
        output, refusal = link.exec(**command, AuthToken=token)
        assert (output, refusal.startswith("Permission denied")) == (b"", True)
    assert not (tmp_path / "ran").exists()
    assert link.exec(**command, AuthToken=plain.management_token) == (b"", 0)
    assert (tmp_path / "ran").exists()


def test_a_unary_call_is_judged_by_its_token(plain, target, link):
    query = {"Region": "global", "Namespace": "default"}
    reply = link.call("Job.List", **query, AuthToken=plain.token("list-jobs"))
    assert [entry["ID"] for entry in reply["Jobs"]] == [plain.jobs[0]["ID"]]
    for token in "", plain.token("alloc-exec"):
        with pytest.raises(RpcError, match="^Permission denied$"):
            link.call("Job.List", **query, AuthToken=token)
