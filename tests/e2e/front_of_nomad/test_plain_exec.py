"""Nomad's own exec through a gateway, as it runs where there is no shim."""

import concurrent.futures
import os
import re
import signal
import uuid

import pytest

from harness import TIMEOUT, JsonExec, is_alive, wait_until
from harness.execs import MIB, command, read_pids, script, wait_for_end, wait_for_stalled_output
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import REGION

from .users import CAT, orch_as, session_of

LINK = "shim = false"


@pytest.fixture(params=["orch", "nomad"])
def cli(request, gateway):
    return getattr(gateway, request.param)


def test_exec_keeps_bytes_streams_and_status(cli, alloc):
    data = os.urandom(3 * MIB)
    result = cli.run(*script(alloc, "cat; echo late >&2; exit 7"), input=data, text=False)
    assert (result.returncode, result.stderr.decode()) == (7, "late\n")
    assert result.stdout == data


def test_no_command_gives_a_shell(gateway, alloc):
    assert gateway.orch.output("alloc", "exec", alloc["ID"], input="echo $((6*7))") == "42\n"


@pytest.mark.parametrize("program, status", [
    ("absent", 127), ("/absent", 127), ("/etc/passwd", 126)])
def test_command_that_cannot_start_has_a_shells_status(gateway, alloc, program, status):
    for cli in gateway.orch, gateway.nomad:
        # Stdin stays open: its end is input too, which could make Nomad lose its answer.
        with cli.spawn(*command(alloc, program)) as caller:
            assert caller.wait(TIMEOUT) == status
            assert program in caller.stderr.read().decode()


@pytest.mark.parametrize("flag, name", [("-env=A=b", "Env"), ("-workdir=/", "Workdir")])
def test_option_that_nomad_lacks_is_refused_by_name(gateway, alloc, flag, name):
    result = gateway.orch.run(*command(alloc, "true", flags=[flag]))
    assert (result.returncode, name in result.stderr) == (255, True)


def test_terminal_has_its_size_and_follows_a_resize(cli, alloc):
    with cli.terminal(*command(alloc, "sh"), size=(31, 97)) as terminal:
        terminal.expect("[#$] ")
        terminal.type("until [ \"$(stty size)\" != '0 0' ]; do sleep .05; done; stty size\r")
        terminal.expect("31 97")
        terminal.resize(40, 120)
        terminal.type("until [ \"$(stty size)\" = '40 120' ]; do sleep .05; done; exit 9\r")
        assert terminal.wait() == 9


def test_resize_without_a_terminal_does_not_stop_input(gateway, alloc):
    with JsonExec(gateway.api, alloc["ID"], ["cat"]) as caller:
        caller.send({"tty_size": {"height": 1, "width": 1}})
        caller.write(b"after")
        caller.close_stdin()
        assert (caller.wait(), caller.stdout) == (0, b"after")


@pytest.mark.parametrize("tty, program", [
    (False, "cat"), (True, "cat"), (True, "sleep 600"), (True, "bash --norc"), (True, "sh")])
def test_disconnect_ends_the_command(gateway, alloc, tmp_path, tty, program):
    argv = ["sh", "-c", f"echo $$ up; exec {program}"]
    with JsonExec(gateway.api, alloc["ID"], argv, tty=tty) as caller:
        caller.expect(b" up")
        pid = int(caller.stdout.split()[0])
        if tty:
            caller.write(f"touch {tmp_path}/half-typed".encode())
            caller.expect(b"half-typed")
    wait_for_end(pid)
    assert not (tmp_path / "half-typed").exists()


@pytest.mark.full
def test_disconnect_ends_each_of_many_busy_shells(gateway, alloc):
    def abandon_shell(_):
        argv = ["sh", "-c", "echo $$ up; exec bash --norc"]
        with JsonExec(gateway.api, alloc["ID"], argv, tty=True) as caller:
            caller.expect(b"bash-")
            caller.write(b"half-typed")
            caller.expect(b"half-typed")
        wait_for_end(int(caller.stdout.split()[0]))

    with concurrent.futures.ThreadPoolExecutor(25) as pool:
        list(pool.map(abandon_shell, range(100)))


def test_signal_that_cannot_be_sent_is_reported_and_hangs_up(gateway, alloc):
    with gateway.orch.spawn(*script(alloc, "echo $$; exec cat")) as process:
        pids = read_pids(process.stdout)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 255
        assert b"cannot send SIGTERM" in process.stderr.read()
        wait_for_end(*pids)


@pytest.mark.full
def test_slow_reader_stalls_only_its_own_exec_and_loses_nothing(gateway, alloc):
    size = 48 * MIB
    arguments = script(alloc, f"echo $$; exec head -c {size} /dev/zero", flags=["-i=false"])
    with gateway.orch.spawn(*arguments) as process:
        assert wait_for_stalled_output(*read_pids(process.stdout)) < size
        assert gateway.orch.output(*command(alloc, "echo", "beside")) == "beside\n"
        assert (len(process.stdout.read()), process.wait()) == (size, 0)


def test_gateway_that_stops_hangs_up_its_execs(front, alloc):
    argv = ["sh", "-c", "echo $$ up; exec cat"]
    with front.new_front(REGION) as own, JsonExec(own.api, alloc["ID"], argv) as caller:
        caller.expect(b" up")
        pid = int(caller.stdout.split()[0])
        assert is_alive(pid)
        own.server.stop()
        assert (caller.wait(), caller.close_reason) == (None, "the server is shutting down")
        wait_for_end(pid)


def test_command_that_ends_amid_input_is_whole_or_reported(gateway, alloc):
    result = gateway.orch.run(
        *script(alloc, f"head -c {MIB}; exit 3"), input=bytes(16 * MIB), text=False)
    if result.returncode == 255:  # Nomad at times drops the end of such an exec
        assert b"without an exit status" in result.stderr
    else:
        assert (result.returncode, len(result.stdout)) == (3, MIB)


@pytest.mark.full
def test_gateways_death_ends_the_session_clearly(front, alloc, owner):
    with front.new_front(REGION) as own, \
            orch_as(own, owner).spawn(*script(alloc, CAT)) as process:
        read_pids(process.stdout)
        session_of(own, owner)
        own.server.kill()
        own.start_server(own.server)
        assert (process.wait(), b"gateway" in process.stderr.read()) == (255, True)
        assert "gateway" in session_of(own, owner, "lost")["Cause"]


def test_repeated_start_never_runs_twice(front, alloc, owner, tmp_path):
    fields = {"SessionID": str(uuid.uuid4()), "ResumeSecret": str(uuid.uuid4())}

    def start(cluster, attempt):
        caller = NativeExec(cluster.api.with_token(owner["SecretID"]))
        caller.send(start_frame(alloc, "sh", "-c", f"echo ran >>{tmp_path}/runs; echo up; exec cat",
                                Attempt=attempt, **fields))
        return caller

    with front.new_front(REGION) as own:
        with start(own, 0), start(own, 0):  # the later twin may be told to try again
            wait_until((tmp_path / "runs").exists, "the command")
        with start(own, 1) as again:
            again.expect(b"up")
            with start(front.gateway, 2) as elsewhere:
                assert (elsewhere.wait(), "may have started" in elsewhere.error[1]) == (None, True)
            own.server.kill()
        own.start_server(own.server)
        with start(own, 3) as late:
            assert late.wait() is None
            assert re.search("may have started|gateway", late.error[1])
    assert (tmp_path / "runs").read_text() == "ran\n"
