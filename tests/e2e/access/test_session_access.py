"""Who may see, watch, join and kill a session; allow_exec; and what losing access ends."""

import json
import uuid

import pytest

from harness import JsonExec, is_alive, job, wait_until
from harness.execs import command, read_line, wait_for_end
from harness.sessions import EXEC, open_session, rules, wait_for_state

SHARING = "session-read", "session-watch", "session-join", "session-kill"
# A token's rules, and what they let it do with another's terminal.
GUESTS = {
    "session-read": (rules("session-read"), {"see"}),
    "session-watch": (rules("session-watch", *EXEC), {"see", "watch"}),
    "session-join": (rules("session-join", *EXEC), {"see", "watch", "write"}),
    "join without node-exec": (rules("session-join", "alloc-exec"), {"see", "watch"}),
    "join without exec": (rules("session-join", "alloc-node-exec"), {"see", "watch"}),
    "join with allow_exec": (
        rules("session-join", "alloc-node-exec")
        + 'namespace "default" { allow_exec = [["sh", "-c", "*"]] }', {"see", "watch"}),
    "session-kill": (rules("session-kill"), {"see", "kill"}),
    "read": ('namespace "default" { policy = "read" }', set()),
    "write": ('namespace "default" { policy = "write" }\n' + rules(*EXEC), set()),
    "other namespace": (rules(*SHARING, *EXEC, namespace="other"), set()),
    "denied": (rules("deny", *SHARING, *EXEC), set()),
}
LOSSES = {
    "the token was deleted": lambda api, token: api.delete(f"/v1/acl/token/{token['AccessorID']}"),
    "policies no longer allow it": lambda api, token: api.put(
        f"/v1/acl/policy/{token['Policies'][0]}", {"Rules": rules("alloc-exec", "session-read")}),
}


def attach(cluster, session, token, *flags):
    return cluster.orch.terminal("session", "attach", *flags, session.id, token=token)


def allow_exec(cluster, *commands, capabilities=("alloc-node-exec",)):
    granted = f'namespace "default" {{ allow_exec = {json.dumps(commands)} }}\n'
    return cluster.token(rules=granted + rules(*capabilities))


@pytest.mark.parametrize("who", GUESTS)
def test_each_capability_allows_its_own_and_no_more(cluster, alloc, who):
    policy, allowed = GUESTS[who]
    token = cluster.token(rules=policy)
    api, refused = cluster.api.with_token(token), 403 if allowed else 404
    with open_session(cluster, alloc) as session:
        path = f"/v1/session/{session.id}"
        assert bool(api.get("/v1/sessions", namespace="*", prefix=session.id)) == bool(allowed)
        assert api.request("GET", path).status == (200 if allowed else refused)
        for mode in "watch", "write":
            with attach(cluster, session, token, f"-{mode}") as guest:
                if mode not in allowed:
                    assert guest.wait() == 255
                    assert (b"Permission denied" if allowed else b"no session") in guest.output
                    assert f"{session.pid}\r\n".encode() not in guest.output
                    continue
                guest.expect(f"{session.pid}\r\n")
                guest.type(f"guest-{mode}\n")
                (guest if mode == "write" else session.caller).type(f"{mode}\n")
                for terminal in guest, session.caller:
                    terminal.expect(f"got {mode}")
        assert b"guest-watch" not in session.caller.output
        assert api.request("DELETE", path).status == (200 if "kill" in allowed else refused)
        assert bool(cluster.api.get(path)["KillCause"]) == ("kill" in allowed)


def test_an_owner_needs_no_capability_and_a_token_with_the_same_policy_is_no_owner(cluster, alloc):
    policy = cluster.policy(rules(*EXEC))
    owner, twin = (cluster.create_token(policy, Name="ada")["SecretID"] for _ in range(2))
    with open_session(cluster, alloc, owner) as session:
        assert cluster.orch.json("session", "list", "-json", token=twin) == []
        assert session.id[:8] in cluster.orch.output("session", "list", token=owner)
        cluster.orch.output("session", "kill", session.id, token=owner)
        assert "killed by ada" in session.last_words()


@pytest.mark.full
def test_a_hidden_session_looks_like_a_missing_one(cluster, alloc):
    def answers(token, session_id):
        api = cluster.api.with_token(token)
        replies = [api.request(method, f"/v1/session/{session_id}") for method in ("GET", "DELETE")]
        replies.append(api.request("GET", "/v1/sessions", prefix=session_id, namespace="*"))
        attached = cluster.orch.run("session", "attach", session_id, token=token)
        return [attached.returncode, attached.stderr.replace(session_id, "ID")] + [
            (each.status, each.headers["X-Nomad-Index"], each.text.replace(session_id, "ID"))
            for each in replies]

    with open_session(cluster, alloc) as session:
        missing = str(uuid.uuid4())
        for token in "", str(uuid.uuid4()), cluster.token("read-job", *EXEC):
            for length in 8, None:
                assert answers(token, session.id[:length]) == answers(token, missing[:length])
        assert is_alive(session.pid)


def test_allow_exec_runs_just_its_commands_in_both_dialects(cluster, alloc):
    token = allow_exec(cluster, ["echo", "-n", "*"], ["printf", "%s,", "**"])
    orch, api = cluster.orch.with_token(token), cluster.api.with_token(token)
    assert orch.output(*command(alloc, "echo", "-n", "a b")) == "a b"
    assert orch.output("alloc", "exec", "-job", alloc["JobID"], "printf", "%s,", "a", "b") == "a,b,"
    assert orch.output("alloc", "exec", alloc["ID"][:8], "echo", "-n", "a") == "a"
    with JsonExec(api, alloc["ID"], ["echo", "-n", "a"]) as caller:
        assert caller.wait() == 0
    for argv in ([], ["sh"], ["echo", "-n"], ["echo", "-n", "-e"], ["echo", "-n", "a", "b"],
                 ["/bin/echo", "-n", "a"], ["printf", "%s,", "a", "--help"]):
        result = orch.run(*command(alloc, *argv))
        assert (result.returncode, result.stdout) == (255, ""), argv
    with JsonExec(api, alloc["ID"], ["id"]) as caller:
        assert caller.wait() is None


def test_allow_exec_gives_no_variables_or_directory_and_obeys_other_rules(
        cluster, alloc, tmp_path):
    argv = ["touch", str(tmp_path / "ran")]
    token = allow_exec(cluster, argv)
    for secret, flags in [
        (token, ["-env", "PATH=/bin"]), (token, ["-workdir", "/"]),
        (allow_exec(cluster, argv, capabilities=[]), []),
        (allow_exec(cluster, argv, capabilities=["alloc-node-exec", "deny"]), []),
    ]:
        result = cluster.orch.run(*command(alloc, *argv, flags=flags), token=secret)
        assert result.returncode == 255 and "Permission denied" in result.stderr, flags
    assert not (tmp_path / "ran").exists()
    cluster.orch.output(*command(alloc, *argv), token=token)
    assert (tmp_path / "ran").exists()


def test_taking_a_command_out_of_allow_exec_ends_only_that(cluster, alloc):
    def granting(*commands):
        return rules("alloc-node-exec") + (
            f'namespace "default" {{ allow_exec = {json.dumps(commands)} }}')

    policy = cluster.policy(granting(["cat"], ["cat", "-u"]))
    orch = cluster.orch.with_token(cluster.create_token(policy)["SecretID"])
    with (orch.spawn(*command(alloc, "cat")) as kept,
          orch.spawn(*command(alloc, "cat", "-u")) as cut):
        for caller in kept, cut:
            caller.stdin.write(b"up\n")
            assert read_line(caller.stdout) == "up"
        cluster.api.put(f"/v1/acl/policy/{policy}", {"Rules": granting(["cat"])})
        assert "access was lost" in read_line(cut.stderr)
        kept.stdin.write(b"still\n")
        assert read_line(kept.stdout) == "still"


@pytest.mark.parametrize("reason", LOSSES)
def test_losing_access_ends_a_tokens_sessions_and_visits_and_no_others(cluster, alloc, reason):
    token = cluster.create_token(cluster.policy(rules("session-join", *EXEC)))
    secret = token["SecretID"]
    with (open_session(cluster, alloc, secret) as terminal,
          open_session(cluster, alloc, secret, tty=False) as pipe,
          open_session(cluster, alloc, secret) as detached,
          open_session(cluster, alloc) as others,
          attach(cluster, others, secret) as watcher,
          attach(cluster, others, secret, "-write") as joiner,
          attach(cluster, terminal, None) as bystander):
        for guest, session in (watcher, others), (joiner, others), (bystander, terminal):
            guest.expect(f"{session.pid}\r\n")
        detached.caller.type("~d")
        assert detached.caller.wait() == 0
        wait_for_state(cluster.api, detached.id, "detached")
        LOSSES[reason](cluster.api, token)
        assert reason in terminal.last_words() and reason in pipe.last_words()
        for guest in watcher, joiner, bystander:
            assert guest.wait() == 255 and reason in guest.output.decode()
        for session in terminal, pipe, detached:
            assert reason in wait_for_state(cluster.api, session.id, "ended")["Cause"]
            wait_for_end(session.pid)
        others.caller.type("still\n")
        others.caller.expect("got still")


def test_expiry_ends_a_session_and_a_visit(cluster, alloc):
    policy = cluster.policy(rules("session-watch", *EXEC))
    with open_session(cluster, alloc) as others:
        secret = cluster.create_token(policy, ExpirationTTL="4s")["SecretID"]
        with (attach(cluster, others, secret) as watcher,
              open_session(cluster, alloc, secret) as own):
            assert "the token expired" in own.last_words()
            assert watcher.wait() == 255 and b"the token expired" in watcher.output
            wait_for_end(own.pid)


def test_deleting_a_global_token_ends_its_session_in_another_region(new_cluster):
    authority = 'server { authoritative_region = "east" }\n'
    east = new_cluster(acl=True, region="east").start(0, authority)
    west = new_cluster(acl=True, region="west").start(1, authority + east.as_remote_region())
    token = east.create_token(east.policy(rules(*EXEC)), Global=True)
    alloc, api = west.run_job(job()), west.api.with_token(token["SecretID"])
    wait_until(lambda: api.request("GET", "/v1/acl/token/self").status == 200, "the token's copy")
    with open_session(west, alloc, token["SecretID"]) as session:
        east.api.delete(f"/v1/acl/token/{token['AccessorID']}")
        assert "access was lost" in session.last_words()
        wait_for_end(session.pid)


@pytest.mark.full
def test_what_is_revoked_or_killed_while_the_node_has_no_link_ends_when_it_is_back(new_cluster):
    cluster = new_cluster(acl=True).start(server_settings='server { heartbeat_grace = "1m" }')
    alloc, token = cluster.run_job(job()), cluster.create_token(cluster.policy(rules(*EXEC)))
    with (open_session(cluster, alloc, token["SecretID"]) as revoked,
          open_session(cluster, alloc) as killed):
        with cluster.node.frozen():
            cluster.server.restart()
            cluster.api.delete(f"/v1/acl/token/{token['AccessorID']}")
            assert "pending" in cluster.orch.output("session", "kill", killed.id)
            assert is_alive(revoked.pid) and is_alive(killed.pid)
        wait_for_end(revoked.pid, killed.pid)
        assert "token was deleted" in wait_for_state(cluster.api, revoked.id, "ended")["Cause"]
        assert "access was lost" in revoked.last_words()
        assert "killed by" in killed.last_words()
