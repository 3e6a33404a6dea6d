"""No process is left behind, however an exec ends."""

import signal

import pytest

from harness import TIMEOUT, JsonExec, is_alive, job, wait_until
from harness.execs import read_line, read_pids, script, wait_for_end, write_until_stalled

FAMILY = "sleep 600 & echo $$ $!; wait"


def test_a_vanished_caller_hangs_up_the_command_and_its_children(cli, graceless, alloc, tmp_path):
    def note_hangup(name):
        return f"trap 'touch {tmp_path}/{name}; exit' HUP; sleep 600 &"

    text = f"{note_hangup('parent')} ({note_hangup('child')} echo $$ $!; wait) & wait"
    with cli.spawn(*script(alloc, text, graceless)) as caller:
        pids = read_pids(caller.stdout)
    wait_for_end(*pids)
    wait_until(lambda: len(list(tmp_path.iterdir())) == 2, "both shells to see SIGHUP")


def test_what_ignores_the_hangup_has_time_to_finish_and_is_then_killed(
        cli, graceless, alloc, tmp_path):
    text = f"""
        (trap '' HUP; echo ready; exec sleep 600) &
        trap 'sleep 0.5; touch {tmp_path}/finished' HUP
        read go; echo $$ $!
        while :; do wait; done"""
    with cli.spawn(*script(alloc, text, graceless)) as caller:
        read_line(caller.stdout)
        caller.stdin.write(b"go\n")
        pids = read_pids(caller.stdout)
    wait_for_end(*pids)
    assert (tmp_path / "finished").exists()


def test_a_caller_that_vanishes_behind_its_unread_input_is_noticed(cli, graceless, alloc):
    with cli.spawn(*script(alloc, FAMILY, graceless)) as caller:
        pids = read_pids(caller.stdout)
        write_until_stalled(caller.stdin)
    wait_for_end(*pids)


def test_a_closed_terminal_ends_jobs_in_other_process_groups(cli, graceless, alloc):
    with cli.terminal(*script(alloc, f"set -m; {FAMILY}", graceless)) as terminal:
        pids = map(int, terminal.expect(r"(\d+) (\d+)\r").groups())
    wait_for_end(*pids)


def test_a_close_frame_hangs_up_the_command(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", FAMILY]) as caller:
        caller.expect(b"\n")
        caller.socket.send_close()
        wait_for_end(*map(int, caller.stdout.split()))


def test_children_are_hung_up_after_a_normal_exit(cli, alloc):
    wait_for_end(int(cli.output(*script(alloc, "sleep 600 >/dev/null 2>&1 & echo $!"))))


def test_stopping_the_task_ends_its_execs(cluster, cli):
    service = job()
    with cli.spawn(*script(cluster.run_job(service), FAMILY)) as caller:
        pids = read_pids(caller.stdout)
        cluster.stop_job(service)
        assert caller.wait(TIMEOUT) == 128 + signal.SIGHUP
        wait_for_end(*pids)


def test_a_process_that_left_the_session_stays_until_the_task_ends(cluster, cli, graceless):
    service = job()
    text = """
        setsid sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' &
        read go; trap '' HUP; echo $$; exec sleep 600"""
    with cli.spawn(*script(cluster.run_job(service), text, graceless)) as caller:
        daemon, = read_pids(caller.stdout)
        caller.stdin.write(b"go\n")
        stubborn, = read_pids(caller.stdout)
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


def test_a_signal_overtakes_stalled_input(cluster, alloc):
    with cluster.orch.spawn(*script(alloc, "echo ready; exec sleep 600")) as caller:
        read_line(caller.stdout)
        write_until_stalled(caller.stdin)
        caller.terminate()
        assert caller.wait(TIMEOUT) == 128 + signal.SIGTERM


def test_the_cli_ends_the_command_when_its_stdout_closes(cluster, alloc):
    with cluster.orch.spawn(*script(alloc, "echo $$; exec yes")) as caller:
        pids = read_pids(caller.stdout)
        caller.stdout.close()
        assert caller.wait(TIMEOUT) == 128 + signal.SIGPIPE
        assert caller.stderr.read() == b""
        wait_for_end(*pids)
