"""A listed command that is typed at a terminal runs as a pipe, and still feels right."""

import pytest

from harness import unique
from harness.drivers import DOCKER
from harness.execs import command
from harness.sessions import find_session, orch_rules

pytestmark = [pytest.mark.each_backend, pytest.mark.own_token]

TALK = ["sh", "-c", 'test -t 0 || echo pipe; echo warned >&2; '
                    'while read -r line; do echo "got $line"; done; echo ended; exec sleep 600']


@pytest.fixture
def token(cluster):
    return cluster.token(rules=orch_rules("alloc-node-exec", commands=[TALK]))


def talk(terminal):
    """Each line starts at the left, whichever stream it is from."""
    terminal.expect(r"(?s)pipe\r\n.*warned\r\n|warned\r\n.*pipe\r\n")
    terminal.resize(40, 120)
    terminal.type("no\x15onx\x7fe\r")
    terminal.expect(r"e\r\ngot one\r\n")
    terminal.type("\x04")
    terminal.expect(r"ended\r\n")
    terminal.type("\x03")
    return terminal.wait()


@pytest.mark.quick
def test_orch_leaves_the_terminal_in_its_normal_mode(cluster, alloc, token):
    reason = unique("reason")
    words = command(alloc, *TALK, flags=["-reason", reason])
    with cluster.orch.terminal(*words, token=token) as terminal:
        assert not find_session(cluster.api, reason)["Tty"]
        assert talk(terminal) == 130
        assert terminal.modes() == terminal.initial_modes


def test_nomads_raw_terminal_is_readable_and_can_interrupt(cluster, alloc, token, nomad):
    with cluster.nomad.terminal(*command(alloc, *TALK), token=token) as terminal:
        assert talk(terminal) == 130


@pytest.mark.parametrize("product", ["orch", "nomad"])
@pytest.mark.in_nomad(DOCKER)
def test_without_a_shim_an_interrupt_hangs_up_and_says_so(
        new_granting_backend, alloc, token, nomad, product):
    cli = getattr(new_granting_backend("shim = false"), product)
    with cli.terminal(*command(alloc, *TALK), token=token) as terminal:
        assert talk(terminal) != 0
        assert b"SIGINT" in terminal.output
