"""Access on request, on orch's nodes and in front of Nomad."""

import concurrent.futures
import contextlib
import datetime
import json
import re
import time
import uuid

import pytest

from conftest import require
from harness import ORCH, TIMEOUT, Api, Cli, Cluster, Port, find_nomad, job, unique, wait_until
from harness.audit import call_lines, result_of
from harness.execs import command, read_line, wait_for_end
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import REGION
from harness.programs import NOMAD_VERSIONS
from harness.sessions import audit_lines, open_session
from limits.test_exhaustion import filled, small_disk

from .team import (REQUESTS, ChatRoom, Team, new_methods, path_of, take_step, try_step,
                   wait_for_steps)
from .test_audited_calls import broken_log

HOUR = 3600 * 10**9
ASK, APPROVE, NODE_EXEC = "access-request", "access-approve", "alloc-node-exec"
MODES = "standalone", "in_front_of_nomad"
# With neither mark, a test meets Nomad only in the full run.
ALWAYS_IN_BOTH = pytest.mark.parametrize("started_team", MODES, indirect=True)
ONLY_STANDALONE = pytest.mark.parametrize("started_team", MODES[:1], indirect=True)


@pytest.fixture(scope="module")
def room():
    with ChatRoom() as started:
        yield started


@pytest.fixture(scope="module")
def front(shared_fronts):
    """Older versions cannot name a token after a claim."""
    require(find_nomad(NOMAD_VERSIONS[-1]), f"Nomad {NOMAD_VERSIONS[-1]}")
    return shared_fronts(NOMAD_VERSIONS[-1])


@pytest.fixture(scope="module", params=[MODES[0], pytest.param(MODES[1], marks=pytest.mark.full)])
def started_team(request, room, tmp_path_factory):
    settings, methods = f'access_requests {{ webhook_url = "{room.url}" }}', new_methods()
    with contextlib.ExitStack() as stack:
        if request.param == "standalone":
            cluster = stack.enter_context(Cluster(acl=True)).start(1, settings)
        else:
            front = request.getfixturevalue("front")
            token_file = tmp_path_factory.mktemp("gateway") / "token"
            token_file.write_text(front.nomad.token("read-job", "alloc-exec", NODE_EXEC))
            link = f'token_file = "{token_file}"\nperson_methods = {json.dumps(methods)}'
            cluster = stack.enter_context(front.new_front(settings=settings, link=link))
        yield stack.enter_context(Team(cluster, methods))
        for submitted in cluster.jobs:
            cluster.stop_job(submitted)


@pytest.fixture
def team(started_team, watch_cluster):
    watch_cluster(started_team.cluster)
    return started_team


@pytest.fixture(scope="module")
def allocs(started_team):
    """Of two jobs, the second of which starts with the ID of the first."""
    cluster, name = started_team.cluster, f"{unique('web')}/dispatch-1"
    jobs = job(name=name), job(name=f"{name}-2")
    for each in jobs:
        cluster.submit(each)
    return [cluster.wait_for_allocs(each)[0] for each in jobs]


@contextlib.contextmanager
def restarted_with(server, settings):
    server.settings.append(settings)
    server.restart()
    try:
        yield
    finally:
        server.settings.pop()
        server.restart()


def seconds_of(text):
    return datetime.datetime.fromisoformat(text).timestamp()


def granted_seconds(request):
    return round(seconds_of(request["ExpirationTime"]) - seconds_of(request["DecisionTime"]), 3)


def assert_refused(response, status, words):
    assert response.status == status and words in response.text, response.text


def can_exec(person, alloc):
    result = person.orch.run(*command(alloc, "sh", "-c", "exit 7"))
    assert result.returncode == 7 or "Permission denied" in result.stderr, result.stderr
    return result.returncode == 7


@ALWAYS_IN_BOTH
def test_a_grant_is_for_its_person_and_job_until_it_is_revoked(team, allocs):
    cluster, (web, other) = team.cluster, allocs
    asker, colleague = team.person(ASK, NODE_EXEC), team.person(ASK, NODE_EXEC)
    approver = team.person(APPROVE)
    printed = asker.orch.output("access", "request", "-job", web["JobID"], "-reason", "a leak")
    request = asker.api.get(path_of({"ID": printed.strip()}))
    assert printed == f"{request['ID']}\n" and request["Duration"] == HOUR
    assert not can_exec(asker, web)

    said = approver.orch.output("access", "approve", "-comment", "go ahead", request["ID"][:8])
    assert f"approved by {approver.name}: {asker.name} may exec" in said
    assert can_exec(team.person(ASK, NODE_EXEC, name=asker.name), web)
    assert not can_exec(asker, other) and not can_exec(colleague, web)
    assert not can_exec(team.person(NODE_EXEC, name=asker.name), web)
    refused = team.person(ASK, name=asker.name).orch.run(*command(web, "true"))
    assert refused.returncode == 255 and NODE_EXEC in refused.stderr

    with open_session(cluster, web, orch=asker.orch) as session:
        assert cluster.api.get(f"/v1/session/{session.id}")["AccessRequestID"] == request["ID"]
        assert audit_lines(cluster.server, session.id, "start")[0][
            "AccessRequestID"] == request["ID"]
        take_step(approver.api, "revoke", request, Comment="done")
        revoked_at = time.monotonic()
        wait_for_end(session.pid)
        assert time.monotonic() - revoked_at < 2
        assert "access was lost" in session.last_words()
    assert not can_exec(asker, web)

    lines = wait_for_steps(request, ["asked", "approved", "revoked"], cluster.server)
    common = {"AccessRequestID": request["ID"], "AskerName": asker.name, "JobID": web["JobID"],
              "Namespace": "default", "Reason": "a leak", "Duration": HOUR, "Source": "127.0.0.1"}
    for line, who, comment in zip(lines, (asker, approver, approver), (None, "go ahead", "done")):
        assert common.items() <= line.items() and line.get("Comment") == comment
        assert (line["PersonName"], line["AccessorID"]) == (who.name, who.token["AccessorID"])
    created = result_of(cluster.server, Method="AccessRequest.Create",
                        AccessRequestID=request["ID"])
    assert "TargetAccessorID" not in created
    final = asker.api.get(path_of(request))
    assert [final[key] for key in ("State", "DecidedBy", "Comment", "RevokedBy", "RevokeComment")
            ] == ["revoked", approver.name, "go ahead", approver.name, "done"]


def test_a_grant_gives_a_lines_shell_but_no_listener(team, allocs):
    web, asker = allocs[0], team.person(ASK, NODE_EXEC, commands=[["echo", "*"]])

    def run(*argv, **fields):
        with NativeExec(asker.api) as caller:
            caller.send(start_frame(web, *argv, **fields))
            caller.wait()
            return caller.error or caller.stdout

    line = "/bin/sh", "-c", "echo /et*"
    assert run(*line, Split=True) == b"/et*\n"
    take_step(team.cluster.api, "approve", asker.ask(web["JobID"]))
    assert run(*line, Split=True) == b"/etc\n"
    assert "needs alloc-reverse-forward" in run(Kind="listen", Ports=["0"])[1]


def test_a_grant_starts_when_it_is_approved_and_ends_its_sessions_when_it_runs_out(team, allocs):
    cluster, web = team.cluster, allocs[0]
    asker = team.person(ASK, NODE_EXEC)
    assert can_exec(team.person("alloc-exec", NODE_EXEC), web)  # the first exec is the slowest
    request = asker.ask(web["JobID"])
    assert_refused(try_step(cluster.api, "approve", request, Duration="61m"), 400, "asked for")
    approved = take_step(cluster.api, "approve", request, Duration="3s")
    assert granted_seconds(approved) == 3 and approved["DecisionTime"] != approved["CreateTime"]
    with open_session(cluster, web, orch=asker.orch) as session:
        wait_for_end(session.pid)
        assert 0 <= time.time() - seconds_of(approved["ExpirationTime"]) < 2
        assert "access was lost" in session.last_words()
    assert not can_exec(asker, web)
    assert asker.api.get(path_of(request))["State"] == "expired"
    lines = wait_for_steps(request, ["asked", "approved", "expired"], cluster.server)
    assert [line["Duration"] for line in lines] == [HOUR, 3 * 10**9, 3 * 10**9]
    assert (lines[2]["Person"], lines[2]["AskerName"]) == ("", asker.name)


def test_asking_takes_a_person_the_right_a_reason_and_a_fitting_duration(team):
    cluster, asker = team.cluster, team.person(ASK, jobs=["web*"])
    plain = cluster.create_token(team.policy(ASK))["SecretID"]
    for token in plain, cluster.management_token:
        refused = cluster.orch.run("access", "request", "-job", "web", "-reason", "x", token=token)
        assert refused.returncode == 1 and "only a person can ask" in refused.stderr
    assert_refused(asker.try_to_ask("db"), 403, 'needs access-request in job "db"')
    assert_refused(asker.try_to_ask(namespace="prod"), 403, "needs access-request")
    assert_refused(team.person(APPROVE).try_to_ask(), 403, "needs access-request")
    assert_refused(asker.try_to_ask("web*"), 400, "must not contain '*'")
    assert_refused(asker.try_to_ask(namespace="*"), 400, "invalid namespace")
    assert_refused(asker.try_to_ask(Reason=" \n"), 400, "the reason is missing")
    assert_refused(asker.try_to_ask(Reason="x" * 1025), 413, "the reason is over")
    for duration in None, "999ms", "8h1s", 2**63 - 1:
        assert_refused(asker.try_to_ask(Duration=duration), 400, "from 1s to 8h0m0s")
    assert asker.try_to_ask(Duration=-1).status == 400
    assert asker.api.get(REQUESTS, namespace="*") == []

    request = asker.ask(Duration="8h", State="approved", Person="sso:boss", ID=str(uuid.uuid4()),
                        ExpirationTime="2999-01-01T00:00:00Z")
    assert (request["State"], request["ExpirationTime"]) == ("pending", None)
    assert request["PersonName"] == asker.name and request["Person"].startswith(team.methods[0])
    assert request == asker.api.get(path_of(request))
    assert request["May"] == {"Approve": False, "Deny": False, "Revoke": True}


@ALWAYS_IN_BOTH
def test_nobody_answers_their_own_request(team):
    cluster, asker = team.cluster, team.person(ASK, APPROVE)
    request = asker.ask()
    named = cluster.create_token(Type="management", Name=asker.name)
    selves = [person.api for person in (
        asker, team.person(APPROVE, name=asker.name), team.person(name=asker.name, is_admin=True),
        team.person(APPROVE, name=asker.name, method=1, claims={"sub": "another"}),
        team.person(APPROVE, name=asker.name.upper(), method=1))]
    for api in *selves, cluster.api.with_token(named["SecretID"]):
        assert not api.get(path_of(request))["May"]["Approve"]
        for verb in "approve", "deny":
            assert_refused(try_step(api, verb, request), 403, "their own request")
    assert take_step(team.person(is_admin=True).api, "approve", request)["State"] == "approved"


@ONLY_STANDALONE
def test_the_same_claim_under_another_method_and_name_is_the_asker(team):
    asker = team.person(ASK)
    twin = team.person(APPROVE, method=1, claims={"sub": f"id-{asker.name}"})
    assert_refused(try_step(twin.api, "approve", asker.ask()), 403, "their own request")


def test_who_sees_and_who_answers(team):
    cluster, asker = team.cluster, team.person(ASK)
    approver, auditor = team.person(APPROVE, jobs=["we*"]), team.person("session-read")
    robot = cluster.api.with_token(cluster.create_token(team.policy(APPROVE))["SecretID"])
    request = asker.ask()
    for api, may in (approver.api, True), (auditor.api, False), (robot, False):
        listed, = api.get(REQUESTS, prefix=request["ID"])
        assert listed["May"] == dict.fromkeys(("Approve", "Deny", "Revoke"), may)
    for verb in "approve", "deny", "revoke":
        assert_refused(try_step(auditor.api, verb, request), 403, "needs access-approve")
        assert_refused(try_step(robot, verb, request), 403, "only a person can answer")

    def answers(api, subject):
        replies = [try_step(api, verb, subject) for verb in ("approve", "deny", "revoke")]
        replies += [api.request("GET", path_of(subject))]
        return [(reply.status, reply.headers["X-Nomad-Index"],
                 reply.text.replace(subject["ID"], "ID")) for reply in replies]

    for stranger in (team.person(ASK, "alloc-exec", "session-join", "session-kill"),
                     team.person(APPROVE, "session-read", jobs=["db"]),
                     team.person(APPROVE, "session-read", namespace="prod")):
        hidden = answers(stranger.api, request)
        assert hidden == answers(stranger.api, {"ID": str(uuid.uuid4())})
        assert {status for status, _, _ in hidden} == {404}
        before = stranger.api.request("GET", REQUESTS, namespace="*")
        asker.ask()
        after = stranger.api.request("GET", REQUESTS, namespace="*")
        assert after.json() == [] and after.index == before.index

    assert take_step(approver.api, "deny", request)["State"] == "denied"
    assert_refused(try_step(cluster.api, "approve", request), 409, f"denied by {approver.name}")
    assert take_step(asker.api, "revoke", request)["State"] == "denied"
    withdrawn = take_step(asker.api, "revoke", asker.ask())
    assert_refused(try_step(approver.api, "approve", withdrawn), 409, "revoked by")
    wait_for_steps(request, ["asked", "denied"], cluster.server)
    for state, count in ("pending", 3), ("denied", 1), ("revoked", 1), ("approved", 0):
        assert len(asker.api.get(REQUESTS, state=state)) == count
    assert asker.api.request("GET", REQUESTS, state="open").status == 400


def test_a_blocking_list_wakes_when_a_request_comes_and_when_it_leaves(team):
    name = unique("job")
    asker, approver = team.person(ASK), team.person(APPROVE, jobs=[name])

    def list_after(change):
        index = approver.api.request("GET", REQUESTS, state="pending").index
        with concurrent.futures.ThreadPoolExecutor() as pool:
            waiting = pool.submit(approver.api.get, REQUESTS, state="pending", index=index)
            assert not concurrent.futures.wait([waiting], 0.2).done
            change()
            return waiting.result()

    request, = list_after(lambda: asker.ask(name))
    assert list_after(lambda: take_step(approver.api, "approve", request)) == []


def test_waiting_and_a_grant_outlast_a_restart_and_a_lower_maximum_counts(team, allocs):
    cluster, web = team.cluster, allocs[0]
    asker, holder = team.person(ASK), team.person(ASK, NODE_EXEC)
    held = take_step(cluster.api, "approve", holder.ask(web["JobID"]))
    words = "access", "request", "-job", web["JobID"], "-for", "2h", "-reason", "x", "-wait"
    with asker.orch.spawn(*words) as waiting:
        request = {"ID": read_line(waiting.stdout)}
        assert "orch access approve" in read_line(waiting.stderr)
        with restarted_with(cluster.server, 'access_requests { max_duration = "30m" }'):
            assert "trying again" in read_line(waiting.stderr)
            assert granted_seconds(take_step(cluster.api, "approve", request)) == 1800
            assert waiting.wait(TIMEOUT) == 0
        assert waiting.stdout.read() == b"" and b"was approved by token" in waiting.stderr.read()
    assert cluster.api.get(path_of(held)) == held
    wait_until(lambda: holder.orch.run(*command(web, "true")).returncode == 0, "an exec")


@ONLY_STANDALONE
def test_the_commands_report_a_denial_and_keep_text_as_text(team):
    asker, approver = team.person(ASK, namespace="*"), team.person(APPROVE, namespace="*")
    hostile = "a\x1b[2J\r\n\x9bb"
    words = "access", "request", "-namespace", "prod", "-job", "wbe", "-reason", hostile
    with asker.orch.spawn(*words, "-wait", "-json") as waiting:
        assert 'has no job "wbe"' in read_line(waiting.stderr)
        request, = asker.orch.json("access", "list", "-json", "-state", "pending")
        denial = approver.orch.output("access", "deny", "-comment", hostile, request["ID"])
        assert waiting.wait(TIMEOUT) == 2
        assert json.load(waiting.stdout)["Comment"] == hostile
        last_words = waiting.stderr.read().decode()
    status = asker.orch.run("access", "status", "-wait", request["ID"][:8])
    assert status.returncode == 2 and re.search(f"Decided By += {approver.name}", status.stdout)
    for text in denial, last_words, status.stdout, asker.orch.output("access", "list"):
        assert r"a\x1b[2J\x0d\x0a\xc2\x9bb" in text and "\x1b" not in text
    newest = asker.ask()
    assert asker.orch.json("access", "list", "-json", "-limit", "1") == [newest]
    assert "was revoked by" in asker.orch.output("access", "revoke", newest["ID"])


def test_the_room_hears_each_step_in_order_and_holds_nothing_up(team, room):
    asker, approver = team.person(ASK), team.person(APPROVE)
    hostile = "`<!channel> @all &lt; <https://x.example|a> [b](https://x.example) x.example\n# c"
    room.is_awake.clear()
    request = asker.ask("<@U1>", Reason=hostile)
    take_step(approver.api, "approve", request, Comment=hostile)
    take_step(asker.api, "revoke", request)
    room.statuses.append(503)
    room.is_awake.set()
    messages = room.wait_for(request, 3)
    assert [(each["Event"], each["Request"]["State"]) for each in messages] == [
        ("access-asked", "pending"), ("access-approved", "approved"), ("access-revoked", "revoked")]
    assert not room.statuses and {post[:2] for post in room.posts} == {
        (room.path, "application/json")}
    assert messages[0]["Request"]["Reason"] == hostile
    assert f"`orch access approve {request['ID']}`" in messages[0]["text"]
    assert f"`{approver.name}` gave `{asker.name}` 1h" in messages[1]["text"].replace("\u200b", "")
    for text in (message["text"] for message in messages):
        spans = text.split("`")
        assert len(spans) % 2 and not re.search(r"example|channel|U1", "".join(spans[::2]))
        assert not re.search(r"[<>\n]|[@&]\w|://|\.example", text)


@ONLY_STANDALONE
def test_a_message_that_is_dropped_is_logged_without_the_url(team, room):
    server, asker = team.cluster.server, team.person(ASK)
    room.wait_for(asker.ask(), 1)
    room.statuses.append(302)
    request = asker.ask()
    wait_until(lambda: f"access-asked of request {request['ID']}: it answered with HTTP status 302"
               in server.log())
    take_step(asker.api, "revoke", request)
    assert [each["Event"] for each in room.wait_for(request, 1)] == ["access-revoked"]
    assert "/elsewhere" not in {post[0] for post in room.posts}
    assert room.path not in server.log() + (server.data_dir / "audit.log").read_text()


@pytest.mark.full
def test_a_room_that_is_gone_is_given_up_and_its_queue_is_bounded(new_cluster):
    with contextlib.closing(Port()) as closed:
        url = f"http://user:hidden@{closed.address}/hooks/hidden"
        cluster = new_cluster(acl=True).start(0, f'access_requests {{ webhook_url = "{url}" }}')
        with Team(cluster) as team:
            flooder, newcomer = team.person(ASK), team.person(ASK)
            for _ in range(70):
                take_step(flooder.api, "revoke", flooder.ask())
            request = newcomer.ask()
        line = wait_until(lambda: re.search(r"did not get .*connect.*", cluster.server.log()))[0]
    assert "HOST" in line and "127.0.0.1" not in line and "hidden" not in cluster.server.log()
    assert "too many messages" in cluster.server.log()
    assert request["ID"] not in cluster.server.log()


def test_a_faulty_url_is_not_quoted(tmp_path):
    (tmp_path / "a.hcl").write_text('access_requests { webhook_url = "chat.example/hidden" }')
    result = Cli(ORCH).run("agent", "-config", tmp_path / "a.hcl")
    assert result.returncode == 1 and "webhook_url: expected a URL" in result.stderr
    assert "hidden" not in result.stderr


@ONLY_STANDALONE
def test_without_the_audit_log_only_revoking_goes_on(team):
    cluster, asker = team.cluster, team.person(ASK)
    granted, pending = take_step(cluster.api, "approve", asker.ask()), asker.ask()
    wait_for_steps(pending, ["asked"], cluster.server)
    with broken_log(cluster.server):
        for refused in asker.try_to_ask(), try_step(cluster.api, "approve", pending):
            assert_refused(refused, 500, "the audit log cannot be written")
        assert take_step(cluster.api, "revoke", granted)["State"] == "revoked"
        wait_until(lambda: f"lacks the access-revoked line of {granted['ID']}"
                   in cluster.server.log())


@ONLY_STANDALONE
def test_a_person_has_few_pending_requests_whatever_their_tokens(team):
    first = team.person(ASK)
    tokens = [first, team.person(ASK, name=first.name)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda person: person.try_to_ask(), tokens * 12))
    assert sorted(reply.status for reply in replies) == [200] * 16 + [429] * 8
    assert_refused(first.try_to_ask(), 429, "16 pending access requests")
    team.person(ASK).ask()
    take_step(first.api, "revoke", first.api.get(REQUESTS)[0])
    first.ask()


@pytest.mark.full
@ONLY_STANDALONE
def test_a_flood_deletes_only_its_own_requests_that_are_over(team):
    cluster, flooder, other = team.cluster, team.person(ASK), team.person(ASK)
    kept = [take_step(other.api, "revoke", other.ask()),
            take_step(cluster.api, "approve", flooder.ask()), flooder.ask(),
            take_step(flooder.api, "revoke", take_step(cluster.api, "approve", flooder.ask()))]
    flood = [take_step(flooder.api, "revoke", flooder.ask()) for _ in range(257)]
    assert [each["ID"] for each in flooder.api.get(REQUESTS)] == [
        each["ID"] for each in kept[1:] + flood[4:]]
    assert other.api.get(REQUESTS) == kept[:1]


def test_an_unanswered_request_lapses_and_is_deleted_later(new_cluster):
    cluster = new_cluster(acl=True).start(
        0, 'access_requests { max_duration = "1s" }\nsessions { history = "1s" }')
    with Team(cluster) as team:
        asker = team.person(ASK)
    request = asker.ask(Duration="1s")
    reply = asker.api.request("GET", path_of(request), index=request["ModifyIndex"])
    assert reply.json()["State"] == "expired"
    assert_refused(try_step(cluster.api, "approve", request), 409, "it is expired")
    wait_for_steps(request, ["asked", "expired"], cluster.server)
    assert asker.api.request("GET", path_of(request), index=reply.index).status == 404


@pytest.mark.full
def test_two_servers_decide_once_and_audit_what_a_caller_left_behind(new_cluster, etcd, room):
    cluster = new_cluster(acl=True)
    settings = f'{etcd.settings("/requests/")}\naccess_requests {{ webhook_url = "{room.url}" }}'
    servers = [cluster.add_server(settings) for _ in range(2)]
    cluster.bootstrap()
    with Team(cluster) as team:
        asker = team.person(ASK)
    apis = [cluster.api_of(server) for server in servers]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for _ in range(10):
            request = asker.ask()
            replies = list(pool.map(try_step, apis, ("approve", "deny"), [request] * 2))
            assert sorted(reply.status for reply in replies) == [200, 409]
            state = next(reply.json()["State"] for reply in replies if reply.status == 200)
            wait_for_steps(request, ["asked", state], *servers)
            assert len(room.wait_for(request, 2)) == 2

    request = asker.ask()
    etcd.members[0].freeze()
    try:
        with pytest.raises(TimeoutError):
            apis[0].request("PUT", f"{path_of(request)}/approve", timeout=0.5)
        wait_until(lambda: call_lines(servers[0], AccessRequestID=request["ID"], Outcome="unknown"))
    finally:
        etcd.members[0].thaw()
    wait_for_steps(request, ["asked", "approved"], *servers)


@pytest.mark.full
@pytest.mark.root
def test_a_grant_is_revoked_on_a_full_disk(new_cluster):
    cluster = new_cluster(acl=True)
    disk, settings = small_disk(cluster)
    with Team(cluster.start(0, settings)) as team:
        request = take_step(cluster.api, "approve", team.person(ASK).ask())
    with filled(disk):
        assert take_step(cluster.api, "revoke", request)["State"] == "revoked"
        assert cluster.api.get(path_of(request))["State"] == "revoked"


@pytest.mark.full
def test_a_request_belongs_to_the_region_that_judges_its_person(front):
    class InNomadsRegion(Api):
        def request(self, *args, **query):
            return super().request(*args, **query, region=REGION)

    methods = new_methods()
    link = f"person_methods = {json.dumps(methods)}"
    with front.new_front("west", link=link) as gateway, Team(gateway, methods) as team:
        west, east = gateway.api, InNomadsRegion(gateway.api.port, token=gateway.management_token)
        request = team.person(ASK, api=east).ask()
        assert request["Region"] == REGION and east.get(REQUESTS)[0]["ID"] == request["ID"]
        assert west.get(REQUESTS) == [] and try_step(west, "approve", request).status == 404
        assert take_step(east, "approve", request)["State"] == "approved"
