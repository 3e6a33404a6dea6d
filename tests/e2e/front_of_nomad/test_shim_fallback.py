"""Where no shim runs, an exec goes on as a plain one, and says what that does not guarantee."""

import os

import pytest

from harness import TIMEOUT, JsonExec, is_alive
from harness.drivers import CONFINED_DOCKER, DOCKER, EXEC, NO_SHELL_DOCKER, NO_TAR_DOCKER, RAW_EXEC
from harness.execs import command, read_line, session_of

from .shims import Task

pytestmark = pytest.mark.in_nomad(DOCKER)

OPT_OUT = {"orch_shim": "false"}


def no_shell(cluster):
    return Task(cluster, NO_SHELL_DOCKER.job())


def no_writable_place(cluster):
    task = Task(cluster, CONFINED_DOCKER.job())
    for folder in "/local", "/alloc", "/alloc/tmp", "/alloc/data", "/alloc/logs":
        task.path(folder).chmod(0o755)
        os.chown(task.path(folder), 0, 0)
    return task


def another_processor(cluster):
    """BusyBox's shell would run its own uname."""
    task = Task(cluster, NO_TAR_DOCKER.job())
    uname = task.path("/bin/uname")
    uname.unlink()
    uname.write_text("#!/bin/sh\necho s390x\n")
    uname.chmod(0o755)
    return task


def opted_out(cluster):
    return Task(cluster, {**DOCKER.job(), "Meta": OPT_OUT})


OBSTACLES = {no_shell: "shell", no_writable_place: "writ", another_processor: "s390x",
             opted_out: "orch_shim"}


@pytest.mark.parametrize("obstacle", [
    pytest.param(no_shell, marks=pytest.mark.promise), no_writable_place, another_processor,
    opted_out])
def test_the_command_runs_once_and_the_caller_and_the_record_are_told(cluster, obstacle):
    task = obstacle(cluster)
    result = cluster.orch.run(*command(task.alloc, "cat"), input="hi\n")
    assert (result.returncode, result.stdout) == (0, "hi\n")
    session = session_of(cluster.api, task.alloc, "ended")
    assert (session["Shim"], OBSTACLES[obstacle] in session["Caveat"]) == (False, True), session
    assert result.stderr == f"orch: warning: {session['Caveat']}\n"
    assert sum('"cat"' in line for line in task.nomads_execs()) == 1
    with cluster.orch.terminal(*command(task.alloc, "cat")) as terminal:
        terminal.expect("orch: warning: ")
        terminal.type("\x04")
        assert terminal.wait() == 0
    with JsonExec(cluster.api, task.alloc["ID"], ["cat"]) as caller:
        caller.write(b"hi")
        caller.close_stdin()
        assert (caller.wait(), caller.stdout) == (0, b"hi")
        assert session["Caveat"].encode() in caller.stderr
    assert not list(task.path("/secrets").glob("*orch*"))


@pytest.mark.parametrize("obstacle", [no_shell, pytest.param(opted_out, marks=pytest.mark.quick)])
def test_required_refuses_and_names_the_cause(cluster, gateway_with, obstacle):
    task, strict = obstacle(cluster), gateway_with('shim = "required"')
    result = strict.orch.run(*command(task.alloc, "echo", "ran"))
    assert (result.returncode, result.stdout) == (255, "")
    assert OBSTACLES[obstacle] in result.stderr and "required" in result.stderr
    assert not any('"echo"' in line for line in task.nomads_execs())


def test_required_changes_nothing_where_a_shim_runs(cluster, gateway_with):
    alloc = cluster.run_job(DOCKER.job())
    result = gateway_with('shim = "required"').orch.run(*command(alloc, "echo", "ran"))
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")


@pytest.mark.in_nomad(RAW_EXEC)
@pytest.mark.parametrize("who", ["gateway", "job", "group", "task"])
def test_who_opts_out_gets_no_program_in_the_task(cluster, gateway_with, backend, who):
    job = backend.job()
    group = job["TaskGroups"][0]
    {"gateway": {}, "job": job, "group": group, "task": group["Tasks"][0]}[who]["Meta"] = OPT_OUT
    task = Task(cluster, job)
    folder = task.path(task.variables["NOMAD_ALLOC_DIR"]).parent
    before = set(folder.rglob("*"))
    gateway = gateway_with("shim = false") if who == "gateway" else cluster
    result = gateway.orch.run(*command(task.alloc, "echo", "hi"))
    assert (result.returncode, result.stdout) == (0, "hi\n")
    caveat = session_of(gateway.api, task.alloc, "ended")["Caveat"]
    assert "shim = false" in caveat
    assert result.stderr == ("" if who == "gateway" else f"orch: warning: {caveat}\n")
    assert (len(task.nomads_execs()), set(folder.rglob("*"))) == (1, before)


@pytest.mark.in_nomad(EXEC)
@pytest.mark.promise
def test_an_exec_task_with_no_shell_is_not_wedged(cluster):
    """After one command that this driver cannot find, all its execs hang."""
    task = Task(cluster, EXEC.job())
    task.path("/bin/sh").unlink()
    for _ in range(2):
        result = cluster.orch.run(*command(task.alloc, "echo", "hi"))
        assert (result.returncode, result.stdout) == (0, "hi\n")
        assert "shell" in result.stderr
    assert cluster.behind.nomad.output(*command(task.alloc, "echo", "hi")) == "hi\n"


@pytest.mark.quick
def test_a_kill_says_that_the_command_may_run_on(cluster):
    task = opted_out(cluster)
    with task.spawn("echo $$; exec sleep 600") as caller:
        pid, = task.pids(read_line(caller.stdout))
        said = cluster.orch.output("session", "kill", session_of(cluster.api, task.alloc)["ID"])
        assert caller.wait(TIMEOUT) == 255
    assert "may run on" in said and is_alive(pid)
