"""The shim as a guest in a task. tests/e2e/execs/ has what it does for a caller."""

import concurrent.futures
import contextlib
import hashlib
import os
import re
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

from harness import TIMEOUT, is_alive, unique, wait_until
from harness.drivers import (
    CONFINED_DOCKER, DOCKER, EXEC, NO_TAR_DOCKER, RAW_EXEC, parse_status)
from harness.execs import (
    MIB, command, read_line, read_pids, script, session_of, wait_for_end, wait_for_stalled_output)
from harness.native_exec import NativeExec, data_frame, start_frame
from harness.sessions import recording_hash

from .shims import SHIM, Task, is_shim
from .users import EXEC_RIGHTS

pytestmark = pytest.mark.in_nomad(CONFINED_DOCKER, EXEC, RAW_EXEC)

# Survives Ctrl-C, the end of its input and a hang-up, as its background job does.
STUBBORN = "trap '' INT HUP TERM; sleep 600 & echo $$ $!; while :; do sleep 0.1; done"
STRANGER = 12345  # a user who is not the task's


@pytest.fixture
def task(cluster, backend):
    """One that no exec has entered yet."""
    return Task(cluster, backend.job())


@pytest.mark.promise
def test_a_large_output_arrives_whole_each_time(cli, task):
    """Nomad 1.11 with Docker drops the end of it, and reports status 0."""
    for _ in range(3):
        result = cli.run(*command(task.alloc, "head", "-c", str(8 * MIB), "/dev/zero"), text=False)
        assert (result.returncode, len(result.stdout), result.stderr) == (0, 8 * MIB, b"")


@pytest.mark.promise
def test_it_is_uploaded_once_and_leaves_nothing_running(task):
    def identity():
        status = task.path(path).stat()
        return status.st_ino, status.st_ctime_ns

    path = task.shim_path()
    assert task.path(path).read_bytes() == SHIM.read_bytes()
    assert SHIM.stat().st_size < 1.5 * MIB
    first = identity()
    for _ in range(3):
        result = task.run("echo hi")
        assert (result.returncode, result.stdout, result.stderr) == (0, "hi\n", "")
        assert sum(result.session()["ID"] in line for line in task.nomads_execs()) == 1
    assert (result.session()["Shim"], result.session()["Caveat"]) == (True, "")
    task.wait_until_idle()
    assert identity() == first


@pytest.mark.in_nomad(NO_TAR_DOCKER)
def test_a_launch_that_ends_without_a_word_is_repeated(task):
    """Nomad 1.11 reports that of a Docker exec which is slow to start."""
    shell = task.path("/bin/sh")
    shell.rename(shell.with_name("dash"))
    shell.write_text("#!/bin/dash\nmv /bin/dash /bin/sh\n")
    shell.chmod(0o755)
    result = task.run("echo hi")
    assert (result.returncode, result.stdout, result.stderr) == (0, "hi\n", "")


@pytest.mark.root
@pytest.mark.in_nomad(RAW_EXEC)
def test_a_folder_that_is_mounted_noexec_is_passed_over(task):
    local = Path(task.variables["NOMAD_TASK_DIR"])
    subprocess.run(["mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", local], check=True)
    try:
        assert task.shim_path().parent == local.parent / "tmp/.orch"
        assert list((local / ".orch").iterdir()) == []
    finally:
        subprocess.run(["umount", "--lazy", local], check=True)


def test_first_execs_that_race_each_run_once(task):
    inside, outside = task.share_folder()
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: task.run(f"echo {n} | tee -a {inside}/runs"), range(6)))
    assert [(each.returncode, each.stdout, each.stderr) for each in results] == [
        (0, f"{n}\n", "") for n in range(6)]
    assert sorted((outside / "runs").read_text().split()) == list("012345")
    task.wait_until_idle()


@pytest.mark.in_nomad(CONFINED_DOCKER, RAW_EXEC)
@pytest.mark.parametrize("damage", ["removed", "cut short"])
def test_a_damaged_program_is_uploaded_again(task, damage):
    program = task.path(task.shim_path())
    program.unlink() if damage == "removed" else os.truncate(program, 4096)
    result = task.run("echo hi")
    assert (result.returncode, result.stdout, result.stderr) == (0, "hi\n", "")


def test_a_command_has_the_confinement_of_a_plain_exec(cluster, task):
    text = """cat /proc/self/status; for each in /proc/self/ns/*; do readlink $each; done
              cat /proc/self/cgroup /proc/self/oom_score_adj; umask; env | grep -v ^PWD= | sort"""

    def confinement(cli):
        output = cli.output(*script(task.alloc, text, flags=["-i=false"]))
        status, rest = re.split(r"nonvoluntary_ctxt_switches.*", output)
        return rest, {name: words for name, words in parse_status(status).items()
                      if re.match("Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp|Cpus_allowed", name)}

    assert confinement(cluster.orch) == confinement(cluster.behind.nomad)


@pytest.mark.in_nomad(CONFINED_DOCKER, EXEC)
@pytest.mark.parametrize("tty", ["false", pytest.param("true", marks=pytest.mark.quick)])
def test_the_tasks_first_process_is_left_no_child(task, tty):
    """It is `sleep`, so whatever it inherits stays as a zombie."""
    for text in "true", "sleep 600 & (sleep 0.1 &); (sleep 600 &); sleep 0.3":
        assert task.run(text, f"-t={tty}").returncode == 0
    with task.spawn(STUBBORN, f"-t={tty}", "-resume=false") as first:
        read_line(first.stdout)
        with task.spawn("echo; read line", f"-t={tty}") as second:
            read_line(second.stdout)
            first.kill()
            session_of(task.cluster.api, task.alloc, "ended")
            second.communicate(b"\n", TIMEOUT)
    task.wait_until_idle()
    assert task.children_of_init() == []


def anonymous_bytes(process):
    return int(parse_status(Path(f"/proc/{process.pid}/status").read_text())["RssAnon"][0]) * 1024


@pytest.mark.in_nomad(CONFINED_DOCKER)
def test_stalled_sessions_share_8_mib_in_a_container_of_32(task):
    def fill(caller):
        with contextlib.suppress(OSError):
            caller.stdin.write(bytes(8 * MIB))

    size = 6 * MIB
    with concurrent.futures.ThreadPoolExecutor(16) as pool, contextlib.ExitStack() as stack:
        callers = []
        for _ in range(8):  # one after another, so that each has a fast link to grow its window on
            caller = stack.enter_context(
                task.spawn(f"echo $$; exec head -c {2 * size} /dev/zero", bufsize=-1))
            caller.writer, = task.pids(*read_pids(caller.stdout))
            assert len(caller.stdout.read(size // 2)) == size // 2
            pool.submit(fill, caller)
            callers.append(caller)
        wait_for_stalled_output(next(each.writer for each in callers[::-1]
                                     if is_alive(each.writer)))
        shims = task.shims()
        assert sum(map(anonymous_bytes, shims)) < 8 * MIB + len(shims) * MIB // 4
        assert task.run("echo room").stdout == "room\n"
        for caller in callers:
            assert (len(caller.stdout.read()), caller.wait(TIMEOUT)) == (2 * size - size // 2, 0)
    assert task.state() == ("running", 0)


@pytest.mark.in_nomad(CONFINED_DOCKER, EXEC)
def test_it_offers_itself_to_the_oom_killer(task):
    with task.spawn("echo; read line") as caller:
        read_line(caller.stdout)
        scores = {Path(f"/proc/{each.pid}/oom_score_adj").read_text() for each in task.shims()}
        assert scores == {"1000\n"}


def files_of(folder):
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


def test_nothing_is_written_to_secrets_and_its_folder_is_private(task):
    secrets = task.path(task.variables["NOMAD_SECRETS_DIR"])
    before = files_of(secrets)
    folder = task.path(task.shim_path().parent)
    assert files_of(secrets) == before
    assert folder.stat().st_mode & 0o077 == 0
    assert folder.stat().st_uid == psutil.Process(task.task_pid).uids().effective


def memory_of(process):
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            if line.split()[1].startswith("rw"):
                start, end = (int(each, 16) for each in line.split()[0].split("-"))
                memory.seek(start)
                yield memory.read(end - start)


@pytest.mark.root
@pytest.mark.quick
def test_no_token_reaches_the_task_and_no_secret_reaches_nomads_logs(cluster, task):
    token, resume_secret, variable = cluster.token(*EXEC_RIGHTS), str(uuid.uuid4()), unique("key")
    with NativeExec(cluster.api.with_token(token)) as caller:
        caller.send(start_frame(task.alloc, "sh", "-c", "echo up; exec cat", Tty=True,
                                ResumeSecret=resume_secret, Env={"KEY": variable}))
        caller.expect(b"up")
        processes = task.processes()
        memory = b"".join(part for each in filter(is_shim, processes) for part in memory_of(each))
        assert caller.session_id.encode() in memory
        assert token.encode() not in memory and cluster.management_token.encode() not in memory
        arguments = str([each.cmdline() for each in processes])
        assert not any(each in arguments for each in (token, resume_secret, variable))
        session_of(cluster.api, task.alloc)
        caller.write(b"\x04")
        assert caller.wait() == 0
    record = session_of(cluster.api, task.alloc, "ended")
    assert "HomeSecret" not in record
    assert any(caller.session_id in line for line in task.nomads_execs())
    logs = "".join(agent.log() for agent in [*cluster.behind.agents, *cluster.agents])
    assert not any(each in logs for each in (token, resume_secret, variable))
    stored = b"".join(path.read_bytes() for path in cluster.server.data_dir.rglob("*")
                      if path.is_file())
    assert token.encode() not in stored


def plant_folder(folder):
    folder.mkdir()
    folder.chmod(0o777)
    os.chown(folder, STRANGER, STRANGER)


def plant_link_to_own_folder(folder):
    """To one that is the task's user's, but that anyone may write to."""
    open_folder = folder.with_name("open")
    open_folder.mkdir()
    open_folder.chmod(0o777)
    os.chown(open_folder, *owner_of(folder.with_name("moved")))
    folder.symlink_to("open")
    os.lchown(folder, STRANGER, STRANGER)


def rename_own_folder(folder):
    """The parent has mode 777, so a stranger can give any folder in it that name."""
    folder.mkdir()
    folder.chmod(0o777)
    os.chown(folder, *owner_of(folder.with_name("moved")))


def owner_of(path):
    return path.stat().st_uid, path.stat().st_gid


@pytest.mark.root
@pytest.mark.in_nomad(CONFINED_DOCKER, RAW_EXEC)
@pytest.mark.parametrize("plant", [plant_folder, plant_link_to_own_folder, rename_own_folder])
def test_a_program_that_another_user_planted_is_never_run(task, plant):
    inside, outside = task.share_folder()
    program = task.path(task.shim_path())
    program.parent.rename(program.parent.with_name("moved"))
    plant(program.parent)
    program.write_text(f"#!/bin/sh\ntouch {inside}/ran\n")
    program.chmod(0o777)
    os.chown(program, STRANGER, STRANGER)
    result = task.run("echo hi", "-i=false")
    assert (result.returncode, result.stdout) == (0, "hi\n")
    assert not (outside / "ran").exists()
    assert os.listdir(program.parent) == [program.name]


@pytest.mark.parametrize("tty, cause", [
    pytest.param("true", "killed by", marks=pytest.mark.promise),
    ("false", "killed by"),
    pytest.param("true", "access was lost", marks=pytest.mark.in_nomad(CONFINED_DOCKER))])
def test_a_kill_or_a_revocation_ends_what_ignores_signals(cluster, task, tty, cause):
    user = cluster.create_token(Type="management")
    with task.spawn(STUBBORN, f"-t={tty}", token=user["SecretID"]) as caller:
        pids = task.pids(*read_pids(caller.stdout))
        if cause == "killed by":
            said = cluster.orch.output("session", "kill", session_of(cluster.api, task.alloc)["ID"])
            assert "may run on" not in said
        else:
            cluster.admin_api.delete(f"/v1/acl/token/{user['AccessorID']}")
        assert caller.wait(TIMEOUT) == 255
        assert cause in caller.stderr.read().decode()
    wait_for_end(*pids)
    task.wait_until_idle()


@pytest.mark.quick
def test_a_kill_cuts_the_caller_off_although_the_shim_is_stopped(cluster, task):
    with task.spawn("echo $$; exec cat") as caller:
        pids, shims = task.pids(*read_pids(caller.stdout)), task.shims()
        session = session_of(cluster.api, task.alloc)["ID"]
        for shim in shims:
            shim.suspend()
        killed = cluster.orch.run("session", "kill", session)
        assert (caller.wait(TIMEOUT), b"killed" in caller.stderr.read()) == (255, True)
        assert not killed.stdout.endswith("killed\n"), "the command still runs"
        assert cluster.orch.run("session", "attach", session).returncode == 255
        for shim in shims:
            shim.resume()
        wait_for_end(*pids)
    assert "killed" in session_of(cluster.api, task.alloc, "ended")["Cause"]


def test_a_shim_that_is_killed_never_looks_like_success(task):
    inside, outside = task.share_folder()
    with task.spawn(f"echo ran | tee -a {inside}/runs; exec cat") as caller:
        read_line(caller.stdout)
        for shim in task.shims():
            shim.kill()
        assert caller.wait(TIMEOUT) == 255
        assert caller.stderr.read()
    result = task.run("echo again")
    assert (result.returncode, result.stdout, result.stderr) == (0, "again\n", "")
    assert (outside / "runs").read_text() == "ran\n"


@pytest.mark.in_nomad(RAW_EXEC)
def test_a_guests_marks_are_recorded_though_the_shim_never_reports_again(cluster, task):
    with task.terminal("echo up; cat") as owner:
        owner.expect("up")
        session = session_of(cluster.api, task.alloc)["ID"]
        with cluster.orch.terminal("session", "attach", "-write", session) as guest:
            guest.expect("up")
            for shim in task.shims():
                shim.kill()
            assert owner.wait() == 255
    logged = recording_hash(cluster.server, session, complete=False)
    *cast, missing = cluster.orch.run("session", "export", session).stdout.splitlines(True)
    assert '"m", "left: ' in cast[-1] and '"m", "missing: ' in missing
    assert logged == hashlib.sha256("".join(cast).encode()).hexdigest()


def test_stopping_the_task_ends_its_sessions_at_once(cluster, task):
    with task.spawn("sleep 600 & echo $$ $!; wait") as caller:
        pids = task.pids(*read_pids(caller.stdout))
        cluster.stop_job(task.job)
        assert caller.wait(TIMEOUT) != 0
        wait_for_end(*pids)
    wait_until(lambda: all(each["State"] in ("ended", "lost") for each in cluster.api.get(
        "/v1/sessions") if each["AllocID"] == task.alloc["ID"]), "the session to end")


def test_a_port_forward_is_one_exec_and_takes_the_rights_of_one(cluster, task):
    with task.listen() as listener:
        words = "alloc", "port-forward", task.alloc["ID"], f"0:{listener.getsockname()[1]}"
        refused = cluster.orch.run(*words, token=cluster.token("read-job"))
        assert (refused.returncode, "Permission denied" in refused.stderr) == (255, True)
        with cluster.orch.spawn(*words) as forward:
            port = int(re.search(r"127.0.0.1:(\d+)", read_line(forward.stdout))[1])
            for number in range(20):
                with socket.create_connection(("127.0.0.1", port), TIMEOUT) as near, \
                        listener.accept()[0] as far:
                    near.sendall(b"%2d" % number)
                    assert int(far.recv(2, socket.MSG_WAITALL)) == number
            forward.send_signal(signal.SIGINT)
            assert forward.wait(TIMEOUT) == 0
    assert sum("orch-shim" in line for line in task.nomads_execs()) == 1
    task.wait_until_idle()


@pytest.mark.in_nomad(NO_TAR_DOCKER)
@pytest.mark.quick
def test_cp_needs_no_tar(cluster, task, tmp_path):
    assert task.run("tar").returncode == 127
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/data").write_bytes(content := os.urandom(MIB))
    remote = f"{task.alloc['ID']}:/tmp"
    cluster.orch.output("alloc", "cp", tmp_path / "tree", remote)
    cluster.orch.output("alloc", "cp", f"{remote}/tree", tmp_path / "back")
    assert (tmp_path / "back/data").read_bytes() == content


@pytest.mark.in_nomad(DOCKER)
def test_a_copys_path_starts_above_local_whatever_the_working_directory(cluster, tmp_path):
    job = DOCKER.job()
    job["TaskGroups"][0]["Tasks"][0]["Config"]["work_dir"] = "/etc"
    task = Task(cluster, job)
    (tmp_path / "file").write_text("sent")
    cluster.orch.output("alloc", "cp", tmp_path / "file", f"{task.alloc['ID']}:local/")
    assert task.run("pwd; cat /local/file").stdout == "/etc\nsent"


@pytest.mark.promise
def test_cp_downloads_a_log_that_the_task_is_writing(cluster, backend, tmp_path):
    """Docker splits longer lines, and rotates more of them away before Nomad has read them."""
    talk = "yes $(printf %01000d 0) | head -n 500; while :; do echo a line; sleep 0.002; done"
    task = Task(cluster, backend.job(command=["sh", "-c", talk]))
    path = f"{task.variables['NOMAD_ALLOC_DIR']}/logs/main.stdout.0"
    wait_until(lambda: b"a line" in task.path(path).read_bytes(), "the log to grow")
    cluster.orch.output("alloc", "cp", f"{task.alloc['ID']}:{path}", tmp_path / "log")
    copy = (tmp_path / "log").read_bytes()
    assert len(copy) > 500_000 and task.path(path).read_bytes().startswith(copy)


@pytest.mark.in_nomad(CONFINED_DOCKER)
def test_a_dump_and_its_restore_pass_through_pipes(cluster, task):
    """As pg_dump does, the first never reads its input, which stays open."""
    with task.spawn("seq 200000") as dump:
        restored = task.run("sha256sum", stdin=dump.stdout)
        assert dump.wait(TIMEOUT) == 0
    expected = hashlib.sha256("".join(f"{n}\n" for n in range(1, 200001)).encode()).hexdigest()
    assert (restored.returncode, restored.stdout.split()[0]) == (0, expected)


@pytest.mark.in_nomad(DOCKER, EXEC, RAW_EXEC)
def test_input_that_comes_with_the_first_start_is_not_taken_for_the_upload(cluster, task):
    with NativeExec(cluster.api) as caller:
        caller.send(start_frame(task.alloc, "head", "-n1"), data_frame(0, b"early\n"))
        assert (caller.wait(), caller.stdout) == (0, b"early\n")
