"""The audit log's chain of hashes, and `orch audit verify`."""

import gzip
import hashlib
import json
import os
import resource
import shutil
import signal

import pytest

from harness import ORCH, Cli, Cluster, job, unique, wait_until
from harness.release import ReleasedAgent
from harness.sessions import open_session, recording_hash

LEGACY = b'{"Time":"2020-01-01T00:00:00Z","Event":"dropped","Server":"%s","Count":1}\n'


def change(server):
    """Leaves two lines, of which the first is on disk."""
    name = unique("space")
    return server.api.request("PUT", f"/v1/namespace/{name}", {"Name": name}).status, name


def write_lines(server, path=None):
    status, name = change(server)
    assert status == 200
    path = path or server.data_dir / "audit.log"
    wait_until(lambda: any(name in line and '"result"' in line and line.endswith("\n")
                           for line in path.read_text().splitlines(True)), "the result")


def verify(*words, data=b""):
    result = Cli(ORCH).run("audit", "verify", *words, input=data)
    return result.returncode, result.stdout + result.stderr


def verify_lines(lines, *flags):
    return verify(*flags, "-", data=b"".join(lines))


def assert_intact(*paths):
    """One chain, whole, with nothing to remark."""
    status, text = verify(*paths)
    assert (status, len(text.splitlines()), "Seq 1 to" in text) == (0, 3, True), text


def rehash(line, **fields):
    """As the docs define the hash."""
    values = {**json.loads(line), **fields}
    del values["Hash"]
    values.update({key: values.pop(key) for key in ("Chain", "Seq", "Prev")})  # they come last
    start = json.dumps(values, separators=(",", ":"))[:-1]
    return f'{start},"Hash":"{hashlib.sha256(start.encode()).hexdigest()}"}}\n'.encode()


def hash_of(line):
    return json.loads(line)["Hash"]


@pytest.fixture(scope="module")
def lines():
    with Cluster() as cluster:
        server = cluster.add_server()
        for _ in range(3):
            write_lines(server)
        return (server.data_dir / "audit.log").read_bytes().splitlines(True)


def test_an_untouched_log_is_intact_and_its_newest_hash_is_named(lines):
    status, text = verify_lines(lines, "-pin", hash_of(lines[2]))
    assert (status, f"newest hash {hash_of(lines[-1])}" in text) == (0, True)
    assert [rehash(line) for line in lines] == lines
    assert verify_lines(line.replace(b"\n", b"\r\n") for line in lines)[0] == 0


@pytest.mark.parametrize("edit, finding", [
    (lambda a, b: [a.replace(b'"call"', b'"cell"'), b], "stdin:3: damage: this line was changed"),
    (lambda a, b: [rehash(a, Source="x"), b], "stdin:4: damage: Seq 3 of"),
    (lambda a, b: [b], "stdin:3: damage: Seq 3 to 3 of"),
    (lambda a, b: [b, a], "stdin:4: damage: Seq 3 of server1 is moved"),
    (lambda a, b: [a, a, b], "moved or repeated"),
    (lambda a, b: [a[:80] + b"\n", b], "are missing"),
    (lambda a, b: [a, a[:a.index(b',"Chain"')] + b"}\n", b], "has no hash"),
    (lambda a, b: [a, b'{"Time":"x","Event":"call"\n', b"}\n", b], "no line of an audit log"),
    (lambda a, b: [a, b'{"Time":"x","Event":"call"} {\n', b], "no line of an audit log"),
    (lambda a, b: [rehash(b, After="crash")], "are missing"),
], ids=range(10))
def test_an_edit_is_damage(lines, edit, finding):
    status, text = verify_lines([*lines[:2], *edit(*lines[2:4]), *lines[4:]])
    assert (status, finding in text) == (1, True), text


def test_only_a_pin_shows_a_cut_end_or_start(lines):
    for rest, gone in (lines[:-1], lines[-1]), (lines[1:], lines[0]):
        assert verify_lines(rest)[0] == 0
        status, text = verify_lines(rest, "-pin", hash_of(gone))
        assert (status, "no line has the pinned hash" in text) == (1, True)
    assert "its earlier lines are not here" in verify_lines(lines[1:])[1]


def test_with_a_pin_a_chain_that_has_none_is_a_break(lines):
    forged = rehash(lines[0], Server="other", Chain="e" * 16)
    mixed, pin = [*lines[:2], forged, *lines[2:]], ("-pin", hash_of(lines[-1]))
    status, text = verify_lines(mixed, *pin)
    assert (status, "of other is pinned" in text, "Intact" in text) == (2, True, False), text
    assert verify_lines(mixed, *pin, "-pin", hash_of(forged))[0] == 0


def test_no_restart_of_the_chain_passes_in_silence(lines):
    anew = rehash(lines[3], Chain="f" * 16, Seq=1, Prev="0" * 64)
    for rest, finding in (([anew], "begins a new chain"),
                          ([rehash(lines[1], After="crash")], "went on from Seq 1"),
                          ([rehash(lines[4], After="truncation")], "copytruncate")):
        status, text = verify_lines([*lines[:3], *rest])
        assert (status, finding in text) == (2, True), text


def test_lines_from_before_the_chain_are_counted_but_cannot_replace_its_start(lines):
    old = LEGACY % json.loads(lines[0])["Server"].encode()
    status, text = verify_lines([old, old, *lines])
    assert (status, "2 earlier lines have no hash" in text) == (0, True)
    assert [verify_lines(each)[0] for each in ([old, *lines[1:]], [old], [])] == [1, 2, 2]


def test_servers_may_be_mixed_and_a_torn_line_may_run_into_the_next_file(lines):
    others, previous = [], "0" * 64
    for line in lines:
        others.append(rehash(line, Server="\x1b[2Jother", Chain="e" * 16, Prev=previous))
        previous = hash_of(others[-1])
    status, text = verify_lines([line for pair in zip(lines, others) for line in pair])
    assert (status, text.count("Seq 1 to 6"), "\x1b" in text) == (0, 2, False)
    for torn in lines[2][:5], lines[2][:-2], lines[2][:40] + bytes(99):
        status, text = verify_lines([*lines[:2], torn, *lines[2:]])
        assert (status, "stdin:3: note: half a line" in text) == (0, True), text


def test_bad_input_is_named(lines, tmp_path):
    for words, data, cause in ((["-"], gzip.compress(lines[0]), "is compressed"),
                               ([tmp_path / "none"], b"", "No such file"),
                               (["-pin", "abc", "-"], b"", "64 lower-case")):
        status, text = verify(*words, data=data)
        assert (status, cause in text) == (1, True), text


def test_the_chain_goes_on_through_rotation_restarts_and_a_full_disk(new_cluster):
    cluster = new_cluster()
    server = cluster.add_server()
    log, head = server.data_dir / "audit.log", server.data_dir / "audit.chain"
    write_lines(server)
    log.rename(log.with_suffix(".log.3"))
    server.process.send_signal(signal.SIGHUP)
    wait_until(log.exists)
    write_lines(server)
    shutil.copy(log, log.with_suffix(".log.2"))
    os.truncate(log, 0)
    write_lines(server)
    assert json.loads(log.read_text().splitlines()[0])["After"] == "truncation"

    unlimited = resource.RLIM_INFINITY
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (log.stat().st_size + 100, unlimited))
    assert change(server)[0] != 200
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    write_lines(server)
    server.stop()
    log.rename(log.with_suffix(".log.1"))
    cluster.start_server(server)

    stale = head.read_bytes()
    write_lines(server)
    server.kill()
    head.write_bytes(stale)  # as if it had died between the two writes
    os.truncate(log, log.stat().st_size - 1)
    cluster.start_server(server)
    write_lines(server)
    files = sorted(server.data_dir.glob("audit.log*"))
    assert_intact(*files)
    assert verify(files[0], *files[2:])[0] == 1

    server.stop()
    log.write_bytes(b"".join(log.read_bytes().splitlines(True)[:-1]))
    cluster.start_server(server)
    write_lines(server)
    status, text = verify(log)
    assert (status, "are missing" in text) == (1, True), "a restart has hidden the cut"


@pytest.mark.full
def test_a_chain_on_stdout_outlasts_a_crash_and_says_so(new_cluster, tmp_path):
    cluster, path = new_cluster(), tmp_path / "collected"
    with path.open("ab") as out:
        server = cluster.add_server('audit { file = "/dev/stdout" }',
                                    launch={"preexec_fn": lambda: os.dup2(out.fileno(), 1)})
        head = server.data_dir / "audit.chain"
        write_lines(server, path)
        server.stop()
        cluster.start_server(server)
        stale = head.read_bytes()
        write_lines(server, path)
        assert_intact(path)
        server.kill()
        head.write_bytes(stale)
        cluster.start_server(server)
        write_lines(server, path)
        status, text = verify(path)
        assert (status, "went on from Seq 2" in text) == (2, True), text
        server.stop()
        head.write_text('{"Format": 200}')
        with pytest.raises(AssertionError, match="audit.chain: written by a newer orch"):
            cluster.start_server(server)


@pytest.mark.full
def test_a_log_and_a_node_of_the_last_release_go_on_under_an_upgraded_server(new_cluster):
    cluster = new_cluster(tls=True)
    cluster.kind = ReleasedAgent
    server = cluster.start().server
    alloc = cluster.run_job(job())
    with open_session(cluster, alloc) as session:
        server.stop()
        server.program = lambda: ORCH
        cluster.start_server(server)
        session.caller.type("back\r")
        session.caller.expect("got back")
        with cluster.orch.terminal("session", "attach", "-write", session.id) as guest:
            guest.expect("got back")
            guest.type("hello\r")
            guest.expect("got hello")
    logged = recording_hash(server, session.id)
    cast = cluster.orch.output("session", "export", session.id)
    assert logged == hashlib.sha256(cast.encode()).hexdigest()
    marks = [text for _, code, text in map(json.loads, cast.splitlines()[1:]) if code == "m"]
    assert [(mark.split(":")[0], mark.split()[-1]) for mark in marks[:3]] == [
        ("typing", "(own)"), ("joined", "(write)"), ("typing", "(write)")]
    status, text = verify(server.data_dir / "audit.log")
    assert (status, "earlier lines have no hash" in text) == (0, True), text
