"""Keys such as Ctrl-C, behind input that the command does not read."""

import hashlib
import json
import os
import select
import signal

import pytest

from harness import TIMEOUT, wait_until
from harness import native_exec as native
from harness.execs import KIB, MIB, STALL_SECONDS, script, session_of
from harness.ssh import OpenSsh, host_of

pytestmark = pytest.mark.each_backend

LINE = b"pasted " * 9 + b"\n"
# Reads nothing until a signal comes. Then it tells which one, and the next line.
DEAF = """trap 'got=INT' INT; trap 'got=QUIT' QUIT; trap 'got=TSTP' TSTP; echo ready
    until [ "$got" ]; do sleep 600 & wait $!; kill -9 $!; done 2>/dev/null
    read -r line; echo "got $got, then $line." """


def lines(size):
    return LINE * (size // len(LINE))


def paste(terminal, data):
    """Reads the echo meanwhile, and fails if the caller stops reading its keyboard."""
    rest = memoryview(data)
    os.set_blocking(terminal.fileno(), False)
    while rest:
        readable, writable, _ = select.select([terminal], [terminal], [], TIMEOUT)
        assert readable or writable, f"{len(rest)} bytes of the paste were not taken"
        if readable:
            terminal.read()
        if writable:
            rest = rest[os.write(terminal.fileno(), rest[:64 * KIB]):]
    os.set_blocking(terminal.fileno(), True)


def wait_until_ready(terminal):
    terminal.expect("ready")
    wait_until(terminal.is_raw, "raw mode")


def check_interrupt(terminal, size, key=b"\x03", name="INT"):
    wait_until_ready(terminal)
    paste(terminal, lines(size) + key + b"next\n")
    assert terminal.expect(r"got (\w+), then (.*)\.").groups() == (name.encode(), b"next")


@pytest.mark.parametrize("size", [pytest.param(40 * KIB, marks=pytest.mark.quick),
                                  pytest.param(6 * MIB, marks=pytest.mark.full)])
def test_ctrl_c_overtakes_a_paste_and_discards_it(cluster, alloc, size):
    with cluster.orch.terminal(*script(alloc, DEAF)) as terminal:
        check_interrupt(terminal, size)


@pytest.mark.full
def test_it_does_so_through_nomads_cli(cluster, nomad, alloc):
    with cluster.nomad.terminal(*script(alloc, DEAF)) as terminal:
        check_interrupt(terminal, 200 * KIB)


@pytest.mark.full
def test_it_does_so_through_ssh(cluster, alloc, tmp_path):
    with OpenSsh(cluster.orch, tmp_path).ssh.terminal("-t", host_of(alloc), DEAF) as terminal:
        check_interrupt(terminal, 6 * MIB)


@pytest.mark.full
@pytest.mark.parametrize("setup, key, name", [
    (":", b"\x1c", "QUIT"), (":", b"\x1a", "TSTP"), ("stty intr ^G", b"\x07", "INT")])
def test_so_does_each_of_the_terminals_signal_keys(cluster, alloc, setup, key, name):
    with cluster.orch.terminal(*script(alloc, f"{setup}; {DEAF}")) as terminal:
        check_interrupt(terminal, 400 * KIB, key, name)


@pytest.mark.full
def test_a_shells_job_is_interrupted_and_the_shell_runs_none_of_the_paste(cluster, alloc):
    with cluster.orch.terminal(*script(alloc, "echo ready; exec sh -i")) as terminal:
        wait_until_ready(terminal)
        terminal.type("sh -c 'echo busy$((1+1)); exec sleep 600'\n")
        terminal.expect("busy2")
        paste(terminal, b"exit 1\n" * 60_000 + b"\x03exit\n")
        assert terminal.wait() == 128 + signal.SIGINT


@pytest.mark.parametrize("modes, typed, arrives", [
    ("raw", b"\x03\x1c\x1a", b"\x03\x1c\x1a"),
    pytest.param("intr ^G", b"\x03", b"\x03", marks=pytest.mark.full),
    pytest.param("iexten", b"\x16\x03", b"\x03", marks=pytest.mark.full),
], ids=["raw", "another key", "quoted"])
def test_a_key_that_is_no_signal_arrives_in_order(cluster, alloc, host, modes, typed, arrives):
    inside, outside = host.share_folder()
    text = lines(400 * KIB)
    whole = text + arrives + text
    with cluster.orch.terminal(*script(alloc, f"""stty -echo {modes}; echo ready
            until [ -e {inside}/go ]; do sleep 0.02; done
            head -c {len(whole)} | sha256sum""")) as terminal:
        wait_until_ready(terminal)
        paste(terminal, text + typed + text)
        (outside / "go").touch()
        assert terminal.expect("[0-9a-f]{64}")[0].decode() == hashlib.sha256(whole).hexdigest()


@pytest.mark.full
def test_bytes_behind_an_end_frame_are_no_keys(cluster, alloc):
    """They would be neither recorded nor marked as typed."""
    text = 'echo ready; read -r line; echo "got $line."'
    with native.NativeExec(cluster.api) as caller:
        caller.send(native.start_frame(alloc, "sh", "-c", text, Tty=True))
        caller.expect(b"ready")
        caller.send(native.frame(native.END, native.PLACE.pack(0, native.STDIN) + b"\x03"),
                    native.data_frame(1, b"next\n"))
        assert caller.wait() == 0
        assert b"got next." in caller.stdout


@pytest.mark.full
def test_with_noflsh_the_signal_comes_once_and_the_input_stays(cluster, alloc):
    text = lines(400 * KIB)
    with cluster.orch.terminal(*script(alloc, f"""stty -echo noflsh
            trap 'got=$got+' INT; echo ready
            until [ "$got" ]; do sleep 600 & wait $!; kill -9 $!; done 2>/dev/null
            sum=$(head -c {len(text) + 4} | sha256sum); echo "$got $sum" """)) as terminal:
        wait_until_ready(terminal)
        paste(terminal, text + b"\x03end\n")
        wanted = hashlib.sha256(text + b"end\n").hexdigest().encode()
        assert terminal.expect(r"(\+*) ([0-9a-f]{64})").groups() == (b"+", wanted)


@pytest.mark.full
def test_a_guests_ctrl_c_discards_the_owners_paste_and_all_is_recorded(new_backend, backend):
    cluster = new_backend("recording {\n input = true\n}")
    alloc = cluster.run_job(backend.job())
    text = lines(600 * KIB)
    with cluster.orch.terminal(*script(alloc, DEAF)) as owner:
        wait_until_ready(owner)
        session = session_of(cluster.api, alloc)["ID"]
        with cluster.orch.terminal("session", "attach", "-write", session) as guest:
            wait_until_ready(guest)
            paste(owner, text)
            wait_until(lambda: owner.read(timeout=STALL_SECONDS) == b"", "the echo to stall")
            guest.type("\x03")
            owner.expect(r"\^C")
            owner.type("next\n")
            assert owner.expect(r"got INT, then (.*)\.")[1] == b"next"
            assert owner.wait() == 0

    def recorded():
        cast = cluster.orch.run("session", "export", session).stdout.splitlines()[1:]
        return sorted("".join(data for _, kind, data in map(json.loads, cast) if kind == "i"))

    wait_until(lambda: recorded() == sorted(text.decode() + "\x03next\n"), "all keys, once each")
