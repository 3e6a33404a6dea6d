"""A task's supervisor that is stopped, is killed or has a full disk, and the task's own folders."""

import concurrent.futures
import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import TIMEOUT, job, task, wait_until
from harness.drivers import EXEC, RAW_EXEC
from harness.execs import command, read_line, read_pids, script, wait_for_end
from harness.processes import is_alive

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


def shell(text, driver=RAW_EXEC, name="main", **fields):
    return driver.task(name, ("sh", "-c", text), RestartPolicy=NO_RESTARTS, **fields)


def helper_of(alloc, name="supervise"):
    found, = (each for each in psutil.process_iter(["name", "cwd"])
              if each.info["name"] == name and f"allocs/{alloc['ID']}" in (each.info["cwd"] or ""))
    return found


def events(cluster, alloc):
    return cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["main"]["Events"]


def mounts_of(alloc):
    return [line for line in Path("/proc/mounts").read_text().splitlines() if alloc["ID"] in line]


@contextlib.contextmanager
def stopped_supervisor(alloc):
    supervisor = helper_of(alloc)
    supervisor.suspend()
    try:
        yield
    finally:
        supervisor.resume()


@pytest.mark.full
def test_every_call_to_a_stopped_supervisor_fails_and_none_acts_later(cluster, tmp_path):
    alloc = cluster.run_job(job(shell("exec sleep 3600")))
    route = f"/v1/client/allocation/{alloc['ID']}"
    with stopped_supervisor(alloc), concurrent.futures.ThreadPoolExecutor(2) as pool:
        signalled = pool.submit(cluster.api.request, "POST", f"{route}/signal", {"Signal": "KILL"})
        measured = pool.submit(cluster.api.request, "GET", f"{route}/stats")
        late = cluster.orch.run(*command(alloc, "touch", str(tmp_path / "ran")))
        assert (late.returncode, "was not started" in late.stderr) == (255, True)
        assert (signalled.result().status, measured.result().status) == (504, 503)
    assert cluster.orch.output(*command(alloc, "echo", "back")) == "back\n"
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["-t"]], ids=["pipes", "terminal"])
def test_an_exec_that_ends_while_its_supervisor_is_stopped_fails(cluster, flags):
    alloc = cluster.run_job(job())
    with cluster.orch.spawn(*script(alloc, "echo; read x", flags)) as caller:
        read_line(caller.stdout)
        with stopped_supervisor(alloc):
            _, complaint = caller.communicate(b"\n", TIMEOUT)
    assert (caller.returncode, b"exit status is unknown" in complaint) == (255, True)


def test_a_task_whose_supervisor_is_stopped_still_stops_by_its_kill_signal(cluster):
    submitted = job(shell("kill -STOP $PPID; exec sleep 3600", KillSignal="SIGUSR1"))
    alloc = cluster.run_job(submitted)
    helper_of(alloc).suspend()
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="complete")
    ended, = (each for each in events(cluster, alloc) if each["Type"] == "Terminated")
    assert ended["Signal"] == signal.SIGUSR1


@pytest.mark.full
def test_a_supervisor_that_does_not_stop_its_task_is_killed(cluster):
    stubborn = "trap '' INT HUP; while :; do kill -STOP $PPID; done"
    submitted = job(shell(stubborn, KillTimeout=10**9))
    processes = helper_of(cluster.run_job(submitted), "guard").children(recursive=True)
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="complete")
    assert not any(is_alive(each.pid) for each in processes)


def test_a_killed_supervisor_leaves_no_process_of_the_task_or_its_execs(cluster, alloc):
    family = "trap '' HUP; sleep 600 & a=$!; b=$(setsid sleep 600 >&- & echo $!); echo $a $b; wait"
    submitted = job(shell(family))
    doomed = cluster.run_job(submitted)
    pids = wait_until(lambda: cluster.orch.output("alloc", "logs", doomed["ID"])).split()
    with cluster.orch.spawn(*script(doomed, family)) as caller:
        pids = [*map(int, pids), *read_pids(caller.stdout), helper_of(doomed, "guard").pid]
        assert len(pids) == 5 and all(map(is_alive, pids))
        helper_of(doomed).kill()
        cluster.wait_for_allocs(submitted, status="failed")
        assert not any(map(is_alive, pids[:-1]))
        assert caller.wait(TIMEOUT) == 255
    wait_for_end(pids[-1])
    assert cluster.orch.output(*command(alloc, "echo", "untouched")) == "untouched\n"


@pytest.mark.root
def test_a_task_that_ends_on_a_full_disk_runs_once_and_its_log_marks_gaps(new_cluster, tmp_path):
    cluster = new_cluster()
    disk = cluster.directory / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", disk], check=True)
    cluster.start(node_settings=f'data_dir = "{disk}/data"')
    steps = tmp_path / "steps"
    os.mkfifo(steps)
    text = f"echo paid >>{tmp_path}/ledger; echo first; exec sh <>{steps}"
    batch = job(task(command=("sh", "-c", text)), Type="batch")
    alloc = cluster.run_job(batch)
    log = disk / f"data/alloc/{alloc['ID']}/alloc/logs/main.stdout.0"
    supervisor = helper_of(alloc)
    cluster.node.stop()

    def fill():
        with (disk / "filler").open("wb", buffering=0) as file, pytest.raises(OSError):
            while True:
                file.write(bytes(4096))

    fill()
    steps.write_text(f"head -c 300000 /dev/zero; touch {tmp_path}/said\n")
    wait_until(lambda: (tmp_path / "said").exists() and "being dropped" in log.read_text())
    (disk / "filler").unlink()
    wait_until(lambda: "were dropped" in log.read_text(), "the mark, with no further output")
    fill()
    steps.write_text("head -c 500000 /dev/zero; exit\n")
    wait_for_end(supervisor.pid)
    (disk / "filler").unlink()
    cluster.node.start()
    assert cluster.wait_for_allocs(batch, status="complete")[0]["ID"] == alloc["ID"]
    assert (tmp_path / "ledger").read_text() == "paid\n"
    output = cluster.orch.output("alloc", "logs", alloc["ID"])
    gaps = re.findall(r"\n\[orch: (\d+) bytes of output were dropped: No space left", output)
    assert len(gaps) == 2 and sum(map(int, gaps)) + output.count("\0") == 800000


@pytest.mark.root
def test_secrets_are_in_memory_until_the_allocation_finishes(cluster, driver):
    submitted = driver.job()
    alloc = cluster.run_job(submitted)
    text = "cd $NOMAD_SECRETS_DIR; echo word >key; findmnt -no FSTYPE,OPTIONS -T key; stat -c %a ."
    kind, options, mode = cluster.orch.output(*script(alloc, text)).split()
    assert (kind, mode) == ("tmpfs", "700") and {"noexec", "size=1024k"} <= {*options.split(",")}
    cluster.orch.output("alloc", "restart", alloc["ID"])
    wait_until(lambda: [each["Type"] for each in events(cluster, alloc)].count("Started") == 2)
    assert cluster.orch.output(*script(alloc, "cat $NOMAD_SECRETS_DIR/key")) == "word\n"
    assert len(mounts_of(alloc)) == 1
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="complete")
    cluster.api.get(f"/v1/client/allocation/{alloc['ID']}/gc")
    assert not mounts_of(alloc) and not (cluster.node.data_dir / "alloc" / alloc["ID"]).exists()


@pytest.mark.root
def test_secrets_outlast_the_agent_and_a_dev_agent_leaves_no_mount(new_cluster):
    cluster = new_cluster().start()
    alloc = cluster.run_job(job())
    cluster.orch.output(*script(alloc, "echo word >secrets/key"))
    cluster.node.restart()
    read = command(alloc, "cat", "secrets/key")
    wait_until(lambda: cluster.orch.run(*read).stdout == "word\n", "the secret")

    dev = new_cluster()
    dev.add_server(flags=["-dev"])
    alloc = dev.run_job(job())
    assert mounts_of(alloc)
    dev.server.stop()
    assert not mounts_of(alloc)


@pytest.mark.root
@pytest.mark.parametrize("writer", [EXEC, RAW_EXEC], ids=lambda each: each.name)
def test_a_sidecar_can_read_the_logs_and_the_hosts_other_users_cannot(cluster, writer):
    alloc = cluster.run_job(job(shell("echo said; exec sleep 3600", writer), EXEC.task("sidecar")))
    read = command(alloc, "cat", "/alloc/logs/main.stdout.0", flags=["-task", "sidecar"])
    wait_until(lambda: cluster.orch.output(*read) == "said\n", "the log")
    log = cluster.node.data_dir / f"alloc/{alloc['ID']}/alloc/logs/main.stdout.0"
    other = subprocess.run(["cat", log], user=1, group=1, extra_groups=[], capture_output=True)
    assert b"Permission denied" in other.stderr


@pytest.mark.root
@pytest.mark.parametrize("user", ["root", "daemon"])
def test_only_a_raw_tasks_own_user_can_enter_its_folders(cluster, user):
    text = "echo word | tee local/file secrets/file $NOMAD_ALLOC_DIR/data/file; exec sleep 3600"
    alloc = cluster.run_job(job(shell(text, User=user), EXEC.task("sidecar")))
    root = cluster.node.data_dir / "alloc" / alloc["ID"]
    names = "main/local/file", "main/secrets/file", "alloc/data/file", "alloc/logs/main.stdout.0"
    paths = [str(root / name) for name in names]
    read = command(alloc, "cat", *paths, flags=["-task", "main"])
    wait_until(lambda: cluster.orch.run(*read).stdout == "word\n" * 4, "the task's own reading")
    for stranger in "bin", "nobody":  # the second is the sidecar's user
        other = subprocess.run(["cat", *paths], user=stranger, group=1, extra_groups=[],
                               capture_output=True)
        assert not other.stdout and other.stderr.count(b"Permission denied") == 4
    read = command(alloc, "cat", "local/file", flags=["-task", "main", "-user", "bin"])
    assert cluster.orch.output(*read) == "word\n"


@pytest.mark.root
def test_without_acls_a_raw_tasks_group_can_enter_its_folders(new_cluster):
    cluster = new_cluster().start()
    allocs = cluster.node.data_dir / "alloc"
    subprocess.run(["mount", "-t", "ramfs", "-o", "mode=711", "ramfs", allocs], check=True)
    alloc = cluster.run_job(job(task(User="daemon")))
    shown = cluster.orch.output(*script(alloc, "stat -c %a:%G $NOMAD_ALLOC_DIR/.."))
    assert shown == "710:daemon\n"
