"""Why a session ended, as its callers, its record, the CLI and the audit log tell it."""

import contextlib
import signal

import pytest

from harness import TIMEOUT, job, wait_until
from harness.drivers import DOCKER, RAW_EXEC
from harness.execs import read_line, script, session_of
from harness.nomad_front import NomadFront
from harness.programs import NOMAD_VERSIONS
from harness.sessions import audit_lines, open_session, wait_for_state

pytestmark = pytest.mark.each_backend

STOPPED, RESTARTED, EXITED = "the task was stopped", "the task was restarted", "the task exited"
WAIT = "echo ready; exec sleep 600"


def assert_recorded(cluster, session_id, ending, cause):
    """Returns the record."""
    path = f"/v1/session/{session_id}"
    record = wait_until(lambda: (found := cluster.api.get(path))["Ending"] and found, "its end")
    assert (record["Ending"], record["Cause"]) == (ending, cause)
    line = wait_until(lambda: audit_lines(cluster.server, session_id, "end"), "the end's line")[-1]
    assert (line["Ending"], line["Cause"]) == (ending, cause)
    status = cluster.orch.output("session", "status", session_id)
    assert f"= {ending}\n" in status and f"= {cause}\n" in status
    row, = (each for each in cluster.orch.output("session", "list", "-verbose").splitlines()
            if each.startswith(session_id))
    assert f"({cause})" in row
    return record


@contextlib.contextmanager
def watching(cluster, session_id, **options):
    with cluster.orch.terminal("session", "attach", session_id, **options) as watcher:
        watcher.expect("watching task")
        yield watcher


def end_task_under_session(cluster, backend, cause, text=WAIT, **job_fields):
    """Returns the caller's exit status."""
    command = ["sh", "-c", "trap 'exit 3' USR1 INT TERM; while :; do sleep 0.1; done"]
    service = job(backend.task(command=command), **job_fields)
    alloc = cluster.run_job(service)
    with cluster.orch.spawn(*script(alloc, text)) as caller:
        read_line(caller.stdout)
        session = session_of(cluster.api, alloc)
        assert session["AllocName"] == alloc["Name"]
        if cause == STOPPED:
            cluster.stop_job(service)
        elif cause == RESTARTED:
            cluster.orch.output("alloc", "restart", alloc["ID"])
        else:
            cluster.orch.output("alloc", "signal", "-s", "USR1", alloc["ID"])
        caller.stdin.close()
        status = caller.wait(TIMEOUT)
        assert cause in caller.stderr.read().decode()
    record = assert_recorded(cluster, session["ID"], "task", cause)
    assert status == (255 if record["ExitCode"] is None else record["ExitCode"])
    return status


@pytest.mark.parametrize("cause", [
    STOPPED, *(pytest.param(each, marks=pytest.mark.full) for each in (RESTARTED, EXITED))])
def test_the_end_of_the_task_is_named(cluster, backend, cause):
    status = end_task_under_session(cluster, backend, cause)
    assert backend.is_nomad or status == 128 + signal.SIGHUP


@pytest.mark.in_nomad(DOCKER, RAW_EXEC)
@pytest.mark.parametrize("cause", [STOPPED, RESTARTED, EXITED])
def test_it_is_named_with_no_shim_too(cluster, backend, cause):
    end_task_under_session(cluster, backend, cause, Meta={"orch_shim": "false"})


@pytest.mark.full
@pytest.mark.orch_only
def test_a_command_that_catches_the_hang_up_keeps_its_status(cluster, backend):
    text = "trap 'exit 7' HUP; echo ready; while :; do sleep 0.1; done"
    assert end_task_under_session(cluster, backend, STOPPED, text) == 7


@pytest.mark.full
@pytest.mark.orch_only
def test_nomads_cli_and_job_exec_are_told_too(cluster, nomad):
    service = job()
    alloc = cluster.run_job(service)
    with cluster.nomad.terminal(*script(alloc, WAIT)) as terminal, \
            cluster.orch.spawn("job", "exec", service["ID"], "sh", "-c", WAIT) as fanout:
        terminal.expect("ready")
        wait_until(lambda: sum(each["AllocID"] == alloc["ID"]
                               for each in cluster.api.get("/v1/sessions")) == 2, "both sessions")
        cluster.stop_job(service)
        terminal.expect(f"orch: {STOPPED}")
        assert (terminal.wait(), fanout.wait(TIMEOUT)) == (129, 1)
        assert STOPPED in fanout.stderr.read().decode()


@pytest.mark.full
def test_a_task_that_runs_on_is_not_blamed(cluster, backend):
    alloc = cluster.run_job(backend.job())
    result = cluster.orch.run(*script(alloc, "kill -KILL $$"))
    assert (result.returncode, result.stderr) == (137, "")
    record = session_of(cluster.api, alloc, "ended")
    assert (record["Ending"], record["Cause"]) == ("exited", "")


@pytest.mark.parametrize("how", ["escape", pytest.param("signal", marks=pytest.mark.full)])
def test_an_owner_who_hangs_up_has_left(cluster, alloc, how):
    other = cluster.create_token(Type="management")["SecretID"]
    with open_session(cluster, alloc) as session, \
            watching(cluster, session.id, token=other) as watcher:
        if how == "escape":
            session.caller.type("~.")
        else:
            session.caller.process.send_signal(signal.SIGHUP)
        assert session.caller.wait() == 129 and b"left" not in session.caller.output
        watcher.expect("orch: the owner left")
        assert_recorded(cluster, session.id, "left", "the owner left")


@pytest.mark.full
def test_an_owner_whose_grace_runs_out_has_left(new_backend, backend):
    cluster = new_backend('sessions { resume_grace = "500ms" }\n')
    with open_session(cluster, cluster.run_job(backend.job())) as session:
        session.caller.process.kill()
        assert_recorded(cluster, session.id, "left",
                        "the owner left, and did not come back within 500ms")


@pytest.mark.full
def test_a_watcher_is_told_who_killed_the_session(cluster, alloc):
    other = cluster.create_token(Type="management", Name="grace")["SecretID"]
    with open_session(cluster, alloc) as session, \
            watching(cluster, session.id, token=other) as watcher:
        cluster.orch.output("session", "kill", session.id, token=other)
        watcher.expect("killed by grace")
        assert watcher.wait() == 255
        assert_recorded(cluster, session.id, "killed", "killed by grace")


def test_a_watcher_is_told_that_it_is_the_owner_who_lost_access(cluster, alloc):
    owner = cluster.create_token(Type="management")
    with open_session(cluster, alloc, owner["SecretID"]) as session, \
            watching(cluster, session.id) as watcher:
        cluster.admin_api.delete(f"/v1/acl/token/{owner['AccessorID']}")
        watcher.expect("the owner's access was lost: the token was deleted")
        assert watcher.wait() == 255
        assert "the token was deleted" in session.last_words()
        assert_recorded(cluster, session.id, "revoked", "access was lost: the token was deleted")


@pytest.mark.full
@pytest.mark.orch_only
def test_a_lost_node_is_named_and_a_kill_waits_for_it(new_cluster):
    cluster = new_cluster().start(server_settings='server { heartbeat_grace = "1s" }\n')
    alloc = cluster.run_job(job())
    spare = cluster.add_node()
    with open_session(cluster, alloc) as kept, open_session(cluster, alloc) as killed:
        with cluster.nodes[0].frozen():
            cluster.server.restart()
            assert_recorded(cluster, killed.id, "lost", "its node is down")
            assert cluster.api.delete(f"/v1/session/{killed.id}")["KillPending"]
            assert "lost, kill pending" in cluster.orch.output("session", "list")
            cluster.wait_for_node(spare)
            wait_until(lambda: cluster.api.get(f"/v1/allocation/{alloc['ID']}")["DesiredStatus"]
                       == "stop", "the allocation to be replaced")
        record = wait_for_state(cluster.api, killed.id, "ended")
        assert (record["Ending"], record["KillPending"]) == ("killed", False)
        kept.caller.expect("orch: the task's node was lost")
        assert kept.caller.wait() == 129
        record = wait_for_state(cluster.api, kept.id, "ended")
        assert (record["Ending"], record["Cause"]) == ("task", "the task's node was lost")


@pytest.mark.full
@pytest.mark.orch_only
def test_a_caller_whose_node_never_returns_is_told_so(new_cluster):
    cluster = new_cluster().start(
        server_settings='server { heartbeat_grace = "1s" }\nsessions { resume_grace = "6s" }\n')
    with open_session(cluster, cluster.run_job(job())) as session, cluster.node.frozen():
        cluster.server.restart()
        assert "the task's node is down" in session.last_words()


@pytest.mark.full
@pytest.mark.orch_only
def test_the_loss_of_nomads_client_is_named_and_a_kill_waits_for_it(nomad, nomad_version):
    if nomad_version != NOMAD_VERSIONS[-1]:
        pytest.skip("it is slow, and the same in each version")
    quick = 'server {\n min_heartbeat_ttl = "1s"\n heartbeat_grace = "2s"\n}'
    with NomadFront(server_settings=quick) as front, \
            open_session(front.gateway, front.alloc) as kept, \
            open_session(front.gateway, front.alloc) as killed, front.nomad.node.frozen():
        assert front.gateway.api.delete(f"/v1/session/{killed.id}")["KillPending"]
        assert "running, kill pending" in front.gateway.orch.output("session", "list")
        kept.caller.wait(2 * TIMEOUT)
        assert "the task's node was lost" in kept.last_words()
        assert_recorded(front.gateway, kept.id, "task", "the task's node was lost")
