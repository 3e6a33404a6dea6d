"""`-toolbox` brings a static busybox into a task, on orch's nodes and through a companion."""

import os
import shutil

import pytest

from harness import unique
from harness.drivers import (CONFINED_DOCKER, DOCKER, EXEC, HOSTED_EXEC, NO_SHELL_DOCKER,
                             RAW_EXEC, HostView, hosting)
from harness.execs import command, read_line
from harness.images import BUSYBOX
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import NomadFront
from harness.sessions import audit_lines, find_session, orch_rules

pytestmark = pytest.mark.root
DYNAMIC_PROGRAM = shutil.which("true")


def toolbox(alloc, *argv, flags=()):
    return command(alloc, *argv, flags=["-toolbox", *flags])


def refusal(api, alloc, *argv, **fields):
    with NativeExec(api) as caller:
        caller.send(start_frame(alloc, *argv, **fields))
        caller.until(lambda: caller.error or caller.session_id)
        return caller.error


def check_commands(cluster, alloc):
    reason = unique("reason")
    result = cluster.orch.run(*toolbox(
        alloc, "sh", "-c", 'echo "$1" $NOMAD_ALLOC_ID $MORE | rev | rev; pwd; exit 7', "sh", "$a;b",
        flags=["-reason", reason, "-env", "MORE=more", "-env", "PATH=/none", "-workdir", "/proc"]))
    assert (result.returncode, result.stdout, result.stderr) == (
        7, f"$a;b {alloc['ID']} more\n/proc\n", "")
    session = find_session(cluster.api, reason)
    assert (session["Kind"], session["Toolbox"], session["Plain"]) == ("command", True, False)
    assert audit_lines(cluster.server, session["ID"], "start")[0]["Toolbox"]
    assert cluster.orch.run(*toolbox(alloc, "no-such-program")).returncode == 127
    with cluster.orch.terminal(*toolbox(alloc)) as shell:
        shell.expect("BusyBox")
        shell.type("expr 6000 + 42; exit 3\r")
        shell.expect("6042")
        assert shell.wait() == 3


def check_confinement(cluster, alloc):
    task = HostView(alloc).task_pid
    text = "readlink /proc/self/ns/mnt; grep -E '^(Uid|CapEff|Seccomp):' /proc/self/status"
    with open(f"/proc/{task}/status") as status:
        wanted = [line for line in status if line.startswith(("Uid:", "CapEff:", "Seccomp:"))]
    assert cluster.orch.output(*toolbox(alloc, "sh", "-c", text)).split() == [
        os.readlink(f"/proc/{task}/ns/mnt"), *"".join(wanted).split()]


def check_hint(cluster, alloc):
    for argv in (), ("sh",):
        result = cluster.orch.run(*command(alloc, *argv))
        assert result.returncode and "-toolbox" in result.stderr


def check_unfit_programs(cluster, alloc, program):
    shutil.copy(DYNAMIC_PROGRAM, program)
    for cause in "is not a static program", "No such file":
        result = cluster.orch.run(*toolbox(alloc, "echo", "ran"))
        assert result.returncode and not result.stdout
        assert "busybox-static" in result.stderr and cause in result.stderr
        program.unlink(missing_ok=True)


@pytest.fixture
def program(tmp_path):
    shutil.copy(BUSYBOX, tmp_path / "busybox")
    return tmp_path / "busybox"


@pytest.fixture
def own(new_cluster, program, tmp_path):
    """A cluster of orch's own. Its run_bare() starts a task whose root has only `sleep`."""
    root = tmp_path / "root"
    root.mkdir()
    shutil.copy(BUSYBOX, root / "sleep")
    cluster = new_cluster(acl=True)
    cluster.start(nodes=0)
    cluster.add_node(f"""
        toolbox = "{program}"
        plugin "exec" {{ config {{ rootfs = ["{root}"] }} }}
        {hosting(cluster)}""")

    def run_bare(**fields):
        job = EXEC.job(command=["/sleep", "3600"], **fields)
        job["TaskGroups"][0]["Tasks"][0]["Config"]["rootfs"] = str(root)
        return cluster.run_job(job)

    cluster.run_bare = run_bare
    return cluster


def test_a_root_with_no_shell_gets_one(own):
    alloc = own.run_bare()
    check_hint(own, alloc)
    check_commands(own, alloc)
    check_confinement(own, alloc)


@pytest.mark.full
def test_raw_exec_has_it_and_a_plugin_refuses_it(own, program):
    alloc = own.run_job(RAW_EXEC.job())
    check_commands(own, alloc)
    assert "BusyBox" in own.orch.output("job", "exec", "-toolbox", alloc["JobID"], "busybox")
    assert "(toolbox) busybox" in own.orch.output("session", "list")
    check_unfit_programs(own, alloc, program)
    result = own.orch.run(*toolbox(own.run_job(HOSTED_EXEC.job()), "true"))
    assert result.returncode == 255 and f'"{HOSTED_EXEC.name}" is a plugin' in result.stderr


@pytest.mark.full
def test_the_task_never_sees_the_nodes_own_file(own, program):
    alloc = own.run_bare(User="root")
    with own.orch.spawn(*toolbox(alloc, "sh", "-c", "echo $$; read line")) as caller:
        (pid,) = HostView(alloc).pids(read_line(caller.stdout))
        assert not program.samefile(f"/proc/{pid}/exe")
        caller.communicate(b"\n")


@pytest.mark.full
def test_it_takes_the_right_to_a_shell(own):
    alloc = own.run_bare()
    argv = "/sleep", "0"
    listed = own.api.with_token(own.token(rules=orch_rules(commands=[argv])))
    assert refusal(listed, alloc, *argv) is None
    for asking in {"Toolbox": True}, {"Kind": "toolbox"}:
        assert refusal(listed, alloc, *argv, **asking)[0] == 403
        assert refusal(listed, alloc, "sh", "-c", " ".join(argv), Split=True, **asking)[0] == 400
        assert refusal(own.api, alloc, Action="any", **asking)[0] == 400
        assert refusal(own.api, alloc, Target="/bin/sh", **asking)[0] == 400
        with NativeExec(own.api) as caller:
            caller.send(start_frame(alloc, "echo", "ran", **asking))
            caller.until(lambda: caller.error or caller.status is not None)
            assert caller.stdout == b"ran\n"
    assert refusal(own.api, alloc, Kind="sftp", Toolbox=True)[0] == 400

    recorded = own.token(rules=orch_rules("alloc-exec"))
    own.orch.output(*toolbox(alloc, "true", flags=["-reason", "recorded"]), token=recorded)
    assert find_session(own.api, "recorded")["MustRecord"]


@pytest.fixture
def gateway(shared_front, watch_cluster):
    with shared_front.new_front(tls=True) as started:
        yield watch_cluster(started)


@pytest.fixture
def in_nomad(gateway, backend):
    job = backend.job()
    yield gateway.run_job(job)
    gateway.stop_job(job)


@pytest.mark.in_nomad(NO_SHELL_DOCKER, CONFINED_DOCKER, EXEC, RAW_EXEC)
def test_a_companion_brings_it(gateway, in_nomad, program, backend):
    result = gateway.orch.run(*toolbox(in_nomad, "true"))
    assert result.returncode == 255 and "node has no companion" in result.stderr
    if backend.driver == NO_SHELL_DOCKER:
        check_hint(gateway, in_nomad)
    gateway.add_companion(f'toolbox = "{program}"')
    if backend.driver == NO_SHELL_DOCKER:
        check_hint(gateway, in_nomad)
    check_commands(gateway, in_nomad)
    check_confinement(gateway, in_nomad)
    check_unfit_programs(gateway, in_nomad, program)


@pytest.mark.in_nomad(DOCKER)
def test_the_shim_runs_no_file_that_others_could_write(gateway, in_nomad, program, tmp_path):
    # The companion fills another folder, so the task's stays as a rename would have left it.
    (tmp_path / "alloc" / in_nomad["ID"] / "main/local").mkdir(parents=True)
    (tmp_path / "client").mkdir()
    shutil.copy(gateway.behind.node.data_dir / "client/client-id", tmp_path / "client")
    companion = gateway.add_companion(f'toolbox = "{program}"')
    gateway.orch.output(*toolbox(in_nomad, "true"))
    companion.stop()
    gateway.add_companion(f'toolbox = "{program}"', nomad_data_dir=tmp_path)
    folder = HostView(in_nomad).path("/local/.orch-tools")
    for path in folder, folder / "busybox":
        for owner, mode in (1234, 0o755), (0, 0o757), (0, 0o755):
            os.chown(path, owner, 0)
            path.chmod(mode)
            result = gateway.orch.run(*toolbox(in_nomad, "true"))
            is_trusted = (owner, mode) == (0, 0o755)
            assert result.returncode == (0 if is_trusted else 126), result.stderr
            assert is_trusted or "not what the companion has put there" in result.stderr


@pytest.mark.in_nomad(DOCKER)
def test_the_companion_writes_it_through_no_link(gateway, in_nomad, program, tmp_path):
    gateway.add_companion(f'toolbox = "{program}"')
    (tmp_path / "elsewhere").mkdir()
    HostView(in_nomad).path("/local/.orch-tools").symlink_to(tmp_path / "elsewhere")
    result = gateway.orch.run(*toolbox(in_nomad, "true"))
    assert result.returncode == 255 and "companion failed: open .orch-tools" in result.stderr
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.full
def test_a_task_that_nomad_keeps_closed_gets_none(program):
    with NomadFront() as front, front.new_front(tls=True) as gateway:
        nomad = front.nomad
        closed = nomad.add_node("client { disable_remote_exec = true }")
        job = RAW_EXEC.job()
        job["Constraints"] = [
            {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": closed.name}]
        alloc = nomad.run_job(job)
        gateway.add_companion(f'toolbox = "{program}"', closed.data_dir)
        result = gateway.orch.run(*toolbox(alloc, "true"))
        assert result.returncode == 255 and "companion" not in result.stderr
        assert os.listdir(closed.data_dir / "alloc" / alloc["ID"] / "main/local") == []
