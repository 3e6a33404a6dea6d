"""The caller's status is the command's, and 255 is kept for orch's own failures."""

import contextlib
import os
import signal
import uuid

import pytest

from harness import TIMEOUT, JsonExec, Port, job
from harness.drivers import HostView
from harness.execs import command, read_line, read_pids, script, wait_for_end

pytestmark = pytest.mark.each_backend


@pytest.mark.parametrize("code", [0, 1, 42, 255])
@pytest.mark.usefixtures("driver")
def test_the_exit_code_is_passed_on_without_comment(cli, alloc, code):
    result = cli.run(*script(alloc, f"exit {code}"))
    assert (result.returncode, result.stdout, result.stderr) == (code, "", "")


@pytest.mark.parametrize("name", ["TERM", "KILL", "PIPE"])
@pytest.mark.usefixtures("driver")
def test_death_by_a_signal_gives_128_and_its_number(cli, alloc, name):
    result = cli.run(*script(alloc, f"kill -{name} $$"))
    assert result.returncode == 128 + signal.Signals[f"SIG{name}"]


@pytest.mark.parametrize("program, status", [
    pytest.param("no-such-program", 127, marks=pytest.mark.promise),
    ("/no/such/program", 127),
    ("/etc/passwd", 126),
    ("/etc", 126),
])
@pytest.mark.usefixtures("driver")
def test_a_command_that_cannot_start_is_named_and_harms_nothing(
        cluster, cli, alloc, program, status):
    result = cli.run(*command(alloc, program))
    assert (result.returncode, result.stdout) == (status, "")
    assert program in result.stderr
    state = cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["main"]
    assert (state["State"], state["Restarts"]) == ("running", 0)
    assert cli.output(*command(alloc, "echo", "well")) == "well\n"


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_a_missing_command_is_named_on_a_terminal_too(cli, alloc):
    with cli.terminal(*command(alloc, "no-such-program")) as terminal:
        assert terminal.wait() == 127
        assert b"no-such-program" in terminal.output


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_the_exit_is_reported_while_stdin_is_open(cli, alloc):
    with cli.spawn(*script(alloc, "exit 3")) as caller:
        assert caller.wait(TIMEOUT) == 3


@pytest.mark.parametrize("tty", ["false", "true"])
@pytest.mark.parametrize("child", ["sleep 600", "while echo noise; do sleep 0.05; done"])
@pytest.mark.usefixtures("driver")
@pytest.mark.full
def test_a_background_child_that_holds_stdout_does_not_hold_the_exit(cluster, alloc, child, tty):
    text = f"trap '' HUP; ({child}) & echo last words; exit 3"
    result = cluster.orch.run(*script(alloc, text, flags=[f"-t={tty}"]))
    assert result.returncode == 3
    assert "last words" in result.stdout


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_a_background_child_does_not_hold_the_exit_in_nomads_dialect(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", "sleep 600 & echo hi; exit 3"]) as caller:
        assert (caller.wait(), caller.stdout) == (3, b"hi\n")


def assert_own_failure(result, cause):
    assert (result.returncode, result.stdout) == (255, "")
    assert cause in result.stderr


def test_an_unreachable_server_gives_255_and_its_address(cluster, alloc):
    with contextlib.closing(Port()) as port:
        result = cluster.orch.run(*command(alloc, flags=[f"-address=http://{port.address}"]))
    assert_own_failure(result, port.address)


@pytest.mark.orch_only("the shared gateway has no TLS")
def test_an_untrusted_server_gives_255(cluster, alloc):
    result = cluster.orch.run(*command(alloc, "true"), env={"ORCH_CACERT": None})
    assert_own_failure(result, "certificate")


def test_an_unknown_allocation_gives_255_and_its_id(cluster):
    missing = {"ID": str(uuid.uuid4())}
    assert_own_failure(cluster.orch.run(*command(missing, "true")), missing["ID"])


@pytest.mark.parametrize("flags, cause", [
    (["-task", "absent"], "absent"),
    (["-region", "atlantis"], "No path to region"),
    (["-no-such-flag"], "no-such-flag"),
    (["-env", "NO_VALUE"], "NO_VALUE"),
    (["-e", "long"], "-e"),
])
def test_a_bad_flag_gives_255_and_the_cause(cluster, alloc, flags, cause):
    assert_own_failure(cluster.orch.run(*command(alloc, "true", flags=flags)), cause)


def test_a_finished_allocation_gives_255(cluster, backend):
    batch = job(backend.task(command=["true"]), Type="batch")
    cluster.submit(batch)
    finished, = cluster.wait_for_allocs(batch, status="complete")
    result = cluster.orch.run(*command(finished, "true"))
    assert result.returncode == 255
    assert "not running" in result.stderr or "complete" in result.stderr


def assert_ends_the_command_and_fails(new_backend, service, victim, ending):
    cluster = new_backend('sessions { resume_grace = "1s" }')
    alloc = cluster.run_job(service)
    text = "sleep 600 & echo $$ $!; wait"
    with (cluster.orch.spawn(*script(alloc, text)) as caller,
          JsonExec(cluster.api, alloc["ID"], ["sh", "-c", text]) as json_caller):
        json_caller.expect(b"\n")
        pids = HostView(alloc).pids(*read_pids(caller.stdout), *json_caller.stdout.split())
        getattr(getattr(cluster, victim), ending)()

        assert caller.wait(TIMEOUT) == 255
        assert caller.stderr.read()
        assert json_caller.wait() is None
        assert json_caller.close_code != 1000
        wait_for_end(*pids)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_the_end_of_a_server_ends_the_command_and_never_looks_like_success(
        new_backend, backend, ending):
    assert_ends_the_command_and_fails(new_backend, backend.job(), "server", ending)


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.orch_only("it stops the node, which all tests share in Nomad")
def test_the_end_of_a_node_ends_the_command_and_never_looks_like_success(
        new_backend, driver, ending):
    assert_ends_the_command_and_fails(new_backend, driver.job(), "node", ending)


def test_a_full_disk_under_stdout_does_not_look_like_success(cluster, alloc):
    with open("/dev/full", "wb") as full:
        result = cluster.orch.run(*command(alloc, "echo", "lost"), stdout=full)
    assert_own_failure(result, "space")


def test_the_cli_leaves_its_pipes_blocking_for_the_next_program(cluster, alloc):
    reader, writer = os.pipe()
    with open(reader, "rb") as source, open(writer, "wb") as sink:
        cluster.orch.output(*command(alloc, "echo", "hi"), stdout=sink)
        assert read_line(source) == "hi"
        cluster.orch.output(*command(alloc, "true"), stdin=source)
        assert os.get_blocking(reader) and os.get_blocking(writer)
