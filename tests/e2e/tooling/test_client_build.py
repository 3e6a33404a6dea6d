"""The build with -Dagent=disabled, whose sockets and files take the portable ways."""

import os

import pytest

from harness import ROOT, TIMEOUT, Cli
from harness.relay import Relay
from harness.ssh import OpenSsh, host_of

CLIENT = ROOT / "build/client/orch"
pytestmark = pytest.mark.skipif(not CLIENT.exists() and not os.environ.get("CI"),
                                reason="needs the build that `./dev setup` makes")


@pytest.fixture
def client(cluster):
    return Cli(CLIENT, cluster.api)


@pytest.mark.parametrize(
    "words", ["agent -dev", "plugin serve exec", "operator snapshot restore -h"])
def test_a_command_that_is_left_out_says_so(words):
    result = Cli(CLIENT).run(*words.split())
    assert result.returncode == 1 and "only the client commands" in result.stderr


def test_calls_a_terminal_and_a_copy(client, alloc, tmp_path):
    assert alloc["JobID"] in client.output("job", "status")
    client.output("operator", "snapshot", "save", tmp_path / "snapshot")
    with client.terminal("alloc", "exec", alloc["ID"], "stty", "size", size=(30, 90)) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"30 90\r\n")
    data, there = os.urandom(1 << 20), f"{alloc['ID']}:local/from-client"
    (tmp_path / "sent").write_bytes(data)
    client.output("alloc", "cp", tmp_path / "sent", there)
    client.output("alloc", "cp", there, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == data


def test_ssh(client, alloc, tmp_path):
    ssh = OpenSsh(client, tmp_path).ssh
    assert str(CLIENT) in (tmp_path / "ssh_config").read_text()
    assert ssh.output(host_of(alloc), "cat", input="through") == "through"


def test_a_session_resumes_and_takes_a_signal(client, cluster, alloc):
    with Relay(cluster.server.http.number) as relay, client.spawn(
            "alloc", "exec", f"-address=https://{relay.address}", alloc["ID"], "cat") as session:
        for line in b"before\n", b"after\n":
            session.stdin.write(line)
            assert session.stdout.readline() == line
            if line == b"before\n":
                relay.cut()
        session.terminate()
        assert session.wait(TIMEOUT) == 143
