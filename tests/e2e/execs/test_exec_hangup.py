"""No process is left behind, however an exec ends."""

import signal

import pytest

from harness import TIMEOUT, JsonExec, is_alive, wait_until
from harness.drivers import HostView
from harness.execs import read_line, read_pids, script, wait_for_end, write_until_stalled

pytestmark = [pytest.mark.each_backend, pytest.mark.usefixtures("driver")]

FAMILY = "sleep 600 & echo $$ $!; wait"


@pytest.mark.promise
def test_a_vanished_caller_hangs_up_the_command_and_its_children(cli, graceless, alloc, host):
    inside, outside = host.share_folder()

    def note_hangup(name):
        return f"trap 'touch {inside}/{name}; exit' HUP; sleep 600 &"

    text = f"{note_hangup('parent')} ({note_hangup('child')} echo $$ $!; wait) & wait"
    with cli.spawn(*script(alloc, text, graceless)) as caller:
        pids = host.pids(*read_pids(caller.stdout))
    wait_for_end(*pids)
    wait_until(lambda: len(list(outside.iterdir())) == 2, "both shells to see SIGHUP")


def test_what_ignores_the_hangup_has_time_to_finish_and_is_then_killed(
        cli, graceless, alloc, host):
    inside, outside = host.share_folder()
    text = f"""
        (trap '' HUP; echo ready; exec sleep 600) &
        trap 'sleep 0.5; touch {inside}/finished' HUP
        read go; echo $$ $!
        while :; do wait; done"""
    with cli.spawn(*script(alloc, text, graceless)) as caller:
        read_line(caller.stdout)
        caller.stdin.write(b"go\n")
        pids = host.pids(*read_pids(caller.stdout))
    wait_for_end(*pids)
    assert (outside / "finished").exists()


def test_a_caller_that_vanishes_behind_its_unread_input_is_noticed(cli, graceless, alloc, host):
    with cli.spawn(*script(alloc, FAMILY, graceless)) as caller:
        pids = host.pids(*read_pids(caller.stdout))
        write_until_stalled(caller.stdin)
    wait_for_end(*pids)


def test_a_closed_terminal_ends_jobs_in_other_process_groups(cli, graceless, alloc, host):
    with cli.terminal(*script(alloc, f"set -m; {FAMILY}", graceless)) as terminal:
        pids = host.pids(*terminal.expect(r"(\d+) (\d+)\r").groups())
    wait_for_end(*pids)


def test_a_close_frame_hangs_up_the_command(cluster, alloc, host):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", FAMILY]) as caller:
        caller.expect(b"\n")
        pids = host.pids(*caller.stdout.split())
        caller.socket.send_close()
        wait_for_end(*pids)


def test_children_are_hung_up_after_a_normal_exit(cli, alloc, host):
    host.wait_for_end(cli.output(*script(alloc, "sleep 600 >/dev/null 2>&1 & echo $!")))


@pytest.mark.orch_only("Nomad kills the shim with the task, so no status comes; see test_shim.py")
def test_stopping_the_task_ends_its_execs(cluster, cli, driver):
    service = driver.job()
    alloc = cluster.run_job(service)
    host = HostView(alloc)
    with cli.spawn(*script(alloc, FAMILY)) as caller:
        pids = host.pids(*read_pids(caller.stdout))
        cluster.stop_job(service)
        assert caller.wait(TIMEOUT) == 128 + signal.SIGHUP
        wait_for_end(*pids)


def test_a_process_that_left_the_session_stays_until_the_task_ends(
        cluster, cli, graceless, driver):
    service = driver.job()
    alloc = cluster.run_job(service)
    host = HostView(alloc)
    text = """
        setsid sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' &
        read go; trap '' HUP; echo $$; exec sleep 600"""
    with cli.spawn(*script(alloc, text, graceless)) as caller:
        daemon, = host.pids(*read_pids(caller.stdout))
        caller.stdin.write(b"go\n")
        stubborn, = host.pids(*read_pids(caller.stdout))
    wait_for_end(stubborn)  # so both the hang-up and the kill have happened
    assert is_alive(daemon)
    cluster.stop_job(service)
    wait_for_end(daemon)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_the_cli_passes_on_a_signal(cluster, alloc, name):
    text = f"trap 'echo caught; exit 9' {name}; echo ready; while :; do sleep 0.05; done"
    with cluster.orch.spawn(*script(alloc, text)) as caller:
        read_line(caller.stdout)
        caller.send_signal(signal.Signals[f"SIG{name}"])
        assert read_line(caller.stdout) == "caught"
        assert caller.wait(TIMEOUT) == 9


@pytest.mark.promise
def test_a_signal_overtakes_stalled_input(cluster, alloc):
    with cluster.orch.spawn(*script(alloc, "echo ready; exec sleep 600")) as caller:
        read_line(caller.stdout)
        write_until_stalled(caller.stdin)
        caller.terminate()
        assert caller.wait(TIMEOUT) == 128 + signal.SIGTERM


def test_the_cli_ends_the_command_when_its_stdout_closes(cluster, alloc, host):
    with cluster.orch.spawn(*script(alloc, "echo $$; exec yes")) as caller:
        pids = host.pids(*read_pids(caller.stdout))
        caller.stdout.close()
        assert caller.wait(TIMEOUT) == 128 + signal.SIGPIPE
        assert caller.stderr.read() == b""
        wait_for_end(*pids)
