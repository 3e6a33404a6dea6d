"""The audit log."""

import base64
import json
import resource
import signal
import subprocess
import uuid

import pytest

from harness import TIMEOUT, Cluster, JsonExec, job, unique, wait_until
from harness.execs import command, read_line, script
from harness.native_exec import NativeExec, start_frame


def log_of(cluster):
    return cluster.server.data_dir / "audit.log"


def read_log(path):
    return [json.loads(line) for line in path.read_text("ascii").split("\n")[:-1]]


def find(path, **wanted):
    """Waits for a line with these fields."""
    return wait_until(
        lambda: next((line for line in read_log(path) if wanted.items() <= line.items()), None),
        f"an audit line with {wanted}")


def refuse(api, *argv, **options):
    with JsonExec(api, str(uuid.uuid4()), argv, **options) as caller:
        assert caller.wait() is None


@pytest.fixture(scope="module")
def own():
    """Its tests may break the log, and its server trusts the tests as a proxy."""
    with Cluster(acl=True) as cluster:
        yield cluster.start(server_settings="""
            trusted_proxies = ["127.0.0.1", "10.8.0.0/14", "fd00::/8"]
        """)


@pytest.fixture(scope="module")
def own_alloc(own):
    return own.run_job(job())


def test_start_and_end_say_who_ran_what_where_and_why(cluster, alloc):
    policy = cluster.policy(
        'namespace "default" { capabilities = ["alloc-exec", "alloc-node-exec"] }')
    token = cluster.create_token(policy, Name="Zoë")
    reason, text = unique('a "quoted"\u2028 reason'), "cat\necho more; exit 3"
    result = cluster.orch.run(*script(alloc, text, flags=("-reason", reason)), input="12345",
                              token=token["SecretID"])
    assert result.returncode == 3
    start = find(log_of(cluster), Event="start", Reason=reason)
    expected = {
        "Server": cluster.server.name, "AccessorID": token["AccessorID"], "TokenName": "Zoë",
        "Source": "127.0.0.1", "Region": "global", "Namespace": "default", "JobID": alloc["JobID"],
        "AllocID": alloc["ID"], "Task": "main", "NodeID": alloc["NodeID"],
        "NodeName": cluster.node.name, "Command": ["sh", "-c", text], "Tty": False}
    assert expected.items() <= start.items()
    end = find(log_of(cluster), Event="end", SessionID=start["SessionID"], **expected)
    assert (end["BytesIn"], end["BytesOut"], end["ExitCode"], end["Cause"]) == (5, 10, 3, "")
    assert token["SecretID"] not in log_of(cluster).read_text()
    assert log_of(cluster).stat().st_mode & 0o777 == 0o600


def test_command_finds_its_own_start_line(cluster, alloc):
    for word in (unique("word") for _ in range(5)):
        found = cluster.orch.output(*command(alloc, "grep", word, str(log_of(cluster))))
        assert json.loads(found)["Event"] == "start"


def test_arguments_are_recoverable_whatever_their_bytes(cluster, alloc):
    reason, argv = unique("reason"), [b"true", b"\xff\xfe", b"", b"x" * 2000]
    cluster.orch.output(*command(alloc, *argv, flags=("-reason", reason)))
    start = find(log_of(cluster), Event="start", Reason=reason)
    assert list(map(base64.b64decode, start["CommandBase64"])) == argv
    assert start["Command"][1] == "??" and "Cut" not in start


def test_a_long_command_is_logged_whole_once_and_compactly(cluster, alloc):
    reason, argv = unique("reason"), [b"true", *[b"\x01\xff" * 50_000] * 5]
    before = log_of(cluster).stat().st_size
    cluster.orch.output(*command(alloc, *argv, flags=("-reason", reason)))
    assert find(log_of(cluster), Event="end", Reason=reason)["Cut"]
    start = find(log_of(cluster), Event="start", Reason=reason)
    assert base64.b64decode(start["WholeCommand"]).split(b"\0")[:-1] == argv
    assert log_of(cluster).stat().st_size - before < 750_000


@pytest.mark.root
def test_a_command_does_not_run_unless_its_start_line_is_synced(own, own_alloc, tmp_path):
    trace, mark = tmp_path / "trace", tmp_path / "ran"
    failure = ["-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO", "-P", log_of(own)]
    with subprocess.Popen(["strace", "-f", "-o", trace, *failure, "-p", str(own.server.pid)],
                          stderr=subprocess.PIPE, bufsize=0) as tracer:
        try:
            assert "attached" in read_line(tracer.stderr)
            result = own.orch.run(*command(own_alloc, "touch", str(mark)))
            health = own.api.request("GET", "/v1/agent/health")
        finally:
            tracer.terminate()
    assert "Input/output error" in result.stderr and not mark.exists()
    assert health.status == 503 and "audit log" in health.text
    wait_until(lambda: own.api.request("GET", "/v1/agent/health").status == 200, "health")


def test_attach_names_who_came_and_how(cluster, alloc):
    reason, other = unique("reason"), cluster.api.put("/v1/acl/token", {"Type": "management"})
    with cluster.orch.terminal(*script(alloc, "echo up; cat", flags=("-reason", reason))) as owner:
        owner.expect("up")
        session = find(log_of(cluster), Event="start", Reason=reason, Tty=True)["SessionID"]
        with cluster.orch.terminal("session", "attach", "-reason", "helping", session,
                                   token=other["SecretID"]):
            find(log_of(cluster), Event="attach", SessionID=session, Mode="watch",
                 AccessorID=other["AccessorID"], Reason="helping")


def test_kill_names_who_did_it(cluster, alloc):
    reason, other = unique("reason"), cluster.api.put("/v1/acl/token", {"Type": "management"})
    with cluster.orch.spawn(*script(alloc, "echo up; cat", flags=("-reason", reason))) as caller:
        assert read_line(caller.stdout) == "up"
        session = find(log_of(cluster), Event="start", Reason=reason)["SessionID"]
        cluster.orch.output("session", "kill", session, token=other["SecretID"])
        find(log_of(cluster), Event="kill", SessionID=session, AccessorID=other["AccessorID"])
        assert "kill" in find(log_of(cluster), Event="end", SessionID=session)["Cause"]


def test_restarted_server_logs_the_resume_and_the_end(own, own_alloc):
    reason = unique("reason")
    with own.orch.spawn(*script(own_alloc, "echo up; cat", flags=("-reason", reason))) as caller:
        assert read_line(caller.stdout) == "up"
        started = find(log_of(own), Event="start", Reason=reason)
        own.server.restart()
        caller.stdin.close()
        assert caller.wait(TIMEOUT) == 0
    same = {key: started[key] for key in ("SessionID", "AccessorID", "Command")}
    find(log_of(own), Event="attach", Mode="resume", **same)
    find(log_of(own), Event="end", ExitCode=0, **same)


def test_failed_recording_gets_a_line(own, own_alloc):
    session = str(uuid.uuid4())
    in_the_way = own.server.data_dir / "recordings"
    in_the_way.rename(in_the_way.with_name("aside"))
    in_the_way.touch()
    with NativeExec(own.api) as caller:
        caller.send(start_frame(own_alloc, "sh", "-c", "echo up; cat", Tty=True, SessionID=session))
        assert find(log_of(own), Event="recording-failed", SessionID=session)["Cause"]
    in_the_way.unlink()
    in_the_way.with_name("aside").rename(in_the_way)


def test_refusal_names_the_token_and_never_a_secret(cluster, alloc):
    weak, unknown = cluster.create_token(cluster.policy('node { policy = "read" }')), uuid.uuid4()
    for secret, accessor in (weak["SecretID"], weak["AccessorID"]), (str(unknown), ""):
        word = unique("word")
        assert cluster.orch.run(*command(alloc, word), token=secret).returncode != 0
        find(log_of(cluster), Event="refusal", Command=[word], AccessorID=accessor,
             AllocID=alloc["ID"], Cause="Permission denied")
        assert secret not in log_of(cluster).read_text()


def test_start_that_the_node_turns_down_is_closed_by_a_refusal(cluster, alloc):
    word, token = unique("word"), cluster.token("alloc-exec")
    assert cluster.orch.run(*command(alloc, word), token=token).returncode != 0
    session = find(log_of(cluster), Event="start", Command=[word])["SessionID"]
    assert "denied" in find(log_of(cluster), Event="refusal", SessionID=session)["Cause"]


@pytest.mark.parametrize("has_token", [True, False])
@pytest.mark.full
def test_refusals_are_short_rationed_and_counted(own, own_alloc, has_token):
    api = own.api.with_token(own.token("read-job") if has_token else "")
    earlier, sent = len(read_log(log_of(own))), 300
    for _ in range(sent):
        refuse(api, "x" * 3000, task="t" * 3000)
    assert own.orch.output(*command(own_alloc, "echo", "hi")) == "hi\n"

    def accounted():
        lines = read_log(log_of(own))[earlier:]
        refusals = [line for line in lines if line["Event"] == "refusal"]
        return len(refusals) + sum(line.get("Count", 0) for line in lines) == sent and refusals

    refusals = wait_until(accounted)
    assert len(refusals) < sent
    assert all(line["Cut"] and len(json.dumps(line)) < 2048 for line in refusals)


def test_full_disk_refuses_the_exec_and_leaves_no_half_line(own, own_alloc, tmp_path):
    mark, unlimited = tmp_path / "ran", resource.RLIM_INFINITY
    # The limit is for all files, so the log is made the largest by far.
    with log_of(own).open("a") as log:
        log.write(json.dumps({"Event": "padding", "Text": "x" * 8_000_000}) + "\n")
    limit = log_of(own).stat().st_size + 100
    resource.prlimit(own.server.pid, resource.RLIMIT_FSIZE, (limit, unlimited))
    result = own.orch.run(*command(own_alloc, "touch", str(mark)))
    wait_until(lambda: "the audit log lacks the refusal line" in own.server.log())
    resource.prlimit(own.server.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert result.returncode != 0 and not mark.exists()
    assert result.stderr.count("audit log cannot be written") == 1 and "too large" in result.stderr
    own.orch.output(*command(own_alloc, "touch", str(mark)))
    find(log_of(own), Event="end", Command=["touch", str(mark)], ExitCode=0)


def rotate(cluster):
    said = cluster.server.log().count("SIGHUP reopens")
    cluster.server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: cluster.server.log().count("SIGHUP reopens") > said)


def test_sighup_opens_a_new_file_and_sessions_go_on(own, own_alloc):
    reason = unique("reason")
    with own.orch.spawn(*script(own_alloc, "echo up; cat", flags=("-reason", reason))) as caller:
        assert read_line(caller.stdout) == "up"
        old = log_of(own).rename(log_of(own).with_name(unique("rotated")))
        rotate(own)
        wait_until(log_of(own).exists)
        caller.stdin.close()
        assert caller.wait(TIMEOUT) == 0
    find(old, Event="start", Reason=reason)
    find(log_of(own), Event="end", Reason=reason)
    assert log_of(own).stat().st_mode & 0o777 == 0o600


def test_execs_are_refused_until_the_new_file_can_be_opened(own, own_alloc):
    log_of(own).rename(log_of(own).with_name(unique("rotated")))
    log_of(own).mkdir()
    rotate(own)
    result = own.orch.run(*command(own_alloc, "echo", "ran"))
    log_of(own).rmdir()
    assert result.stdout == "" and "Is a directory" in result.stderr
    assert own.orch.output(*command(own_alloc, "echo", "ran")) == "ran\n"


def test_health_recovers_without_a_line_to_write(own):
    def health():
        return own.api.request("GET", "/v1/agent/health").status

    log_of(own).rename(log_of(own).with_name(unique("rotated")))
    log_of(own).mkdir()
    rotate(own)
    wait_until(lambda: health() == 503)
    log_of(own).rmdir()
    wait_until(lambda: health() == 200)


def test_deleted_log_is_created_again(own, own_alloc):
    log_of(own).unlink()
    own.orch.output(*command(own_alloc, "true"))
    find(log_of(own), Event="start", Command=["true"])


def test_chosen_file_is_continued_after_half_a_line(new_cluster):
    server = new_cluster().add_server('audit { file = "chosen.log" }', start=False)
    path = server.directory / "chosen.log"
    path.write_text('{"Time":')
    server.start()
    refuse(server.api, "true")
    server.stop()
    half, whole = path.read_text().splitlines()
    assert half == '{"Time":' and json.loads(whole)["Event"] == "refusal"


def test_server_does_not_start_without_its_log(new_cluster):
    with pytest.raises(AssertionError, match="audit log: .*missing/a.log: No such file"):
        new_cluster().add_server('audit { file = "missing/a.log" }')


def source_seen(cluster, forwarded):
    word = unique("word")
    headers = {"X-Nomad-Token": cluster.management_token, "X-Forwarded-For": forwarded}
    refuse(cluster.api, word, upgrade={"header": headers})
    return find(log_of(cluster), Command=[word])["Source"]


@pytest.mark.parametrize("forwarded, source", [
    ("192.0.2.1", "192.0.2.1"),
    ("198.51.100.9, 192.0.2.1,10.11.255.255,\tfd12::1", "192.0.2.1"),
    ("192.0.2.1, 10.12.0.0", "10.12.0.0"),
    ("192.0.2.1:4711, ::ffff:10.8.0.1", "192.0.2.1"),
    ("[2001:db8::1]:4711", "2001:db8::1"),
    ("10.8.0.2, 10.8.0.1", "10.8.0.2"),
    ("192.0.2.1, unknown, 10.8.0.1", "10.8.0.1"),
    (",", "127.0.0.1"),
])
def test_source_is_the_rightmost_address_that_is_not_trusted(own, forwarded, source):
    assert source_seen(own, forwarded) == source


def test_forwarded_address_is_ignored_from_a_peer_that_is_not_trusted(cluster):
    assert source_seen(cluster, "192.0.2.1") == "127.0.0.1"
