"""What a task of the exec driver and its execs can see and do, and who may exec as whom."""

import errno
import json
import os
import pwd
import re
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import TIMEOUT, JsonExec, group, job, unique, wait_until
from harness.drivers import EXEC, HOSTED_EXEC, RAW_EXEC, HostView, parse_status
from harness.execs import command, read_line, read_pids, script, wait_for_end
from harness.sessions import audit_lines, find_session, rules

pytestmark = pytest.mark.root

NAMESPACES = "mnt", "pid", "ipc"
CAPABILITY_SETS = "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"
MAY_EXEC = {EXEC: ["alloc-exec"], RAW_EXEC: ["alloc-exec", "alloc-node-exec"]}
MAY_EXEC[HOSTED_EXEC] = MAY_EXEC[EXEC]
WAYS_IN = {"pipes": [], "terminal": ["-t"], "as root": ["-user", "root"]}
# Exits with 0 if it can connect to that port of loopback.
DIAL = "exec 3<>/dev/tcp/127.0.0.1/$0"


@pytest.fixture
def isolated(cluster, shared_alloc_on):
    return shared_alloc_on(EXEC)


@pytest.fixture(params=["task", *WAYS_IN])
def inside(request, cluster, isolated):
    """Runs a script and returns its words: as a task, then as each kind of exec."""
    def as_exec(text):
        return cluster.orch.output(*script(isolated, text, WAYS_IN[request.param])).split()

    def as_task(text):
        main = f"({text}) >/local/new 2>&1; mv /local/new /local/said; exec sleep 600"
        alloc = cluster.run_job(EXEC.job(command=["sh", "-c", main]))
        said = "until [ -e /local/said ]; do sleep 0.02; done; cat /local/said"
        return cluster.orch.output(*script(alloc, said)).split()

    return as_task if request.param == "task" else as_exec


def test_the_hosts_private_files_are_out_of_sight(cluster, inside, alloc, tmp_path):
    neighbour, _ = HostView(alloc).share_folder()
    (tmp_path / "file").write_text("private")
    private = [cluster.node.data_dir, cluster.server.data_dir, cluster.authority.ca_file,
               neighbour, tmp_path, "/etc/shadow", "/root"]
    assert all(map(os.path.exists, private))
    paths = " ".join(map(str, [*private, "/etc/passwd"]))
    assert inside(f"for p in {paths}; do [ ! -e $p ] || echo $p; done") == ["/etc/passwd"]


def test_the_system_folders_are_read_only(inside):
    paths = "/ /usr /etc/passwd /sys /proc/sys"
    options = inside(f"for p in {paths}; do findmnt -no OPTIONS -T $p; done")
    assert [each.split(",")[0] for each in options] == ["ro"] * 5


def test_another_isolated_allocations_files_are_out_of_sight(cluster, isolated):
    other, name = cluster.run_job(EXEC.job()), unique("file")
    files = [f"{folder}/{name}" for folder in ("/alloc", "/local", "/secrets", "/tmp", "/dev/shm")]
    cluster.orch.output(*command(other, "touch", *files))
    listing = f"for p in {' '.join(files)}; do [ ! -e $p ] || echo $p; done"
    assert cluster.orch.output(*script(other, listing)).split() == files
    assert cluster.orch.output(*script(isolated, listing)) == ""


def test_the_hosts_processes_and_ipc_are_out_of_sight(cluster, inside):
    made = subprocess.run(["ipcmk", "--queue"], check=True, capture_output=True, text=True)
    try:
        words = inside(f"""
            readlink {' '.join(f'/proc/self/ns/{kind}' for kind in NAMESPACES)}
            tail -n +2 /proc/sysvipc/msg | wc -l
            cat /proc/[0-9]*/comm 2>/dev/null; true""")
    finally:
        subprocess.run(["ipcrm", "--queue-id", made.stdout.split()[-1]], check=True)
    mnt, pid, ipc, queues, *programs = words
    for kind, own in zip(NAMESPACES, (mnt, pid, ipc)):
        assert own.startswith(kind) and own != os.readlink(f"/proc/self/ns/{kind}")
    assert queues == "0"
    assert "sh" in programs
    assert not {psutil.Process(pid).name() for pid in (os.getpid(), cluster.node.pid)} & {*programs}


@pytest.mark.parametrize("way", WAYS_IN)
def test_an_exec_has_exactly_the_tasks_confinement(cluster, isolated, way):
    def describe(pid):
        proc = Path(f"/proc/{pid}")
        status = parse_status((proc / "status").read_text())
        return {
            **{name: status[name][0] for name in status
               if name.startswith(("Cap", "NoNewPrivs", "Seccomp"))},
            **{link.name: os.readlink(link) for link in (proc / "ns").iterdir()},
            **{name: (proc / name).read_text()
               for name in ("cgroup", "mountinfo", "limits", "oom_score_adj")},
        }

    host = HostView(isolated)
    own = describe(host.task_pid)
    assert [int(own[name], 16) for name in CAPABILITY_SETS] == [0] * len(CAPABILITY_SETS)
    assert (own["NoNewPrivs"], own["Seccomp"]) == ("1", "2")
    with cluster.orch.spawn(*script(isolated, "echo $$; read x", WAYS_IN[way])) as caller:
        assert describe(*host.pids(*read_pids(caller.stdout))) == own
        caller.communicate(b"\n", TIMEOUT)


def test_calls_that_are_newer_than_the_filter_seem_to_be_missing(cluster, isolated):
    listmount = "syscall(458, 0, 0, 0, 0); print $! + 0"  # of Linux 6.8
    assert cluster.orch.output(*command(isolated, "perl", "-e", listmount)) == str(errno.ENOSYS)


def test_the_user_is_nobody_by_default(cluster, isolated):
    assert psutil.Process(HostView(isolated).task_pid).username() == "nobody"
    assert cluster.orch.output(*command(isolated, "id", "-un")) == "nobody\n"


def assert_refused(result):
    assert (result.returncode, result.stdout) == (255, "")
    assert "Permission denied" in result.stderr


def test_alloc_exec_is_enough_only_for_an_isolated_task(cluster, isolated, alloc):
    token = cluster.token("alloc-exec")
    assert cluster.orch.output(*command(isolated, "echo", "in"), token=token) == "in\n"
    with JsonExec(cluster.api.with_token(token), isolated["ID"], ["true"]) as caller:
        assert caller.wait() == 0
    assert_refused(cluster.orch.run(*command(alloc, "echo", "in"), token=token))
    others = cluster.token("read-job", "alloc-node-exec", "alloc-exec-as")
    assert_refused(cluster.orch.run(*command(isolated, "echo", "in"), token=others))


def test_another_user_takes_alloc_exec_as_and_is_audited(cluster, driver, alloc):
    reason, user = unique("reason"), pwd.getpwnam("daemon")
    args = script(alloc, "id -u; id -G", ["-user", "daemon", "-reason", reason])
    assert_refused(cluster.orch.run(*args, token=cluster.token(*MAY_EXEC[driver])))
    assert_refused(cluster.orch.run(*args, token=cluster.token("alloc-exec-as", "alloc-node-exec")))
    output = cluster.orch.output(*args, token=cluster.token(*MAY_EXEC[driver], "alloc-exec-as"))
    assert [*map(int, output.split())] == [user.pw_uid, *os.getgrouplist("daemon", user.pw_gid)]
    start, = audit_lines(cluster.server, reason, "start")
    assert start["User"] == "daemon"


def test_the_write_policy_does_not_give_another_user(cluster, isolated):
    token = cluster.token(rules='namespace "default" { policy = "write" }')
    cluster.orch.output(*command(isolated, "true"), token=token)
    assert_refused(cluster.orch.run(*command(isolated, "id", flags=["-user=root"]), token=token))


@pytest.mark.usefixtures("driver")
def test_an_unknown_user_is_named_and_nothing_runs(cluster, alloc):
    result = cluster.orch.run(*command(alloc, "echo", "ran", flags=["-user", "no-such-user"]))
    assert result.returncode != 0 and result.stdout == ""
    assert "no-such-user" in result.stderr


@pytest.mark.usefixtures("driver")
def test_allow_exec_never_gives_another_user(cluster, alloc):
    granted = f'namespace "default" {{ allow_exec = {json.dumps([["id"]])} }}\n'
    token = cluster.token(rules=granted + rules("alloc-node-exec", "alloc-exec-as"))
    cluster.orch.output(*command(alloc, "id"), token=token)
    assert_refused(cluster.orch.run(*command(alloc, "id", flags=["-user=daemon"]), token=token))


def test_losing_alloc_exec_as_ends_only_the_sessions_that_needed_it(cluster, driver, alloc, host):
    policy, reason = cluster.policy(rules(*MAY_EXEC[driver], "alloc-exec-as")), unique("reason")
    orch = cluster.orch.with_token(cluster.create_token(policy)["SecretID"])
    text = "echo $$; exec cat"
    with (orch.spawn(*script(alloc, text, ["-user=daemon", "-reason", reason])) as other,
          orch.spawn(*script(alloc, text)) as plain):
        pids = host.pids(*read_pids(other.stdout))
        read_line(plain.stdout)
        find_session(cluster.api, reason)
        cluster.api.put(f"/v1/acl/policy/{policy}", {"Rules": rules(*MAY_EXEC[driver])})
        assert other.wait(TIMEOUT) == 255
        assert b"policies no longer allow it" in other.stderr.read()
        wait_for_end(*pids)
        assert plain.communicate(b"still\n", TIMEOUT)[0] == b"still\n"
        assert plain.returncode == 0


def offline_job(*tasks):
    return job(TaskGroups=[group(*tasks, Networks=[{"Mode": "none"}])])


def test_network_none_is_shared_by_the_group_and_reaches_nothing_else(cluster, isolated):
    def run(alloc, name, *argv):
        return cluster.orch.run(*command(alloc, *argv, flags=["-task", name]))

    def reaches(alloc, name, port):
        return run(alloc, name, "bash", "-c", DIAL, str(port)).returncode == 0

    listen = """$s = IO::Socket::INET->new(Listen => 9, LocalAddr => "127.0.0.1") or die;
                syswrite STDOUT, $s->sockport . "\\n"; <STDIN>"""
    pair = cluster.run_job(offline_job(EXEC.task("a"), EXEC.task("b")))
    stranger = cluster.run_job(offline_job(EXEC.task("a")))
    with socket.create_server(("127.0.0.1", 0)) as on_host:
        port = on_host.getsockname()[1]
        assert reaches(isolated, "main", port)
        assert not reaches(pair, "a", port)
    args = command(pair, "perl", "-MIO::Socket::INET", "-e", listen, flags=["-task=a"])
    with cluster.orch.spawn(*args) as listener:
        port = read_line(listener.stdout)
        assert reaches(pair, "b", port)
        assert not reaches(stranger, "a", port)
    routes = run(pair, "b", "cat", "/proc/net/route").stdout.splitlines()
    assert len(routes) == 1  # the heading
    assert run(pair, "b", "sh", "-c", "grep -L down /sys/class/net/*/operstate").stdout.split() == [
        "/sys/class/net/lo/operstate"]


def test_a_stop_leaves_nothing_of_an_exec_that_ignores_it(cluster):
    service = offline_job(EXEC.task())
    alloc = cluster.run_job(service)
    host = HostView(alloc)

    def mounts():
        return [line for line in Path("/proc/self/mountinfo").read_text().splitlines()
                if alloc["ID"] in line]

    member_of = Path(f"/proc/{host.task_pid}/cgroup").read_text()
    name = re.search(r"/(orch-[^/\s]+)$", member_of, re.M)[1]
    cgroups = [*Path("/sys/fs/cgroup").glob(f"**/{name}")]
    assert cgroups and mounts()
    text = "trap '' HUP TERM; setsid sleep 600 >/dev/null 2>&1 & echo $!; exec sleep 600"
    with cluster.orch.spawn(*script(alloc, text)) as caller:
        daemon, = host.pids(*read_pids(caller.stdout))
        pids = host.all_pids().values()
        assert {host.task_pid, daemon} < {*pids}
        cluster.stop_job(service)
        assert caller.wait(TIMEOUT) != 0
    cluster.wait_for_allocs(service, status="complete")
    wait_for_end(*pids)
    wait_until(lambda: not mounts() and not any(map(Path.exists, cgroups)),
               "the mounts and cgroups to go")


def test_a_root_exec_cannot_change_the_program_of_its_supervisor(cluster):
    service = job()
    service["TaskGroups"][0]["Tasks"][0]["Driver"] = "exec"
    alloc = cluster.run_job(service)
    as_root = ("alloc", "exec", "-user", "root", alloc["ID"])
    # It waits for a job file on its input.
    with cluster.orch.spawn(*as_root, "/proc/self/exe", "job", "run", "-"):
        touch = "for p in /proc/[0-9]*; do grep -qa job.run $p/cmdline && [ $p != /proc/$$ ] && "
        touch += "chmod u+r $p/exe; done 2>&1; true"
        assert "Read-only" in wait_until(
            lambda: cluster.orch.output(*as_root, "sh", "-c", touch), "the program to run")
    assert (cluster.node.data_dir / "alloc" / alloc["ID"]).stat().st_mode & 0o077 == 0
