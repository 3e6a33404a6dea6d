"""What is measured. To add a row, write a function that returns samples and list it in MEASURES."""

import contextlib
import dataclasses
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable

from harness.execs import MIB

TRANSFER_TIMEOUT = 600


@dataclasses.dataclass(frozen=True)
class Row:
    label: str
    unit: str
    summarise: Callable = statistics.median
    more_is_better: bool = False


@dataclasses.dataclass(frozen=True)
class Measure:
    sample: Callable  # (system, options) -> a list of numbers
    rows: tuple
    repeats: bool = True
    in_baseline: bool = True


@contextlib.contextmanager
def echoing_terminal(system):
    """A terminal whose keys are echoed by a process in the task, not by its line discipline."""
    args = system.exec_args("sh", "-c", "stty -icanon -echo; echo ready; exec cat")
    with system.cli.terminal(*args) as terminal:
        terminal.expect("ready\r+\n")
        system.check_route(terminal.process.pid)
        yield terminal
        terminal.type("\x03")  # Nomad would leave the command running after a mere disconnect
        terminal.wait()


def memory_at_rest(system, options):
    return [system.memory_kib("Pss") / 1024]


def memory_per_terminal(system, options):
    # Not plain PSS: the callers map the agents' code too, which shrinks the agents' share of it.
    with echoing_terminal(system), contextlib.ExitStack() as terminals:
        before = system.memory_kib("Pss_Anon")
        for _ in range(options.terminals):
            terminals.enter_context(echoing_terminal(system))
        return [(system.memory_kib("Pss_Anon") - before) / options.terminals]


def run_true(system, options):
    def once():
        start = time.perf_counter()
        # With a timeout, subprocess would poll for the exit and so round the time up.
        system.cli.output(*system.exec_args("true"), timeout=None)
        return (time.perf_counter() - start) * 1e3

    return [once() for _ in range(options.execs)]


def keystroke(system, options):
    def once():
        start = time.perf_counter()
        terminal.type(b"k")
        echo = terminal.read()
        elapsed = time.perf_counter() - start
        assert echo == b"k", echo
        return elapsed * 1e6

    with echoing_terminal(system) as terminal:
        return [once() for _ in range(options.keys)]


def transfer(options, start_sender, count_received):
    """MiB/s from `head` at one end to `wc` at the other, the start of the exec included."""
    size = options.mib * MIB
    start = time.perf_counter()
    with start_sender("head", "-c", str(size), "/dev/zero") as sender:
        count = int(count_received("wc", "-c", stdin=sender.stdout, timeout=TRANSFER_TIMEOUT))
        elapsed = time.perf_counter() - start
    assert count == size, f"{count} of {size} bytes arrived"
    return [options.mib / elapsed]


def download(system, options):
    return transfer(
        options,
        lambda *argv: system.cli.spawn(*system.exec_args(*argv), stdin=subprocess.DEVNULL),
        lambda *argv, **pipes: subprocess.check_output(argv, **pipes))


def upload(system, options):
    return transfer(
        options,
        lambda *argv: subprocess.Popen(argv, stdout=subprocess.PIPE),
        lambda *argv, **pipes: system.cli.output(*system.exec_args(*argv), **pipes))


def share_of_pipe(options, pipe, copy):
    """The speed of `copy` in percent of that of `pipe`. Both take one file to a new one."""
    def seconds(move):
        start = time.perf_counter()
        move(source, destination)
        elapsed = time.perf_counter() - start
        assert destination.stat().st_size == options.mib * MIB
        destination.unlink()
        return elapsed

    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder, "source"), Path(folder, "destination")
        source.write_bytes(os.urandom(MIB) * options.mib)
        return [100 * seconds(pipe) / seconds(copy)]


def copy_down(system, options):
    def pipe(source, destination):
        with destination.open("wb") as file:
            system.cli.output(*system.exec_args("cat", source), stdout=file, timeout=None)

    return share_of_pipe(options, pipe, lambda source, destination: system.cli.output(
        "alloc", "cp", f"{system.alloc['ID']}:{source}", destination, timeout=None))


def copy_up(system, options):
    def pipe(source, destination):
        with source.open("rb") as file:
            args = system.exec_args("sh", "-c", 'exec cat >"$0"', destination)
            system.cli.output(*args, stdin=file, timeout=None)

    return share_of_pipe(options, pipe, lambda source, destination: system.cli.output(
        "alloc", "cp", source, f"{system.alloc['ID']}:{destination}", timeout=None))


def across_regions(sample):
    return lambda system, options: sample(system.from_afar, options)


def p99(samples):
    return sorted(samples)[len(samples) * 99 // 100]


# Memory comes first and only once, before any load has grown the heaps.
MEASURES = [
    Measure(memory_at_rest, (Row("memory at rest", "MiB"),), repeats=False),
    Measure(memory_per_terminal, (Row("memory per terminal", "KiB"),), repeats=False),
    Measure(run_true, (Row("run `true`", "ms"),)),
    Measure(keystroke, (Row("keystroke, median", "µs"), Row("keystroke, p99", "µs", p99))),
    Measure(download, (Row("download", "MiB/s", more_is_better=True),)),
    Measure(upload, (Row("upload", "MiB/s", more_is_better=True),)),
    Measure(copy_down, (Row("`cp` down", "% of a pipe", more_is_better=True),), in_baseline=False),
    Measure(copy_up, (Row("`cp` up", "% of a pipe", more_is_better=True),), in_baseline=False),
    Measure(across_regions(run_true), (Row("cross-region `true`", "ms"),)),
    Measure(across_regions(keystroke), (Row("cross-region keystroke", "µs"),)),
    Measure(across_regions(download),
            (Row("cross-region download", "MiB/s", more_is_better=True),)),
]
