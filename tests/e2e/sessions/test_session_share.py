"""Detaching from a terminal, returning to it, and sharing it."""

import dataclasses
import hashlib
import json
import signal

import pytest

from harness import ORCH, Cli, wait_until
from harness.drivers import HostView
from harness.execs import MIB, read_line, script, session_of, wait_for_end
from harness.relay import Relay
from harness.sessions import recording_hash

pytestmark = pytest.mark.each_backend

# Runs each line that is typed.
SHELL = 'echo "pid $$."; while read -r line; do eval "$line"; done'
EXEC = ("alloc-exec", "alloc-node-exec", "read-job")


@pytest.fixture
def alloc(cluster, backend):
    """Its own, so that the test's session is the only one."""
    return cluster.run_job(backend.job())


def attach(cluster, alloc, *flags, state="running", **options):
    session = session_of(cluster.api, alloc, state)
    return cluster.orch.terminal("session", "attach", *flags, session["ID"][:13], **options)


def named_token(cluster, backend, name, *capabilities):
    if backend.is_nomad:  # its policies have no words for sessions
        return cluster.create_token(Type="management", Name=name)["SecretID"]
    listed = ", ".join(f'"{each}"' for each in capabilities)
    policy = cluster.policy(f'namespace "default" {{ capabilities = [{listed}] }}')
    return cluster.create_token(policy, Name=name)["SecretID"]


def detach(terminal):
    terminal.type("~d")
    terminal.expect("detached; return with: orch session attach [-0-9a-f]{36}")
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.initial_modes


@pytest.fixture
def owner(cluster, alloc):
    with cluster.orch.terminal(*script(alloc, SHELL)) as terminal:
        terminal.pid = int(terminal.expect(r"pid (\d+)\.")[1])
        yield terminal


def test_a_detached_terminal_runs_on_and_comes_back_with_its_recent_output(
        cluster, alloc, host, owner):
    inside, outside = host.share_folder()
    owner.type(f"cd {inside}; until [ -e go ]; do sleep 0.02; done; seq 200000; touch done\r")
    detach(owner)
    (outside / "go").touch()
    wait_until((outside / "done").exists, "far more output than a window holds")
    with attach(cluster, alloc, state="detached", size=(33, 99)) as back:
        back.expect(r"199999\r\n200000\r\n")
        assert 60_000 < len(back.output) < 80_000
        back.type("stty size; echo $$; exit 8\r")
        back.expect(rf"33 99\s+{owner.pid}")
        assert back.wait() == 8


def test_a_detach_whose_answer_is_lost_still_counts(cluster, alloc):
    with Relay(cluster.api.port) as relay:
        orch = Cli(ORCH, dataclasses.replace(cluster.api, port=relay.port))
        with orch.terminal(*script(alloc, SHELL)) as terminal:
            terminal.expect("pid")
            with relay.one_way():
                terminal.type("~d")
                session_of(cluster.api, alloc, "detached")
            terminal.expect("detached; return with")
            assert terminal.wait() == 0


def test_a_detached_terminal_is_ended_after_its_grace(new_backend, backend):
    cluster = new_backend('sessions { detach_grace = "300ms" }')
    alloc = cluster.run_job(backend.job())
    with cluster.orch.terminal(*script(alloc, SHELL)) as terminal:
        pid, = HostView(alloc).pids(terminal.expect(r"pid (\d+)\.")[1])
        detach(terminal)
    wait_for_end(pid)
    session = session_of(cluster.api, alloc, "ended")
    assert "detached for 300ms" in session["Cause"]
    late = cluster.orch.run("session", "attach", session["ID"])
    assert late.returncode == 255 and "detached for 300ms" in late.stderr


def test_the_owner_takes_a_terminal_over_from_elsewhere(cluster, alloc, owner):
    with attach(cluster, alloc) as second:
        second.expect(f"pid {owner.pid}")
        owner.expect("attached from somewhere else")
        assert owner.wait() == 255
        second.type("exit 2\r")
        assert second.wait() == 2


def test_a_watcher_sees_all_types_nothing_and_is_announced(cluster, backend, alloc, owner):
    token = named_token(cluster, backend, "wanda", "session-watch")
    with attach(cluster, alloc, token=token) as watcher:
        owner.expect("wanda is watching")
        watcher.expect(f"pid {owner.pid}")
        watcher.type("exit 1\r")
        owner.type("echo $((6 * 7))\r")
        watcher.expect(r"\n42\r")
        watcher.type("\x03")
        assert watcher.wait() == 0
    owner.expect("wanda left")
    owner.type("exit 3\r")
    assert owner.wait() == 3


def test_a_guest_types_but_the_owner_sets_the_size(cluster, backend, alloc, owner):
    watching = named_token(cluster, backend, "wanda", "session-watch")
    joining = named_token(cluster, backend, "joe", "session-join", "session-watch", *EXEC)
    with attach(cluster, alloc, token=watching) as watcher:
        watcher.expect("pid")
        with attach(cluster, alloc, "-write", token=joining, size=(50, 150)) as guest:
            for other in owner, watcher:
                other.expect("joe joined, and can type")
            guest.expect("pid")
            guest.type("stty size\r")
            owner.expect("24 80")
            owner.resize(30, 90)
            guest.type('until [ "$(stty size)" = "30 90" ]; do sleep 0.02; done; exit 6\r')
            assert (owner.wait(), guest.wait(), watcher.wait()) == (6, 6, 6)


@pytest.mark.full
def test_a_stopped_watcher_does_not_hold_the_owner_up_and_gets_a_gap(cluster, alloc, owner):
    with attach(cluster, alloc, "-watch") as watcher:
        watcher.expect("pid")
        watcher.process.send_signal(signal.SIGSTOP)
        owner.type(f"head -c {8 * MIB} /dev/zero; echo all $((1 + 1))\r")
        while b"all 2" not in owner.output[-100:]:
            assert owner.read(), "the owner's output stalled"
        assert owner.output.count(0) == 8 * MIB
        watcher.process.send_signal(signal.SIGCONT)
        watcher.expect("some output was skipped")
        watcher.expect("all 2")
        assert len(watcher.output) < MIB
        owner.type("exit 4\r")
        assert (owner.wait(), watcher.wait()) == (4, 4)


@pytest.mark.parametrize("flags", [(), ("-watch",), ("-write",)])
def test_pipes_cannot_be_attached_to(cluster, alloc, flags):
    with cluster.orch.spawn(*script(alloc, "echo ready; cat")) as caller:
        read_line(caller.stdout)
        session = session_of(cluster.api, alloc)
        refused = cluster.orch.run("session", "attach", *flags, session["ID"])
        assert refused.returncode == 255 and "only a session with a terminal" in refused.stderr
        assert (caller.communicate(b"\n~d")[0], caller.returncode) == (b"\n~d", 0)


def test_the_recording_says_who_joined_typed_and_left(cluster, backend, alloc, owner):
    session = session_of(cluster.api, alloc, "running")["ID"]
    bob = named_token(cluster, backend, 'b"öb', "session-join", "session-watch", *EXEC)
    owner.type("echo one-$((1))\r")
    owner.expect("one-1")
    with attach(cluster, alloc, "-write", token=bob) as guest:
        guest.expect("one-1")
        guest.type("echo two-$((2))\r")
        owner.expect("two-2")
        guest.type("~.")
        owner.expect("left")
    owner.type("echo three-$((3)); exit\r")
    assert owner.wait() == 0
    logged = recording_hash(cluster.server, session)
    cast = cluster.orch.output("session", "export", session)
    assert logged == hashlib.sha256(cast.encode()).hexdigest()

    events = [json.loads(line) for line in cast.splitlines()[1:]]
    *guests, owners = (text for _, code, text in events if code == "m")
    assert guests == [f'{what}: b"öb (write)' for what in ("joined", "typing", "left")]
    assert owners.startswith("typing: ") and owners.endswith(" (own)")
    assert not any(code == "i" for _, code, _ in events)
    with cluster.orch.terminal("session", "play", "-speed=1000", session) as player:
        assert player.wait() == 0
    shown = player.output.decode()
    order = ["one-1", f"[{guests[1]}]\r\n", "two-2", f"[{owners}]\r\n", "three-3"]
    assert sorted(order, key=shown.index) == order
