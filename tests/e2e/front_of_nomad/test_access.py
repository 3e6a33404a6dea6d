"""What rests on Nomad's verdicts and error texts, which differ between its versions."""

import concurrent.futures
import contextlib
import os
import re
import select
import signal
import subprocess
import time
import types
import uuid

import pytest

from harness import TIMEOUT, JsonExec, NomadAgent, job, nomad_flags, task, unique, wait_until
from harness.execs import command, read_line, read_pids, script, wait_for_end
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import REGION
from harness.relay import Relay
from harness.sessions import rules

from .users import CAT, EXEC_RIGHTS, audit_of, cut_rights, new_user, orch_as, session_of

pytestmark = pytest.mark.each_nomad

BUSYBOX = "/bin/busybox"
LOG_RIGHTS = ("read-job", "read-logs")


def run_with_identity(front, **identity):
    """An allocation whose workload identity may exec. Returns it and that identity."""
    variable, fields = "NOMAD_TOKEN", {"Identity": {"Env": True}}
    if identity:
        variable, fields = "NOMAD_TOKEN_own", {
            "Identities": [{"Name": "own", "Env": True, "Audience": ["nomadproject.io"],
                            "ChangeMode": "noop", **identity}]}
    submitted, name = job(task(**fields)), unique("policy")
    front.nomad.api.put(f"/v1/acl/policy/{name}", {
        "Name": name, "Rules": rules(*EXEC_RIGHTS),
        "JobACL": {"Namespace": "default", "JobID": submitted["ID"]}})
    own = front.nomad.run_job(submitted)
    return own, front.gateway.orch.output(*command(own, "printenv", variable)).strip()


def attach(api, **fields):
    caller = NativeExec(api, path="/v1/exec/attach")
    caller.send(start_frame({"ID": ""}, **fields))
    return caller


def test_secret_that_is_no_token_is_denied(front, gateway):
    node_secret = (front.nomad.node.data_dir / "client/secret-id").read_text().strip()
    for secret in "11111111-2222-3333-4444-555555555555", "word", "a.b.c", node_secret:
        response = gateway.api.with_token(secret).request("GET", "/v1/sessions")
        assert (response.status, response.text) == (403, "Permission denied")


def test_workload_identity_owns_its_sessions_alone(front, gateway, alloc, owner):
    own, secret = run_with_identity(front)
    assert gateway.orch.output(*command(own, "echo", "in"), token=secret) == "in\n"
    listed = wait_until(lambda: gateway.api.with_token(secret).get("/v1/sessions"))
    assert [each["AccessorID"] for each in listed] == [f"{own['ID']}/main"]


@pytest.mark.parametrize("capabilities", [("read-job",), ("read-job", "alloc-exec")])
def test_denial_by_nomad_is_audited_as_a_refusal(front, gateway, alloc, capabilities):
    user = new_user(front, capabilities)
    assert "Permission denied" in orch_as(gateway, user).run(*command(alloc, "true")).stderr
    assert [line["Event"] for line in audit_of(gateway, user, "refusal")] == ["refusal"]


def test_losing_access_ends_only_those_sessions(front, gateway, alloc):
    """All at once, as the blocking query takes 10 s."""
    spared, deleted, confined = (new_user(front) for _ in range(3))
    demoted = new_user(front, is_probed=True)
    guest = front.nomad.create_token(Type="management")
    reader, demoted_reader = (new_user(front, LOG_RIGHTS) for _ in range(2))
    talker = front.nomad.run_job(job(task(command=("sh", "-c", "echo up; exec sleep 3600"))))

    def was_probed(user):
        return bool(re.search(f"orch-checks-access.*{user['AccessorID']}", front.nomad.node.log()))

    with concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        terminal = stack.enter_context(orch_as(gateway, spared).terminal(*script(alloc, CAT)))
        terminal.expect(r"\d+\r\n")
        watcher = stack.enter_context(orch_as(gateway, guest).terminal(
            "session", "attach", session_of(gateway, spared)["ID"]))
        terminal.expect("is watching")
        for _ in range(3):
            read_pids(stack.enter_context(
                orch_as(gateway, spared).spawn(*script(alloc, CAT))).stdout)
        query = pool.submit(gateway.api.with_token(reader["SecretID"]).request, "GET",
                            f"/v1/job/{alloc['JobID']}", index=2**40)
        follow = "alloc", "logs", "-f", talker["ID"]
        logs = [stack.enter_context(orch_as(gateway, user).spawn(*follow))
                for user in (reader, demoted_reader)]
        assert [read_line(each.stdout) for each in logs] == ["up", "up"]
        processes = [stack.enter_context(orch_as(gateway, user).spawn(*script(alloc, CAT)))
                     for user in (deleted, demoted, confined)]
        pids = [pid for process in processes for pid in read_pids(process.stdout)]

        for user in deleted, guest, reader:
            front.nomad.api.delete(f"/v1/acl/token/{user['AccessorID']}")
        for user in demoted, demoted_reader:
            cut_rights(front, user, "read-job")
        cut_rights(front, confined, "read-job", "alloc-exec")
        for process, cause in zip(processes, (b"deleted", b"no longer allow", b"no longer allow")):
            assert (process.wait(), cause in process.stderr.read()) == (255, True)
        wait_for_end(*pids)
        assert (watcher.wait(), b"deleted" in watcher.output) == (255, True)
        for process in logs:
            assert process.wait(TIMEOUT) != 0 and b"cut short" in process.stderr.read()
        assert query.result().status == 403
        assert (was_probed(spared), was_probed(demoted)) == (False, True)
        terminal.type("\x04")
        assert terminal.wait() == 0
    assert "deleted" in audit_of(gateway, deleted, "end")[-1]["Cause"]


@pytest.mark.full
def test_without_acls_in_nomad_anyone_manages_sessions(nomad, new_cluster):
    real = new_cluster(region=REGION, kind=NomadAgent).start()
    alloc = real.run_job(job())
    own = new_cluster(region=REGION)
    own.add_server(flags=nomad_flags(real.server))
    with JsonExec(own.api, alloc["ID"], ["cat"]) as caller:
        session = session_of(own, {"AccessorID": ""})["ID"]
        own.orch.output("session", "kill", session, token="anything")
        assert (caller.wait(), "killed" in caller.close_reason) == (None, True)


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


def test_forged_or_stopped_workload_identity_is_denied(front, gateway):
    own, secret = run_with_identity(front)
    header, claims, signature = secret.split(".")

    def answer(token):
        response = gateway.api.with_token(token).request("GET", "/v1/sessions")
        return response.status, response.text

    assert answer(secret)[0] == 200
    assert answer(f"{header}.{claims}.{'A' * len(signature)}") == (403, "Permission denied")
    front.nomad.api.delete(f"/v1/job/{own['JobID']}")
    wait_until(lambda: answer(secret)[0] != 200)
    assert answer(secret) == (403, "Permission denied")


def test_certificate_alone_manages_nothing(gateway, alloc, owner):
    with orch_as(gateway, owner).spawn(*script(alloc, CAT)) as process:
        read_pids(process.stdout)
        session, nobody = session_of(gateway, owner)["ID"], gateway.api.with_token("")
        assert session not in nobody.request("GET", "/v1/sessions").text
        assert nobody.request("DELETE", f"/v1/session/{session}").status in (403, 404)


def test_attaching_by_prefix_is_judged(front, gateway, alloc, owner):
    with orch_as(gateway, owner).terminal(*script(alloc, CAT)) as terminal:
        terminal.expect(r"\d+\r\n")
        session = session_of(gateway, owner)["ID"]
        cut_rights(front, owner, "read-job")
        with attach(gateway.api.with_token(owner["SecretID"]), SessionID=session[:8]) as caller:
            assert (caller.wait(), caller.error[0]) == (None, 403)


@pytest.mark.full
def test_expiry_holds_while_nomad_is_silent(front, gateway, alloc, nomad_version):
    """By the token's own time, and well before the first recheck."""
    secrets = []
    if nomad_version != "1.6.3":  # whose identities do not expire
        secrets.append(run_with_identity(front, TTL=5 * 10**9)[1])
    policy = front.nomad.policy(rules(*EXEC_RIGHTS))
    secrets.append(front.nomad.create_token(policy, ExpirationTTL="4s")["SecretID"])
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(gateway.orch.spawn(*script(alloc, CAT), token=secret))
                     for secret in secrets]
        for process in processes:
            read_pids(process.stdout)
        with front.nomad.server.frozen():
            for process in processes:
                assert (process.wait(TIMEOUT), b"expired" in process.stderr.read()) == (255, True)
    for secret in secrets:
        assert gateway.api.with_token(secret).request("GET", "/v1/sessions").status == 403


@pytest.mark.root
@pytest.mark.full
def test_isolated_task_takes_only_alloc_exec_and_no_other_node(front, gateway):
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", BUSYBOX], text=True))
    chroot = "\n".join(f'"{os.path.realpath(path)}" = "{path}"'
                       for path in [BUSYBOX, "/etc/passwd", *libraries])
    nodes, allocs = [], []
    for pool in "hung", "sound":
        nodes.append(front.nomad.add_node(
            f'client {{\nnode_pool = "{pool}"\nchroot_env {{\n{chroot}\n}}\n}}'))
        sleeper = task(command=(BUSYBOX, "sleep", "3600"), Driver="exec")
        allocs.append(front.nomad.run_job(job(sleeper, NodePool=pool)))
    hung, sound = allocs

    def start(user, alloc):
        caller = NativeExec(gateway.api.with_token(user["SecretID"]))
        caller.send(start_frame(alloc, BUSYBOX, "true"))
        caller.close_stdin()
        return caller

    with start(new_user(front, ("read-job",), is_probed=True), sound) as caller:
        assert (caller.wait(), caller.error[0]) == (None, 403)
        assert "none of orch's own rights" in caller.error[1]
    user = new_user(front, ("read-job", "alloc-exec"), is_probed=True)
    with nodes[0].frozen(), start(user, hung) as refused, start(user, sound) as served:
        assert (refused.wait(), refused.error[0]) == (None, 503)
        assert (served.wait(), served.error) == (0, None)
    for alloc in allocs:
        front.nomad.api.delete(f"/v1/job/{alloc['JobID']}")
        wait_until(lambda: front.nomad.api.get(
            f"/v1/allocation/{alloc['ID']}")["ClientStatus"] == "complete")


def test_logs_take_the_right_to_read_them(front, gateway, alloc):
    def status(*capabilities, alloc_id=alloc["ID"]):
        return gateway.api.with_token(front.nomad.token(*capabilities)).request(
            "GET", f"/v1/client/fs/logs/{alloc_id}", task="main", type="stdout").status

    assert (status("read-logs"), status("read-fs"), status("read-job")) == (200, 200, 403)
    assert status("read-logs", alloc_id=uuid.uuid4()) == 404


@pytest.mark.full
def test_signal_arrives_as_it_was_named_or_is_refused(front, gateway):
    unknown_to_nomad = {"SIGCHLD", "SIGURG", "SIGSTKFLT", "SIGPWR", "SIGVTALRM"}
    names = [each.name for each in signal.Signals if each < 32 and each.name not in
             {"SIGKILL", "SIGSTOP", *unknown_to_nomad}]
    own = front.nomad.run_job(job(task(command=("/usr/bin/python3", "-uc", """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
        print("up")
        while (got := signal.sigwait(range(1, 32))) != signal.SIGKILL:
            print(got.name)"""), KillTimeout=10**6)))
    log = front.nomad.node.data_dir / "alloc" / own["ID"] / "alloc/logs/main.stdout.0"
    wait_until(lambda: log.exists() and log.read_text() == "up\n")

    def send(name):
        return gateway.api.request(
            "PUT", f"/v1/client/allocation/{own['ID']}/signal", {"Signal": name})

    for name in "BOGUS", "", *unknown_to_nomad:
        assert (send(name).status, name in send(name).text) == (400, True)
    sent = {"hup": "SIGHUP", "USR1": "SIGUSR1", **{name[3:].title(): name for name in names}}
    for count, name in enumerate(sent, start=2):
        assert send(name).status == 200
        wait_until(lambda: log.read_text().count("\n") == count, name)
    arrived = dict(zip(sent, log.read_text().split()[1:]))
    assert [name for name in sent if arrived[name] != sent[name]] == []


@pytest.fixture(scope="module")
def far(front):
    """An allocation on a node of its own."""
    node = front.nomad.add_node('client { node_pool = "far" }')
    return types.SimpleNamespace(node=node, alloc=front.nomad.run_job(job(NodePool="far")))


@pytest.mark.full
@pytest.mark.parametrize("fault", ["silence", "reset"])
def test_what_nomad_does_not_judge_is_refused(front, far, tmp_path, fault):
    """Nomad's server names the token, and the probe then waits for the frozen node."""
    owner = new_user(front, is_probed=True)
    with Relay(front.nomad.server.rpc.number) as link, \
            front.new_front(REGION, servers=[types.SimpleNamespace(rpc=link)]) as own:
        api, secret = own.api.with_token(owner["SecretID"]), str(uuid.uuid4())
        with NativeExec(api) as running:
            running.send(start_frame(far.alloc, "sh", "-c", CAT, Tty=True, ResumeSecret=secret,
                                     SessionID=str(uuid.uuid4())))
            running.expect(b"\n")
            session = session_of(own, owner)["ID"]
            with far.node.frozen(), NativeExec(api) as start, \
                    attach(api, SessionID=session) as attached, \
                    attach(api, SessionID=session, Resume=True, ResumeSecret=secret) as resumed:
                start.send(start_frame(far.alloc, "touch", f"{tmp_path}/ran"))
                if fault == "reset":
                    wait_until_quiet(link)
                    link.cut()
                for caller in start, attached, resumed:
                    assert (caller.wait(), caller.error[0]) == (None, 503), caller.error
                    assert "did not judge" in caller.error[1]
    assert not (tmp_path / "ran").exists()


def wait_until_quiet(relay):
    def is_quiet():
        before = relay.passed_bytes
        time.sleep(0.5)
        return relay.passed_bytes == before

    wait_until(is_quiet, "the relay to fall quiet")


@pytest.mark.full
def test_unjudged_session_goes_on_for_a_while_and_then_waits(nomad, new_cluster):
    """Without a leader, Nomad judges no token but still carries its execs."""
    real = new_cluster(acl=True, region=REGION, kind=NomadAgent)
    first, second = (real.add_server("server { bootstrap_expect = 2 }", start=False) for _ in "12")
    second.settings.append(f'server {{ server_join {{ retry_join = ["{first.serf.address}"] }} }}')
    first.start(), second.start()
    wait_until(lambda: "initialized keyring" in first.log() + second.log(), "a leader")
    real.bootstrap()
    real.add_node(servers=[first])
    alloc, own, patience = real.run_job(job()), new_cluster(region=REGION), 3
    own.add_server(f'server {{ max_staleness = "{patience}s" }}',
                   flags=nomad_flags(first))
    orch = own.orch.with_token(real.token(*EXEC_RIGHTS))
    wait_until(lambda: orch.run(*command(alloc, "true")).returncode == 0, "a follower to catch up")
    with orch.spawn(*script(alloc, CAT)) as process:
        def echoes():
            process.stdin.write(b"line\n")
            return select.select([process.stdout], [], [], 2)[0] and read_line(process.stdout)

        read_pids(process.stdout)
        began = time.monotonic()
        with second.frozen():
            wait_until(lambda: not echoes(), "the session to be held")
            assert time.monotonic() - began > patience
            assert own.server.api.request("GET", "/v1/agent/health").status == 503
        assert read_line(process.stdout) == "line"
        assert echoes()
