"""A job's actions, on orch's nodes and in Nomad."""

import pytest

from harness import Cli, Cluster, unique, wait_until
from harness.jobs import group, job, task
from harness.json_exec import JsonExec
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import NomadFront
from harness.programs import NOMAD_VERSIONS, find_nomad
from harness.sessions import audit_lines, find_session

GREET = 'read -r name; echo "$0 greets $name in $NOMAD_GROUP_NAME"; exit 7'
JOB_FILE = """
job "%s" {
  task "main" {
    driver = "raw_exec"
    config { command = "true" }
    %s
  }
}
"""


def greeter(word, name="main"):
    return task(name, Actions=[{"Name": "greet", "Command": "sh", "Args": ["-c", GREET, word]},
                               {"Name": "terminal", "Command": "tty"}])


class Shop:
    """A job whose two groups have a task and an action of the same names."""

    def __init__(self, cluster, nomad):
        self.cluster, self.nomad = cluster, nomad
        spec = job(TaskGroups=[group(greeter("Ada"), name="front"),
                               group(greeter("Bo"), task("other"), name="back")])
        spec["TaskGroups"][1]["Tasks"][1]["Actions"] = [
            {"Name": "whose", "Command": "printenv", "Args": ["NOMAD_TASK_NAME"]}]
        cluster.submit(spec)
        self.id = spec["ID"]
        self.allocs = {each["TaskGroup"]: each["ID"] for each in cluster.wait_for_allocs(spec, 2)}

    def action(self, *flags, name="greet"):
        return self.cluster.orch.run("action", "-job", self.id, *flags, name, input="you\n")


@pytest.fixture(scope="module", params=["orch", "nomad"])
def shop(request):
    version = NOMAD_VERSIONS[-1]  # 1.6 has no actions
    if not find_nomad(version):
        pytest.skip(f"needs Nomad {version}")
    with NomadFront(version) if request.param == "nomad" else Cluster(acl=True) as started:
        cluster = started.gateway if request.param == "nomad" else started.start()
        yield Shop(cluster, Cli(find_nomad(version), cluster.api, "NOMAD"))


def test_an_action_is_a_session_that_is_named_audited_and_recorded(shop):
    cluster, reason = shop.cluster, unique("reason")
    result = shop.action("-group", "front", "-reason", reason)
    assert (result.returncode, result.stdout) == (7, "Ada greets you in front\n")
    session = find_session(cluster.api, reason)
    assert (session["Action"], session["Tty"]) == ("greet", False)
    for event in "start", "end":
        line, = wait_until(lambda: audit_lines(cluster.server, session["ID"], event), event)
        assert (line["Action"], line["Command"]) == ("greet", ["sh", "-c", GREET, "Ada"])
    assert "Ada greets you" in cluster.orch.output("session", "export", session["ID"])


@pytest.mark.parametrize("by", ["group", "alloc"])
def test_both_clis_run_the_action_of_the_task_that_is_meant(shop, by):
    flags = f"-{by}", "back" if by == "group" else shop.allocs["back"][:8], "-task", "main"
    for cli in shop.cluster.orch, shop.nomad:
        for words in ["action"], ["job", "action"]:
            result = cli.run(*words, "-job", shop.id, *flags, "greet", input="me\n")
            assert (result.returncode, result.stdout) == (7, "Bo greets me in back\n"), result


def test_an_action_that_one_task_has_needs_no_flags(shop):
    result = shop.action(name="whose")
    assert (result.returncode, result.stdout) == (0, "other\n")


def test_an_action_can_have_a_terminal(shop):
    for cli in shop.cluster.orch, shop.nomad:
        with cli.terminal("action", "-job", shop.id, "-alloc", shop.allocs["front"],
                          "terminal") as terminal:
            terminal.expect("/dev/pts/")
            assert terminal.wait() == 0


def test_the_callers_command_is_ignored(shop):
    with JsonExec(shop.cluster.api, None, ["echo", "mine"], path=f"/v1/job/{shop.id}/action",
                  action="greet", allocID=shop.allocs["front"], group="front") as caller:
        caller.write(b"us\n")
        assert (caller.wait(), caller.stdout) == (7, b"Ada greets us in front\n")


@pytest.mark.parametrize("field", [{"Env": {"PATH": "/tmp"}}, {"Workdir": "/"}, {"User": "nobody"}])
def test_the_caller_cannot_change_how_an_action_runs(shop, field):
    with NativeExec(shop.cluster.api) as caller:
        alloc = {"ID": shop.allocs["front"]}
        caller.send(start_frame(alloc, JobID=shop.id, Action="greet", **field))
        caller.until(lambda: caller.error)
        assert "runs as its job has it" in str(caller.error)


def test_what_does_not_fit_together_is_refused(shop):
    front = shop.allocs["front"]
    for flags, name, complaint in [
            (["-alloc", front], "other", 'has no action "other", only: greet, terminal'),
            (["-group", "back", "-task", "other"], "greet", 'task "other" has no action "greet"'),
            (["-group", "back"], "greet", "must provide task name"),
            (["-group", "none"], "greet", 'running in group "none"'),
            (["-alloc", front, "-group", "back"], "greet", 'is of group "front"'),
            (["-alloc", front, "-job", "a/b"], "greet", "job a/b does not have allocation"),
            ([], "greet", "-group back -task main"),
            (["-task", "other"], "greet", 'has no action "greet" in a task other'),
            (["-job", ""], "greet", "give -job")]:
        result = shop.action(*flags, name=name)
        assert (result.returncode, result.stdout) == (255, "")
        assert complaint in result.stderr
    with JsonExec(shop.cluster.api, None, ["id"], path=f"/v1/job/{shop.id}/action",
                  allocID=front) as caller:
        assert caller.wait() is None and "missing action" in caller.close_reason


def test_an_action_takes_the_right_to_exec(shop):
    reader = shop.cluster.orch.with_token(shop.cluster.token("read-job", "list-jobs"))
    result = reader.run("action", "-job", shop.id, "-group", "front", "greet")
    assert result.returncode == 255 and "Permission denied" in result.stderr


def test_a_job_lists_its_actions(shop):
    listed = shop.cluster.api.get(f"/v1/job/{shop.id}/actions")
    assert len(listed) == 5
    assert {"Name": "greet", "Command": "sh", "Args": ["-c", GREET, "Bo"], "TaskName": "main",
            "TaskGroupName": "back"} in listed


@pytest.mark.parametrize("blocks, complaint", [
    ('action "a" {\n command = "echo"\n args = ["b"]\n }', None),
    ('action "a" {}', 'action "a" has no command'),
    ('action "a b" { command = "id" }', "action name"),
    ('action "a" { command = "id" }\n' * 2, 'two actions are named "a"')])
def test_a_job_file_defines_actions(cluster, blocks, complaint):
    name = unique("job")
    result = cluster.orch.run("job", "run", "-detach", "-", input=JOB_FILE % (name, blocks))
    if complaint:
        assert result.returncode == 1 and complaint in result.stderr
        return
    assert (result.returncode, result.stderr) == (0, "")
    action, = cluster.api.get(f"/v1/job/{name}/actions")
    assert (action["Name"], action["Command"], action["Args"]) == ("a", "echo", ["b"])
    cluster.api.delete(f"/v1/job/{name}", purge="true")
