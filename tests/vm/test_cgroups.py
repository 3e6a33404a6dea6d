"""Where tasks go on cgroup v2: under the packaged service, and at the root of a container."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import ORCH, Cluster, OrchAgent, cgroups, is_alive, processes, wait_until
from harness.drivers import EXEC, RAW_EXEC, HostView
from harness.execs import MIB, command, wait_for_end
from harness.plugins import NO_RESTARTS, messages, task_state, wait_for_driver
from harness.sessions import open_session

SETTINGS = Path("/etc/orch.d/test.hcl")  # read after the package's sample
RELEASED = Path("/results/released")
TASKS = "system.slice/orch-tasks.service"
MEMORY_MB = 32
GROWS_ON_A_SIGNAL = "trap 'exec tail /dev/zero' USR1; sleep 3600 & wait"


def run(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def unit_property(unit, name):
    return run("systemctl", "show", "--value", "--property", name, unit)


class Service(OrchAgent):
    """orch.service, with the harness's settings over the package's."""

    @property
    def pid(self):
        return int(unit_property("orch", "MainPID"))

    def log(self):
        return run("journalctl", "--output=cat", "--unit=orch")

    def start(self):
        SETTINGS.write_text("\n".join(self.settings))
        self.start_with("systemctl", "start", "orch")

    def start_with(self, *argv):
        earlier_starts = self.log().count(self.READY)
        run(*argv)
        wait_until(lambda: self.log().count(self.READY) > earlier_starts, "the service to be ready")

    def stop(self):
        run("systemctl", "stop", "orch")


@pytest.fixture
def site():
    """A cluster whose one agent is the service, which has not been started."""
    with Cluster(kind=Service) as cluster:
        service = cluster.add_server('plugin "raw_exec" { config { enabled = true } }', start=False)
        cluster.nodes.append(service)
        yield cluster
        print(service.log())


def start_limited_task(cluster):
    """Returns its job, its allocation, its process and the path of its cgroup."""
    submitted = EXEC.job(command=["sh", "-c", GROWS_ON_A_SIGNAL], RestartPolicy=NO_RESTARTS,
                         Resources={"MemoryMB": MEMORY_MB, "CPU": 500})
    submitted["TaskGroups"][0]["ReschedulePolicy"] = {"Attempts": 0, "Unlimited": False}
    alloc = cluster.run_job(submitted)
    pid = HostView(alloc).task_pid
    group, = cgroups.of_process(pid)
    return submitted, alloc, pid, Path(group)


def limits_of(group):
    """With a file's inode, since limits that were lifted and set again would look the same."""
    folder = cgroups.ROOT / group
    files = "memory.max", "memory.swap.max", "pids.max", "cpu.weight"
    return [int((folder / name).read_text()) for name in files], (folder / files[0]).stat().st_ino


def wait_for_exec(cluster, alloc):
    wait_until(lambda: cluster.orch.run(*command(alloc, "true")).returncode == 0, "an exec")


def assert_runs_out_of_memory(cluster, submitted, alloc, group):
    cluster.orch.output("alloc", "signal", "-s", "SIGUSR1", alloc["ID"])
    cluster.wait_for_allocs(submitted, status="failed")
    ending, = messages(task_state(cluster, alloc), "Terminated")
    assert "OOM Killed" in ending
    assert not (cgroups.ROOT / group).exists()


def test_tasks_and_sessions_outlive_the_service_within_their_limits(site):
    service = site.start_server(site.server)
    site.wait_for_node(service)
    submitted, alloc, pid, group = start_limited_task(site)
    assert str(group.parent) == TASKS
    limits = limits_of(group)
    assert limits[0] == [MEMORY_MB * MIB, 0, 8192, 19]
    unconfined = RAW_EXEC.job()
    unconfined_pid = HostView(site.run_job(unconfined)).task_pid

    with open_session(site, alloc) as session:
        survivors = [each.pid for each in processes.working_in(service.data_dir)]
        names = {psutil.Process(each).name() for each in survivors}
        assert {"supervise", "guard", "home"} <= names
        for action in (["restart", "orch"], ["kill", "--kill-who=main", "--signal=KILL", "orch"]):
            run("systemctl", "daemon-reload")
            service.start_with("systemctl", *action)
            session.caller.type(f"{action[0]}\n")
            session.caller.expect(f"got {action[0]}")
            assert all(map(is_alive, [pid, unconfined_pid, *survivors]))
            assert limits_of(group) == limits

    service.stop()
    run("systemctl", "daemon-reload")
    assert limits_of(group) == limits
    service.start()
    wait_for_exec(site, alloc)
    usage = site.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["Tasks"]["main"]
    assert 0 < usage["ResourceUsage"]["MemoryStats"]["RSS"] < MEMORY_MB * MIB
    assert_runs_out_of_memory(site, submitted, alloc, group)

    site.stop_job(unconfined)
    wait_for_end(pid, unconfined_pid, *survivors)
    service.stop()
    assert not (cgroups.ROOT / "system.slice/orch.service").exists()
    assert [each.name for each in (cgroups.ROOT / TASKS).iterdir() if each.is_dir()] == ["init"]


def test_limits_hold_when_the_unit_of_the_tasks_loses_its_process(site):
    site.wait_for_node(site.start_server(site.server))
    submitted, alloc, _, group = start_limited_task(site)
    limits = limits_of(group)
    run("systemctl", "kill", "--kill-who=main", "--signal=KILL", "orch-tasks")
    wait_until(lambda: unit_property("orch-tasks", "ActiveState") == "failed", "the unit to fail")
    run("systemctl", "daemon-reload")
    site.server.start_with("systemctl", "restart", "orch")
    wait_for_exec(site, alloc)
    assert limits_of(group) == limits
    later, _, later_pid, _ = start_limited_task(site)
    site.stop_job(later)
    assert_runs_out_of_memory(site, submitted, alloc, group)
    wait_for_end(later_pid)
    run("systemctl", "reset-failed", "orch-tasks")


def test_an_upgrade_takes_up_the_tasks_of_the_last_release(site):
    subprocess.run(["systemctl", "kill", "--kill-who=main", "orch-tasks"])
    ORCH.unlink()
    shutil.copy(RELEASED / "orch", ORCH)
    shutil.copy(RELEASED / "orch.service", "/usr/lib/systemd/system")
    run("systemctl", "daemon-reload")
    service = site.start_server(site.server)
    try:
        site.wait_for_node(service)
        submitted, alloc, pid, group = start_limited_task(site)
        assert str(group.parent) == "system.slice"
        limits = limits_of(group)
    finally:
        service.start_with("dpkg", "--install", "--force-depends", os.environ["ORCH_PACKAGE"])
    wait_for_exec(site, alloc)
    assert is_alive(pid) and limits_of(group) == limits
    later, _, later_pid, later_group = start_limited_task(site)
    assert str(later_group.parent) == TASKS
    site.stop_job(later)
    assert_runs_out_of_memory(site, submitted, alloc, group)
    wait_for_end(later_pid)


@pytest.fixture
def container(tmp_path):
    """A program that runs orch in namespaces like a container's, in the cgroup of its first
    process, as `docker exec` does. That process is `sleep`, and its cgroup is the root there.
    """
    remount = "umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec sleep infinity"
    run("systemd-run", "--quiet", "--unit=box", "--property=Delegate=yes",
        "unshare", "--cgroup", "--mount", "sh", "-c", remount)
    first = int(unit_property("box", "MainPID"))
    wait_until(lambda: psutil.Process(first).name() == "sleep", "the container")
    program = tmp_path / "enter"
    program.write_text(f"""#!/bin/sh
        echo 0 >"/sys/fs/cgroup$(cut -d: -f3 /proc/{first}/cgroup)/cgroup.procs"
        exec nsenter --target {first} --cgroup --mount --wd=. {ORCH} "$@"
    """)
    program.chmod(0o755)
    yield program
    run("systemctl", "stop", "box")


def test_tasks_start_when_the_agent_is_at_the_root_of_a_container(container):
    with Cluster() as cluster:
        node = cluster.start(nodes=0).add_node(launch={"executable": container})
        assert cgroups.of_process(node.pid) == {"system.slice/box.service"}
        submitted, alloc, _, group = start_limited_task(cluster)
        assert str(group.parent) == "system.slice/box.service"
        node.restart()
        wait_for_exec(cluster, alloc)
        later, _, later_pid, later_group = start_limited_task(cluster)
        assert later_group.parent == group.parent
        cluster.stop_job(later)
        assert_runs_out_of_memory(cluster, submitted, alloc, group)
        wait_for_end(later_pid)


@pytest.mark.parametrize("parent, cause", [
    ("/absent", "cannot be made in /sys/fs/cgroup/absent: No such file"),
    ("/bare/child", "/sys/fs/cgroup/bare/child lacks the memory controller"),
    ("relative", "ORCH_TASKS_CGROUP must be a path")])
def test_a_cgroup_that_cannot_hold_tasks_shows_in_the_drivers_health(parent, cause):
    (cgroups.ROOT / "bare/child").mkdir(parents=True, exist_ok=True)
    with Cluster() as cluster:
        cluster.start(nodes=0).add_node(env={"ORCH_TASKS_CGROUP": parent})
        assert not wait_for_driver(cluster, "exec", False, cause)["Detected"]
