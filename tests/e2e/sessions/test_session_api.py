"""Listing and killing sessions, their limits, and what becomes of their records."""

import concurrent.futures
import uuid

import pytest

from harness import is_alive, job, unique, wait_until
from harness.etcd import Etcd
from harness.execs import command, script, wait_for_end
from harness.nomad_front import REGION, NomadFront
from harness.sessions import EXEC, audit_lines, find_session, open_session, rules, wait_for_state

QUICK_GRACE = 'server { heartbeat_grace = "1s" }\n'


def run_to_end(cluster, alloc, *argv, reason=None, **options):
    reason = reason or unique("reason")
    cluster.orch.run(*command(alloc, *argv, flags=["-reason", reason]), **options)
    return wait_for_state(cluster.api, find_session(cluster.api, reason)["ID"], "ended")


def ids(records):
    return [record["ID"] for record in records]


def test_a_record_says_who_ran_what_where_and_how_it_ended(cluster, alloc):
    token = cluster.create_token(cluster.policy(rules(*EXEC)), Name="ada")
    argv = ["sh", "-c", "cat; echo x; exit 3"]
    record = run_to_end(cluster, alloc, *argv, input="hello", token=token["SecretID"])
    expected = {
        "Command": argv, "TokenName": "ada", "AccessorID": token["AccessorID"], "Tty": False,
        "Region": "global", "Namespace": "default", "JobID": alloc["JobID"], "Task": "main",
        "AllocID": alloc["ID"], "NodeID": alloc["NodeID"], "BytesIn": 5, "BytesOut": 7,
        "ExitCode": 3, "Cause": "",
    }
    assert {key: record[key] for key in expected} == expected
    assert "127.0.0.1" in record["Source"] and record["StartTime"] and record["EndTime"]
    assert cluster.orch.json("session", "status", "-json", record["ID"][:8]) == record
    assert "had already ended" in cluster.orch.output("session", "kill", record["ID"])
    assert cluster.api.get(f"/v1/session/{record['ID']}") == record


def test_the_list_filters_and_pages_and_the_cli_puts_live_ones_first(cluster, alloc):
    token = cluster.token(*EXEC)
    api, orch = cluster.api.with_token(token), cluster.orch.with_token(token)
    with open_session(cluster, alloc, token) as live:
        older, newer = (run_to_end(cluster, alloc, "true", token=token)["ID"] for _ in range(2))
        assert ids(api.get("/v1/sessions")) == [live.id, older, newer]
        assert ids(api.get("/v1/sessions", state="ended")) == [older, newer]
        assert ids(api.get("/v1/sessions", prefix=older[:8])) == [older]
        assert api.get("/v1/sessions", namespace=cluster.namespace()) == []
        record, = api.get("/v1/sessions", state="live", namespace="*")
        assert (record["State"], record["ExitCode"], record["EndTime"]) == ("running", None, None)
        pages, next_token = [], ""
        while not pages or next_token:  # among others' sessions, a page may be short
            response = api.request("GET", "/v1/sessions", per_page=2, next_token=next_token)
            pages.append(ids(response.json()))
            next_token = response.headers["X-Nomad-NextToken"]
        assert (sum(pages, []), max(map(len, pages)) <= 2) == ([live.id, older, newer], True)

        assert ids(orch.json("session", "list", "-json")) == [live.id, newer, older]
        *rows, note = orch.output("session", "list", "-limit", "1").splitlines()[1:]
        assert [row.split()[:2] for row in rows] == [[live.id[:8], "running"], [newer[:8], "ended"]]
        assert "-limit 0" in note
        assert "state must be live, " in orch.run("session", "list", "-state", "dead").stderr


def test_a_blocking_list_follows_its_sessions_and_not_hidden_ones(new_cluster):
    """Not on the shared cluster: a list long enough for pages has the index of its whole table."""
    cluster = new_cluster(acl=True).start()
    alloc = cluster.run_job(job())
    token = cluster.token(*EXEC)
    api = cluster.api.with_token(token)
    with open_session(cluster, alloc, token, tty=False) as session:
        index = api.request("GET", "/v1/sessions", state="live").index
        with concurrent.futures.ThreadPoolExecutor() as pool:
            blocked = pool.submit(api.request, "GET", "/v1/sessions", state="live", index=index)
            run_to_end(cluster, alloc, "true")
            assert api.request("GET", "/v1/sessions", state="live").index == index
            assert not blocked.done()
            session.caller.stdin.close()
            assert blocked.result().json() == [] and blocked.result().index > index


def test_commands_and_reasons_are_printed_as_text(cluster, alloc):
    token = cluster.token(*EXEC)
    record = run_to_end(cluster, alloc, "true", "it's\x1b[2J", "", "a\nb", b"\xff", "x" * 100,
                        token=token, reason=unique("\x1b]0;why\x07"))
    status = cluster.orch.output("session", "status", record["ID"])
    listed = cluster.orch.output("session", "list", token=token)
    for text in status, listed:
        assert r"true 'it'\''s\x1b[2J' '' 'a\x0ab' '?' xxx" in text
        assert text.replace("\n", "").isprintable()
    assert listed.endswith("xxx...\n") and r"\x1b]0;why\x07" in status


def test_a_kill_ends_the_command_tells_the_caller_and_is_audited_once(cluster, alloc):
    killer = cluster.create_token(cluster.policy(rules("session-kill")), Name="grace")
    with open_session(cluster, alloc) as session:
        said = cluster.orch.output("session", "kill", session.id[:8], token=killer["SecretID"])
        assert said == f'Session "{session.id}" killed\n'
        assert "killed by grace" in session.last_words()
        wait_for_end(session.pid)
        assert cluster.api.delete(f"/v1/session/{session.id}")["Cause"] == "killed by grace"
    wait_until(lambda: audit_lines(cluster.server, session.id, "end"), "the audit line")
    line, = audit_lines(cluster.server, session.id, "kill")
    assert killer["AccessorID"] in str(line)
    for word in "status", "kill":
        assert "no session" in cluster.orch.run("session", word, str(uuid.uuid4())).stderr
        assert "empty" in cluster.orch.run("session", word, "").stderr


def test_another_server_and_another_region_list_and_kill(new_cluster):
    with Etcd() as etcd:
        east, west = new_cluster(region="east"), new_cluster(region="west")
        other, holder = (east.add_server(etcd.settings("/east/")) for _ in range(2))
        east.add_node(servers=[holder])
        alloc = east.run_job(job())
        west.add_server(east.as_remote_region())
        for orch, flags in (east.orch_at(other), []), (west.orch, ["-region", "east"]):
            with open_session(east, alloc, tty=False, orch=east.orch_at(holder)) as session:
                live = orch.json("session", "list", *flags, "-state", "live", "-json")
                assert ids(live) == [session.id]
                assert orch.json("session", "kill", *flags, "-json", session.id)["State"] == "ended"
                assert "killed by" in session.last_words()
                wait_for_end(session.pid)
        assert west.api.get("/v1/sessions") == []
        for agent in east.agents:
            agent.stop()


def test_an_idle_session_ends_and_a_busy_one_at_its_longest_duration(new_cluster):
    cluster = new_cluster().start(
        server_settings='sessions {\n idle_timeout = "2s"\n max_duration = "3s"\n}')
    alloc = cluster.run_job(job())
    with open_session(cluster, alloc) as idle:
        busy = cluster.orch.run(*script(alloc, "echo $$; while sleep 0.1; do echo; done"))
        assert busy.returncode == 255 and "longest duration of 3s" in busy.stderr
        assert "idle for 2s" in idle.last_words()
        wait_for_end(idle.pid, int(busy.stdout))
        assert "idle for 2s" in wait_for_state(cluster.api, idle.id, "ended")["Cause"]


def test_sessions_of_a_down_node_are_lost_until_it_returns_with_them(new_cluster):
    cluster = new_cluster().start(server_settings=QUICK_GRACE)
    alloc = cluster.run_job(job())
    with open_session(cluster, alloc) as kept, open_session(cluster, alloc) as killed:
        with cluster.node.frozen():
            cluster.server.restart()
            for session in kept, killed:
                record = wait_for_state(cluster.api, session.id, "lost")
                assert (record["Cause"], record["ExitCode"]) == ("its node is down", None)
            assert "pending" in cluster.orch.output("session", "kill", killed.id)
            assert "killed by" in killed.last_words()
        assert "killed by" in wait_for_state(cluster.api, killed.id, "ended")["KillCause"]
        # Nothing has replaced its allocation, so the session goes on until the job is stopped.
        wait_for_state(cluster.api, kept.id, "running")
        cluster.stop_job(cluster.jobs[-1])
        assert kept.caller.wait() == 129
        assert wait_for_state(cluster.api, kept.id, "ended")["ExitCode"] == 129
        wait_for_end(kept.pid, killed.pid)


@pytest.mark.full
def test_ended_sessions_are_forgotten_by_count_and_by_age(new_cluster):
    cluster = new_cluster().start(server_settings="sessions { history_count = 4 }")
    alloc = cluster.run_job(job())
    with open_session(cluster, alloc) as live:
        ended = [run_to_end(cluster, alloc, "true")["ID"] for _ in range(4)]
        wait_until(lambda: ids(cluster.api.get("/v1/sessions")) == [live.id, *ended[2:]])
        cluster.server.settings.append('sessions { history = "1s" }')
        cluster.server.restart()
        wait_until(lambda: ids(cluster.api.get("/v1/sessions")) == [live.id])
        assert is_alive(live.pid)


@pytest.mark.full
def test_in_front_of_nomad_owners_and_managers_kill_and_a_dead_gateway_loses_its_own(nomad):
    with NomadFront(link="shim = false") as front:
        gateway = front.gateway
        owner, other = (front.nomad.token("read-job", *EXEC) for _ in range(2))
        for killer in owner, gateway.management_token:
            with open_session(gateway, front.alloc, owner) as session:
                for token, seen in (killer, [session.id]), (other, []):
                    api = gateway.api.with_token(token)
                    assert ids(api.get("/v1/sessions", state="live")) == seen
                refusal = gateway.orch.run("session", "kill", session.id, token=other)
                assert "no session" in refusal.stderr
                gateway.orch.output("session", "kill", session.id, token=killer)
                assert "killed by" in session.last_words()
        assert front.neighbour.api.get("/v1/sessions", region=REGION) == []
        with open_session(gateway, front.alloc, owner) as session:
            gateway.server.kill()
            gateway.server.settings.append(QUICK_GRACE)
            gateway.start_server(gateway.server)
            assert "gateway" in wait_for_state(gateway.api, session.id, "lost")["Cause"]
