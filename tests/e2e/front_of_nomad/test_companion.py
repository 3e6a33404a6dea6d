"""A companion carries the bytes between gateways and the shims on its node."""

import concurrent.futures
import json
import random
import re

import pytest

from harness import TIMEOUT, wait_until
from harness.drivers import CONFINED_DOCKER, EXEC, NO_SHELL_DOCKER, RAW_EXEC
from harness.execs import MIB, command, read_line, session_of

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
        assert session_of(gateway.api, task.alloc, "running")["Companion"]
        companion.kill()
        assert caller.communicate(b"second\n", TIMEOUT) == (b"second\n", b"")
    assert caller.returncode == 0
    task.wait_until_idle()
