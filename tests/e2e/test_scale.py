"""The scale benchmark, at a size that only shows that it still works."""

import os
import subprocess
import sys

from harness import ROOT


def test_the_scale_benchmark_runs_and_a_new_allocation_wakes_one_node():
    sizes = "--nodes 3 --sessions 6 --allocs 6 12 --execs 1 --rest 0.01".split()
    table = subprocess.run(
        [sys.executable, "-m", "bench.scale", *sizes], check=True, text=True, timeout=120,
        stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": str(ROOT / "tests")}).stdout
    figures = dict(map(str.strip, line.split("|")[1:3]) for line in table.splitlines())
    assert float(figures["3 links cut at once: all their sessions resumed (s)"]) > 0
    assert figures["nodes woken by one more allocation"] == "1"
