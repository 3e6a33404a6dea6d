"""What is measured. To add a row, write a function that returns samples and list it in MEASURES."""

import argparse
import contextlib
import dataclasses
import functools
import http.client
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable

import psutil

from harness.execs import MIB

from .delay import ROUND_TRIP_MS, SLOW_BITS_PER_SECOND

TRANSFER_TIMEOUT = 600
BULK_STREAMS = 4
KEY_PAUSE = 0.002
ORCH_ALONE, ORCH_AND_NOMAD = ("orch",), ("orch", "Nomad")
ORCH_AND_SSH = ("orch", "ssh -J")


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
    systems: "tuple | None" = None  # those that it applies to, if not all
    repeats: bool = True


@contextlib.contextmanager
def echoing_terminal(system):
    """A terminal whose keys are echoed by a process in the task, not by its line discipline."""
    args = system.exec_args("sh", "-c", "stty -icanon -echo; echo ready; exec cat", tty=True)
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
        system.cli.output(*args, timeout=None)
        return (time.perf_counter() - start) * 1e3

    args = system.exec_args("true")
    return [once() for _ in range(options.execs)]


def first_true(system, options):
    """In a task that no exec has entered yet."""
    untouched = dataclasses.replace(system, alloc=system.run_new_task())
    return run_true(untouched, argparse.Namespace(execs=1))


def api_read(system, options):
    """On a connection that is kept. No audit line is written for it."""
    def once():
        start = time.perf_counter()
        connection.request("GET", f"/v1/job/{system.alloc['JobID']}/versions",
                           headers={"X-Nomad-Token": api.token})
        response = connection.getresponse()
        assert response.read() and response.status == 200
        return (time.perf_counter() - start) * 1e6

    api = system.clusters[0].api
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", api.port)) as connection:
        connection.sock = api.connect()
        return [once() for _ in range(options.keys)]


def time_key(terminal):
    start = time.perf_counter()
    terminal.type(b"k")
    echo = terminal.read()
    elapsed = time.perf_counter() - start
    assert echo == b"k", echo
    return elapsed * 1e6


def keystroke(system, options):
    with echoing_terminal(system) as terminal:
        return [time_key(terminal) for _ in range(options.keys)]


@contextlib.contextmanager
def endless_pipes(system, down, up):
    """Yields a function that calls another, and returns its result and the MiB/s meanwhile."""
    def moved_mib():
        counters = [psutil.Process(each.pid).io_counters() for each in floods]
        return sum(each.read_chars + each.write_chars for each in counters) / MIB

    def speed_during(work):
        start, before = time.perf_counter(), moved_mib()
        return work(), (moved_mib() - before) / (time.perf_counter() - start)

    def flood(command, source):
        args = system.exec_args("timeout", "60", "sh", "-c", f"echo flowing >&2; exec {command}")
        process = streams.enter_context(
            system.cli.spawn(*args, stdin=source, stdout=subprocess.DEVNULL))
        streams.callback(process.wait, TRANSFER_TIMEOUT)
        streams.callback(process.terminate)
        assert process.stderr.readline() == b"flowing\n"
        return process

    with open("/dev/zero", "rb") as zeros, contextlib.ExitStack() as streams:
        floods = [flood("cat /dev/zero", subprocess.DEVNULL) for _ in range(down)]
        floods += [flood("cat >/dev/null", zeros) for _ in range(up)]
        yield speed_during
        assert all(each.poll() is None for each in floods), "a stream ended early"


def type_for(terminal, seconds):
    """The keys' times. The pause before each lets the pipes fill whatever queue they can."""
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        time.sleep(KEY_PAUSE)
        times.append(time_key(terminal))
    return times


def keystroke_beside_bulk(system, options):
    """A sample is the keys' times, and the pipes' speed with them and with no terminal."""
    with endless_pipes(system, BULK_STREAMS // 2, BULK_STREAMS // 2) as speed_during:
        _, alone = speed_during(lambda: time.sleep(1))
        with echoing_terminal(system) as terminal:
            time.sleep(0.2)  # the first key comes after a pause
            return [(*speed_during(lambda: type_for(terminal, options.keys * KEY_PAUSE)), alone)]


def keystroke_on_slow_link(system, options):
    """Beside a download. A sample is the keys' times, and the download's share of the link."""
    with echoing_terminal(system) as terminal, endless_pipes(system, 1, 0) as speed_during:
        time.sleep(1)  # for the queues to fill
        keys, speed = speed_during(lambda: type_for(terminal, 3))
        return [(keys, 100 * speed * MIB * 8 / SLOW_BITS_PER_SECOND)]


def sender_argv(options):
    return "head", "-c", str(options.mib * MIB), "/dev/zero"


def transfer(system, options, start_sender, count_received):
    """MiB/s from `head` at one end to `wc` at the other, less the time that any exec takes."""
    overhead = min(run_true(system, argparse.Namespace(execs=2))) / 1e3
    start = time.perf_counter()
    with start_sender() as sender:
        count = int(count_received(stdin=sender.stdout, timeout=TRANSFER_TIMEOUT))
        elapsed = time.perf_counter() - start
    assert count == options.mib * MIB, f"{count} bytes arrived"
    return [options.mib / (elapsed - overhead)]


def download(system, options):
    args = system.exec_args(*sender_argv(options))
    return transfer(system, options, lambda: system.cli.spawn(*args, stdin=subprocess.DEVNULL),
                    lambda **pipes: subprocess.check_output(["wc", "-c"], **pipes))


def upload(system, options):
    args = system.exec_args("wc", "-c")
    return transfer(system, options,
                    lambda: subprocess.Popen(sender_argv(options), stdout=subprocess.PIPE),
                    lambda **pipes: system.cli.output(*args, **pipes))


def round_trips_to_start(system, options):
    """How much longer `true` takes with the delay than without."""
    run_true(system.delayed, argparse.Namespace(execs=1))  # warms the link
    undelayed = statistics.median(run_true(system.from_afar, options))
    return [(each - undelayed) / ROUND_TRIP_MS for each in run_true(system.delayed, options)]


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


def scp(system, options, goes_up):
    """MiB/s for one file, less the time that an empty one takes."""
    def seconds(mib):
        source.write_bytes(os.urandom(MIB) * mib)
        start = time.perf_counter()
        copy(*paths, timeout=None)
        elapsed = time.perf_counter() - start
        assert destination.stat().st_size == mib * MIB
        destination.unlink()
        return elapsed

    with tempfile.TemporaryDirectory() as folder:
        copy, host = system.scp(Path(folder))
        source, destination = Path(folder, "source"), Path(folder, "destination")
        paths = (source, f"{host}:{destination}") if goes_up else (f"{host}:{source}", destination)
        return [options.mib / (seconds(options.mib) - min(seconds(0), seconds(0)))]


def by_way_of(way, sample):
    """`way` names another of a System's ways to its task."""
    return lambda system, options: sample(other, options) if (other := getattr(system, way)) else []


def p99(samples):
    return sorted(samples)[len(samples) * 99 // 100]


def median_of(pick):
    return lambda samples: statistics.median(pick(*each) for each in samples)


def speed(label):
    return (Row(label, "MiB/s", more_is_better=True),)


BASICS = [
    Measure(run_true, (Row("run `true`", "ms"),)),
    Measure(keystroke, (Row("keystroke, median", "µs"), Row("keystroke, p99", "µs", p99))),
    Measure(download, speed("download")),
    Measure(upload, speed("upload")),
]
FRONT_MEASURES = [
    *BASICS,
    Measure(first_true, (Row("first `true` in a task", "ms"),)),
    Measure(api_read, (Row("API read, median", "µs"), Row("API read, p99", "µs", p99)),
            ORCH_AND_NOMAD),
]
# Memory at rest comes first and only once, before any load has grown the heaps.
MEASURES = [
    Measure(memory_at_rest, (Row("memory at rest", "MiB"),), ORCH_AND_NOMAD, repeats=False),
    Measure(memory_per_terminal, (Row("memory per terminal", "KiB"),), ORCH_AND_NOMAD,
            repeats=False),
    *BASICS,
    Measure(by_way_of("by_nomad_cli", download), speed("Nomad's CLI, download"), ORCH_AND_NOMAD),
    Measure(by_way_of("by_nomad_cli", upload), speed("Nomad's CLI, upload"), ORCH_AND_NOMAD),
    Measure(keystroke_beside_bulk, (
        Row(f"keystroke beside {BULK_STREAMS} pipes, p99", "µs",
            median_of(lambda keys, *_: p99(keys))),
        Row("the median of those keystrokes", "µs",
            median_of(lambda keys, *_: statistics.median(keys))),
        Row("the first of those keystrokes", "µs", median_of(lambda keys, *_: keys[0])),
        Row("those pipes meanwhile", "MiB/s", median_of(lambda _, speed, alone: speed),
            more_is_better=True),
        Row("those pipes meanwhile", "% of their speed alone",
            median_of(lambda _, speed, alone: 100 * speed / alone), more_is_better=True),
    ), ORCH_ALONE),
    Measure(by_way_of("slowed", keystroke_on_slow_link), (
        Row("1 Mbit/s, slowest keystroke beside a pipe", "ms",
            median_of(lambda keys, _: max(keys) / 1e3)),
        Row("1 Mbit/s, that pipe meanwhile", "% of the link", median_of(lambda _, share: share),
            more_is_better=True),
    ), ORCH_ALONE),
    Measure(copy_down, (Row("`cp` down", "% of a pipe", more_is_better=True),), ORCH_ALONE),
    Measure(copy_up, (Row("`cp` up", "% of a pipe", more_is_better=True),), ORCH_ALONE),
    Measure(functools.partial(scp, goes_up=False), speed("`scp` down"), ORCH_AND_SSH),
    Measure(functools.partial(scp, goes_up=True), speed("`scp` up"), ORCH_AND_SSH),
    Measure(by_way_of("from_afar", run_true), (Row("cross-region `true`", "ms"),), ORCH_AND_NOMAD),
    Measure(by_way_of("from_afar", keystroke), (Row("cross-region keystroke", "µs"),),
            ORCH_AND_NOMAD),
    Measure(by_way_of("from_afar", download), speed("cross-region download"), ORCH_AND_NOMAD),
    Measure(round_trips_to_start, (Row(f"{ROUND_TRIP_MS} ms away, `true`", "round trips"),),
            ORCH_ALONE),
    Measure(by_way_of("delayed", download), speed(f"{ROUND_TRIP_MS} ms away, download"),
            ORCH_ALONE),
    Measure(by_way_of("delayed", upload), speed(f"{ROUND_TRIP_MS} ms away, upload"), ORCH_ALONE),
    Measure(memory_at_rest, (Row("memory after these loads", "MiB", max),), ORCH_AND_NOMAD),
]
