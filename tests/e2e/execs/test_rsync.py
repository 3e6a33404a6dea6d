"""rsync, with `orch alloc exec` as its remote shell, as docs/copy.md has it."""

import random
import shlex
import subprocess

import pytest

from harness import TIMEOUT
from harness.execs import MIB

pytestmark = pytest.mark.each_backend


@pytest.fixture
def rsync(cluster):
    def run(*args, flags=""):
        shell = f"{shlex.quote(str(cluster.orch.program))} alloc exec {flags}"
        return subprocess.run(
            ["rsync", "-a", "-e", shell, *args], env=cluster.orch.environment(), timeout=TIMEOUT,
            stdin=subprocess.DEVNULL, capture_output=True, text=True)

    return run


@pytest.mark.promise
def test_tree_goes_up_and_comes_back(rsync, alloc, host, tmp_path):
    inside, outside = host.share_folder()
    data = random.Random(0).randbytes(2 * MIB)
    here, there, back = tmp_path / "here", f"{inside}/over there", tmp_path / "back"
    here.mkdir()
    (here / "link").symlink_to("data")
    for content in data, data[:MIB] + b"changed" + data[MIB:]:
        (here / "data").write_bytes(content)
        up = rsync("-s", f"{here}/", f"{alloc['ID'][:8]}:{there}/")
        down = rsync("-s", f"{alloc['JobID']}:{there}/", f"{back}/", flags="-task main -job")
        assert (up.returncode, up.stderr, down.returncode, down.stderr) == (0, "", 0, "")
        for copy in outside / "over there", back:
            assert (copy / "link").is_symlink() and (copy / "link").read_bytes() == content


def test_failure_in_the_task_reaches_rsync(rsync, alloc, tmp_path):
    result = rsync(f"{alloc['ID']}:{tmp_path}/missing", tmp_path)
    assert result.returncode == 23 and "No such file or directory" in result.stderr
