"""Running the CLI at a steady pace, so that a fault finds bytes on their way."""

import contextlib
import fcntl
import os
import string
import tempfile
import time

from harness import sanitizers
from harness.execs import MIB

from .verdict import Outcome
from .world import PATIENCE

TICK_SECONDS = 0.05


def _ticks(what):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(TICK_SECONDS)
    raise TimeoutError(f"still running after {PATIENCE} s: {what}")


def _outcome(status, stdout, errors):
    errors.seek(0)
    outcome = Outcome(status, bytes(stdout), errors.read())
    sanitizers.check_output(outcome.stderr)
    return outcome


def run_on_pipes(orch, args, data=b"", step=lambda: MIB):
    """`orch` is World.orch's. Each tick moves at most step() bytes each way."""
    cli, options = orch
    unsent, output = memoryview(data), bytearray()
    with tempfile.TemporaryFile() as errors, cli.spawn(*args, stderr=errors, **options) as caller:
        for pipe in caller.stdin, caller.stdout:
            os.set_blocking(pipe.fileno(), False)
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB // 4)
        for _ in _ticks(args):
            if unsent:
                with contextlib.suppress(BrokenPipeError):
                    unsent = unsent[caller.stdin.write(unsent[:step()]) or 0:]
            if not unsent:
                caller.stdin.close()
            status = caller.poll()
            output += caller.stdout.read(step() if status is None else -1) or b""
            if status is not None:
                return _outcome(status, output, errors)


def run_on_terminal(orch, args, keys, step):
    """Types step() lower-case keys a tick, from the first output on."""
    cli, options = orch
    with tempfile.TemporaryFile() as errors, \
            cli.terminal(*args, stderr=errors, **options) as terminal:
        for _ in _ticks(args):
            status = terminal.process.poll()
            while terminal.read(timeout=0):
                pass
            if status is not None:
                break
            if terminal.output and keys:
                count = step()
                terminal.type(keys[:count])
                keys = keys[count:]
        output = terminal.output
        if status == 255:  # once the CLI has put the terminal back, that echoes the keys itself
            output = output.rstrip(string.ascii_lowercase.encode())
        return _outcome(status, output, errors)
