"""Command lines for `alloc exec`, and ways to drive one through its pipes."""

import os
import select
import time

import psutil

from .processes import is_alive
from .wait import TIMEOUT, wait_until

KIB = 1024
MIB = 1024 * KIB
# Nothing signals back-pressure, so a flow counts as stalled once it has stood still this long.
STALL_SECONDS = 0.5


def command(alloc, *argv, flags=()):
    return ("alloc", "exec", *flags, alloc["ID"], *argv)


def script(alloc, text, flags=()):
    return command(alloc, "sh", "-c", text, flags=flags)


def read_line(pipe):
    """Without its newline. Takes nothing beyond it from the pipe."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([pipe], [], [], TIMEOUT)[0], f"no end of line after {line}"
        byte = os.read(pipe.fileno(), 1)
        assert byte, f"the output ended after {line}"
        line += byte
    return line[:-1].decode()


def read_pids(pipe):
    return [int(word) for word in read_line(pipe).split()]


def session_of(api, alloc, state="running"):
    """Waits until a session in that allocation is in that state, and returns it."""
    def find():
        return next((each for each in api.get("/v1/sessions")
                     if (each["AllocID"], each["State"]) == (alloc["ID"], state)), None)

    return wait_until(find, f"a session that is {state}")


def wait_for_end(*pids):
    wait_until(lambda: not any(map(is_alive, pids)), f"processes {pids} to end")


def write_until_stalled(pipe, limit=256 * MIB):
    """Writes zeros for as long as the pipe takes them, and returns how many."""
    written = 0
    os.set_blocking(pipe.fileno(), False)
    while select.select([], [pipe], [], STALL_SECONDS)[1]:
        written += os.write(pipe.fileno(), bytes(64 * KIB))
        assert written < limit, "the input never stalled"
    os.set_blocking(pipe.fileno(), True)
    return written


def wait_for_stalled_output(pid):
    """Returns how many bytes the process had written when it could write no more."""
    def stalled():
        before = process.io_counters().write_chars
        time.sleep(STALL_SECONDS)
        return before if process.io_counters().write_chars == before else None

    process = psutil.Process(pid)
    return wait_until(stalled, f"the output of process {pid} to stall")
