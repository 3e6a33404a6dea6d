"""orch.exec.v1 as docs/protocol.md has it, spoken by a client that shares no code with orch."""

import contextlib
import os
import signal
import struct
import uuid

import pytest

from harness import job, wait_until
from harness.drivers import HostView
from harness.execs import KIB, MIB, wait_for_end, wait_for_stalled_output
from harness.native_exec import (
    ACK, DATA, FIRST_PIPE_WINDOW, HANG_UP, HEADER, RESIZE, SIGNAL, START, STDERR, STDOUT, WINDOW,
    NativeExec, ack_frame, data_frame, frame, start_frame,
)

pytestmark = pytest.mark.each_backend

FIRST_SHIM_WINDOW = 16 * KIB


@pytest.fixture
def caller(cluster):
    with NativeExec(cluster.api) as connection:
        yield connection


def start_script(caller, alloc, text, **fields):
    """Returns the shell's process ID on the host."""
    caller.send(start_frame(alloc, "sh", "-c", f"echo $$; {text}", **fields))
    caller.expect(b"\n")
    return HostView(alloc).pids(caller.stdout.split()[0])[0]


def test_input_sent_with_the_start_comes_back_before_the_ends_and_the_exit(caller, alloc):
    session_id = str(uuid.uuid4())
    start = start_frame(alloc, "sh", "-c", "head -n1; echo err >&2; exit 7", SessionID=session_id)
    caller.send(start, data_frame(0, b"\0\xff\n"))
    assert (caller.wait(), caller.signal, caller.error) == (7, 0, None)
    assert (caller.stdout, caller.stderr) == (b"\0\xff\n", b"err\n")
    assert (caller.session_id, caller.ended_streams) == (session_id, {STDOUT, STDERR})


def test_several_windows_of_bytes_survive_a_round_trip(caller, alloc):
    data = os.urandom(MIB)
    caller.send(start_frame(alloc, "cat"))
    caller.write(data)
    caller.close_stdin()
    assert caller.wait() == 0
    assert caller.stdout == data
    assert caller.acknowledged == len(data) + 1


def test_a_frame_may_span_messages(caller, alloc):
    for byte in start_frame(alloc, "head", "-n1") + data_frame(0, b"hi\n"):
        caller.send(bytes([byte]))
    assert (caller.wait(), caller.stdout) == (0, b"hi\n")


def test_a_repeat_is_dropped(caller, alloc):
    caller.send(start_frame(alloc, "head", "-n1"),
                data_frame(0, b"abc"), data_frame(0, b"ab"), data_frame(1, b"bcd\n"))
    assert (caller.wait(), caller.stdout) == (0, b"abcd\n")


def test_a_frame_of_an_unknown_type_is_skipped(caller, alloc):
    caller.send(frame(200, b"early"), start_frame(alloc, "head", "-n1"), frame(0),
                frame(255, bytes(MIB)), data_frame(0, b"hi\n"))
    assert (caller.wait(), caller.stdout) == (0, b"hi\n")


@pytest.mark.parametrize(("tty", "window"), [(True, 32 * KIB), (False, FIRST_PIPE_WINDOW)])
def test_output_stops_at_the_window_until_it_is_acknowledged(backend, caller, alloc, tty, window):
    if backend.is_nomad and not tty:
        window = FIRST_SHIM_WINDOW
    caller.acknowledges = False
    wait_for_stalled_output(start_script(caller, alloc, f"exec head -c {MIB} /dev/zero", Tty=tty))
    # This byte's acknowledgement comes behind all the output that was sent.
    caller.write(b"x")
    caller.until(lambda: caller.acknowledged == 1)
    assert window / 2 < caller.received <= 2 * window  # the read that fills it is sent whole
    caller.acknowledges = True
    caller.acknowledge()
    assert (caller.wait(), caller.stdout.count(0)) == (0, MIB)


@pytest.mark.parametrize("tty", [False, True])
def test_only_a_pipe_on_a_node_answers_the_offer_of_a_wide_window(backend, caller, alloc, tty):
    start_script(caller, alloc, "read line", Tty=tty)
    caller.send(frame(WINDOW, struct.pack(">Q", 1024 * MIB)), data_frame(0, b"\n"))
    assert caller.wait() == 0
    assert caller.window == (None if tty or backend.is_nomad else 14 * MIB)


@pytest.mark.full
@pytest.mark.orch_only
def test_a_node_has_wide_windows_for_a_few_pipes_at_a_time(new_cluster):
    def is_widened(caller):
        start_script(caller, alloc, "cat")
        caller.send(frame(WINDOW, struct.pack(">Q", 14 * MIB)))
        caller.write(b"after the offer")
        caller.expect(b"after the offer")
        return bool(caller.window)

    def one_more_is_widened():
        with NativeExec(cluster.api) as another:
            return is_widened(another)

    cluster = new_cluster().start()
    alloc = cluster.run_job(job())
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(NativeExec(cluster.api)) for _ in range(17)]
        assert [is_widened(each) for each in callers] == 16 * [True] + [False]
        callers[0].close_stdin()
        assert callers[0].wait() == 0
        wait_until(one_more_is_widened)


def test_a_terminal_has_its_size_and_follows_a_resize(caller, alloc):
    start_script(caller, alloc, "stty size; read line; stty size", Tty=True, Rows=30, Columns=100)
    caller.expect(b"30 100")
    caller.send(frame(RESIZE, struct.pack(">HH", 50, 132)), data_frame(0, b"\n"))
    caller.expect(b"50 132")
    assert caller.wait() == 0


@pytest.mark.parametrize(("control", "number"), [
    (frame(SIGNAL, b"TERM"), signal.SIGTERM),
    (frame(HANG_UP), signal.SIGHUP),
], ids=["signal", "hang up"])
def test_the_exit_names_the_signal(caller, alloc, control, number):
    start_script(caller, alloc, "exec sleep 600")
    caller.send(control)
    assert (caller.wait(), caller.signal) == (128 + number, number)


def test_the_start_may_carry_the_token(cluster, backend, alloc):
    for capabilities, outcome in (backend.exec_rights, (0, None)), (["read-job"], (None, 403)):
        with NativeExec(cluster.api.with_token("")) as caller:
            caller.send(start_frame(alloc, "true", AuthToken=cluster.token(*capabilities)))
            assert (caller.wait(), caller.error and caller.error[0]) == outcome


@pytest.mark.parametrize(("bad", "status", "cause"), [
    pytest.param(data_frame(5, b"x"), 400, "skipped from offset 0 to 5", id="gap"),
    pytest.param(data_frame(0, b"x", stream=9), 400, "stream", id="unknown stream"),
    pytest.param(data_frame(2**64 - 1, b"xx"), 400, "offset", id="offset that wraps"),
    pytest.param(ack_frame(MIB), 400, "never sent", id="early acknowledgement"),
    pytest.param(frame(ACK, b"\0"), 400, "too short", id="short"),
    pytest.param(HEADER.pack(DATA, MIB + 1), 413, "is over", id="long"),
    pytest.param(frame(SIGNAL, b"NOPE"), 400, 'no signal "NOPE"', id="unknown signal"),
])
def test_a_bad_frame_gets_an_error_and_ends_the_command(caller, alloc, bad, status, cause):
    pid = start_script(caller, alloc, "exec sleep 600")
    caller.send(bad)
    assert caller.wait() is None
    assert cause in caller.error[1]
    assert caller.error[0] == status
    wait_for_end(pid)


@pytest.mark.parametrize("bad", [
    pytest.param(data_frame(0, b"x"), id="data first"),
    pytest.param(frame(START), id="empty"),
    pytest.param(frame(START, b"\xc1"), id="not msgpack"),
    pytest.param(frame(START, b"\x90"), id="not a map"),
    pytest.param(frame(START, b"\x80"), id="no target"),
])
def test_a_bad_start_gets_an_error(caller, bad):
    caller.send(bad)
    assert (caller.wait(), caller.session_id) == (None, None)
    assert caller.error[0] == 400


@pytest.mark.parametrize(("field", "value"), [("Cmd", 7), ("Rows", "many"), ("SessionID", "mine")])
def test_a_bad_start_field_is_named(caller, alloc, field, value):
    caller.send(start_frame(alloc, "true", **{field: value}))
    assert (caller.wait(), caller.session_id) == (None, None)
    assert caller.error[0] == 400
    assert field in caller.error[1]


@pytest.mark.orch_only("it needs a new link to a node")
def test_a_pipe_beside_a_terminal_is_not_passed_on_in_crumbs(new_cluster):
    """A new link that carries a terminal would cut this into 16 or more. A read may cut it too."""
    cluster = new_cluster().start()
    alloc, sizes = cluster.run_job(job()), set()
    with NativeExec(cluster.api) as terminal, NativeExec(cluster.api) as pipe:
        terminal.send(start_frame(alloc, "sh", "-c", "echo ready; cat", Tty=True))
        terminal.expect(b"ready")
        pipe.send(start_frame(alloc, "dd", "if=/dev/zero", "bs=32k", "count=1", "status=none"))
        pipe.until(lambda: sizes.add(len(pipe.stdout)) or pipe.status is not None)
    assert max(sizes) == 32 * KIB and len(sizes - {0}) < 8, sorted(sizes)
