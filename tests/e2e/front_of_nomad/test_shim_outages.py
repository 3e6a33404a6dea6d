"""A session in a shim outlives the gateway, Nomad's server and Nomad's client."""

import concurrent.futures
import functools
import json
import random
import re
import socket
import uuid

import pytest

from harness import TIMEOUT, is_alive, wait_until
from harness.drivers import CONFINED_DOCKER, EXEC, NO_TAR_DOCKER, RAW_EXEC
from harness.execs import MIB, command, read_line, read_pids, session_of, wait_for_end
from harness.native_exec import NativeExec, start_frame

from .shims import Task

pytestmark = pytest.mark.in_nomad(CONFINED_DOCKER, EXEC, RAW_EXEC)

COUNTER = "i=0; until [ -e stop ]; do echo line-$((i += 1)); sleep 0.01; done; echo counted $i"


@pytest.fixture(autouse=True)
def forget_shared_allocs(shared_allocs):
    """A gateway will not enter an `exec` task that is older than a restart of Nomad's client."""
    yield
    shared_allocs.cache_clear()


def restart_gateway(cluster, kill):
    cluster.server.kill() if kill else cluster.server.stop()
    cluster.start_server(cluster.server)


def restart_server(cluster, kill):
    cluster.behind.restart_server(kill)


def restart_client(cluster, kill):
    cluster.behind.restart_node(kill)


def outage(restart, kill, *marks):
    """Ends an agent on the way, and starts it again."""
    return pytest.param(functools.partial(restart, kill=kill), marks=marks,
                        id=f"{restart.__name__} {'killed' if kill else 'stopped'}")


IN_DOCKER = pytest.mark.in_nomad(CONFINED_DOCKER)
# orch does not enter an `exec` task again after its client's restart, as the last test shows.
NOT_IN_EXEC = pytest.mark.in_nomad(CONFINED_DOCKER, RAW_EXEC)


@pytest.fixture
def task(cluster, backend):
    return Task(cluster, backend.job())


@pytest.mark.parametrize("restart", [
    outage(restart_gateway, True, pytest.mark.promise),
    outage(restart_server, True, IN_DOCKER),
    outage(restart_client, True, NOT_IN_EXEC, pytest.mark.promise, pytest.mark.full)])
def test_a_pipe_goes_on_with_no_byte_lost_or_doubled(cluster, task, restart):
    def send():
        caller.stdin.write(data)
        caller.stdin.close()

    data = random.Random(0).randbytes(12 * MIB)
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            task.spawn("echo $$; cat; echo $$ >&2; exit 7", bufsize=-1) as caller:
        pid = read_line(caller.stdout)
        sent = pool.submit(send)
        received = caller.stdout.read(MIB)
        restart(cluster)
        received += pool.submit(caller.stdout.read).result(2 * TIMEOUT)
        assert (caller.wait(TIMEOUT), caller.stderr.read().decode()) == (7, f"{pid}\n")
        sent.result()
    assert len(received) == len(data) and received == data
    assert session_of(task.cluster.api, task.alloc, "ended")["ExitCode"] == 7
    assert task.state() == ("running", 0)


@pytest.mark.parametrize("restart", [
    outage(restart_gateway, True, IN_DOCKER, pytest.mark.quick),
    outage(restart_gateway, False, IN_DOCKER),
    outage(restart_server, False, pytest.mark.in_nomad(EXEC, RAW_EXEC)),
    outage(restart_client, False, IN_DOCKER)])
def test_a_shell_goes_on_and_has_one_whole_recording(cluster, task, restart):
    inside, outside = task.share_folder()
    with task.terminal("PS1=prompt: exec sh") as terminal:
        terminal.expect("prompt:")
        terminal.type(f"kept=42; cd {inside}; {COUNTER}\r")
        terminal.expect("line-20\r")
        restart(cluster)
        terminal.expect("reconnected|line-200\r", 2 * TIMEOUT)
        (outside / "stop").touch()
        count = int(terminal.expect(r"counted (\d+)\r", 2 * TIMEOUT)[1])
        terminal.type("exit $kept\r")
        assert terminal.wait() == 42
    session = session_of(cluster.api, task.alloc, "ended")
    _, *events = map(json.loads, cluster.orch.output("session", "export", session["ID"])
                     .splitlines())
    recorded = "".join(text for _, kind, text in events if kind == "o")
    seen = re.sub(r"\r\n\[orch: .*?\]\r\n", "", terminal.output.decode())
    assert recorded == seen
    assert re.findall(r"line-(\d+)", recorded) == [str(n) for n in range(1, count + 1)]


@IN_DOCKER
def test_nomads_cli_outlasts_a_restart_of_nomads_client(cluster, task):
    with cluster.nomad.spawn(*command(task.alloc, "sh", "-c", "echo up; cat; exit 7")) as caller:
        read_line(caller.stdout)
        cluster.behind.restart_node(kill=True)
        assert (caller.communicate(b"after", TIMEOUT), caller.returncode) == ((b"after", b""), 7)


@IN_DOCKER
def test_a_forwarded_connection_outlasts_the_gateway(cluster, task):
    with task.listen() as listener, cluster.orch.spawn(
            "alloc", "port-forward", task.alloc["ID"], f"0:{listener.getsockname()[1]}") as forward:
        port = int(re.search(r"127.0.0.1:(\d+)", read_line(forward.stdout))[1])
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as near, \
                listener.accept()[0] as far:
            far.settimeout(TIMEOUT)
            cluster.server.kill()
            near.sendall(b"meanwhile")
            cluster.start_server(cluster.server)
            assert far.recv(9, socket.MSG_WAITALL) == b"meanwhile"


@IN_DOCKER
def test_a_detached_shell_outlasts_the_gateway(cluster, task):
    with task.terminal("kept=42; echo up; read line; exit $kept") as terminal:
        terminal.expect("up")
        terminal.type("~d")
        assert terminal.wait() == 0
    session = session_of(cluster.api, task.alloc, "detached")["ID"]
    restart_gateway(cluster, kill=True)
    with cluster.orch.terminal("session", "attach", session) as terminal:
        terminal.expect("up")
        terminal.type("\r")
        assert terminal.wait() == 42
    task.wait_until_idle()  # once the shim has given up the dead gateway's link


@IN_DOCKER
def test_a_start_that_is_sent_again_after_the_gateways_death_runs_once(cluster, task):
    inside, outside = task.share_folder()
    fields = {"SessionID": str(uuid.uuid4()), "ResumeSecret": str(uuid.uuid4())}

    def start(attempt):
        return start_frame(task.alloc, "sh", "-c", f"echo ran | tee -a {inside}/runs; exec cat",
                           Attempt=attempt, **fields)

    with NativeExec(cluster.api, acknowledges=False) as first:
        first.send(start(0))
        first.expect(b"ran")
        restart_gateway(cluster, kill=True)
    with NativeExec(cluster.api) as second:
        second.send(start(1))
        second.close_stdin()
        second.wait()
        assert (second.status, second.stdout) == (0, b"ran\n") or second.error[0] == 409
    assert (outside / "runs").read_text() == "ran\n"


@IN_DOCKER
def test_a_shim_with_no_keeper_ends_its_commands_after_the_grace(new_backend, backend):
    cluster = new_backend('sessions { resume_grace = "1s" }')
    task = Task(cluster, backend.job())
    with task.terminal("trap '' HUP; sleep 600 & echo $$ $!; wait") as terminal:
        pids = task.pids(*terminal.expect(r"(\d+) (\d+)\r").groups())
        terminal.type("~d")
        assert terminal.wait() == 0
    cluster.server.kill()
    wait_for_end(*pids)
    task.wait_until_idle()


@pytest.mark.in_nomad(NO_TAR_DOCKER)
@pytest.mark.parametrize("program, afterwards", [
    pytest.param("uname", 'exec busybox uname "$@"', id="before the upload"),
    pytest.param("head", "exec busybox head -c 99999999", id="during the upload"),
    pytest.param("chmod", "exit 1", id="before a refusal")])
def test_a_launch_ends_by_itself_after_the_gateways_death(cluster, task, program, afterwards):
    """Nomad does not tell the task that its caller has gone."""
    held = task.path(f"/bin/{program}")
    held.unlink()
    held.write_text(f"#!/bin/sh\n: >/held; while [ ! -e /go ]; do sleep 0.1; done; {afterwards}\n")
    held.chmod(0o755)
    with task.spawn("true") as caller:
        wait_until(task.path("/held").exists)
        caller.kill()
        restart_gateway(cluster, kill=True)
    task.path("/go").touch()
    wait_until(lambda: len(task.processes()) == 1, "the script's end", 35 + TIMEOUT)
    assert (task.children_of_init(), list(task.path("/local/.orch").iterdir())) == ([], [])


@pytest.fixture
def gateway_with_token(cluster, gateway_with, tmp_path):
    """Its token_file may read nodes."""
    (tmp_path / "token").write_text(cluster.management_token)
    return gateway_with(f'token_file = "{tmp_path}/token"')


@pytest.mark.in_nomad(EXEC)
def test_after_a_servers_restart_only_the_nodes_record_clears_an_exec_task(
        cluster, gateway_with_token, task):
    user, words = cluster.token("read-job", "alloc-exec"), command(task.alloc, "echo", "hi")
    assert cluster.orch.output(*words, token=user) == "hi\n"
    cluster.behind.restart_server()
    assert "the right to read nodes" in cluster.orch.run(*words, token=user).stderr
    assert cluster.orch.output(*words) == "hi\n"
    assert gateway_with_token.orch.output(*words, token=user) == "hi\n"


@pytest.mark.in_nomad(EXEC)
@pytest.mark.promise
@pytest.mark.full
def test_no_exec_takes_an_exec_task_down_after_nomads_client_has_restarted(
        cluster, gateway_with_token, task):
    with task.spawn("echo $$; exec cat") as caller:
        read_pids(caller.stdout)
        cluster.behind.restart_node()
        assert caller.wait(TIMEOUT) == 255
        assert b"restart" in caller.stderr.read()
    user = cluster.token("read-job", "alloc-exec")
    for words in [("alloc", "exec", task.alloc["ID"], "true"),
                  ("alloc", "cp", f"{task.alloc['ID']}:/etc/passwd", "/dev/null"),
                  ("alloc", "port-forward", task.alloc["ID"], "0:80"),
                  ("job", "exec", task.alloc["JobID"], "true")]:
        for gateway, token, finding in [(cluster, user, "as it may have"),
                                        (cluster, cluster.management_token, "as it has"),
                                        (gateway_with_token, user, "as it has")]:
            refused = gateway.orch.run(*words, token=token)
            assert finding in refused.stderr, refused
            assert refused.returncode != 0 and "-allow-restart" in refused.stderr, refused
    assert "restart" in cluster.nomad.run(*command(task.alloc, "true")).stderr
    assert is_alive(task.task_pid) and task.state() == ("running", 0)

    newer = Task(cluster, EXEC.job())
    assert newer.run("echo hi", token=user).stdout == "hi\n"

    earlier_execs = len(task.nomads_execs())
    assert "-allow-restart" not in task.run("true", "-allow-restart").stderr
    wait_until(lambda: len(task.nomads_execs()) > earlier_execs, "the exec to reach Nomad")
