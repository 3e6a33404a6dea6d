"""The soak, for a few seconds."""

import os
import subprocess
import sys

import pytest

from harness import ROOT


@pytest.mark.full
def test_a_short_soak_passes():
    # This seed's first faults come early, and kill agents.
    done = subprocess.run(
        [sys.executable, "-m", "soak", "--seed=407", "--seconds=5"], text=True, timeout=400,
        stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": str(ROOT / "tests")})
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "passed"), done.stdout
