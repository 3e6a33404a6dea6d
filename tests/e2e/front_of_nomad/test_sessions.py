"""Sessions that a gateway runs in front of a real Nomad cluster."""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import json
import os
import signal

import pytest

from harness import ORCH, Cli, JsonExec, NomadAgent, job, task, unique, wait_until
from harness.execs import MIB, command, read_pids, script, wait_for_end
from harness.nomad_front import REGION
from harness.relay import Relay

EXEC_RIGHTS = ("read-job", "alloc-exec", "alloc-node-exec")
CAT = "echo $$; exec cat"


@pytest.fixture
def owner(front):
    return new_user(front)


@pytest.fixture
def relay(gateway):
    with Relay(gateway.api.port) as started:
        yield started


def rules(*capabilities):
    return f'namespace "default" {{ capabilities = {json.dumps(capabilities)} }}'


def new_user(front, capabilities=EXEC_RIGHTS):
    """A token of Nomad's, with a policy of its own."""
    return front.nomad.create_token(front.nomad.policy(rules(*capabilities)), Name=unique("user"))


def cut_rights(front, user, *left):
    (name,) = user["Policies"]
    front.nomad.api.put(f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules(*left)})


def orch_as(gateway, user, relay=None):
    api = dataclasses.replace(gateway.api, port=relay.port) if relay else gateway.api
    return Cli(ORCH, api.with_token(user["SecretID"]))


def session_of(cluster, user, state="running", **query):
    def find():
        return next((each for each in cluster.api.get("/v1/sessions", **query)
                     if (each["AccessorID"], each["State"]) == (user["AccessorID"], state)), None)

    return wait_until(find, f"a {state} session")


def audit_of(cluster, user, last):
    """The lines that name the user, once the last one is that event."""
    def find():
        text = (cluster.server.data_dir / "audit.log").read_text()
        assert user["SecretID"] not in text
        lines = [json.loads(line) for line in text.split("\n")[:-1] if user["AccessorID"] in line]
        return lines if lines and lines[-1]["Event"] == last else None

    return wait_until(find, f"the audit line of the {last}")


def test_pipe_keeps_every_byte_across_cuts(gateway, alloc, owner, relay):
    data = os.urandom(16 * MIB)
    received = hashlib.sha256()
    arguments = script(alloc, "cat; exit 7")
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            orch_as(gateway, owner, relay).spawn(*arguments, bufsize=-1) as process:
        pool.submit(lambda: (process.stdin.write(data), process.stdin.close()))
        for _ in range(7):
            received.update(process.stdout.read(2 * MIB))
            relay.cut()
        received.update(process.stdout.read())
        assert process.wait() == 7, process.stderr.read()
    assert received.digest() == hashlib.sha256(data).digest()
    lines = audit_of(gateway, owner, "end")
    assert [line["Event"] for line in lines].count("start") == 1
    assert "resume" in [line.get("Mode") for line in lines]


def test_resume_is_refused_once_the_right_is_lost(front, gateway, alloc, owner, relay):
    with orch_as(gateway, owner, relay).spawn(*script(alloc, CAT)) as process:
        read_pids(process.stdout)
        process.send_signal(signal.SIGSTOP)
        relay.cut()
        cut_rights(front, owner, "read-job")
        process.stdin.write(b"too late\n")
        process.send_signal(signal.SIGCONT)
        assert (process.wait(), process.stdout.read()) == (255, b"")
        assert b"Permission denied" in process.stderr.read()
    assert "attach" not in [line["Event"] for line in audit_of(gateway, owner, "refusal")]


def test_terminal_is_detached_shared_audited_and_recorded(front, gateway, alloc, owner):
    orch = orch_as(gateway, owner)
    with orch.terminal(*command(alloc, "sh", flags=["-reason=a look"])) as terminal:
        terminal.expect("[#$] ")
        terminal.type("kept=5; echo first-$((6*7))\r")
        terminal.expect("first-42")
        terminal.type("~d")
        terminal.expect("detached")
        assert terminal.wait() == 0
    session = session_of(gateway, owner, "detached")["ID"]

    for token in new_user(front)["SecretID"], "":
        with gateway.orch.terminal("session", "attach", session, token=token) as stranger:
            assert stranger.wait() == 255
            assert b"first-42" not in stranger.output
        assert gateway.orch.run("session", "export", session, token=token).returncode != 0
    with orch.terminal("session", "attach", session[:8]) as terminal:
        terminal.expect("first-42")
        with gateway.orch.terminal("session", "attach", session) as watcher:
            terminal.expect("is watching")
            terminal.type("echo second-$kept; exit 9\r")
            watcher.expect("second-5")
            assert terminal.wait() == 9

    assert session_of(gateway, owner, "ended")["ExitCode"] == 9
    start, *_, end = audit_of(gateway, owner, "end")
    expected = {"Event": "start", "AccessorID": owner["AccessorID"], "TokenName": owner["Name"],
                "Reason": "a look", "Region": REGION, "AllocID": alloc["ID"], "Command": ["sh"]}
    assert {key: start[key] for key in expected} == expected
    assert end["ExitCode"] == 9
    header, *events = map(json.loads, orch.output("session", "export", session).splitlines())
    shown = "".join(text for _, kind, text in events if kind == "o")
    assert (header["version"], shown.count("first-42"), shown.count("second-5")) == (2, 1, 1)


@pytest.mark.parametrize("kind", ["gateway", "neighbour"])
@pytest.mark.parametrize("killer", ["owner", "management"])
def test_only_owner_and_management_list_and_kill(front, alloc, owner, kind, killer):
    cluster, region = getattr(front, kind), {"ORCH_REGION": REGION}
    orch = orch_as(cluster, owner)
    with orch.spawn(*script(alloc, CAT), env=region) as process:
        pids = read_pids(process.stdout)
        session = session_of(cluster, owner, region=REGION)["ID"]
        assert session[:8] in orch.output("session", "list", env=region)
        assert alloc["ID"][:8] in orch.output("session", "status", session, env=region)
        for token in new_user(front)["SecretID"], "":
            assert session[:8] not in orch.run("session", "list", token=token, env=region).stdout
            for verb in "status", "kill":
                assert orch.run("session", verb, session, token=token, env=region).returncode != 0
        if kind == "neighbour":  # its own region's rights do not reach Nomad's sessions
            assert session[:8] not in cluster.orch.run("session", "list").stdout
            assert cluster.orch.run("session", "kill", session).returncode != 0
        assert process.poll() is None
        (orch if killer == "owner" else cluster.orch).output("session", "kill", session, env=region)
        assert (process.wait(), b"killed" in process.stderr.read()) == (255, True)
        wait_for_end(*pids)


def test_secret_that_is_no_token_is_denied(front, gateway):
    node_secret = (front.nomad.node.data_dir / "client/secret-id").read_text().strip()
    for secret in "11111111-2222-3333-4444-555555555555", "word", "a.b.c", node_secret:
        response = gateway.api.with_token(secret).request("GET", "/v1/sessions")
        assert (response.status, response.text) == (403, "Permission denied")


def test_workload_identity_owns_its_sessions_alone(front, gateway, alloc, owner):
    submitted = job(task(Identity={"Env": True}))
    own = front.nomad.run_job(submitted)
    name = unique("policy")
    front.nomad.api.put(f"/v1/acl/policy/{name}", {
        "Name": name, "Rules": rules(*EXEC_RIGHTS),
        "JobACL": {"Namespace": "default", "JobID": submitted["ID"]}})
    secret = gateway.orch.output(*command(own, "printenv", "NOMAD_TOKEN")).strip()
    assert gateway.orch.output(*command(own, "echo", "in"), token=secret) == "in\n"
    listed = wait_until(lambda: gateway.api.with_token(secret).get("/v1/sessions"))
    assert [each["AccessorID"] for each in listed] == [f"{own['ID']}/main"]


@pytest.mark.parametrize("capabilities", [("read-job",), ("read-job", "alloc-exec")])
def test_denial_by_nomad_is_audited_as_a_refusal(front, gateway, alloc, capabilities):
    user = new_user(front, capabilities)
    assert "Permission denied" in orch_as(gateway, user).run(*command(alloc, "true")).stderr
    assert [line["Event"] for line in audit_of(gateway, user, "refusal")] == ["refusal"]


def test_losing_access_ends_only_those_sessions(front, gateway, alloc):
    """All at once, as each takes 10 s."""
    spared, deleted, demoted, confined = (new_user(front) for _ in range(4))
    guest = front.nomad.create_token(Type="management")
    with contextlib.ExitStack() as stack:
        terminal = stack.enter_context(orch_as(gateway, spared).terminal(*script(alloc, CAT)))
        terminal.expect(r"\d+\r\n")
        watcher = stack.enter_context(orch_as(gateway, guest).terminal(
            "session", "attach", session_of(gateway, spared)["ID"]))
        terminal.expect("is watching")
        processes = [stack.enter_context(orch_as(gateway, user).spawn(*script(alloc, CAT)))
                     for user in (deleted, demoted, confined)]
        pids = [pid for process in processes for pid in read_pids(process.stdout)]

        for user in deleted, guest:
            front.nomad.api.delete(f"/v1/acl/token/{user['AccessorID']}")
        cut_rights(front, demoted, "read-job")
        cut_rights(front, confined, "read-job", "alloc-exec")
        for process, cause in zip(processes, (b"deleted", b"no longer allow", b"no longer allow")):
            assert (process.wait(), cause in process.stderr.read()) == (255, True)
        wait_for_end(*pids)
        assert (watcher.wait(), b"deleted" in watcher.output) == (255, True)
        terminal.type("\x04")
        assert terminal.wait() == 0
    assert "deleted" in audit_of(gateway, deleted, "end")[-1]["Cause"]


def test_gateways_death_ends_the_session_clearly(front, alloc, owner):
    with front.new_front(REGION) as own, \
            orch_as(own, owner).spawn(*script(alloc, CAT)) as process:
        read_pids(process.stdout)
        session_of(own, owner)
        own.server.kill()
        own.start_server(own.server)
        assert (process.wait(), b"gateway" in process.stderr.read()) == (255, True)
        assert "gateway" in session_of(own, owner, "lost")["Cause"]


def test_without_acls_in_nomad_anyone_manages_sessions(nomad, new_cluster):
    real = new_cluster(region=REGION, kind=NomadAgent).start()
    alloc = real.run_job(job())
    own = new_cluster(region=REGION)
    own.add_server(flags=["-nomad", real.server.rpc.address])
    with JsonExec(own.api, alloc["ID"], ["cat"]) as caller:
        session = session_of(own, {"AccessorID": ""})["ID"]
        own.orch.output("session", "kill", session, token="anything")
        assert (caller.wait(), "killed" in caller.close_reason) == (None, True)
