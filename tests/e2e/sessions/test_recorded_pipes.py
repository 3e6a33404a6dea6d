"""A pipe that only orch's own rights allow is recorded, in each direction up to a limit."""

import concurrent.futures
import json

import pytest

from harness import job, unique
from harness.drivers import DOCKER
from harness.execs import MIB, command, script
from harness.release import ReleasedAgent
from harness.sessions import audit_lines, find_session, orch_rules, wait_for_state

pytestmark = pytest.mark.own_token

LIMIT = 16 * MIB
RULES = orch_rules("alloc-exec", "alloc-node-exec")
NUMBERS = b"".join(b"%1023d\n" % number for number in range(20 * 1024))


def events_of(orch, session):
    """The text of each kind of event, and what export has warned of."""
    result = orch.run("session", "export", session, timeout=120)
    assert result.returncode == 0, result.stderr
    header, *events = map(json.loads, result.stdout.splitlines())
    assert (header["tty"], header["limit"]) == (False, LIMIT)
    return {kind: "".join(text for _, code, text in events if code == kind).encode()
            for kind in "iom"}, result.stderr


def run(cluster, alloc, text, data):
    reason = unique("reason")
    output = cluster.orch.output(*script(alloc, text, ["-reason", reason]), input=data, text=False,
                                 token=cluster.token(rules=RULES), timeout=120)
    return output, wait_for_state(cluster.api, find_session(cluster.api, reason)["ID"], "ended")


def check_both_directions_are_cut(cluster, alloc):
    output, session = run(cluster, alloc, "cat", NUMBERS)
    assert output == NUMBERS
    assert sorted(session["RecordingCuts"]) == ["input", "output"]
    recorded, warnings = events_of(cluster.orch, session["ID"])
    assert (recorded["i"] == NUMBERS[:LIMIT], recorded["o"] == NUMBERS[:LIMIT]) == (True, True)
    assert recorded["m"].count(b"cut: ") == warnings.count("cut: ") == 2
    assert sorted(line["Cause"] for line in audit_lines(
        cluster.server, session["ID"], "recording-cut")) == [
            f"{direction} after {LIMIT} bytes is not recorded" for direction in ("input", "output")]
    files = cluster.server.data_dir.glob(f"recordings/{session['ID']}.*/*.rec")
    assert sum(each.stat().st_size for each in files) < 2 * LIMIT + MIB


def check_crash(cluster, backend, crash_at):
    alloc, reason = cluster.run_job(backend.job()), unique("reason")
    words = command(alloc, "cat", flags=["-reason", reason])
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            cluster.orch.spawn(*words, token=cluster.token(rules=RULES), bufsize=-1) as caller:
        pool.submit(lambda: (caller.stdin.write(NUMBERS), caller.stdin.flush()))
        output = caller.stdout.read(crash_at)
        session = find_session(cluster.api, reason)["ID"]
        cluster.server.kill()
        cluster.start_server(cluster.server)
        output += caller.stdout.read(len(NUMBERS) - crash_at)
        assert (output == NUMBERS, caller.communicate(), caller.returncode) == (True, (b"", b""), 0)
    wait_for_state(cluster.api, session, "ended")
    recorded, _ = events_of(cluster.orch, session)
    for kind in "io":
        assert NUMBERS.startswith(recorded[kind][:LIMIT]), kind
        assert LIMIT <= len(recorded[kind]) < LIMIT + 8 * MIB
    assert recorded["m"].count(b"cut: ") == 2


@pytest.mark.each_backend
@pytest.mark.quick
def test_an_auditor_sees_what_was_piped_into_a_shell(cluster, alloc):
    output, session = run(cluster, alloc, "exec sh", b"echo seen # \x1b[2K\n")
    assert (output, session["RecordLimit"], session["RecordingCuts"]) == (b"seen\n", LIMIT, [])
    auditor = cluster.orch.with_token(cluster.token(rules=orch_rules("session-read")))
    assert events_of(auditor, session["ID"]) == (
        {"i": b"echo seen # \x1b[2K\n", "o": b"seen\n", "m": b""}, "")
    played = auditor.run("session", "play", "-speed=100", session["ID"])
    assert (played.stdout, played.stderr) == ("seen\n", "< echo seen # \\x1b[2K\n")


@pytest.mark.full
def test_a_flood_of_output_does_not_hide_the_input(cluster, alloc):
    reason = unique("reason")
    words = command(alloc, "sh", flags=["-reason", reason])
    with cluster.orch.spawn(*words, token=cluster.token(rules=RULES), bufsize=-1) as caller:
        caller.stdin.write(f"yes {'x' * 1023} | head -c {2 * LIMIT}\n".encode())
        caller.stdin.flush()
        assert len(caller.stdout.read(2 * LIMIT)) == 2 * LIMIT
        assert caller.communicate(b"echo afterwards\n") == (b"afterwards\n", b"")
    session = wait_for_state(cluster.api, find_session(cluster.api, reason)["ID"], "ended")["ID"]
    played = cluster.orch.run("session", "play", "-speed=1000", session, timeout=120)
    assert (played.returncode, len(played.stdout)) == (0, LIMIT)
    assert "< echo afterwards\norch: cut: the rest of the output" in played.stderr
    assert "Recording Cut = output" in " ".join(
        cluster.orch.output("session", "status", session).split())


@pytest.mark.full
def test_each_direction_is_cut_at_the_limit_and_the_pipe_loses_nothing(cluster, alloc):
    check_both_directions_are_cut(cluster, alloc)


@pytest.mark.in_nomad(DOCKER)
def test_the_limit_holds_without_a_shim(new_granting_backend, alloc):
    check_both_directions_are_cut(new_granting_backend("shim = false"), alloc)


@pytest.mark.full
def test_the_limit_holds_on_a_node_of_the_last_release(new_cluster):
    cluster = new_cluster(tls=True, acl=True).start(nodes=0)
    cluster.kind = ReleasedAgent
    cluster.add_node()
    check_both_directions_are_cut(cluster, cluster.run_job(job()))


@pytest.mark.full
@pytest.mark.parametrize("crash_at", [10 * MIB, 19 * MIB], ids=["before the cut", "after it"])
def test_a_server_that_crashes_counts_on_where_it_was(new_backend, backend, crash_at):
    check_crash(new_backend(), backend, crash_at)


@pytest.mark.in_nomad(DOCKER)
def test_the_limit_holds_with_a_shim_whose_gateway_crashes(new_granting_backend, backend):
    check_crash(new_granting_backend(), backend, 10 * MIB)
