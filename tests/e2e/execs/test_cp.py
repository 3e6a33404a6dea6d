"""orch alloc cp."""

import base64
import contextlib
import dataclasses
import hashlib
import io
import os
import re
import signal
import socket
import stat
import tarfile
import threading
from pathlib import Path

import msgpack
import pytest
from websocket import ABNF

from harness import native_exec as native
from harness.cli import Cli
from harness.drivers import EXEC, HostView, parse_status
from harness.execs import MIB
from harness.programs import ORCH
from harness.relay import Relay
from harness.wait import TIMEOUT, wait_until

pytestmark = pytest.mark.each_backend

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
    assert (result.returncode, result.stdout, result.stderr) == (0, "", ""), result.stderr


def describe(root):
    def facts(path):
        status = path.lstat()
        content = (os.readlink(path) if path.is_symlink()
                   else path.is_file() and (path.read_bytes(), status.st_nlink))
        return status.st_mode, status.st_mtime_ns, content

    return {path.relative_to(root): facts(path) for path in [root, *root.rglob("*")]}


@pytest.mark.promise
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
    for name in map(os.fsdecode, ODD_NAMES):
        copy(cluster, f"{remote}/tree/closed/{name}", tmp_path)
        assert (tmp_path / name).read_bytes() == os.fsencode(name)


@pytest.mark.full
def test_paths_mean_what_they_do_to_cp(cluster, shared, tmp_path):
    remote, outside = shared
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("1")
    for source, target in ("d", "new"), ("d/", "new"), ("d/.", ""), ("d/f", "g"), ("d/f", "g"):
        copy(cluster, f"{tmp_path}/{source}", f"{remote}/{target}")
    names = sorted(map(str, describe(outside)))
    assert names == [".", "f", "g", "new", "new/d", "new/d/f", "new/f"]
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


class Gate(Relay):
    """Holds a copy still once 4 MiB are through, until it is released."""

    def __init__(self, api):
        self.reached, self.released = threading.Event(), threading.Event()
        super().__init__(api.port)
        self.orch = Cli(ORCH, dataclasses.replace(api, port=self.port))

    def _copy(self, source, sink):
        passed = 0
        with contextlib.suppress(OSError):
            while data := source.recv(262144):
                sink.sendall(data)
                passed += len(data)
                if passed > 4 * MIB:
                    self.reached.set()
                    self.released.wait(TIMEOUT)
            sink.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("event", ["cut", "interrupt"])
@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.full
def test_a_file_is_replaced_whole_or_not_at_all(cluster, driver, shared, tmp_path, way, event):
    remote, outside = shared
    source, target = (tmp_path, outside) if way == "up" else (outside, tmp_path)
    paths = (f"{tmp_path}/f", remote) if way == "up" else (f"{remote}/f", tmp_path)
    content = os.urandom(24 * MIB)
    (source / "f").write_bytes(content)
    (target / "f").write_bytes(b"old")
    with Gate(cluster.api) as gate, gate.orch.spawn("alloc", "cp", *paths) as caller:
        assert gate.reached.wait(TIMEOUT)
        wait_until(lambda: len(os.listdir(target)) == 2, "the draft")
        assert (target / "f").read_bytes() == b"old"
        if event == "cut":
            gate.cut()
        else:
            caller.send_signal(signal.SIGINT)
        gate.released.set()
        assert caller.wait(TIMEOUT) == (0 if event == "cut" else 130)
        wait_until(lambda: os.listdir(target) == ["f"], "the draft to go")
    assert (target / "f").read_bytes() == (content if event == "cut" else b"old")


def overwrite(file):
    file.write(b"n" * 24 * MIB)


def overwrite_and_grow(file):
    file.seek(23 * MIB)
    file.write(b"n" * 2 * MIB)


def append(file):
    file.seek(0, os.SEEK_END)
    file.write(b"a line\n")


@pytest.mark.parametrize("way, change",
                         [("up", overwrite), ("down", overwrite_and_grow), ("down", append)])
def test_a_changing_file_arrives_as_it_was_or_not_at_all(cluster, shared, tmp_path, way, change):
    remote, outside = shared
    source, target = (tmp_path, outside) if way == "up" else (outside, tmp_path)
    paths = (f"{tmp_path}/data", remote) if way == "up" else (f"{remote}/data", tmp_path)
    content = os.urandom(24 * MIB)
    (source / "data").write_bytes(content)
    (target / "data").write_bytes(b"old")
    with Gate(cluster.api) as gate, gate.orch.spawn("alloc", "cp", *paths) as caller:
        assert gate.reached.wait(TIMEOUT)
        with (source / "data").open("r+b") as file:
            change(file)
        gate.released.set()
        _, complaint = caller.communicate(timeout=TIMEOUT)
    wait_until(lambda: os.listdir(target) == ["data"], "the draft to go")
    if change is append:
        assert (caller.returncode, (target / "data").read_bytes() == content) == (0, True)
    else:
        assert (caller.returncode, (target / "data").read_bytes() == b"old") == (1, True)
        assert b"data: it changed while it was read" in complaint


def member(name, kind=tarfile.REGTYPE, link="", mode=0o644, size=0):
    info = tarfile.TarInfo(str(name))
    info.type, info.linkname, info.mode, info.size = kind, str(link), mode, size
    return info


def archive(*members):
    """Of the folder "top", with these in it."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for info in member("top", tarfile.DIRTYPE, mode=0o755), *members:
            tar.addfile(info, io.BytesIO(bytes(info.size)))
    return packed.getvalue()


@pytest.mark.full
def test_an_upload_that_keeps_modes_takes_those_of_what_it_replaces(cluster, driver, alloc, host):
    inside, outside = host.share_folder()
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        entry = tarfile.TarInfo("run.sh")
        entry.size = 3
        archive.addfile(entry, io.BytesIO(b"new"))
    path = outside / "run.sh"
    start = native.start_frame(alloc, Kind="upload", Target=f"{inside}/", KeepModes=True)

    def upload():
        with native.NativeExec(cluster.api) as caller:
            caller.send(start)
            caller.write(data.getvalue())
            caller.close_stdin()
            assert caller.wait() == 0, caller.stderr
        return path.stat()

    outside.chmod(0o777)
    new = upload()
    assert stat.S_IMODE(new.st_mode) == 0o644
    owner = (1234, 1235) if new.st_uid == 0 else (new.st_uid, new.st_gid)
    path.write_text("old")
    os.chown(path, *owner)
    path.chmod(0o4750)
    kept = upload()
    assert (stat.S_IMODE(kept.st_mode), kept.st_uid, kept.st_gid) == (0o750, *owner)
    assert path.read_text() == "new"


def download_from_fake(data, destination, complaint=b"", salt=b""):
    """From a server that answers with these bytes, and claims success."""
    def serve():
        with listener.accept()[0] as peer, contextlib.suppress(OSError):
            key = re.search(rb"(?i)sec-websocket-key: (\S+)", peer.recv(65536))[1]
            accept = hashlib.sha1(salt + key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
            peer.sendall(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"
                         b"Connection: Upgrade\r\nSec-WebSocket-Protocol: orch.exec.v1\r\n"
                         b"Sec-WebSocket-Accept: " + base64.b64encode(accept) + b"\r\n\r\n")
            peer.recv(65536)
            frames = native.frame(native.STARTED, msgpack.packb({"Mode": "own"}))
            frames += native.data_frame(0, data, native.STDOUT)
            if complaint:
                frames += native.data_frame(len(data), complaint, native.STDERR)
            frames += native.frame(native.EXIT, len(data + complaint).to_bytes(8, "big") + bytes(4))
            peer.sendall(ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, frames).format())
            while peer.recv(65536):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        address = f"-address=http://127.0.0.1:{listener.getsockname()[1]}"
        return Cli(ORCH).run("alloc", "cp", address, "8f3c:top", destination)


def test_an_upgrade_that_answers_another_key_is_refused(tmp_path):
    result = download_from_fake(b"", tmp_path / "copy", salt=b"another")
    assert result.returncode != 0 and "Sec-WebSocket-Accept is wrong" in result.stderr


def test_a_hostile_archive_writes_nothing_outside(tmp_path):
    victim = tmp_path / "victim"
    victim.mkdir()
    (victim / "f").write_text("safe")
    before = describe(victim)
    door = member("top/door", tarfile.SYMTYPE, victim)
    outside, in_the_way = "outside what was asked for", "in the place of a folder"
    for number, (cause, *members) in enumerate([
            (outside, member("top/../../victim/f")),
            (outside, member("../victim/f")),
            (outside, member(victim / "f")),
            (outside, member("other")),
            (outside, member("./other")),
            (outside, member("top/h", tarfile.LNKTYPE, victim / "f")),
            (outside, member("top/h", tarfile.LNKTYPE, "top/../../victim/f")),
            ("Not a directory", door, member("top/h", tarfile.LNKTYPE, "top/door/f")),
            (in_the_way, door, member("top/door/f")),
            (in_the_way, door, member("top/door/", tarfile.DIRTYPE, mode=0o777)),
            ("Is a directory", member("top", tarfile.SYMTYPE, victim), member("top/f")),
            ("not a file", member("top/device", tarfile.CHRTYPE)),
            ("not a file", member("top/fifo", tarfile.FIFOTYPE)),
            ("too many levels", member("top/" + "d/" * 300 + "f")),
            ("", member("top/l", tarfile.SYMTYPE, victim / "f"), member("top/l", size=1))]):
        destination = tmp_path / str(number)
        destination.mkdir()
        result = download_from_fake(archive(*members), destination)
        assert result.returncode == (1 if cause else 0) and cause in result.stderr, members
        assert describe(victim) == before
        assert os.listdir(destination) == ["top"]


def test_set_id_bits_and_terminal_codes_do_not_pass(tmp_path):
    data = archive(member("top/f", mode=0o6755))
    result = download_from_fake(data, tmp_path, complaint=b"\x1b]0;title\x07")
    assert result.returncode == 0 and "title" in result.stderr and "\x1b" not in result.stderr
    assert stat.S_IMODE((tmp_path / "top/f").stat().st_mode) == 0o755


@pytest.mark.parametrize("length", [512, 700, 1024, 3000])
def test_a_short_archive_is_a_failure_and_leaves_no_part(tmp_path, length):
    result = download_from_fake(archive(member("top/f", size=4096))[:length], tmp_path)
    assert result.returncode == 1 and "cut short" in result.stderr
    assert os.listdir(tmp_path / "top") == []


@pytest.mark.root
@pytest.mark.orch_only("a shim is started inside the task, as any exec is")
def test_the_copying_process_is_confined_and_closed_to_the_task(cluster, shared_alloc_on, tmp_path):
    alloc = shared_alloc_on(EXEC)
    host = HostView(alloc)
    inside, outside = host.share_folder()
    (tmp_path / "secret").write_text("the host's")
    (outside / "door").symlink_to(tmp_path)
    result = cp(cluster, f"{alloc['ID']}:{inside}/door/secret", tmp_path / "copy")
    assert result.returncode == 1 and "No such file" in result.stderr

    earlier = host.all_pids()
    with native.NativeExec(cluster.api) as upload:
        upload.send(native.start_frame(alloc, Kind="upload", Target=inside))
        upload.write(archive(member("top/f", size=4096))[:2048])
        wait_until((outside / "top").exists, "the copy to begin")
        ((inner, pid),) = host.all_pids().items() - earlier.items()
        own, task = (parse_status(Path(f"/proc/{each}/status").read_text())
                     for each in (pid, host.task_pid))
        for fact in "Uid", "Gid", "CapEff", "Seccomp", "NoNewPrivs":
            assert own[fact] == task[fact]
        look = cluster.orch.run("alloc", "exec", alloc["ID"], "cat", f"/proc/{inner}/maps")
        assert "Permission denied" in look.stderr
        upload.close_stdin()
        assert upload.wait() == 1
    assert os.listdir(outside / "top") == []
