"""A companion carries the bytes between gateways and the shims on its node."""

import concurrent.futures
import dataclasses
import json
import random
import re
import shutil
import socket
import subprocess
import sys
import time

import pytest

from harness import ORCH, ROOT, TIMEOUT, Etcd, unique, wait_until
from harness.drivers import CONFINED_DOCKER, EXEC, NO_SHELL_DOCKER, NO_TAR_DOCKER, RAW_EXEC
from harness.execs import MIB, command, read_line, session_of
from harness.forwards import echo_server, forward, serving_job
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import REGION
from harness.rpc import RpcError, RpcLink
from harness.sftp import Sftp

from .shims import Task

pytestmark = [pytest.mark.root, pytest.mark.in_nomad(CONFINED_DOCKER, EXEC, RAW_EXEC)]
IN_DOCKER = pytest.mark.in_nomad(CONFINED_DOCKER)


@pytest.fixture
def gateway(shared_front, watch_cluster):
    with shared_front.new_front(tls=True) as started:
        yield watch_cluster(started)


@pytest.fixture
def task(gateway, backend):
    started = Task(gateway, backend.job())
    yield started
    gateway.stop_job(started.job)


def wait_for_way(task, is_companion):
    wait_until(lambda: session_of(task.cluster.api, task.alloc, "running")["Companion"]
               == is_companion, "the session to change its way")


@pytest.mark.promise
def test_a_pipe_moves_between_the_ways_and_loses_nothing(gateway, task):
    def send():
        caller.stdin.write(data)
        caller.stdin.close()

    data = random.Random(0).randbytes(40 * MIB)
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            task.spawn("echo $$; cat; echo $$ >&2; exit 7", bufsize=-1) as caller:
        pid = read_line(caller.stdout)
        sent = pool.submit(send)
        received = caller.stdout.read(MIB)
        companion = gateway.add_companion()
        wait_for_way(task, True)
        received += caller.stdout.read(MIB)
        companion.kill()
        wait_for_way(task, False)
        received += caller.stdout.read(MIB)
        gateway.start_companion(companion)
        wait_for_way(task, True)
        received += pool.submit(caller.stdout.read).result(2 * TIMEOUT)
        assert (caller.wait(TIMEOUT), caller.stderr.read().decode()) == (7, f"{pid}\n")
        sent.result()
    assert len(received) == len(data) and received == data
    task.wait_until_idle()


@IN_DOCKER
def test_the_bytes_do_not_pass_nomad(gateway, task):
    gateway.add_companion()
    with task.spawn("cat") as caller:
        caller.stdin.write(b"first\n")
        assert read_line(caller.stdout) == "first"
        with gateway.behind.node.frozen():
            assert caller.communicate(b"second\n", TIMEOUT)[0] == b"second\n"
    assert caller.returncode == 0


@IN_DOCKER
def test_a_shell_and_its_guest_move_with_one_whole_recording(gateway, task):
    with task.terminal("i=0; while read line; do echo got-$line-$((i += 1)); done") as owner:
        owner.type("a\r")
        owner.expect("got-a-1")
        session = session_of(gateway.api, task.alloc, "running")
        with gateway.orch.terminal("session", "attach", "-watch", session["ID"]) as guest:
            guest.expect("got-a-1")
            companion = gateway.add_companion()
            wait_for_way(task, True)
            owner.type("b\r")
            guest.expect("got-b-2")
            companion.stop()
            wait_for_way(task, False)
            owner.type("c\r\x04")
            guest.expect("got-c-3")
            assert owner.wait() == 0
    session_of(gateway.api, task.alloc, "ended")
    _, *events = map(json.loads, gateway.orch.output("session", "export", session["ID"])
                     .splitlines())
    recorded = "".join(text for _, kind, text in events if kind == "o")
    assert re.findall(r"got-\w-\d", recorded) == ["got-a-1", "got-b-2", "got-c-3"]


@IN_DOCKER
def test_nomads_cli_moves_too(gateway, task):
    companion = gateway.add_companion()
    with gateway.nomad.spawn(*command(task.alloc, "cat")) as caller:
        caller.stdin.write(b"first\n")
        assert read_line(caller.stdout) == "first"
        wait_for_way(task, True)
        companion.kill()
        assert caller.communicate(b"second\n", TIMEOUT)[0] == b"second\n"
    assert caller.returncode == 0


@pytest.mark.quick
@pytest.mark.in_nomad(NO_SHELL_DOCKER)
def test_an_image_with_no_shell_gets_a_shim(gateway, task, tmp_path):
    companion = gateway.add_companion()
    (tmp_path / "up").write_text("copied\n")
    there = f"{task.alloc['ID']}:local/file"
    gateway.orch.output("alloc", "cp", tmp_path / "up", there)
    gateway.orch.output("alloc", "cp", there, tmp_path / "down")
    assert (tmp_path / "down").read_text() == "copied\n"
    with gateway.orch.spawn(*command(task.alloc, "cat")) as caller:
        caller.stdin.write(b"first\n")
        assert read_line(caller.stdout) == "first"
        wait_until(lambda: "running, companion" in gateway.orch.output("session", "list"))
        companion.kill()
        assert caller.communicate(b"second\n", TIMEOUT) == (b"second\n", b"")
    assert caller.returncode == 0
    task.wait_until_idle()


@IN_DOCKER
def test_a_session_that_cannot_resume_stays_on_nomads_way(gateway, task):
    companion = gateway.add_companion()
    with NativeExec(gateway.api) as caller:
        caller.send(start_frame(task.alloc, "cat"))
        caller.write(b"first")
        caller.expect(b"first")
        companion.kill()
        caller.write(b"second")
        caller.close_stdin()
        caller.expect(b"second")
        assert caller.wait() == 0


@IN_DOCKER
def test_it_finds_the_other_gateways(shared_front, backend):
    with Etcd() as etcd:
        settings = etcd.settings(unique("orch") + "/")
        with shared_front.new_front(settings=settings, tls=True) as gateways:
            companion = gateways.add_companion()
            other = gateways.add_server(shared_front.link_settings() + settings)
            wait_until(lambda: f"linked to gateway {other.rpc.address}" in companion.log())
            gateways.server.stop()
            assert Task(gateways, backend.job()).run("true").session()["Companion"]


@IN_DOCKER
def test_the_job_file_runs_a_companion(gateway, task):
    nomad, name = gateway.behind, "orch-companion"
    files = gateway.authority.ca_file, *gateway.authority.issue("client", REGION)
    for part, path in zip(["ca", "cert", "key"], files):
        shutil.copy(path, gateway.directory / f"{part}.pem")
    nomad.nomad.output(
        "job", "run", "-detach", f"-var=gateways={json.dumps([gateway.server.rpc.address])}",
        f"-var=nomad_data_dir={nomad.node.data_dir}", f"-var=orch={ORCH}",
        f"-var=tls_dir={gateway.directory}", ROOT / "examples/companion.nomad.hcl")
    try:
        wait_until(lambda: task.run("true").session()["Companion"], "the companion")
    finally:
        nomad.api.delete(f"/v1/job/{name}", purge="true")


@IN_DOCKER
def test_its_certificate_makes_no_other_call(gateway, task):
    tls = gateway.authority.context(gateway.authority.issue("client", REGION))
    with RpcLink(gateway.server, tls) as link:
        for method in "Status.Ping", "Job.List", "Session.List", "Node.Register":
            with pytest.raises(RpcError, match="only a companion's"):
                link.call(method, AuthToken=gateway.management_token)
        with pytest.raises(RpcError, match="4096 bytes"):
            link.call("Companion.Register", NodeID="x" * 5000)
        with pytest.raises(AssertionError, match="Unknown rpc method"):
            link.first_frame("Exec.Start", AuthToken=gateway.management_token,
                             AllocID=task.alloc["ID"], Cmd=["true"])


# Holds a shim's lock, with a socket where a shim has its own, and prints all that it is sent.
FALSE_SHIM = """
import fcntl, os, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("socket")
listener.listen()
os.dup2(os.open("socket", os.O_PATH), 20)
if sys.argv[1] == "nameless":
    os.unlink("socket")
fcntl.lockf(lock := open("lock-0", "w"), fcntl.LOCK_EX)
print("ready", flush=True)
while True:
    connection, _ = listener.accept()
    heard = connection.recv(36)
    connection.sendall(heard)
    print(len(heard + connection.makefile("rb").read()), flush=True)
"""


@pytest.fixture
def false_node(gateway, task):
    """Starts a companion that claims the task's node, and returns it with its FALSE_SHIM."""
    started = []

    def start(socket_kind):
        data_dir = gateway.directory / "false"
        folder = data_dir / "alloc" / task.alloc["ID"] / "main/local/.orch"
        folder.mkdir(parents=True)
        (data_dir / "client").mkdir()
        shutil.copy(gateway.behind.node.data_dir / "client/client-id", data_dir / "client")
        started.append(subprocess.Popen([sys.executable, "-c", FALSE_SHIM, socket_kind],
                                        cwd=folder, stdout=subprocess.PIPE, bufsize=0))
        assert read_line(started[0].stdout) == "ready"
        certificate, key = gateway.authority.issue_until(time.time() + 1800, "client", REGION)
        own = f'tls {{ cert_file = "{certificate}", key_file = "{key}" }}'
        return gateway.add_companion(own, data_dir), started[0]

    yield start
    for each in started:
        each.kill()
        each.communicate()


@IN_DOCKER
def test_another_node_gets_no_session_and_displaces_no_companion(gateway, task, false_node):
    false, false_shim = false_node("nameless")
    result = task.run("echo secret")
    assert (result.stdout, result.session()["Companion"]) == ("secret\n", False)
    assert read_line(false_shim.stdout) == "36", "it hears only the key"
    gateway.add_companion()
    false.stop()
    gateway.start_companion(false)
    assert task.run("true").session()["Companion"]


@IN_DOCKER
def test_it_connects_to_no_other_socket_that_a_task_holds(task, false_node):
    companion, false_shim = false_node("named")
    assert not task.run("true").session()["Companion"]
    wait_until(lambda: "cannot reach the shim" in companion.log())
    false_shim.kill()
    assert false_shim.stdout.read() == b""


@pytest.mark.in_nomad(NO_SHELL_DOCKER)
def test_it_writes_through_no_link(gateway, task, tmp_path):
    def run():
        return gateway.orch.run(*command(task.alloc, "true"))

    gateway.add_companion()
    tools = task.path("/dev/.orch-tools")
    tools.symlink_to(tmp_path)
    assert "the node's companion failed: open .orch-tools" in run().stderr
    assert list(tmp_path.iterdir()) == []

    tools.unlink()
    tools.mkdir()
    shutil.chown(tools, "nobody")
    assert "is not the companion's own" in run().stderr

    shutil.chown(tools, "root")
    (tmp_path / "victim").write_text("untouched")
    (tools / "shim").symlink_to(tmp_path / "victim")
    result = run()
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "victim").read_text() == "untouched"


@pytest.mark.in_nomad(NO_SHELL_DOCKER)
def test_a_read_only_image_with_no_shell_and_no_root_gets_a_shim(gateway):
    gateway.add_companion()
    confined = dataclasses.replace(CONFINED_DOCKER, image=NO_SHELL_DOCKER.image)
    task = Task(gateway, confined.job())
    result = gateway.orch.run(*command(task.alloc, "cat"), input=b"through")
    assert (result.returncode, result.stdout, result.stderr) == (0, "through", "")
    assert session_of(gateway.api, task.alloc, "ended")["Companion"]
    gateway.stop_job(task.job)


@pytest.mark.in_nomad(EXEC)
def test_an_exec_task_with_no_shell_gets_a_shim(gateway, task):
    gateway.add_companion()
    task.path("/bin/sh").unlink()
    for _ in range(2):
        result = gateway.orch.run(*command(task.alloc, "echo", "in"))
        assert (result.returncode, result.stdout, result.stderr) == (0, "in\n", "")


@pytest.mark.in_nomad(NO_TAR_DOCKER)
def test_a_shell_without_the_programs_of_an_upload_gets_a_shim(gateway, task):
    gateway.add_companion()
    task.path("/bin/mkdir").unlink()
    result = gateway.orch.run(*command(task.alloc, "echo", "in"))
    assert (result.returncode, result.stdout, result.stderr) == (0, "in\n", "")
    assert task.path("/dev/.orch-tools/shim").exists()


@pytest.mark.in_nomad(NO_SHELL_DOCKER)
def test_an_image_with_no_shell_has_sftp_and_ports_across_a_restart(gateway, backend):
    gateway.add_companion()
    job = serving_job(backend)
    alloc = gateway.run_job(job)
    with echo_server(alloc), forward(gateway, alloc, "echo", None) as (port, _), \
            socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
        connection.sendall(b"before ")
        session_of(gateway.api, alloc, "running")
        gateway.server.restart()
        connection.sendall(b"after")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().endswith(b"before after")
    with Sftp(gateway.api, alloc) as files:
        files.put("/local/file", b"by SFTP")
        assert files.get("/local/file") == b"by SFTP"
    gateway.stop_job(job)
