"""A session in a shim outlives the gateway, Nomad's server and Nomad's client."""

import concurrent.futures
import contextlib
import functools
import json
import random
import re
import socket
import uuid

import pytest

from harness import TIMEOUT, is_alive, wait_until
from harness.drivers import CONFINED_DOCKER, EXEC, RAW_EXEC
from harness.execs import MIB, command, read_line, read_pids, session_of, wait_for_end
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import front_with_all_drivers

from .shims import Task

pytestmark = pytest.mark.in_nomad(CONFINED_DOCKER, EXEC, RAW_EXEC)

COUNTER = "i=0; until [ -e stop ]; do echo line-$((i += 1)); sleep 0.01; done; echo counted $i"


@pytest.fixture(scope="module")
def shared_fronts():
    """These tests restart Nomad's agents, so they have their own."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda version: stack.enter_context(front_with_all_drivers(version)))


def restart_gateway(cluster, kill):
    cluster.server.kill() if kill else cluster.server.stop()
    cluster.start_server(cluster.server)


def outage(name, restart, kill, *marks):
    return pytest.param(functools.partial(restart, kill=kill), marks=marks,
                        id=f"{name} {'killed' if kill else 'stopped'}")


def restart_server(cluster, kill):
    cluster.behind.restart_server(kill)


def restart_client(cluster, kill):
    cluster.behind.restart_node(kill)


@pytest.fixture(params=[
    outage("gateway", restart_gateway, True),
    outage("gateway", restart_gateway, False),
    outage("server", restart_server, True, pytest.mark.full),
    outage("server", restart_server, False, pytest.mark.full),
    outage("client", restart_client, True),
    outage("client", restart_client, False, pytest.mark.full)])
def restart(request, cluster, backend):
    """Ends an agent on the way, and starts it again."""
    if request.param.func is restart_client and backend.driver == EXEC:
        pytest.skip("orch does not enter such a task again, as a test below shows")
    return functools.partial(request.param, cluster)


@pytest.fixture
def task(cluster, backend):
    return Task(cluster, backend.job())


def test_a_pipe_goes_on_with_no_byte_lost_or_doubled(task, restart):
    def send():
        caller.stdin.write(data)
        caller.stdin.close()

    data = random.Random(0).randbytes(24 * MIB)
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            task.spawn("echo $$; cat; echo $$ >&2; exit 7", bufsize=-1) as caller:
        pid = read_line(caller.stdout)
        sent = pool.submit(send)
        received = caller.stdout.read(4 * MIB)
        rest = pool.submit(caller.stdout.read)
        restart()
        received += rest.result(2 * TIMEOUT)
        assert (caller.wait(TIMEOUT), caller.stderr.read().decode()) == (7, f"{pid}\n")
        sent.result()
    assert len(received) == len(data) and received == data
    assert session_of(task.cluster.api, task.alloc, "ended")["ExitCode"] == 7
    task.wait_until_idle()
    assert task.state() == ("running", 0)


def test_a_shell_goes_on_and_has_one_whole_recording(cluster, task, restart):
    inside, outside = task.share_folder()
    with task.terminal("PS1=prompt: exec sh") as terminal:
        terminal.expect("prompt:")
        terminal.type(f"kept=42; cd {inside}; {COUNTER}\r")
        terminal.expect("line-20\r")
        restart()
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
    task.wait_until_idle()


@pytest.mark.in_nomad(CONFINED_DOCKER, RAW_EXEC)
def test_nomads_cli_outlasts_a_restart_of_nomads_client(cluster, task):
    with cluster.nomad.spawn(*command(task.alloc, "sh", "-c", "echo up; cat; exit 7")) as caller:
        read_line(caller.stdout)
        cluster.behind.restart_node(kill=True)
        assert (caller.communicate(b"after", TIMEOUT), caller.returncode) == ((b"after", b""), 7)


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


@pytest.mark.in_nomad(EXEC)
def test_no_exec_takes_an_exec_task_down_after_nomads_client_has_restarted(cluster, task):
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
        for token in user, cluster.management_token:
            refused = cluster.orch.run(*words, token=token)
            assert refused.returncode != 0 and "-allow-restart" in refused.stderr, refused
    assert "restart" in cluster.nomad.run(*command(task.alloc, "true")).stderr
    assert is_alive(task.task_pid) and task.state() == ("running", 0)

    newer = Task(cluster, EXEC.job())
    assert newer.run("echo hi").stdout == "hi\n"

    earlier_execs = len(task.nomads_execs())
    assert "-allow-restart" not in task.run("true", "-allow-restart").stderr
    wait_until(lambda: len(task.nomads_execs()) > earlier_execs, "the exec to reach Nomad")
