"""How a node starts, restarts, stops and recovers its tasks."""

import signal

import pytest

from harness import group, is_alive, job, task, wait_until
from harness.execs import command, script, wait_for_end

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


def shell(text, **fields):
    return task(command=["sh", "-c", text], **fields)


def run_to_end(cluster, main, status):
    """Returns the task's last state."""
    submitted = job(main, Type="batch")
    cluster.submit(submitted)
    alloc, = cluster.wait_for_allocs(submitted, status=status)
    return alloc["TaskStates"]["main"]


def event(state, kind):
    return [each for each in state["Events"] if each["Type"] == kind][-1]


def read_when_written(path):
    wait_until(lambda: path.exists() and path.read_text().endswith("\n"), f"a line in {path}")
    return path.read_text()


def log_of(cluster, alloc, name):
    return read_when_written(cluster.node.data_dir / "alloc" / alloc["ID"] / "alloc/logs" / name)


def test_a_batch_task_that_succeeds_is_complete(cluster):
    state = run_to_end(cluster, shell("true"), "complete")
    assert (state["State"], state["Failed"], state["Restarts"]) == ("dead", False, 0)
    assert [each["Type"] for each in state["Events"]] == ["Received", "Started", "Terminated"]


def test_a_failing_task_is_restarted_by_its_policy(cluster, tmp_path):
    policy = {"Attempts": 2, "Delay": 10_000_000, "Mode": "fail"}
    main = shell(f"echo run >>{tmp_path}/runs; exit 7", RestartPolicy=policy)
    state = run_to_end(cluster, main, "failed")
    assert (state["Restarts"], event(state, "Terminated")["ExitCode"]) == (2, 7)
    assert (tmp_path / "runs").read_text() == "run\n" * 3


def test_a_missing_program_is_named_in_an_event(cluster):
    state = run_to_end(cluster, task(command=["no-such-program"]), "failed")
    assert "no-such-program" in event(state, "Driver Failure")["DisplayMessage"]


def test_a_task_has_nomads_variables_and_its_references_replaced(cluster):
    main = shell("echo ${WHERE}; echo oops >&2; exec sleep 600", Meta={"tier": "task"},
                 Env={"WHERE": "${node.unique.name}/${attr.kernel.name}/${NOMAD_ALLOC_INDEX}"})
    service = job(TaskGroups=[group(main)], Meta={"tier": "job", "owner": "ops"})
    alloc = cluster.run_job(service)
    assert log_of(cluster, alloc, "main.stdout.0") == f"{cluster.node.name}/linux/0\n"
    assert log_of(cluster, alloc, "main.stderr.0") == "oops\n"

    folder = cluster.node.data_dir / "alloc" / alloc["ID"]
    lines = cluster.orch.output(*command(alloc, "env")).splitlines()
    assert set(lines) >= {f"NOMAD_{line}" for line in [
        f"ALLOC_ID={alloc['ID']}", f"ALLOC_NAME={alloc['Name']}", f"ALLOC_DIR={folder}/alloc",
        f"TASK_DIR={folder}/main/local", f"SECRETS_DIR={folder}/main/secrets", "TASK_NAME=main",
        "GROUP_NAME=group", f"JOB_ID={service['ID']}", f"JOB_NAME={service['Name']}",
        "NAMESPACE=default", "REGION=global", "DC=dc1", "META_tier=task", "META_OWNER=ops",
    ]}


def test_tasks_of_a_group_share_the_allocations_folder(cluster):
    alloc = cluster.run_job(job(task("one"), task("two")))
    cluster.orch.output(*script(alloc, "echo hi >$NOMAD_ALLOC_DIR/data/f", flags=["-task=one"]))
    reader = script(alloc, "cat $NOMAD_ALLOC_DIR/data/f", flags=["-task=two"])
    assert cluster.orch.output(*reader) == "hi\n"


def test_a_stopped_task_gets_its_kill_signal_and_leaves_no_process(cluster):
    text = "trap 'echo bye >&2; exit' USR1; setsid sleep 600 & echo $$ $!; wait"
    service = job(shell(text, KillSignal="SIGUSR1"))
    alloc = cluster.run_job(service)
    pids = map(int, log_of(cluster, alloc, "main.stdout.0").split())
    cluster.stop_job(service)
    cluster.wait_for_allocs(service, status="complete")
    assert not any(map(is_alive, pids))
    assert log_of(cluster, alloc, "main.stderr.0") == "bye\n"


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_task_outlives_its_agent_and_is_taken_up_again(new_cluster, ending):
    cluster = new_cluster().start()
    service = job(shell("echo $$; exec sleep 600"))
    alloc = cluster.run_job(service)
    pid = int(log_of(cluster, alloc, "main.stdout.0"))
    getattr(cluster.node, ending)()
    cluster.node.start()

    wait_until(lambda: cluster.orch.run(*command(alloc, "true")).returncode == 0, "an exec")
    assert is_alive(pid)
    assert [node["ID"] for node in cluster.api.get("/v1/nodes")] == [alloc["NodeID"]]
    cluster.stop_job(service)
    stopped, = cluster.wait_for_allocs(service, status="complete")
    assert event(stopped["TaskStates"]["main"], "Terminated")["Signal"] == signal.SIGINT
    assert not is_alive(pid)


def test_an_exit_and_output_while_the_agent_is_away_are_kept(new_cluster, tmp_path):
    cluster = new_cluster().start()
    text = f"echo $PPID >&2; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo bye; exit 7"
    batch = job(shell(text, RestartPolicy=NO_RESTARTS), Type="batch")
    alloc = cluster.run_job(batch)
    supervisor = int(log_of(cluster, alloc, "main.stderr.0"))
    cluster.node.kill()
    (tmp_path / "go").touch()
    wait_for_end(supervisor)
    cluster.node.start()

    failed, = cluster.wait_for_allocs(batch, status="failed")
    assert event(failed["TaskStates"]["main"], "Terminated")["ExitCode"] == 7
    assert log_of(cluster, alloc, "main.stdout.0") == "bye\n"
