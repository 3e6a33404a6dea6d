"""Downloading a file that changes meanwhile, where no shim runs and the task's tar sends it."""

import os
import shutil

import pytest

from harness import job, task
from harness.execs import MIB

CHANGES = {"append": "echo a line >>log", "overwrite and grow": "echo new 1<>log; echo more >>log"}


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return tmp_path_factory.mktemp("bin")


@pytest.fixture(scope="module")
def alloc(front, tools):
    return front.nomad.run_job(
        job(task(Env={"PATH": f"{tools}:/usr/bin:/bin"}), Meta={"orch_shim": "false"}))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("tar", [shutil.which("tar"), "busybox tar"], ids=["gnu", "busybox"])
def test_a_changing_file_arrives_as_it_was_or_not_at_all(front, alloc, tools, tmp_path, tar,
                                                         change):
    (tools / "tar").write_text(f"""#!/bin/bash
        set -o pipefail
        {tar} "$@" | {{ dd bs=512 count=1 status=none; {CHANGES[change]}; cat; }}""")
    (tools / "tar").chmod(0o755)
    source, destination, content = tmp_path / "log", tmp_path / "copy", os.urandom(MIB)
    source.write_bytes(content)
    destination.write_bytes(b"old")
    result = front.gateway.orch.run("alloc", "cp", f"{alloc['ID']}:{source}", destination)
    if change == "append":
        assert (result.returncode, destination.read_bytes() == content) == (0, True), result.stderr
    else:
        assert (result.returncode, destination.read_bytes() == b"old") == (1, True)
        assert "log: it changed while it was read" in result.stderr
