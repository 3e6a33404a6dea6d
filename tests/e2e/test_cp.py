"""orch alloc cp."""

import io
import os
import signal
import stat
import tarfile
from pathlib import Path

import psutil
import pytest

from harness.execs import MIB
from harness.relay import Relay
from harness.wait import TIMEOUT, wait_until

ODD_NAMES = [b"caf\xc3\xa9", b"e\xcc\x81", b"\xff\xfe", b"two\nlines", b"n" * 255, b"-a: b\\"]


@pytest.fixture
def shared(alloc, host):
    """A folder, as the command line names it and as the host sees it."""
    inside, outside = host.share_folder()
    return f"{alloc['ID'][:8]}:{inside}", outside


def cp(cluster, *args):
    return cluster.orch.run("alloc", "cp", *map(str, args))


def copy(cluster, *args):
    result = cp(cluster, *args)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def describe(root):
    def facts(path):
        status = path.lstat()
        content = (os.readlink(path) if path.is_symlink()
                   else path.is_file() and (path.read_bytes(), status.st_nlink))
        return status.st_mode, status.st_mtime_ns, content

    return {path.relative_to(root): facts(path) for path in [root, *root.rglob("*")]}


def test_a_tree_survives_both_ways(cluster, driver, shared, tmp_path):
    remote, outside = shared
    tree = tmp_path / "tree"
    for folder in "empty", "closed", "/".join(["d" * 200] * 4):
        (tree / folder).mkdir(parents=True)
    for name in map(os.fsdecode, ODD_NAMES):
        (tree / "closed" / name).write_bytes(os.fsencode(name))
        (tree / name).symlink_to(f"closed/{name}")
    (tree / "big").write_bytes(os.urandom(3 * MIB + 1))
    (tree / "big").chmod(0o751)
    (tree / "nothing").touch(0o400)
    (tree / "dangling").symlink_to("/no/such")
    os.link(tree / "big", tree / "closed/twin")
    os.utime(tree / "big", ns=(0, 1234567890123456789))
    (tree / "closed").chmod(0o555)
    copy(cluster, tree, remote)
    assert describe(outside / "tree") == describe(tree)
    copy(cluster, f"{remote}/tree", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)


def test_paths_mean_what_they_do_to_cp(cluster, shared, tmp_path):
    remote, outside = shared
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("1")
    for source, target in ("d", "new"), ("d/", "new"), ("d/.", ""), ("d/f", "g"), ("d/f", "g"):
        copy(cluster, f"{tmp_path}/{source}", f"{remote}/{target}")
    assert sorted(map(str, describe(outside))) == [".", "f", "g", "new", "new/d", "new/d/f", "new/f"]
    assert stat.S_IMODE(outside.stat().st_mode) == 0o777
    copy(cluster, f"{remote}/new/d/.", tmp_path)
    assert (tmp_path / "f").read_text() == "1"
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("f")
    for source, target, cause in [
            (tmp_path / "f", f"{remote}/missing/", "no such folder"),
            (tmp_path / "f", f"{remote}/missing/f", "No such file"),
            (tmp_path / "d", f"{remote}/g", "in the place of a folder"),
            (tmp_path / "missing", remote, "No such file"),
            (f"{remote}/missing", tmp_path, "No such file"),
            (f"{remote}/g", tmp_path / "fifo", "File exists"),
            (f"{remote}/g", tmp_path / "link", "is a link"),
            (tmp_path, remote, "fifo: not a file, folder or link"),
            ("a", "b", "ALLOC:PATH")]:
        result = cp(cluster, source, target)
        assert result.returncode == 1 and cause in result.stderr, result
        assert len(result.stderr.splitlines()) == 1


def test_a_terminal_shows_progress(cluster, shared, tmp_path):
    remote, outside = shared
    (outside / "f").write_text("1")
    with cluster.orch.terminal("alloc", "cp", f"{remote}/f", str(tmp_path)) as terminal:
        terminal.expect("100%")
        assert terminal.wait() == 0
