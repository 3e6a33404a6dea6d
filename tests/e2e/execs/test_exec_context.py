"""The command runs as its task does, with exactly the arguments given."""

import os
import pwd

import pytest

from harness import JsonExec
from harness.drivers import parse_status
from harness.execs import command, script

pytestmark = [pytest.mark.each_backend, pytest.mark.usefixtures("driver")]

AWKWARD_ARGUMENTS = [
    "", " ", "two words", "it's", '"quoted"', "back\\slash", "line\nbreak", "$HOME", "*", "a&b=c+d",
    "%41", "${NOMAD_TASK_NAME}", "-t", "--", "héllo ☃ 🐚", "",
]


def test_arguments_arrive_exactly(cli, alloc):
    output = cli.output(*command(alloc, "printf", r"%s\0", *AWKWARD_ARGUMENTS))
    assert output.split("\0")[:-1] == AWKWARD_ARGUMENTS


def test_arguments_and_variables_need_not_be_utf8(cluster, alloc):
    odd = bytes(range(1, 256))
    args = command(
        alloc, "sh", "-c", 'printf %s "$0$ODD"', odd, flags=["-env", b"ODD=" + odd])
    assert cluster.orch.output(*args, text=False) == odd * 2


def test_a_long_command_line_arrives_whole(cluster, alloc):
    words = [letter * 100_000 for letter in "abcd"]
    assert cluster.orch.output(*command(alloc, "echo", *words)).split() == words


def test_a_command_line_past_the_limit_is_refused(cluster, alloc):
    result = cluster.orch.run(*command(alloc, "echo", *["x" * 100_000] * 6))
    assert (result.returncode, result.stdout) == (255, "")
    assert "command and environment are over 524288 bytes" in result.stderr


def test_the_command_has_the_tasks_environment_and_directory(cluster, cli, driver):
    describe = "pwd; env | sort"
    seen = "$NOMAD_ALLOC_DIR/seen"
    main = f"({describe}) >{seen}.new; mv {seen}.new {seen}; exec sleep 600"
    alloc = cluster.run_job(driver.job(command=["sh", "-c", main], Env={"COLOUR": "blue"}))
    own = cli.output(*script(alloc, f"until [ -e {seen} ]; do sleep 0.02; done; cat {seen}"))
    output = cli.output(*script(alloc, f"({describe})"))
    assert output == own
    assert {"COLOUR=blue", f"NOMAD_ALLOC_ID={alloc['ID']}"} <= set(output.splitlines())


def test_the_command_is_looked_up_on_the_tasks_path(cluster, cli, driver):
    alloc = cluster.run_job(driver.job(Env={"PATH": "${NOMAD_ALLOC_DIR}:/usr/bin:/bin"}))
    install = 'cd "$NOMAD_ALLOC_DIR" && cat >tool && chmod +x tool'
    cli.output(*script(alloc, install), input="#!/bin/sh\necho found\n")
    assert cli.output(*command(alloc, "tool")) == "found\n"


@pytest.mark.root
@pytest.mark.orch_only("Nomad's drivers each choose other groups; test_shim.py compares those")
def test_the_command_has_the_tasks_user_and_groups(cluster, cli, driver):
    user = pwd.getpwnam("nobody")
    alloc = cluster.run_job(driver.job(User="nobody"))
    status = cli.output(*command(alloc, "cat", "/proc/self/status"))
    fields = parse_status(status)
    assert set(map(int, fields["Uid"])) == {user.pw_uid}
    assert set(map(int, fields["Gid"])) == {user.pw_gid}
    assert set(map(int, fields["Groups"])) == set(os.getgrouplist("nobody", user.pw_gid))
    assert int(fields["CapEff"][0], 16) == 0


@pytest.mark.root
@pytest.mark.parametrize("tty", ["false", "true"])
def test_another_user_can_write_to_its_directory_and_reopen_its_stdout(cluster, driver, tty):
    alloc = cluster.run_job(driver.job(User="nobody"))
    text = 'touch "$NOMAD_TASK_DIR/file" && echo written >/dev/stdout'
    assert "written" in cluster.orch.output(*script(alloc, text, flags=[f"-t={tty}"]))


@pytest.mark.parametrize("tty", ["false", "true"])
def test_the_command_inherits_nothing_of_the_agents(new_backend, driver, tty):
    with open(os.devnull) as inherited:
        cluster = new_backend(
            env={"AGENT_SECRET": "hunter2"},
            launch={"pass_fds": [inherited.fileno()], "restore_signals": False})
    alloc = cluster.run_job(driver.job())

    def run(*argv):
        return cluster.orch.output(*command(alloc, *argv, flags=[f"-t={tty}"]))

    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", "echo up; cat"], tty=tty) as neighbour:
        neighbour.expect(b"up")
        assert run("ls", "/proc/self/fd").split() == ["0", "1", "2", "3"]  # 3 is the listing
    assert "hunter2" not in run("env")
    masks = run("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


def test_the_callers_variables_stay_with_the_caller(cluster, cli, alloc):
    output = cli.output(*command(alloc, "env"), env={"CALLER_SECRET": "hunter2"})
    assert "hunter2" not in output
    assert cluster.management_token not in output


@pytest.mark.promise
def test_env_adds_and_overrides_variables_for_one_command(cluster, alloc):
    flags = ["-env", "A=x=y z", "-env=EMPTY=", "-env", "NOMAD_TASK_NAME=other"]
    lines = cluster.orch.output(*command(alloc, "env", flags=flags)).splitlines()
    assert {"A=x=y z", "EMPTY=", "NOMAD_TASK_NAME=other"} <= set(lines)
    assert "NOMAD_TASK_NAME=main" not in lines
    assert cluster.orch.output(*script(alloc, "echo $A$NOMAD_TASK_NAME")) == "main\n"


@pytest.mark.promise
def test_workdir_is_absolute_or_relative_to_the_tasks(cluster, alloc):
    def directory(*flags):
        return cluster.orch.output(*command(alloc, "pwd", flags=flags)).strip()

    assert directory("-workdir", "/usr") == "/usr"
    assert directory("-workdir", "local") == f"{directory().rstrip('/')}/local"


def test_a_missing_workdir_is_named_and_nothing_runs(cluster, alloc):
    result = cluster.orch.run(*command(alloc, "echo", "ran", flags=["-workdir", "/no/such/dir"]))
    assert result.returncode != 0
    assert result.stdout == ""
    assert "/no/such/dir" in result.stderr


def test_i_false_gives_the_command_no_input(cli, alloc):
    assert cli.output(*command(alloc, "cat", flags=["-i=false"]), input="unsent") == ""


def test_no_command_on_a_pipe_gives_a_shell_that_reads_it(cluster, alloc):
    result = cluster.orch.run(*command(alloc), input="echo $((6 * 7)); exit 5\n")
    assert (result.returncode, result.stdout) == (5, "42\n")
