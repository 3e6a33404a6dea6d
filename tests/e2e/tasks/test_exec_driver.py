"""How the exec driver starts, limits and removes a task's container."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import ORCH, job, task, wait_until
from harness.execs import command, script, wait_for_end

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the exec driver needs root")

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


def isolated(text="exec sleep 3600", **fields):
    return task(command=["sh", "-c", text], Driver="exec", RestartPolicy=NO_RESTARTS, **fields)


def start(cluster, submitted, status="running"):
    cluster.submit(submitted)
    alloc, = cluster.wait_for_allocs(submitted, status=status)
    return alloc


def last_event(alloc, kind):
    return [each for each in alloc["TaskStates"]["main"]["Events"] if each["Type"] == kind][-1]


def supervisor_of(alloc):
    found, = (each for each in psutil.process_iter(["name", "cwd"])
              if each.info["name"] == "supervise" and alloc["ID"] in (each.info["cwd"] or ""))
    return found


def cgroups_of(supervisor):
    name = f"orch-{Path(supervisor.cwd()).name}"
    return [Path(folder) for folder, _, _ in os.walk("/sys/fs/cgroup") if folder.endswith(name)]


def test_an_exec_is_confined_like_its_task(cluster):
    facts = ("grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp)' /proc/self/status;"
             "cat /proc/self/cgroup; readlink /proc/self/ns/*; ls /proc/self/fd")
    alloc = start(cluster, job(isolated(f"({facts}) >/tmp/new; mv /tmp/new /tmp/task; sleep 3600")))
    read = "until [ -e /tmp/task ]; do sleep 0.01; done; cat /tmp/task"
    of_task = cluster.orch.run(*script(alloc, read)).stdout
    assert cluster.orch.run(*script(alloc, facts)).stdout == of_task
    for fact in "Uid:\t65534", "CapBnd:\t" + "0" * 16, "NoNewPrivs:\t1", "Seccomp:\t2":
        assert fact in of_task
    assert os.readlink("/proc/self/ns/pid") not in of_task


def test_a_terminal_is_the_containers_own(cluster):
    alloc = start(cluster, job(isolated()))
    result = cluster.orch.run(*command(alloc, "tty", flags=["-t"]))
    assert result.stdout.strip() == "/dev/pts/0"


def test_the_task_gets_its_kill_signal(cluster):
    submitted = job(isolated(KillSignal="SIGUSR1"))
    start(cluster, submitted)
    cluster.stop_job(submitted)
    alloc, = cluster.wait_for_allocs(submitted, status="complete")
    assert last_event(alloc, "Terminated")["Signal"] == signal.SIGUSR1


@pytest.mark.parametrize("text, is_out_of_memory",
                         [("tail /dev/zero", True), ("kill -9 $$", False)])
def test_only_a_kill_for_memory_is_reported_as_one(cluster, text, is_out_of_memory):
    bounded = isolated(f"ulimit -v 500000; {text}", Resources={"MemoryMB": 32})
    event = last_event(start(cluster, job(bounded, Type="batch"), "failed"), "Terminated")
    assert event["ExitCode"] == 137
    assert ("oom" in event["DisplayMessage"].lower()) == is_out_of_memory, event


@pytest.mark.parametrize("ending", ["stopped", "supervisor killed"])
def test_an_ended_task_leaves_nothing(cluster, ending):
    submitted = job(isolated())
    alloc = start(cluster, submitted)
    # The exec must not end before its child has left the session, or the child is hung up.
    detach = "(setsid sh -c 'echo; exec sleep 3600 >/dev/null 2>&1' &) | read line"
    assert cluster.orch.run(*script(alloc, detach)).returncode == 0
    supervisor = supervisor_of(alloc)
    processes, cgroups = supervisor.children(recursive=True), cgroups_of(supervisor)
    assert len(processes) == 3 and cgroups
    if ending == "stopped":
        cluster.stop_job(submitted)
    else:
        supervisor.kill()
    wait_until(lambda: any(each["ID"] == alloc["ID"] and each["ClientStatus"] != "running"
                           for each in cluster.allocs(submitted)), "the task to end")
    assert not any(each.exists() for each in cgroups)
    wait_for_end(*(each.pid for each in processes))
    wait_until(lambda: alloc["ID"] not in Path("/proc/self/mountinfo").read_text(), "its mounts")


def test_a_container_ends_with_its_supervisor_while_the_agent_is_away(new_cluster):
    cluster = new_cluster()
    cluster.start()
    alloc = start(cluster, job(isolated("setsid sleep 3600 & wait")))
    supervisor = supervisor_of(alloc)
    wait_until(lambda: len(supervisor.children(recursive=True)) == 3, "the task's child")
    processes, cgroups = supervisor.children(recursive=True), cgroups_of(supervisor)
    cluster.node.kill()
    supervisor.kill()
    wait_for_end(*(each.pid for each in processes))
    cluster.node.start()
    wait_until(lambda: not any(each.exists() for each in cgroups), "the cgroups to go")


def test_a_task_cannot_turn_the_agent_on_the_hosts_files(cluster, tmp_path):
    tmp_path.chmod(0o700)
    main = isolated(f"chmod 755 /alloc; rmdir /alloc/tmp; ln -s {tmp_path} /alloc/tmp; exit 1",
                    User="root")
    main["RestartPolicy"] = {"Attempts": 1, "Delay": 10_000_000, "Mode": "fail"}
    assert start(cluster, job(main, Type="batch"), "failed")["TaskStates"]["main"]["Restarts"] == 1
    assert tmp_path.stat().st_mode & 0o7777 == 0o700


def test_a_missing_program_fails_the_task(cluster):
    main = task(command=["no-such-program"], Driver="exec")
    alloc = start(cluster, job(main, Type="batch"), "failed")
    assert "no-such-program: command not found" in str(alloc["TaskStates"])


def test_a_private_network_has_only_loopback(cluster):
    submitted = job(isolated())
    submitted["TaskGroups"][0]["Networks"] = [{"Mode": "none"}]
    alloc = start(cluster, submitted)
    assert cluster.orch.run(*script(alloc, "cd /sys/class/net; ls; cat lo/flags")).stdout == (
        "lo\n0x9\n")
    cluster.stop_job(submitted)
    wait_until(lambda: alloc["ID"] not in Path("/proc/self/mountinfo").read_text(), "the unmount")


def test_an_operator_chooses_what_the_root_holds(new_cluster, tmp_path):
    rootfs = tmp_path / "rootfs"
    libraries = subprocess.check_output(["ldd", "/bin/sh"], text=True).split()
    for path in ["/bin/sh", *(each for each in libraries if each.startswith("/"))]:
        (rootfs / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, rootfs / path[1:])
    (rootfs / "link").symlink_to("/etc")
    before = sorted(rootfs.iterdir())
    cluster = new_cluster()
    cluster.start(nodes=0)
    node = cluster.add_node(f"""
        plugin "exec" {{ config {{ rootfs = ["{rootfs}"] }} }}
        client {{ chroot_env {{
          "/bin" = "/bin", "/lib" = "/lib", "/lib64" = "/lib64", "/usr" = "/usr"
          "/missing" = "/missing", "{cluster.directory}" = "/shown"
        }} }}""")

    alloc = start(cluster, job(isolated(User="root")))
    data = Path("/shown") / node.data_dir.relative_to(cluster.directory)
    result = cluster.orch.run(*script(alloc, f"ls -A {data} && ! test -e /etc"))
    assert (result.returncode, result.stdout) == (0, "")

    main = isolated("test -L /link && ! test -e /link && ! test -e /usr && echo >/local/file")
    main["Config"]["rootfs"] = str(rootfs)
    start(cluster, job(main, Type="batch"), "complete")
    assert sorted(rootfs.iterdir()) == before

    main["Config"]["rootfs"] = str(tmp_path)
    assert "is not listed" in str(start(cluster, job(main, Type="batch"), "failed")["TaskStates"])


def test_a_node_without_runc_says_so(new_cluster):
    cluster = new_cluster()
    cluster.start(node_settings='plugin "exec" { config { runc_path = "/no/runc" } }')
    node, = cluster.api.get("/v1/nodes")
    driver = cluster.api.get(f"/v1/node/{node['ID']}")["Drivers"]["exec"]
    assert not driver["Detected"]
    assert driver["HealthDescription"] == "runc at /no/runc: No such file or directory"


def refuse_call(name, number):
    """Makes a system call fail with that errno, in this process and its children."""
    allow, fail = 0x7fff0000, 0x50000
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    call = seccomp.seccomp_syscall_resolve_name(name.encode())
    assert seccomp.seccomp_rule_add(rules, fail | number, call, 0) == 0
    assert seccomp.seccomp_load(rules) == 0


@pytest.mark.parametrize("call, number, cause", [
    ("mount_setattr", errno.ENOSYS, "for mount_setattr: Function not implemented"),
    ("pidfd_open", errno.ENOSYS, "for pidfd_open: Function not implemented"),
    ("setns", errno.EINVAL, "for setns with a pidfd: Invalid argument"),
    ("open_tree", errno.EPERM, "and the right to call open_tree: Operation not permitted")])
def test_a_node_whose_kernel_lacks_a_call_says_so(new_cluster, call, number, cause):
    cluster = new_cluster().start(nodes=0)
    cluster.add_node(launch={"preexec_fn": lambda: refuse_call(call, number)})
    node, = cluster.api.get("/v1/nodes")
    drivers = cluster.api.get(f"/v1/node/{node['ID']}")["Drivers"]
    assert not drivers["exec"]["Detected"]
    assert drivers["exec"]["HealthDescription"] == f"needs Linux 5.12 or later, {cause}"
    assert drivers["raw_exec"]["Healthy"]
    assert ("Linux 5.3" in drivers["raw_exec"]["HealthDescription"]) == (call == "pidfd_open")


@pytest.mark.parametrize("controller", ["memory", "cpu", "pids"])
def test_a_node_that_lacks_a_controller_of_cgroup_v1_says_so(new_cluster, tmp_path, controller):
    hierarchy = Path("/sys/fs/cgroup", controller)
    if not (hierarchy / "tasks").exists():
        pytest.skip("needs cgroup v1")
    program = tmp_path / "without"
    program.write_text(f"""#!/bin/sh
        exec unshare --mount sh -c 'umount -l {hierarchy} && exec "$0" "$@"' {ORCH} "$@"
    """)
    program.chmod(0o755)
    cluster = new_cluster().start(nodes=0)
    cluster.add_node(launch={"executable": program})
    node, = cluster.api.get("/v1/nodes")
    driver = cluster.api.get(f"/v1/node/{node['ID']}")["Drivers"]["exec"]
    assert not driver["Detected"]
    assert driver["HealthDescription"] == f"the {controller} cgroup controller is not mounted"


def test_in_a_chroot_it_is_undetected_since_tasks_would_land_outside(new_cluster, tmp_path):
    chrooted = tmp_path / "chrooted"
    chrooted.write_text(f"""#!/bin/sh
        exec unshare --mount sh -c 'mount --rbind / /mnt && exec chroot /mnt "$0" "$@"' {ORCH} "$@"
    """)
    chrooted.chmod(0o755)
    cluster = new_cluster().start(nodes=0)
    cluster.add_node(launch={"executable": chrooted})
    node, = cluster.api.get("/v1/nodes")
    driver = cluster.api.get(f"/v1/node/{node['ID']}")["Drivers"]["exec"]
    assert not driver["Detected"]
    assert driver["HealthDescription"] == "the agent runs in a chroot"
