"""These tests change the machine that they run on, so only the guest of `./dev test vm` does."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def in_the_guest():
    if not Path("/results/orch.deb").exists():
        pytest.fail("run these tests with `./dev test vm`")
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists(), "the guest has no cgroup v2"
    status = subprocess.check_output(["dpkg-query", "-Wf", "${db:Status-Status}", "orch"])
    assert status == b"installed"
