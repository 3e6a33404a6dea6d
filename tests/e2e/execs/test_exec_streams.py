"""Every byte arrives, then the exit, whatever the pace of either end."""

import random
import signal
import socket

import pytest

from harness import TIMEOUT, JsonExec, is_alive
from harness.execs import (
    KIB, MIB, command, read_line, read_pids, script, wait_for_stalled_output, write_until_stalled,
)

pytestmark = pytest.mark.each_backend

# The window of a pipe, and the kernel's socket buffers on each hop.
MOST_IN_FLIGHT = 64 * MIB


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_stdout_and_stderr_stay_apart(cli, alloc):
    result = cli.run(*script(alloc, "echo out; echo err >&2"))
    assert (result.returncode, result.stdout, result.stderr) == (0, "out\n", "err\n")


@pytest.mark.parametrize("size", [0, 1, 64 * KIB + 1, 12 * MIB])
@pytest.mark.usefixtures("driver")
def test_any_bytes_survive_a_round_trip(cli, alloc, size):
    data = random.Random(size).randbytes(size)
    result = cli.run(*command(alloc, "cat"), input=data, text=False)
    assert result.returncode == 0
    assert result.stdout == data


@pytest.mark.usefixtures("driver")
def test_both_outputs_arrive_whole_when_written_at_once(cli, alloc):
    result = cli.run(*script(alloc, "seq 300000 & seq 300000 >&2; wait"))
    expected = "".join(f"{n}\n" for n in range(1, 300001))
    assert result.returncode == 0
    assert result.stdout == expected
    assert result.stderr == expected


def test_files_serve_as_stdin_and_stdout(cluster, alloc, tmp_path):
    data = random.Random(0).randbytes(3 * MIB)
    (tmp_path / "in").write_bytes(data)
    with open(tmp_path / "in", "rb") as source, open(tmp_path / "out", "wb") as sink:
        cluster.orch.output(*command(alloc, "cat"), stdin=source, stdout=sink)
    assert (tmp_path / "out").read_bytes() == data


@pytest.mark.usefixtures("driver")
def test_output_flows_before_input_ends(cli, alloc):
    with cli.spawn(*command(alloc, "cat")) as caller:
        for line in "one", "two":
            caller.stdin.write(f"{line}\n".encode())
            assert read_line(caller.stdout) == line


@pytest.mark.usefixtures("driver")
def test_input_flows_after_the_command_closes_its_outputs(cli, alloc):
    result = cli.run(*script(alloc, 'exec >&- 2>&-; exit "$(wc -l)"'), input="line\n" * 42)
    assert result.returncode == 42


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_output_waits_for_a_reader_that_starts_after_the_exit(cli, alloc, host):
    with cli.spawn(*script(alloc, "echo $$; head -c 100000 /dev/zero; exit 7")) as caller:
        host.wait_for_end(*read_pids(caller.stdout))
        stdout, _ = caller.communicate(timeout=TIMEOUT)
        assert (caller.returncode, len(stdout)) == (7, 100000)


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_output_and_exit_arrive_while_input_is_still_pouring_in(cli, alloc):
    with open("/dev/zero", "rb") as endless:
        result = cli.run(*script(alloc, f"head -c {4 * MIB} /dev/zero; exit 7"), stdin=endless)
    assert (result.returncode, len(result.stdout), result.stderr) == (7, 4 * MIB, "")


def test_unread_input_is_bounded_and_none_of_it_is_lost(cli, alloc):
    with cli.spawn(*script(alloc, "echo $$; kill -STOP $$; wc -c")) as caller:
        pid, = read_pids(caller.stdout)
        written = write_until_stalled(caller.stdin, limit=MOST_IN_FLIGHT)
        cli.output(*script(alloc, f"kill -CONT {pid}"))
        stdout, _ = caller.communicate(timeout=TIMEOUT)
        assert (caller.returncode, int(stdout)) == (0, written)


def test_a_stalled_reader_holds_back_only_its_own_command(cli, alloc, host):
    with cli.spawn(*script(alloc, "echo $$; exec cat /dev/zero")) as stalled:
        pid, = host.pids(*read_pids(stalled.stdout))
        assert wait_for_stalled_output(pid) < MOST_IN_FLIGHT
        assert len(cli.output(*script(alloc, f"head -c {4 * MIB} /dev/zero"))) == 4 * MIB
        assert is_alive(pid)


@pytest.mark.full
@pytest.mark.orch_only("the pings are between a server and its caller, and take 40 s")
def test_idle_callers_are_pinged_and_stopped_readers_outlast_the_pings(cluster, alloc):
    size = 24 * MIB
    flood = f"echo started; head -c {size} /dev/zero; exit 7"
    with (cluster.orch.spawn(*script(alloc, flood)) as stopped,
          JsonExec(cluster.api, alloc["ID"], ["sh", "-c", flood]) as unread,
          JsonExec(cluster.api, alloc["ID"], ["cat"]) as idle):
        read_line(stopped.stdout)
        stopped.send_signal(signal.SIGSTOP)
        while idle.pings < 3:
            idle.receive()
        stopped.send_signal(signal.SIGCONT)

        stdout, _ = stopped.communicate(timeout=TIMEOUT)
        assert (stopped.returncode, len(stdout)) == (7, size)
        assert (unread.wait(), len(unread.stdout)) == (7, len("started\n") + size)
        idle.close_stdin()
        assert idle.wait() == 0


def test_the_server_closes_only_after_the_caller_has(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", "seq 1000; exit 7"]) as caller:
        while caller.exit_code is None:
            caller.receive()
        # Input for a closed socket is answered with a reset, which destroys unread output.
        for _ in range(64):
            caller.write(bytes(32 * KIB))
        assert (caller.wait(), caller.close_code) == (7, 1000)
        assert caller.stdout.endswith(b"\n1000\n")
        assert caller.socket.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0
        caller.socket.send_close()
        assert caller.socket.sock.recv(1) == b""


@pytest.mark.usefixtures("driver")
def test_many_execs_at_once_keep_their_own_bytes(cluster, alloc):
    callers = [JsonExec(cluster.api, alloc["ID"], ["cat"]) for _ in range(30)]
    for number, caller in enumerate(callers):
        caller.write(b"%d" % number * 1000)
        caller.close_stdin()
    for number, caller in enumerate(callers):
        with caller:
            assert (caller.wait(), caller.stdout) == (0, b"%d" % number * 1000)
