"""The benchmarks, at sizes that only show that they still work."""

import os
import subprocess
import sys

import pytest

from harness import ROOT, find_nomad


def figures_of(module, options):
    table = subprocess.run(
        [sys.executable, "-m", module, *options.split()], check=True, text=True, timeout=120,
        stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": str(ROOT / "tests")}).stdout
    return dict(map(str.strip, line.split("|")[1:3]) for line in table.splitlines() if "|" in line)


@pytest.mark.full
def test_the_speed_benchmark_runs():
    figures = figures_of(
        "bench", "--only orch --rounds 1 --execs 1 --keys 9 --rows ^(key|memory.a)")
    assert float(figures["keystroke beside 4 pipes, p99 (µs)"]) > 0


@pytest.mark.full
@pytest.mark.skipif(not find_nomad(), reason="needs Nomad")
def test_the_benchmark_in_front_of_nomad_runs():
    figures = figures_of("bench", "nomad --rounds 1 --execs 1 --keys 9 --mib 8")
    assert float(figures["first `true` in a task (ms)"]) > 0
    assert float(figures["API read, median (µs)"]) > 0


@pytest.mark.full
def test_the_scale_benchmark_runs_and_a_new_allocation_wakes_one_node():
    figures = figures_of(
        "bench.scale", "--nodes 3 --sessions 6 --allocs 6 12 --execs 1 --rest 0.01 "
        "--storm 20 --forwards 2 --recordings 3 --recorded-mib 1")
    assert float(figures["search for a word that is everywhere, worst of 5 (s)"]) < 30
    assert 0 < float(figures["restart: 20 forwarded connections back (s)"]) < 30
    assert float(figures["3 links cut at once: all their sessions resumed (s)"]) > 0
    assert figures["nodes woken by one more allocation"] == "1"
