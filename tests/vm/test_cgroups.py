"""Where tasks go on cgroup v2: under the packaged service, and at the root of a container."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import ORCH, Cluster, OrchAgent, cgroups, is_alive, processes, wait_until
from harness.drivers import EXEC, RAW_EXEC, HostView
from harness.execs import MIB, command, wait_for_end
from harness.plugins import NO_RESTARTS, FakePlugin, messages, task_state, wait_for_driver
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


def wait_for_unit_of_tasks(state, other_than=None):
    """Returns the ID of its process, which is not to be `other_than`."""
    def is_reached():
        return (unit_property("orch-tasks", "MainPID") != other_than
                and unit_property("orch-tasks", "SubState") == state)

    wait_until(is_reached, f"orch-tasks to be {state}")
    return unit_property("orch-tasks", "MainPID")


def signal_unit_of_tasks(name):
    run("systemctl", "kill", "--kill-who=main", f"--signal={name}", "orch-tasks")


def install_command():
    return "dpkg", "--install", "--force-depends", os.environ["ORCH_PACKAGE"]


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
    assert int((cgroups.ROOT / group / "memory.max").read_text()) == MEMORY_MB * MIB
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
    signal_unit_of_tasks("KILL")
    wait_until(lambda: unit_property("orch-tasks", "ExecMainStatus") == "219", "a restart to fail")
    run("systemctl", "daemon-reload")
    site.server.start_with("systemctl", "restart", "orch")
    wait_for_exec(site, alloc)
    assert limits_of(group) == limits
    later, _, later_pid, _ = start_limited_task(site)
    site.stop_job(later)
    assert_runs_out_of_memory(site, submitted, alloc, group)
    wait_for_end(later_pid)
    wait_for_unit_of_tasks("running")


def test_the_unit_of_the_tasks_comes_back_and_a_start_without_it_is_retried(site):
    site.wait_for_node(site.start_server(site.server))
    first = wait_for_unit_of_tasks("running")
    signal_unit_of_tasks("TERM")
    wait_for_unit_of_tasks("running", other_than=first)

    signal_unit_of_tasks("USR1")
    wait_for_unit_of_tasks("dead")
    submitted = EXEC.job(RestartPolicy={"Attempts": 100, "Delay": 2 * 10**9, "Mode": "fail",
                                        "Interval": 3600 * 10**9})
    site.submit(submitted)
    alloc, = site.wait_for_allocs(submitted, status="pending")

    def failures():
        states = site.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]
        return states and messages(states["main"], "Driver Failure")

    cause = wait_until(failures, "a start to fail")[0]
    assert cause == ("create the container: tasks' cgroups cannot be made in "
                     f"/sys/fs/cgroup/{TASKS}: No such file or directory")
    run("systemctl", "start", "orch-tasks")
    assert site.wait_for_allocs(submitted, status="running")[0]["ID"] == alloc["ID"]
    pid = HostView(alloc).task_pid
    site.stop_job(submitted)
    wait_for_end(pid)


@pytest.mark.parametrize("task_ends", ["before", "after"])
def test_tasks_start_after_a_removal_and_a_reinstall(site, task_ends):
    service = site.start_server(site.server)
    site.wait_for_node(service)
    submitted, alloc, pid, group = start_limited_task(site)
    limits = limits_of(group)
    holder = int(wait_for_unit_of_tasks("running"))
    try:
        run("dpkg", "--remove", "orch")
        wait_for_end(holder)
        assert unit_property("orch-tasks", "ActiveState") == "inactive"
        assert is_alive(pid) and limits_of(group) == limits
        if task_ends == "before":
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not (cgroups.ROOT / group).exists(), "the task's cgroup to go")
    finally:
        run(*install_command())
    service.start()
    if task_ends == "after":
        wait_for_exec(site, alloc)
        assert limits_of(group) == limits
        assert_runs_out_of_memory(site, submitted, alloc, group)
    wait_for_unit_of_tasks("running")
    later, _, later_pid, later_group = start_limited_task(site)
    assert str(later_group.parent) == TASKS
    site.stop_job(later)
    wait_for_end(later_pid)


def test_an_upgrade_takes_up_the_tasks_of_the_last_release(site):
    subprocess.run(["systemctl", "kill", "--kill-who=main", "--signal=USR1", "orch-tasks"])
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
        service.start_with(*install_command())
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


def test_a_plugins_cgroup_beside_the_agents_gets_controllers_or_an_event():
    parent = cgroups.ROOT / "plain/agents"
    (parent / "one").mkdir(parents=True)
    with Cluster() as cluster, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as occupant:
        plugin = FakePlugin(cluster)
        node = cluster.start(nodes=0).add_node(plugin.settings, launch={
            "preexec_fn": lambda: (parent / "one/cgroup.procs").write_text("0")})
        wait_for_driver(cluster, plugin.name)

        # The kernel refuses `memory` to the children of a cgroup that holds a process.
        (parent / "cgroup.procs").write_text(str(occupant.pid))
        alloc = cluster.run_job(plugin.job())
        warning = (f"The task may run without limits: the cgroup {parent}/{alloc['ID']}.main.task "
                   "lacks the memory controller")
        assert messages(task_state(cluster, alloc), "Driver") == [warning]
        assert warning in node.log()

        occupant.communicate()
        alloc = cluster.run_job(plugin.job())
        given = parent / f"{alloc['ID']}.main.task"
        assert {"cpu", "memory"} <= set((given / "cgroup.controllers").read_text().split())
        assert messages(task_state(cluster, alloc), "Driver") == []
