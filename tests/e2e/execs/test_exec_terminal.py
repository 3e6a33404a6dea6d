"""Terminals: size, TERM, keys, the escape character, and the caller's own modes."""

import signal
import time

import pytest

from harness import TIMEOUT, JsonExec, is_alive, wait_until
from harness.execs import command, script, wait_for_end, wait_for_stalled_output

pytestmark = pytest.mark.each_backend

WHICH_ARE_TERMINALS = "for fd in 0 1 2; do [ -t $fd ] && printf T || printf -; done"
SLOW_TERMINAL_BYTES_PER_SECOND = 200_000


def wait_for_raw_mode(terminal):
    wait_until(terminal.is_raw, "raw mode")


@pytest.mark.usefixtures("driver")
def test_a_caller_on_a_terminal_gets_a_controlling_terminal(cli, alloc):
    with cli.terminal(*script(alloc, f"{WHICH_ARE_TERMINALS} >/dev/tty")) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"TTT")


@pytest.mark.usefixtures("driver")
def test_a_caller_on_pipes_gets_pipes(cli, alloc):
    assert cli.output(*script(alloc, WHICH_ARE_TERMINALS)) == "---"


@pytest.mark.usefixtures("driver")
def test_t_false_gives_pipes_to_a_caller_on_a_terminal(cli, alloc):
    with cli.terminal(*script(alloc, WHICH_ARE_TERMINALS, flags=["-t=false"])) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"---")


@pytest.mark.parametrize("flags", [["-t"], ["-it"], ["-i", "-t"], ["--t=true"]], ids=" ".join)
def test_t_gives_a_terminal_to_a_caller_on_pipes(cluster, alloc, flags):
    output = cluster.orch.output(*script(alloc, f"{WHICH_ARE_TERMINALS}; stty size", flags=flags))
    assert "TTT24 80\r\n" in output


def test_redirected_output_is_not_put_through_a_terminal(cluster, alloc, tmp_path):
    with open(tmp_path / "out", "wb") as sink:
        with cluster.orch.terminal(*command(alloc, "echo", "exact"), stdout=sink) as terminal:
            assert terminal.wait() == 0
    assert (tmp_path / "out").read_bytes() == b"exact\n"


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_size_and_term_are_set_before_the_command_starts(cluster, alloc):
    args = script(alloc, "stty size; echo $TERM")
    with cluster.orch.terminal(*args, size=(37, 113), env={"TERM": "vt220"}) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"37 113\r\nvt220\r\n")


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_a_size_sent_at_once_in_nomads_dialect_is_set_before_the_command_starts(cluster, alloc):
    argv = ["sh", "-c", "stty size; echo $TERM"]
    # The handshake lets the size travel with the request, so that load cannot make it late.
    with JsonExec(cluster.api, alloc["ID"], argv, tty="true", ws_handshake="true") as caller:
        caller.send({"version": 1, "auth_token": cluster.management_token},
                    {"tty_size": {"height": 37, "width": 113}})
        assert (caller.wait(), caller.stdout) == (0, b"37 113\r\nxterm\r\n")


@pytest.mark.usefixtures("driver")
def test_without_a_size_nomads_dialect_gets_80_by_24(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["stty", "size"], tty="true") as caller:
        assert (caller.wait(), caller.stdout) == (0, b"24 80\r\n")


@pytest.mark.usefixtures("driver")
def test_the_command_follows_resizes(cli, alloc):
    text = "trap 'stty size' WINCH; echo ready; while :; do sleep 0.05; done"
    with cli.terminal(*script(alloc, text)) as terminal:
        terminal.expect("ready")
        for rows, columns in (50, 132), (10, 40):
            terminal.resize(rows, columns)
            terminal.expect(f"{rows} {columns}\r\n")


@pytest.mark.usefixtures("driver")
def test_all_of_a_terminals_output_precedes_the_exit(cli, alloc):
    with cli.terminal(*script(alloc, "seq 50000; exit 7")) as terminal:
        assert terminal.wait() == 7
        assert terminal.output.split() == [b"%d" % n for n in range(1, 50001)]


@pytest.mark.usefixtures("driver")
def test_every_key_reaches_the_command(cluster, alloc):
    text = "stty raw -echo; echo ready; head -c 256 | od -An -v -tx1"
    with cluster.orch.terminal(*script(alloc, text)) as terminal:
        terminal.expect("ready\n")
        wait_for_raw_mode(terminal)
        terminal.type(bytes(range(256)))
        assert terminal.wait() == 0
        assert bytes.fromhex(terminal.output.decode().removeprefix("ready")) == bytes(range(256))


@pytest.mark.usefixtures("driver")
def test_no_command_gives_a_shell(cluster, alloc):
    with cluster.orch.terminal(*command(alloc)) as terminal:
        wait_for_raw_mode(terminal)
        terminal.type("echo $((6 * 7))-$NOMAD_TASK_NAME; exit 5\r")
        terminal.expect("42-main")
        assert terminal.wait() == 5


def drain_slowly(terminal, done):
    """Reads at the pace of a slow terminal until done(), and returns how many bytes that took."""
    start, deadline = len(terminal.output), time.monotonic() + TIMEOUT
    while not done():
        assert time.monotonic() < deadline, "the flood did not stop"
        time.sleep(len(terminal.read(2000, timeout=0.01)) / SLOW_TERMINAL_BYTES_PER_SECOND)
    return len(terminal.output) - start


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_ctrl_c_stops_a_flood_within_a_second_of_a_slow_terminals_output(cli, alloc, host):
    with cli.terminal(*script(alloc, "echo $$; exec yes flood")) as terminal:
        pid, = host.pids(terminal.expect(r"(\d+)\r")[1])
        drain_slowly(terminal, lambda: len(terminal.output) > SLOW_TERMINAL_BYTES_PER_SECOND)
        terminal.type("\x03")
        backlog = drain_slowly(terminal, lambda: terminal.process.poll() is not None)
        assert backlog < SLOW_TERMINAL_BYTES_PER_SECOND
        assert terminal.wait() == 128 + signal.SIGINT
        assert not is_alive(pid)


@pytest.mark.usefixtures("driver")
def test_ctrl_c_reaches_the_command_while_the_terminal_takes_no_output(cli, alloc, host):
    with cli.terminal(*script(alloc, "echo $$; exec yes flood")) as terminal:
        pid, = host.pids(terminal.expect(r"(\d+)\r")[1])
        wait_for_stalled_output(pid)
        terminal.type("\x03")
        wait_for_end(pid)
        assert terminal.wait() == 128 + signal.SIGINT


@pytest.mark.parametrize("flags, keys", [([], "~."), ([], "text\r~."), (["-e", "%"], "\r%.")])
@pytest.mark.usefixtures("driver")
def test_the_escape_sequence_hangs_up(cluster, alloc, host, flags, keys):
    with cluster.orch.terminal(*script(alloc, "echo $$; exec sleep 600", flags=flags)) as terminal:
        pid, = host.pids(terminal.expect(r"(\d+)\r")[1])
        wait_for_raw_mode(terminal)
        terminal.type(keys)
        assert terminal.wait() != 0
        assert terminal.modes() == terminal.initial_modes
        wait_for_end(pid)


@pytest.mark.parametrize("flags, keys, line", [
    ([], "a~.", "a~."),
    ([], "~~.", "~."),
    ([], "~/bin", "~/bin"),
    (["-e", "%"], "~.", "~."),
    (["-e", "none"], "~.", "~."),
])
def test_other_uses_of_the_escape_character_are_text(cluster, alloc, flags, keys, line):
    text = 'echo ready; read -r line; echo "[$line]"'
    with cluster.orch.terminal(*script(alloc, text, flags=flags)) as terminal:
        terminal.expect("ready")
        wait_for_raw_mode(terminal)
        terminal.type(f"{keys}\r")
        assert terminal.wait() == 0
        assert f"[{line}]".encode() in terminal.output


@pytest.mark.parametrize("flags", [[], ["-t"]], ids=["pipes", "remote terminal"])
def test_the_escape_sequence_is_data_in_a_pipe(cluster, alloc, flags):
    args = script(alloc, 'read a; read b; echo "[$a$b]"', flags=flags)
    assert "[~.~.]" in cluster.orch.output(*args, input="~.\n~.\n")


@pytest.mark.parametrize("end", [
    pytest.param(lambda terminal: terminal.type("\r"), id="exit"),
    pytest.param(lambda terminal: terminal.type("\x03"), id="ctrl-c"),
    *(pytest.param(lambda terminal, n=number: terminal.process.send_signal(n), id=number.name)
      for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)),
])
def test_raw_mode_is_undone_at_the_end(cluster, alloc, end):
    with cluster.orch.terminal(*script(alloc, "echo ready; exec head -n1")) as terminal:
        terminal.expect("ready")
        wait_for_raw_mode(terminal)
        end(terminal)
        terminal.wait()
        assert terminal.modes() == terminal.initial_modes


def test_raw_mode_is_undone_after_a_refusal(cluster, alloc):
    with cluster.orch.terminal(*command(alloc), token="") as terminal:
        assert terminal.wait() == 255
        assert terminal.modes() == terminal.initial_modes
        assert terminal.output.endswith(b"\r\n")


def test_raw_mode_is_undone_when_the_server_dies(new_backend, backend):
    cluster = new_backend('sessions { resume_grace = "1s" }')
    alloc = cluster.run_job(backend.job())
    with cluster.orch.terminal(*script(alloc, "echo ready; read x")) as terminal:
        terminal.expect("ready")
        wait_for_raw_mode(terminal)
        cluster.server.kill()
        assert terminal.wait() == 255
        assert terminal.modes() == terminal.initial_modes
