"""Copying recordings and the audit log to S3, and reading them back."""

import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import threading

import psutil
import pytest

from harness import ORCH, Cli, Etcd, job, unique, wait_until
from harness.drivers import DOCKER
from harness.execs import script
from harness.processes import working_in
from harness.s3 import S3, find_minio
from harness.samples import KEEP_ALL, all_samples, hosting_raw_exec
from harness.sessions import EXEC, orch_rules, recording_hash

from .test_recording import export, find_session, record, sha256, shown, whole
from .test_search import await_lines, index_bytes, lines, page, show, transcript

SHORT_LIVED = 'retention = "1s"'


@pytest.fixture(scope="module")
def s3():
    if not find_minio():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs MinIO, in MINIO_BINARY")
    with S3() as started:
        yield started


@pytest.fixture
def archive(s3):
    return s3.archive()


@pytest.fixture
def start(new_cluster, s3, archive):
    """Makes a cluster with the archive, and a task in it."""
    def make(recording="", settings="", env=None, **options):
        cluster = new_cluster(**options)
        cluster.add_server(archive.settings(recording) + settings, env=env or s3.env)
        if cluster.acl:
            cluster.bootstrap()
        cluster.add_node()
        return cluster, cluster.run_job(job())

    return make


@pytest.fixture
def newcomer(new_cluster, s3, archive):
    """Makes a cluster of one server that shares only the archive with the others."""
    def make():
        cluster = new_cluster()
        server = cluster.add_server(archive.settings(), name="newcomer", env=s3.env)
        wait_until(lambda: "archive: it has" in server.log(), "the archive to be read")
        return cluster

    return make


def await_end(archive, session, writers=1):
    """Returns the keys of the recording."""
    def find():
        keys = [key for key in archive.keys("recordings/") if session in key]
        return sum(key.endswith("ended.json") for key in keys) == writers and keys

    return wait_until(find, "the archive to have the end")


def metric(cluster, name):
    text = cluster.api.request("GET", "/v1/metrics?format=prometheus").body.decode()
    return int(re.search(rf"^orch_archive_{name} (\d+)", text, re.M)[1])


def files_of(server, session):
    return list(server.data_dir.glob(f"recordings/{session}.*/*.rec"))


def archived_log(archive):
    return b"".join(map(archive.get, archive.keys("audit/")))


def test_a_new_server_has_what_one_that_is_gone_recorded(start, newcomer, archive, tmp_path):
    cluster, alloc = start()
    session = show(cluster, alloc, tmp_path, "the \x1b[1mevidence\n" + "filler\n" * 9000)
    logged = recording_hash(cluster.server, session)
    cluster.server.stop()
    log = archived_log(archive)
    assert log == (cluster.server.data_dir / "audit.log").read_bytes()
    assert "Seq 1 to" in Cli(ORCH).output("audit", "verify", "-", input=log.decode())

    other = newcomer()
    listed, = other.api.get("/v1/sessions")
    assert (listed["ID"], listed["State"], listed["JobID"]) == (session, "ended", alloc["JobID"])
    assert sha256(whole(other.orch, session[:8])) == logged
    assert await_lines(other.api, "the evid") == ["the evidence"]
    assert other.api.request("DELETE", f"/v1/session/{session}").status == 404


@pytest.mark.full
def test_rights_hold_after_the_history_has_moved_on(start, s3, tmp_path):
    env = s3.temporary_env()
    cluster, alloc = start(SHORT_LIVED, 'sessions { history = "1s" }', env, acl=True)
    owner, stranger = (cluster.token("read-job", *EXEC) for _ in range(2))
    session = show(cluster, alloc, tmp_path, "twice\ntwice\n", token=owner)
    wait_until(lambda: [each["ModifyIndex"] for each in cluster.api.get("/v1/sessions")] == [0],
               "the history to move on")
    wait_until(lambda: not os.listdir(cluster.server.data_dir / "recordings"), "retention")
    newer = record(cluster, alloc, "true", flags=())
    for order, expected in ("false", [session, newer]), ("true", [newer, session]):
        assert [each["ID"] for each in cluster.api.get("/v1/sessions", reverse=order)] == expected

    def reader(job_id):
        return cluster.token(rules=orch_rules("session-read", jobs=[job_id]))

    for token in owner, reader(alloc["JobID"]):
        assert await_lines(cluster.api.with_token(token), "twice") == ["twice", "twice"]
        assert "twice" in cluster.orch.output("session", "export", session, token=token)
    for token in stranger, reader("another"), cluster.token("session-watch"):
        api = cluster.api.with_token(token)
        assert page(api, "twice", per_page=1) == page(api, "absent")
        assert api.request("GET", f"/v1/session/{session}/recording").status in (403, 404)
    assert cluster.api.with_token(stranger).get("/v1/sessions") == []
    told = cluster.server.log()
    assert env["AWS_SECRET_ACCESS_KEY"] not in told and env["AWS_SESSION_TOKEN"] not in told


@pytest.mark.full
def test_an_outage_deletes_nothing_and_stops_sessions_only_when_the_disk_is_full(
        start, newcomer, s3, archive, tmp_path):
    with s3.down():
        cluster, alloc = start(SHORT_LIVED + "\nmax_size_mb = 2", 'sessions { history = "1s" }')
        server, log = cluster.server, cluster.server.data_dir / "audit.log"
        session = show(cluster, alloc, tmp_path, "meanwhile\n")
        cast = whole(cluster.orch, session)
        wait_until(lambda: not cluster.api.get("/v1/sessions"), "the history to move on")
        assert files_of(server, session) and "archive: cannot write" in server.log()
        assert metric(cluster, "failing") and metric(cluster, "waiting_audit_bytes")
        assert metric(cluster, "waiting_recordings") == 1
        rotated = log.rename(tmp_path / "rotated")
        server.process.send_signal(signal.SIGHUP)
        wait_until(log.exists, "a new log")
        earlier = rotated.read_bytes()
        rotated.unlink()
        cluster.orch.run(*script(alloc, "yes | head -c 3000000", ("-t",)))
        assert "cannot be recorded" in cluster.orch.run(*script(alloc, "true", ("-t",))).stderr
        server.kill()
    cluster.start_server(server)
    wait_until(lambda: not files_of(server, session), "retention")
    wait_until(lambda: cluster.orch.run(*script(alloc, "true", ("-t",))).returncode == 0, "room")
    assert not metric(cluster, "failing")
    server.stop()
    assert archived_log(archive) == earlier + log.read_bytes()
    assert whole(newcomer().orch, session) == cast


@pytest.mark.full
def test_lines_that_a_crash_kept_from_the_spool_are_read_from_the_log(start, archive):
    cluster, alloc = start()
    server, log = cluster.server, cluster.server.data_dir / "audit.log"
    wait_until(lambda: archived_log(archive) == log.read_bytes(), "the first lines")
    record(cluster, alloc, "true", flags=())
    server.kill()
    (server.data_dir / "audit.spool/open").write_text('{"Time":"torn')
    cluster.start_server(server).stop()
    assert archived_log(archive) == log.read_bytes()


@pytest.mark.full
def test_an_object_is_never_replaced(start, archive, tmp_path):
    cluster, alloc = start()
    server = cluster.server
    same, changed = (show(cluster, alloc, tmp_path, "as it was\n") for _ in range(2))
    server.stop()
    piece = [key for key in await_end(archive, changed) if ".rec." in key][-1]
    forged = archive.get(piece).replace(b"as it was", b"as forged")
    archive.put(piece, forged)
    for mark in server.data_dir.glob("recordings/*/*.archived"):  # as if it had crashed
        mark.unlink()
    keys = archive.keys("recordings/")
    server.settings.append(f"recording {{ {SHORT_LIVED} }}")
    cluster.start_server(server)
    wait_until(lambda: not files_of(server, same), "retention")
    wait_until(lambda: f"it already has {piece}, with other content" in server.log(), "a refusal")
    assert metric(cluster, "failing") and files_of(server, changed)
    assert (archive.get(piece), archive.keys("recordings/")) == (forged, keys)


@pytest.mark.full
def test_damaged_objects_spoil_only_their_own_recording(start, newcomer, archive, tmp_path):
    cluster, alloc = start()
    sessions = [show(cluster, alloc, tmp_path, "some text\n") for _ in range(5)]
    cluster.server.stop()
    good, short, huge, garbled, swapped = ([*await_end(archive, each)] for each in sessions)

    def end(keys):
        return next(key for key in keys if key.endswith("ended.json"))

    for key in short:
        if ".rec." in key:
            archive.put(key, b"orchrec\1")
    archive.put(end(huge), b" " * 200_000 + archive.get(end(huge)))
    archive.put(end(garbled), b"[" * 9000)
    archive.put(end(swapped), archive.get(end(good)))
    for number in range(3):
        archive.put(f"recordings/{number}/stray", b"x")
    other = newcomer()
    assert [each["ID"] for each in other.api.get("/v1/sessions")] == sessions[:2]
    result = export(other.orch, sessions[1])
    assert (result.returncode, "too short" in result.stderr) == (2, True)
    assert await_lines(other.api, "some text") == ["some text"]
    wait_until(lambda: page(other.api, "some text")["Unindexed"] == 1, "one to be left out")

    other.server.stop()
    for key in good:
        archive.delete(key)
    other.start_server(other.server)
    wait_until(lambda: b"some text" not in index_bytes(other.server), "the index to forget")


@pytest.mark.full
def test_a_recording_of_two_keepers_is_whole_and_found_once(new_cluster, newcomer, s3, archive):
    with Etcd() as etcd:
        cluster = new_cluster(tls=True)
        for _ in range(2):
            cluster.add_server(etcd.settings("/archived/") + archive.settings(), env=s3.env)
        cluster.add_node()
        alloc, name = cluster.run_job(job()), unique("run")
        first = cluster.holder(cluster.node)
        second, = (server for server in cluster.servers if server is not first)
        orch, api = cluster.orch_at(second), cluster.api_of(second)

        def found():
            result = orch.run("session", "search", "-json", "part=")
            return result.returncode, [hit["Line"] for hit in json.loads(result.stdout)]

        text = f"stty -echo; printf 'part%s1\\n' =; read x; seq 20000; echo part$x=2 # {name}"
        with orch.terminal(*script(alloc, text)) as terminal:
            terminal.expect("part=1")
            wait_until(lambda: any(b"part=1" in archive.get(key)
                                   for key in archive.keys("recordings/")), "the live part")
            first.kill()
            terminal.type("\n")
            assert terminal.wait() == 0
        session = find_session(cluster, name, "ended")["ID"]
        logged = recording_hash(second, session)
        wait_until(lambda: found() == (2, ["part=1", "part=2"]), "both parts, and a doubt")
        cluster.start_server(first)
        await_end(archive, session, writers=2)
        wait_until(lambda: b"part=2" in index_bytes(first), "both servers to have it all")
        wait_until(lambda: found() == (0, ["part=1", "part=2"]), "each line once")
        first.stop()
        wait_until(lambda: found() == (0, ["part=1", "part=2"]), "no doubt")
        assert lines(api, "19999") == ["19999"]
        second.stop()
    assert sha256(whole(newcomer().orch, session)) == logged


@pytest.mark.full
@pytest.mark.in_nomad(DOCKER)
def test_a_gateway_that_lost_its_disk_has_its_sessions_again(new_backend, backend, s3, archive):
    cluster = new_backend(archive.settings(), env=s3.env)
    server = cluster.server
    alloc = cluster.run_job(backend.driver.job())
    session = record(cluster, alloc, "echo gone | tr g d")
    logged = recording_hash(server, session)
    server.stop()
    assert not any(b"HomeSecret" in archive.get(key) for key in await_end(archive, session))
    shutil.rmtree(server.data_dir)
    cluster.start_server(server)
    assert await_lines(cluster.api, "done") == ["done"]
    cast = whole(cluster.orch, session)
    assert (sha256(cast), shown(cast)) == (logged, "done\r\n")
    assert transcript(cluster.orch, session) == ["| done"]
    assert cluster.api.with_token(cluster.token("read-job")).get("/v1/sessions") == []


@pytest.mark.full
def test_bad_settings_are_named_and_no_secret_is(new_cluster, s3, archive):
    cluster = new_cluster()
    for settings, env, cause in (
            (archive.settings(), {}, "set AWS_ACCESS_KEY_ID"),
            (archive.settings(), s3.env | {"AWS_CA_BUNDLE": "/absent"}, "AWS_CA_BUNDLE"),
            (archive.settings().replace("//", "//me:hunter2@"), s3.env, "expected a URL"),
            (archive.settings().split("/bucket")[0] + '" }\n}', s3.env, "expected a URL")):
        with pytest.raises(AssertionError, match=cause) as failure:
            cluster.add_server(settings, env=env)
        assert "hunter2" not in str(failure.value).split("ended with")[1]
    server = cluster.add_server(archive.settings(),
                                env=s3.env | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    wait_until(lambda: "403 SignatureDoesNotMatch" in server.log(), "the refusal")
    assert "hunter2" not in server.log()
    assert "cannot read the archive" in str(page(cluster.api, "text")["Unanswered"])


@pytest.mark.full
def test_no_child_of_the_agent_gets_the_credentials(new_cluster, s3, archive):
    cluster, env = new_cluster(), s3.temporary_env()
    node = 'client { enabled = true }\nplugin "raw_exec" {\nconfig { enabled = true }\n}\n'
    agent = cluster.add_server(archive.settings() + node + hosting_raw_exec(cluster), env=env)
    await_end(archive, record(cluster, cluster.run_job(job()), "echo signed"))
    parent = psutil.Process(agent.process.pid)
    family = {parent, *parent.children(), *working_in(cluster.directory)}
    seen = [each.as_dict(["cmdline", "environ"]) for each in family]
    assert all(f"'{word}'" in str(seen) for word in ("agent", "plugin", "supervise"))
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        assert env[name] not in str(seen) + agent.log()


@pytest.mark.full
def test_a_refused_audit_object_holds_up_no_later_lines(new_cluster, s3, archive):
    cluster = new_cluster()
    server = cluster.add_server(archive.settings(), env=s3.env)
    cluster.api.put("/v1/namespace/early", {"Name": "early"})
    server.stop()
    refused = server.data_dir / "audit.spool" / os.path.basename(archive.keys("audit/")[0])
    refused.write_text("other content\n")
    cluster.start_server(server)
    cluster.api.put("/v1/namespace/late", {"Name": "late"})
    server.stop()
    assert archived_log(archive) == (server.data_dir / "audit.log").read_bytes()
    assert refused.exists() and "with other content" in server.log()


@pytest.mark.full
@pytest.mark.root
def test_files_stay_until_their_record_can_be_saved(new_cluster, s3, archive, tmp_path):
    cluster = new_cluster()
    server = cluster.add_server(env=s3.env)
    cluster.add_node()
    alloc = cluster.run_job(job())
    blocked, other = (record(cluster, alloc, "echo text") for _ in range(2))
    server.stop()
    folder = files_of(server, blocked)[0].parent
    shutil.copytree(folder, tmp_path / "saved")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "small", folder], check=True)
    try:
        shutil.copytree(tmp_path / "saved", folder, dirs_exist_ok=True)
        with pytest.raises(OSError):
            (folder / "filler").write_bytes(bytes(100_000))
        server.settings.append(archive.settings(SHORT_LIVED))
        cluster.start_server(server)
        wait_until(lambda: not files_of(server, other), "retention")
        server.stop()
        assert files_of(server, blocked) and "archive: cannot write" in server.log()
        (folder / "filler").unlink()
        cluster.start_server(server).stop()
        await_end(archive, blocked)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.full
def test_an_outage_keeps_no_list_of_recordings_that_are_not_here(start, s3):
    cluster, alloc = start(env=s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    session = record(cluster, alloc, "echo text")
    assert metric(cluster, "waiting_recordings")
    shutil.rmtree(files_of(cluster.server, session)[0].parent)  # as for another server's session
    wait_until(lambda: not metric(cluster, "waiting_recordings"), "it to be dropped")


class ColdStorage(http.server.BaseHTTPRequestHandler):
    """Lists one record, and answers for it as S3 does for an object in Glacier."""

    def do_GET(self):
        key = f"recordings/1{0:018}.00000000-0000-4000-8000-000000000000/{0:016}.ended.json"
        is_list = "?" in self.path
        self.send_response(200 if is_list else 403)
        self.end_headers()
        self.wfile.write(f"<ListBucketResult><Key>{key}</Key></ListBucketResult>".encode()
                         if is_list else b"<Error><Code>InvalidObjectState</Code></Error>")


@pytest.mark.full
def test_a_record_in_cold_storage_is_passed_over(new_cluster, s3):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ColdStorage) as storage:
        threading.Thread(target=storage.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{storage.server_port}/bucket"
            server = new_cluster().add_server(f'recording {{\narchive {{ url = "{url}" }}\n}}',
                                              env=s3.env)
            wait_until(lambda: "archive: it has 0" in server.log(), "the archive to be read")
            assert "403 InvalidObjectState" in server.log()
        finally:
            storage.shutdown()


@pytest.mark.full
@pytest.mark.parametrize("sample", [
    pytest.param(each, id=each.folder.name)
    for each in all_samples() if (each.folder / "archive").exists()])
def test_the_archive_and_the_spool_of_a_sample_are_read(new_cluster, s3, archive, sample):
    objects = sample.folder / "archive"
    for path in objects.rglob("*"):
        if path.is_file():
            archive.put(str(path.relative_to(objects)), path.read_bytes())
    cluster = new_cluster()
    server = cluster.add_server(KEEP_ALL, start=False, env=s3.env)
    server.settings.append(archive.settings())
    sample.install(server, "audit.spool")
    cluster.start_server(server)
    wait_until(lambda: "archive: it has" in server.log(), "the archive to be read")
    for session, cast in sample.expected["Casts"].items():
        assert cluster.orch.output("session", "export", session) == cast
    server.stop()
    waiting = [path.read_bytes() for path in sample.folder.glob("audit.spool/*")]
    log = archived_log(archive)
    assert waiting and all(each in log for each in waiting)
