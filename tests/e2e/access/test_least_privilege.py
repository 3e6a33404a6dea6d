"""orch_capabilities, orch_jobs and allow_exec mean the same alone and in front of Nomad."""

import json
import uuid

import pytest

from harness import unique, wait_until
from harness.drivers import DOCKER, EXEC as EXEC_DRIVER, RAW_EXEC
from harness.execs import command
from harness.native_exec import NativeExec, start_frame
from harness.sessions import EXEC, audit_lines, find_session, open_session, orch_rules, rules

pytestmark = [pytest.mark.each_backend, pytest.mark.own_token]


def token_of(cluster, *policies):
    return cluster.create_token(*map(cluster.policy, policies))["SecretID"]


def answer(cluster, token, alloc, *argv, **fields):
    """The refusal of a start, or (200, its session's ID)."""
    with NativeExec(cluster.api.with_token(token)) as caller:
        caller.send(start_frame(alloc, *argv, **fields))
        caller.until(lambda: caller.error or caller.session_id)
        return caller.error or (200, caller.session_id)


def forward(cluster, token, alloc, port):
    return answer(cluster, token, alloc, Kind="forward", Target=str(port), Trial=True)


@pytest.mark.quick
def test_rights_hold_only_in_their_own_jobs(cluster, alloc):
    own = orch_rules(*EXEC, jobs=[alloc["JobID"][:-2] + "*"])
    token = token_of(cluster, own)
    assert cluster.orch.output(*command(alloc, "echo", "in"), token=token) == "in\n"
    elsewhere = orch_rules(*EXEC, jobs=["other"], commands=[["true"]])
    lender = orch_rules("session-read", jobs=[alloc["JobID"]])
    for policies in [elsewhere], [elsewhere, lender], [orch_rules(*EXEC, jobs=[])]:
        status, text = answer(cluster, token_of(cluster, *policies), alloc, "true")
        assert (status, f'needs alloc-exec in job "{alloc["JobID"]}"' in text) == (403, True)
    assert answer(cluster, token_of(cluster, own, rules("deny")), alloc, "true")[0] == 403


def test_without_read_job_other_jobs_seem_not_to_exist(cluster, alloc):
    inside = token_of(cluster, orch_rules(*EXEC, jobs=[alloc["JobID"]], capabilities=[]))
    outside = token_of(cluster, orch_rules(*EXEC, jobs=["other"], capabilities=[]))
    unknown = str(uuid.uuid4())
    for real, fake, flags in ((alloc["ID"], unknown, ()), (alloc["ID"][:8], unknown[:8], ()),
                              (alloc["JobID"], "absent", ("-job",))):
        assert cluster.orch.output("alloc", "exec", *flags, real, "echo", token=inside) == "\n"
        first, second = (
            cluster.orch.run("alloc", "exec", *flags, name, "true", token=outside).stderr
            .replace(name, "NAME") for name in (real, fake))
        assert first == second != ""


@pytest.mark.quick
def test_shell_by_orchs_rights_is_recorded_without_a_terminal(cluster, alloc):
    def record_of(token):
        reason = unique("reason")
        cluster.orch.output(*command(alloc, "sh", flags=["-reason", reason, "-env", "ENV=x"]),
                            token=token, input="echo typed-$((6 * 7))\n")
        return find_session(cluster.api, reason, state="ended")

    assert not record_of(cluster.token("read-job", *EXEC))["Recorded"]
    session = record_of(token_of(cluster, orch_rules(*EXEC)))
    assert session["Command"] == ["env", "ENV=x", "sh"]
    cast = cluster.orch.output("session", "export", session["ID"])
    events = {event[1]: event[2] for event in map(json.loads, cast.splitlines()[1:])}
    assert "typed-$((6 * 7))" in events["i"] and "typed-42" in events["o"]


def test_listed_command_runs_as_a_pipe_and_nothing_else_runs(cluster, alloc):
    token = token_of(cluster, orch_rules("alloc-node-exec", commands=[["echo", "*"]]))
    status, session_id = answer(cluster, token, alloc, "echo", "hello", Tty=True)
    assert status == 200
    record = wait_until(lambda: cluster.api.get("/v1/sessions", prefix=session_id))[0]
    assert (record["Tty"], record["Recorded"]) == (False, False)
    assert "alloc-lifecycle" in answer(cluster, token, alloc, "echo", "x", AllowRestart=True)[1]
    for argv, fields in ((["sh"], {}), (["echo", "x"], {"Env": {"A": "b"}}),
                         ([], {"Kind": "download", "Target": "local"})):
        status, text = answer(cluster, token, alloc, *argv, **fields)
        assert (status, '[["echo","*"]]' in text) == (403, True)


def run_line(cluster, token, alloc, line, **fields):
    """As an SSH client's command is started."""
    with NativeExec(cluster.api.with_token(token)) as caller:
        caller.send(start_frame(alloc, "/bin/sh", "-c", line, Split=True, Env={"SENT": "yes"},
                                **fields))
        caller.wait()
        return caller


def test_line_is_split_only_for_a_caller_who_may_run_no_shell(cluster, alloc):
    listed = [["echo", "**"], ["env"], ["/bin/sh", "-c", "echo a$SENT | cat"]]
    token = token_of(cluster, orch_rules("alloc-node-exec", commands=listed))
    ran = run_line(cluster, token, alloc, r"""echo 'a  b' "c"\;d /*""", Tty=True)
    assert ran.stdout == b"a  b c;d /*\n"
    record = wait_until(lambda: cluster.api.get("/v1/sessions", prefix=ran.session_id))[0]
    (line,) = audit_lines(cluster.server, ran.session_id, "start")
    assert record["Command"] == line["Command"] == ["echo", "a  b", "c;d", "/*"]
    variables = run_line(cluster, token, alloc, "env").stdout
    assert b"NOMAD_ALLOC_ID=" in variables and b"SENT=" not in variables
    assert run_line(cluster, token, alloc, listed[2][2]).stdout == b"a\n"
    for text, fields, cause in (("echo a; id", {}, "unquoted ;"), ("echo 'a", {}, "not closed"),
                                ("id", {}, '["env"]'), ("", {}, '["env"]'),
                                ("env", {"Workdir": "/"}, "needs alloc-exec")):
        status, refusal = run_line(cluster, token, alloc, text, **fields).error
        assert (status, cause in refusal) == (403, True)
    assert answer(cluster, token, alloc, "/bin/sh", "-c", "env")[0] == 403
    assert answer(cluster, token, alloc, "env", Split=True)[0] == 400
    with_shell = token_of(cluster, orch_rules(*EXEC, commands=listed))
    assert run_line(cluster, with_shell, alloc, "echo $SENT | cat").stdout == b"yes\n"


def test_driver_that_does_not_isolate_needs_its_right(cluster, driver, alloc):
    status, text = answer(cluster, token_of(cluster, orch_rules("alloc-exec")), alloc, "true")
    if driver in (DOCKER, EXEC_DRIVER):
        assert status == 200
    elif driver == RAW_EXEC:
        assert (status, "alloc-node-exec" in text) == (403, True)
    else:  # a plugin on orch's own node says what it does
        assert status == 200


def test_forwarding_needs_no_shell_and_the_hosts_ports_need_more(cluster, driver):
    job = driver.job()
    job["TaskGroups"][0]["Networks"] = [{"DynamicPorts": [{"Label": "own"}]}]
    alloc = cluster.admin_api.get(f"/v1/allocation/{cluster.run_job(job)['ID']}")
    (port,) = (each["Value"] for each in alloc["AllocatedResources"]["Shared"]["Ports"])
    token = token_of(cluster, orch_rules("alloc-port-forward"))
    assert [forward(cluster, token, alloc, each)[0] for each in ("own", port)] == [200, 200]
    assert answer(cluster, token, alloc, "true")[0] == 403
    status, text = forward(cluster, token, alloc, 22)
    assert status == 200 if driver == DOCKER else (status, "alloc-node-exec" in text) == (403, True)
    wider = token_of(cluster, orch_rules("alloc-port-forward", "alloc-node-exec"))
    assert forward(cluster, wider, alloc, 22)[0] == 200
    shell = token_of(cluster, orch_rules(*EXEC))
    assert "alloc-port-forward" in forward(cluster, shell, alloc, 22)[1]


def test_auditor_reads_only_the_sessions_of_its_jobs(cluster, alloc):
    auditor, other = (
        cluster.api.with_token(token_of(cluster, orch_rules("session-read", jobs=[job])))
        for job in (alloc["JobID"], "other"))
    with open_session(cluster, alloc) as session:
        path = f"/v1/session/{session.id}"
        assert str(session.pid) in wait_until(
            lambda: (page := auditor.get(f"{path}/recording")["Cast"]).count("\n") > 1 and page)
        refusal = auditor.request("DELETE", path)
        assert (refusal.status, "needs session-kill" in refusal.text) == (403, True)
        assert other.request("GET", path).status == 404
        assert session.id not in other.request("GET", "/v1/sessions").text


@pytest.mark.quick
def test_losing_orchs_right_ends_the_session(cluster, alloc, host):
    name = cluster.policy(orch_rules(*EXEC))
    with open_session(cluster, alloc, cluster.create_token(name)["SecretID"]) as session:
        cluster.admin_api.put(f"/v1/acl/policy/{name}",
                              {"Name": name, "Rules": orch_rules(*EXEC, jobs=["other"])})
        assert "no longer allow" in session.last_words()
        host.wait_for_end(session.pid)


@pytest.mark.in_nomad(DOCKER)
@pytest.mark.promise
def test_rights_come_through_roles_too(cluster, alloc):
    role = cluster.admin_api.put("/v1/acl/role", {
        "Name": unique("role"), "Policies": [{"Name": cluster.policy(orch_rules(*EXEC))}]})
    token = cluster.create_token(cluster.policy(rules("list-jobs")), "absent",
                                 Roles=[{"ID": role["ID"]}])["SecretID"]
    assert cluster.orch.output(*command(alloc, "echo", "in"), token=token) == "in\n"
    direct = cluster.behind.nomad.run(*command(alloc, "true"), token=token)
    assert direct.returncode and "Permission denied" in direct.stderr


@pytest.mark.in_nomad(DOCKER)
@pytest.mark.quick
@pytest.mark.parametrize("fault, named", [
    ('orch_job = ["other"]', "orch_job"), ('orch_jobs = "other"', "orch_jobs"),
    ('orch_capabilities = ["submit-job"]', "submit-job"), ('allow_exec = ["ls"]', "allow_exec"),
    ('unknown { orch_jobs = ["other"] }', "orch_jobs")])
def test_faulty_attribute_voids_only_orchs_rights(cluster, alloc, fault, named):
    faulty = f'namespace "unrelated" {{\n policy = "read"\n owner = "ignored"\n {fault}\n}}'
    token = token_of(cluster, orch_rules(*EXEC, "session-read"), faulty)
    status, text = answer(cluster, token, alloc, "true")
    assert (status, named in text) == (403, True)
    assert named in cluster.api.with_token(token).get("/v1/access/self")["PolicyFault"]
    token = token_of(cluster, rules("read-job", *EXEC), faulty)
    assert answer(cluster, token, alloc, "true")[0] == 200


@pytest.mark.in_nomad(RAW_EXEC)
def test_without_token_file_only_rights_over_sessions_work(shared_front, cluster, alloc):
    gateway = shared_front.gateway
    token = token_of(gateway, orch_rules(*EXEC, "session-watch"))
    status, text = answer(gateway, token, alloc, "true")
    assert (status, "token_file" in text) == (403, True)
    with open_session(gateway, alloc) as session:
        with gateway.orch.terminal("session", "attach", session.id, token=token):
            session.caller.expect("is watching")
