"""orch alloc cp with "-", with holes, and onto what no rename can replace."""

import contextlib
import io
import os
import signal
import stat
import subprocess
import tarfile

import pytest

from harness.drivers import CONFINED_DOCKER, DOCKER, HostView
from harness.execs import MIB
from harness.native_exec import NativeExec, start_frame
from harness.wait import TIMEOUT

from . import test_cp
from .test_cp import archive, copy, cp, describe, member

shared = test_cp.shared

READERS = "tar", "bsdtar"
HUGE = 2**36  # zeros that no test could wait for
LAYOUTS = {"middle": [HUGE // 2], "ends": [0, HUGE - 4], "start": [0], "nothing": []}


def pour(cluster, stream, remote):
    return cluster.orch.run("alloc", "cp", "-", remote, input=stream)


def draw(cluster, remote):
    return cluster.orch.run("alloc", "cp", remote, "-", text=False)


def verdicts(stream):
    return [subprocess.run([reader, "-tf", "-"], input=stream, capture_output=True).returncode == 0
            for reader in READERS]


def make_tree(root):
    for folder in "closed/inner", "other", "empty":
        (root / folder).mkdir(parents=True)
    for name in "closed/é", "other/f", "-":
        (root / name).write_bytes(os.urandom(70000))
    os.link(root / "-", root / "other/twin")
    (root / "link").symlink_to("other")
    (root / "closed").chmod(0o555)
    for path in root, *root.rglob("*"):
        os.utime(path, (10**9, 10**9), follow_symlinks=False)
    return root


@pytest.mark.each_backend
def test_a_stream_out_is_read_by_every_tar(cluster, shared, tmp_path):
    remote, outside = shared
    tree = make_tree(outside / "tree")
    result = draw(cluster, f"{remote}/tree")
    assert (result.returncode, result.stderr) == (0, b"")
    for reader in READERS:
        (tmp_path / reader).mkdir()
        subprocess.run([reader, "-xpf", "-"], input=result.stdout, cwd=tmp_path / reader,
                       check=True)
        assert describe(tmp_path / reader / "tree") == describe(tree)
    assert cluster.orch.run("alloc", "cp", f"{remote}/tree/-", "./-", cwd=tmp_path).returncode == 0
    assert (tmp_path / "-").read_bytes() == (tree / "-").read_bytes()


@pytest.mark.each_backend
def test_a_failed_stream_out_never_looks_whole(cluster, shared):
    remote, outside = shared
    (outside / "f").write_bytes(os.urandom(8 * MIB))
    os.mkfifo(outside / "fifo")
    for source in f"{remote}/missing", remote, "ffffffff:f":
        result = draw(cluster, source)
        assert (result.returncode, verdicts(result.stdout)) == (1, [False, False]), source
    with cluster.orch.spawn("alloc", "cp", f"{remote}/f", "-") as caller:
        start = caller.stdout.read(1)
        caller.send_signal(signal.SIGTERM)
        assert caller.wait(TIMEOUT) == 128 + signal.SIGTERM  # although nobody reads
        assert verdicts(start + caller.stdout.read()) == [False, False]


@pytest.mark.each_backend
def test_a_stream_in_is_whatever_tar_makes(cluster, driver, shared, tmp_path):
    remote, outside = shared
    tree = make_tree(tmp_path / "tree")
    names = os.listdir(tree)
    for number, words in enumerate([
            ["tar", "-c", "."], ["tar", "-cz", "--", *names], ["tar", "-cJ", "--format=pax", "."],
            ["bsdtar", "-cjf", "-", "."], ["tar", "--zstd", "-c", "."]]):
        result = pour(cluster, subprocess.check_output(words, cwd=tree), f"{remote}/{number}")
        assert (result.returncode, result.stderr) == (0, ""), words
        for name in names:
            assert describe(outside / str(number) / name) == describe(tree / name), words


def test_a_bad_stream_in_fails_and_writes_nothing_outside(cluster, shared):
    remote, outside = shared
    (outside / "in").mkdir()
    whole = archive(member("top/f", size=4096))
    for cause, stream in [
            ("not a whole tar", b""), ("not a whole tar", whole[:512]),
            ("not a whole tar", whole[:2000]), ("tar archive", b"text\n" * 999),
            ("outside", archive(member("../f"))),
            ("outside", archive(member("h", tarfile.LNKTYPE, "../f"))),
            ("place of a folder", archive(member("up", tarfile.SYMTYPE, ".."), member("up/f"))),
            ("not a file", archive(member("fifo", tarfile.FIFOTYPE)))]:
        result = pour(cluster, stream, f"{remote}/in")
        assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert os.listdir(outside) == ["in"] and not os.listdir(outside / "in/top")
    assert pour(cluster, archive(member("/absolute")), f"{remote}/in").returncode == 0
    assert (outside / "in/absolute").exists()
    with cluster.orch.spawn("alloc", "cp", "-", f"{remote}/no/such") as caller:
        assert caller.wait(TIMEOUT) == 1  # although its input is open


def test_a_terminal_is_no_stream(cluster):
    for paths in ("-", "8f3c:f"), ("8f3c:f", "-"):
        with cluster.orch.terminal("alloc", "cp", *paths) as terminal:
            terminal.expect("is a terminal")
            assert terminal.wait() == 1


def make_sparse(path, offsets, size=HUGE):
    with path.open("wb") as file:
        file.truncate(size)
        for offset in offsets:
            os.pwrite(file.fileno(), b"data", offset)


def check_sparse(folder):
    for name, offsets in LAYOUTS.items():
        with (folder / name).open("rb") as file:
            status = os.fstat(file.fileno())
            assert status.st_size == HUGE and status.st_blocks < 1000
            assert all(os.pread(file.fileno(), 4, offset) == b"data" for offset in offsets)


@pytest.mark.each_backend
def test_holes_stay(cluster, shared, tmp_path):
    remote, outside = shared
    (tmp_path / "tree").mkdir()
    for name, offsets in LAYOUTS.items():
        make_sparse(tmp_path / "tree" / name, offsets)
    copy(cluster, tmp_path / "tree", remote)
    check_sparse(outside / "tree")
    copy(cluster, f"{remote}/tree", tmp_path / "back")
    check_sparse(tmp_path / "back")
    stream = draw(cluster, f"{remote}/tree").stdout
    for reader in READERS:
        (tmp_path / reader).mkdir()
        subprocess.run([reader, "-xf", "-"], input=stream, cwd=tmp_path / reader, check=True)
        check_sparse(tmp_path / reader / "tree")
    stream = subprocess.check_output(["tar", "-cS", "."], cwd=tmp_path / "tree")
    assert pour(cluster, stream, f"{remote}/poured").returncode == 0
    check_sparse(outside / "poured")


def test_a_caller_that_does_not_ask_for_holes_gets_zeros(cluster, alloc, shared):
    remote, outside = shared
    make_sparse(outside / "f", [MIB // 2], MIB)
    with NativeExec(cluster.api) as session:
        session.send(start_frame(alloc, Kind="download", Target=f"{remote.split(':')[1]}/f"))
        assert session.wait() == 0
    with tarfile.open(fileobj=io.BytesIO(session.stdout)) as tar:
        assert not tar.getmember("f").issparse()
        assert tar.extractfile("f").read() == (outside / "f").read_bytes()


@contextlib.contextmanager
def mounted(point, *how):
    subprocess.run(["mount", *how, point], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", point], check=True)


@pytest.mark.root
def test_a_mount_point_is_written_whole_or_not_at_all(cluster, shared, tmp_path):
    remote, outside = shared
    disk, point = tmp_path / "disk", tmp_path / "point"
    disk.mkdir()
    point.touch()
    make_sparse(outside / "sparse", [8192], 8 * MIB)
    (outside / "short").write_text("short")
    (outside / "too large").write_bytes(os.urandom(2 * MIB))
    with mounted(disk, "-t", "tmpfs", "-o", "size=1m", "tmpfs"):
        (disk / "f").write_text("old" * 9999)
        with mounted(point, "--bind", disk / "f"):
            for name in "sparse", "short":
                copy(cluster, f"{remote}/{name}", point)
                assert (disk / "f").read_bytes() == (outside / name).read_bytes()
            result = cp(cluster, f"{remote}/too large", point)
            assert result.returncode == 1 and "No space" in result.stderr
            assert point.read_text() == "short"
    assert sorted(os.listdir(tmp_path)) == ["disk", "point"]


@pytest.mark.in_nomad(DOCKER)
def test_a_file_that_docker_mounts_is_written(cluster, shared_alloc_on, tmp_path):
    alloc = shared_alloc_on(DOCKER)
    hosts = HostView(alloc).path("/etc/hosts")
    text = hosts.read_text() + "127.0.0.1 copied\n"
    (tmp_path / "hosts").write_text(text)
    copy(cluster, tmp_path / "hosts", f"{alloc['ID']}:/etc/hosts")
    assert hosts.read_text() == text


@pytest.mark.in_nomad(CONFINED_DOCKER)
def test_a_writable_file_in_a_closed_folder_is_written(cluster, alloc, shared, tmp_path):
    remote, outside = shared
    (tmp_path / "f").write_text("new")
    (outside / "f").write_text("older")
    (outside / "f").chmod(0o666)
    outside.chmod(0o555)
    cut = archive(member("f", size=4096))[512:2000]
    assert pour(cluster, cut, remote).returncode == 1
    assert (outside / "f").read_text() == "older"
    copy(cluster, tmp_path / "f", remote)
    assert (outside / "f").read_text() == "new"
    assert stat.S_IMODE((outside / "f").stat().st_mode) == 0o666


@pytest.mark.root
def test_a_device_is_written_only_if_it_is_named(cluster, shared, tmp_path):
    remote, outside = shared
    (outside / "null").write_text("1")
    for name, minor in ("null", 3), ("full", 7):
        os.mknod(tmp_path / name, stat.S_IFCHR | 0o666, os.makedev(1, minor))
    copy(cluster, f"{remote}/null", tmp_path / "null")
    assert "No space" in cp(cluster, f"{remote}/null", tmp_path / "full").stderr
    assert "File exists" in cp(cluster, f"{remote}/null", tmp_path).stderr
    assert (tmp_path / "null").is_char_device()
