"""Sessions of the kind `sftp`, and their lines in the audit log."""

import base64
import os
import random
import resource
import stat
from pathlib import Path

import pytest

from harness import job
from harness import native_exec as native
from harness import sftp as wire
from harness.drivers import EXEC, HostView, parse_status
from harness.execs import MIB, command
from harness.sessions import audit_lines, wait_for_state
from harness.sftp import OK, Long, Sftp, cross_requests, packet

ODD_NAME = b"two\nlines \xff"


def logged(server, sftp, *fields):
    return [tuple(line.get(each) for each in fields or ("Operation", "Path"))
            for line in audit_lines(server, sftp.id, "file")]


@pytest.mark.each_backend
def test_a_file_goes_both_ways_as_the_tasks_user_and_is_logged(cluster, driver, alloc, host):
    data = random.Random(1).randbytes(MIB + 1)
    outside = host.path(host.variables["NOMAD_TASK_DIR"]) / "sent"
    with Sftp(cluster.api, alloc) as sftp:
        assert b"posix-rename@openssh.com" in sftp.call(wire.VERSION, wire.INIT)
        sftp.put("local/sent", data)
        assert sftp.get("local/sent") == outside.read_bytes() == data
        own, tasks = (parse_status(text.decode()) for text in (
            sftp.get("/proc/self/status"), Path(f"/proc/{host.task_pid}/status").read_bytes()))
        for name in "Uid", "Gid", "CapEff", "NoNewPrivs", "Seccomp":
            assert own[name] == tasks[name]
        assert sftp.status(wire.REMOVE, "local/sent") == OK
        sftp.link.close_stdin()
        assert (sftp.link.wait(), sftp.link.stderr) == (0, b"")
    assert logged(cluster.server, sftp) == [("write", "local/sent"), ("read", "local/sent"),
                                            ("read", "/proc/self/status"), ("remove", "local/sent")]


@pytest.mark.parametrize("driver", [EXEC], ids=["exec"])
def test_the_hosts_files_are_out_of_reach(cluster, driver, tmp_path):
    (tmp_path / "secret").touch()
    with Sftp(cluster.api, cluster.run_job(driver.job())) as sftp:
        assert sftp.status(wire.OPEN, tmp_path / "secret", wire.TO_READ, 0) == wire.NO_SUCH_FILE


@pytest.fixture
def sftp(cluster, alloc):
    with Sftp(cluster.api, alloc, Reason="why") as started:
        yield started


def test_each_change_is_made_and_has_a_line(cluster, sftp, tmp_path):
    a, b, c, folder = (str(tmp_path / name) for name in "abcd")
    handle = sftp.open(a, wire.TO_READ | wire.TO_WRITE | wire.CREATE)
    for request in [
        (wire.FSETSTAT, handle, wire.HAS_SIZE | wire.HAS_MODE, Long(7), 0o640),
        (wire.MKDIR, folder, wire.HAS_MODE, 0o700),
        (wire.RMDIR, folder),
        (wire.EXTENDED, "hardlink@openssh.com", a, b),
        (wire.RENAME, b, c),
        (wire.SYMLINK, "a", b),
        (wire.EXTENDED, "lsetstat@openssh.com", b, wire.HAS_OWNER, os.getuid(), os.getgid()),
        (wire.EXTENDED, "posix-rename@openssh.com", b, c),
    ]:
        assert sftp.status(*request) == OK
    assert (os.readlink(c), os.stat(a).st_size, stat.S_IMODE(os.stat(a).st_mode)) == ("a", 7, 0o640)
    assert sorted(os.listdir(tmp_path)) == ["a", "c"]
    assert sftp.status(wire.RENAME, a, c) == wire.FAILURE
    assert logged(cluster.server, sftp, "Operation", "Path", "NewPath") == [
        ("read-write", a, None), ("change", a, None), ("mkdir", folder, None),
        ("rmdir", folder, None), ("link", a, b), ("rename", b, c), ("symlink", "a", b),
        ("change", b, None), ("rename", b, c), ("rename", a, c)]
    opened, changed, *rest = audit_lines(cluster.server, sftp.id, "file")
    wanted = {"OpenedAt": opened["Offset"], "Size": 7, "Permissions": "0640", "Reason": "why"}
    assert wanted.items() <= changed.items() and rest[5]["UID"] == os.getuid()


def test_a_path_is_logged_whole_and_exactly(cluster, sftp, tmp_path):
    path = bytes(tmp_path) + b"/." * 1900 + b"/" + ODD_NAME
    handle = sftp.open(path, wire.TO_WRITE | wire.CREATE)
    assert os.listdir(bytes(tmp_path)) == [ODD_NAME] and len(handle) <= 256
    assert sftp.status(wire.FSETSTAT, handle, wire.HAS_MODE, 0o600) == OK
    assert [(base64.b64decode(exact), cut) for exact, cut in logged(
        cluster.server, sftp, "PathBase64", "Cut")] == [(path, None), (path[-200:], True)]


def test_a_handle_works_only_with_the_name_that_the_log_shows(sftp, tmp_path):
    handle = sftp.open(tmp_path / "a", wire.TO_WRITE | wire.CREATE)
    for other in handle[:-1] + b"b", handle[:-1], handle[:8] + b"\1" + handle[9:]:
        assert sftp.status(wire.FSETSTAT, other, wire.HAS_MODE, 0o777) == wire.FAILURE


def test_an_open_that_only_empties_a_file_counts_as_writing(cluster, sftp, tmp_path):
    (tmp_path / "a").touch()
    sftp.open(tmp_path / "a", wire.TO_READ | wire.TRUNCATE)
    assert logged(cluster.server, sftp, "Operation") == [("read-write",)]


def test_the_servers_own_input_and_memory_cannot_be_written(sftp):
    for path in "/proc/self/fd/0", "/proc/self/mem":
        assert sftp.status(wire.OPEN, path, wire.TO_WRITE, 0) == wire.DENIED


def test_what_is_not_understood_is_refused_and_logged(cluster, sftp):
    assert sftp.status(wire.EXTENDED, "copy-data") == wire.UNSUPPORTED
    assert sftp.status(99) == wire.UNSUPPORTED
    assert sftp.status(wire.REMOVE, b"a\0b") == wire.BAD_MESSAGE
    assert logged(cluster.server, sftp, "Operation", "Type", "Extension") == [
        ("unknown", 200, "copy-data"), ("unknown", 99, None), ("unknown", wire.REMOVE, None)]


def test_a_packet_over_the_limit_ends_the_session(cluster, sftp):
    sftp.link.write(packet(wire.REMOVE, "x" * 20000))
    assert sftp.refusal() == (400, "an SFTP packet of type 13 has 1 to 16384 bytes, and not 20009")
    wait_for_state(cluster.api, sftp.id, "ended")


def test_frames_that_are_split_or_repeated_change_nothing(cluster, sftp, tmp_path):
    names = [str(tmp_path / f"{number:03}") for number in range(100)]
    requests = b"".join(packet(wire.MKDIR, name, 0) for name in names)
    # Each frame repeats three bytes, and has others in their place.
    frames = [native.data_frame(at - 3, b"\xff" * 3 + requests[at:at + 1]) for at in range(3, 200)]
    sftp.link.send(native.data_frame(0, requests[:3]), *frames, native.data_frame(0, requests))
    assert [sftp.reply()[1][3] for _ in names] == [OK] * len(names)
    assert logged(cluster.server, sftp) == [("mkdir", name) for name in names]
    assert len(os.listdir(tmp_path)) == len(names)


@pytest.mark.each_backend
@pytest.mark.quick
def test_a_resume_within_a_request_loses_no_line(cluster, sftp, host):
    expected = cross_requests(sftp, host.share_folder()[0], lambda: sftp.resume(cluster.api))
    assert logged(cluster.server, sftp) == expected


@pytest.mark.full
@pytest.mark.each_backend
def test_a_killed_server_loses_no_line(new_backend, backend):
    cluster = new_backend()
    alloc = cluster.run_job(backend.job())

    def move():
        cluster.server.kill()
        cluster.start_server(cluster.server)
        sftp.resume(cluster.api)

    with Sftp(cluster.api, alloc) as sftp:
        sftp.call(wire.VERSION, wire.INIT)
        wait_for_state(cluster.api, sftp.id, "running")
        expected = cross_requests(sftp, HostView(alloc).share_folder()[0], move)
    assert logged(cluster.server, sftp) == expected


def test_nothing_is_done_whose_line_cannot_be_written(new_cluster, tmp_path):
    cluster = new_cluster().start()
    alloc, log = cluster.run_job(job()), cluster.server.data_dir / "audit.log"
    with Sftp(cluster.api, alloc) as sftp:
        sftp.call(wire.VERSION, wire.INIT)
        with log.open("a") as lines:  # so that no other file of the server is over the limit
            lines.write(f'{{"Event":"padding","Text":"{"x" * 8_000_000}"}}\n')
        limit = log.stat().st_size, resource.RLIM_INFINITY
        resource.prlimit(cluster.server.pid, resource.RLIMIT_FSIZE, limit)
        sftp.link.write(packet(wire.MKDIR, tmp_path / "made", 0))
        status, cause = sftp.refusal()
    assert status == 500 and cause.startswith("the audit log cannot be written")
    wait_for_state(cluster.api, sftp.id, "ended")
    resource.prlimit(cluster.server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    cluster.orch.output(*command(alloc, "test", "!", "-e", str(tmp_path / "made")))


@pytest.mark.parametrize("field", [{"Target": "/"}, {"Tty": True}, {"Env": {"A": "b"}}])
def test_it_takes_no_field_of_another_kind(cluster, alloc, field):
    with Sftp(cluster.api, alloc, **field) as sftp:
        assert sftp.refusal()[0] == 400


def test_the_servers_own_memory_cannot_be_read_even_by_root(sftp):
    for path in "/proc/self/environ", "/proc/self/mem":
        assert sftp.status(wire.OPEN, path, wire.TO_READ, 0) == wire.DENIED
