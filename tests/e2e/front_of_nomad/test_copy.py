"""Copying with the task's own tar, where no shim runs. The tasks see the host's files."""

import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from harness import job, task
from harness.execs import MIB
from harness.native_exec import NativeExec, start_frame
from harness.sftp import Sftp


LINK = "shim = false"
TOOLS = "tar", "cat", "chmod", "mkdir", "mv", "rm"
ODD_NAME = "-a b\\t$(x)'\"*\né"
LONG_AGO = 1_000_000_000


@pytest.fixture(scope="module")
def allocs(front, tmp_path_factory):
    """By the tools on the task's PATH."""
    def run_with(tools):
        folder = tmp_path_factory.mktemp("bin")
        for tool in tools:
            (folder / tool).symlink_to(shutil.which("busybox"))
        sleeper = task(command=(shutil.which("sleep"), "3600"), Env={"PATH": str(folder)})
        return front.nomad.run_job(job(sleeper))

    return {"gnu": front.alloc, "busybox": run_with(TOOLS), "no tar": run_with(TOOLS[1:])}


@pytest.fixture(params=["gnu", "busybox"])
def alloc(request, allocs):
    return allocs[request.param]


@pytest.fixture(params=["up", "down"])
def copy(request, front):
    def run(alloc, source, destination):
        paths = [str(source), str(destination)]
        remote = int(request.param == "up")
        paths[remote] = f"{alloc['ID']}:{paths[remote]}"
        return front.gateway.orch.run("alloc", "cp", *paths)

    return run


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / ODD_NAME
    (root / "empty").mkdir(parents=True)
    (root / "link").symlink_to("empty")
    for name, size in (ODD_NAME, MIB + 1), (".hidden", 0), ("n" * 200, 3):
        (root / name).write_bytes(random.Random(size).randbytes(size))
        (root / name).chmod(0o764)
        os.utime(root / name, (LONG_AGO, LONG_AGO))
    return root


def contents(path):
    if path.is_symlink():
        return os.readlink(path)
    if path.is_dir():
        return path.stat().st_mode, {each.name: contents(each) for each in path.iterdir()}
    return path.stat().st_mode, path.stat().st_mtime, path.read_bytes()


def test_paths_mean_what_they_do_to_cp(copy, alloc, tree, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for source, destination, original, made in [
            (tree, out / "new", tree, out / "new"),
            (tree, out, tree, out / ODD_NAME),
            (f"{tree}/", out, tree, out / ODD_NAME),
            (f"{tree}/.", out / "dot", tree, out / "dot"),
            (f"{tree}/.", out / "dot", tree, out / "dot"),
            (tree / ODD_NAME, out / "file", tree / ODD_NAME, out / "file"),
            (tree / ".hidden", out / "file", tree / ".hidden", out / "file")]:
        result = copy(alloc, source, destination)
        assert (result.returncode, result.stderr) == (0, "")
        assert contents(made) == contents(original)
    assert set(os.listdir(out)) == {"new", ODD_NAME, "dot", "file"}


def test_missing_path_is_named(copy, alloc, tree, tmp_path):
    for paths in (tmp_path / "absent", tmp_path / "new"), (tree, tmp_path / "absent" / "new"):
        result = copy(alloc, *paths)
        assert result.returncode == 1
        assert "absent" in result.stderr and "No such file or directory" in result.stderr
    assert os.listdir(tmp_path) == [ODD_NAME]


def test_missing_tar_is_named(copy, allocs, tree, tmp_path):
    result = copy(allocs["no tar"], tree, tmp_path / "new")
    assert result.returncode == 1 and "tar: not found in the task" in result.stderr
    assert os.listdir(tmp_path) == [ODD_NAME]


def archive_of(name, data):
    packed, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(data)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def upload(front, alloc, target, stream, **fields):
    with NativeExec(front.gateway.api) as session:
        session.send(start_frame(alloc, Kind="upload", Target=str(target), **fields))
        session.write(stream)
        session.close_stdin()
        return session.wait(), session.stderr.decode()


def test_upload_keeps_the_mode_when_asked(front, alloc, tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(0o4750)
    assert upload(front, alloc, tmp_path, archive_of("file", b"new"), KeepModes=True) == (0, "")
    assert (path.read_text(), path.stat().st_mode & 0o7777) == ("new", 0o750)


def test_cut_upload_leaves_the_old_file(front, alloc, tmp_path):
    (tmp_path / "file").write_text("old")
    status, _ = upload(front, alloc, tmp_path, archive_of("file", bytes(MIB))[:MIB // 2])
    assert status == 1
    assert os.listdir(tmp_path) == ["file"] and (tmp_path / "file").read_text() == "old"


@pytest.mark.parametrize("make, cause", [(os.mkdir, "Is a directory"), (os.mkfifo, "regular file")])
def test_file_replaces_no_other_kind(front, alloc, tmp_path, make, cause):
    make(tmp_path / "file")
    status, complaint = upload(front, alloc, tmp_path, archive_of("file", b"new"))
    assert status == 1 and cause in complaint
    assert os.listdir(tmp_path) == ["file"] and not (tmp_path / "file").is_file()


def test_a_sparse_file_keeps_its_bytes_and_with_gnu_tar_its_holes(copy, alloc, allocs, tmp_path):
    source, destination = tmp_path / "source", tmp_path / "destination"
    with source.open("wb") as file:
        file.truncate(2 * MIB)
        os.pwrite(file.fileno(), b"data", MIB)
    assert copy(alloc, source, destination).returncode == 0
    assert destination.read_bytes() == source.read_bytes()
    assert (destination.stat().st_blocks < 100) == (alloc is allocs["gnu"])


def test_streams(front, alloc, tree, tmp_path):
    def cp(*paths, **options):
        return front.gateway.orch.run("alloc", "cp", *paths, text=False, **options)

    stream, out = cp(f"{alloc['ID']}:{tree}/.", "-").stdout, tmp_path / "out"
    out.mkdir(0o755)
    assert cp("-", f"{alloc['ID']}:{out}", input=stream[:-1024]).returncode == 1
    assert not os.listdir(out)
    assert cp("-", f"{alloc['ID']}:{out}", input=stream).returncode == 0
    assert contents(out)[1] == contents(tree)[1]
    door = tarfile.TarInfo("door")
    door.type, door.linkname = tarfile.SYMTYPE, str(tmp_path)
    stream = door.tobuf() + archive_of("door/escaped", b"1")
    assert cp("-", f"{alloc['ID']}:{out}", input=stream).returncode == 1
    assert not (tmp_path / "escaped").exists()


@pytest.mark.root
def test_a_mount_point_is_written(front, alloc, tmp_path):
    for name in "file", "real":
        (tmp_path / name).write_text("older")
    subprocess.run(["mount", "--bind", tmp_path / "real", tmp_path / "file"], check=True)
    try:
        assert upload(front, alloc, tmp_path / "file", archive_of("file", b"new")) == (0, "")
    finally:
        subprocess.run(["umount", tmp_path / "file"], check=True)
    assert (tmp_path / "real").read_text() == "new" and len(os.listdir(tmp_path)) == 2


def test_download_ends_with_its_input_open(front, alloc, tree):
    with NativeExec(front.gateway.api) as session:
        session.send(start_frame(alloc, Kind="download", Target=str(tree)))
        assert session.wait() == 0
    with tarfile.open(fileobj=io.BytesIO(session.stdout)) as archive:
        assert {name.split("/")[0] for name in archive.getnames()} == {ODD_NAME}


def test_missing_sh_is_named(front, tmp_path):
    """Nomad looks for a command on its agent's PATH."""
    for tool in "df", "ip":  # the agent itself runs these
        (tmp_path / tool).symlink_to(shutil.which(tool) or shutil.which("busybox"))
    front.nomad.add_node('client { node_pool = "bare" }', env={"PATH": str(tmp_path)})
    bare = front.nomad.run_job(job(task(command=(shutil.which("sleep"), "3600")), NodePool="bare"))
    # With no input, which could make Nomad lose its answer.
    with NativeExec(front.gateway.api) as session:
        session.send(start_frame(bare, Kind="upload", Target=str(tmp_path)))
        assert session.wait() == 127, session.error
        assert session.stderr.startswith(b"sh: not found in the task")


def test_port_forward_says_what_it_needs(front):
    result = front.gateway.orch.run("alloc", "port-forward", front.alloc["ID"], "0:80")
    assert result.returncode != 0 and "shim" in result.stderr


def test_a_file_whose_tar_fails_leaves_its_destination_alone(front, tmp_path):
    tar = tmp_path / "bin/tar"
    tar.parent.mkdir()
    tar.write_text(f"""#!/bin/sh
        {shutil.which("tar")} "$@"; echo "tar: file changed as we read it" >&2; exit 1""")
    tar.chmod(0o755)
    alloc = front.nomad.run_job(job(task(Env={"PATH": f"{tar.parent}:/usr/bin:/bin"})))
    source, destination = tmp_path / "source", tmp_path / "destination"
    source.write_text("mixed")
    destination.write_text("old")
    result = front.gateway.orch.run("alloc", "cp", f"{alloc['ID']}:{source}", destination)
    assert result.returncode == 1 and "file changed" in result.stderr
    assert destination.read_text() == "old" and not list(tmp_path.glob(".orch-cp*"))


def test_sftp_is_refused(front):
    with Sftp(front.gateway.api, front.alloc) as sftp:
        status, cause = sftp.refusal()
    assert status == 501 and "no shim" in cause and "has no SFTP" in cause
