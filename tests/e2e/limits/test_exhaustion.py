"""An agent with no descriptors, terminals or disk left refuses new work and harms none."""

import contextlib
import ctypes
import errno
import resource
import subprocess
import types

import psutil
import pytest
from websocket import WebSocketBadStatusException

from harness import job, processes, task, wait_until
from harness.execs import command, script
from harness.native_exec import NativeExec, start_frame
from harness.relay import Relay
from harness.sessions import EXEC, open_session, rules, wait_for_state

CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def assert_answers(session, word):
    session.caller.type(f"{word}\n")
    session.caller.expect(f"got {word}")


def assert_runs_commands(cluster, alloc):
    wait_until(lambda: cluster.orch.run(*command(alloc, "echo", "ran")).stdout == "ran\n",
               "an exec to work")


def assert_task_untouched(cluster, alloc):
    state = cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["main"]
    assert (state["State"], state["Restarts"]) == ("running", 0)


def set_descriptor_limit(agent, limit):
    hard = resource.prlimit(agent.pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (limit, hard))


def start_until_refused(cluster, alloc, callers):
    """Returns the refusal's status. `callers` is an ExitStack."""
    for _ in range(100):
        try:
            caller = callers.enter_context(NativeExec(cluster.api))
        except WebSocketBadStatusException as refusal:
            return refusal.status_code
        caller.send(start_frame(alloc, "cat"))
        caller.until(lambda: caller.session_id or caller.error)
        if caller.error:
            return caller.error[0]
    return None


@pytest.mark.parametrize("role", ["server", "node"])
def test_out_of_descriptors(new_cluster, role):
    cluster = new_cluster().start()
    alloc, agent = cluster.run_job(job()), cluster.server
    with open_session(cluster, alloc) as session:
        if role == "node":  # the descriptors of sessions are their home's
            [agent] = processes.working_in(cluster.node.data_dir / "client/homes")
        used = psutil.Process(agent.pid).num_fds()
        set_descriptor_limit(agent, used + 80)
        with contextlib.ExitStack() as callers:
            assert start_until_refused(cluster, alloc, callers) == 429
            set_descriptor_limit(agent, used + 58)  # short of the 64 that it keeps, whatever ends
            cause = f"the {role} is out of file descriptors: its limit is {used + 58}"
            refused = cluster.orch.run(*command(alloc, "true"))
            assert refused.returncode == 255 and cause in refused.stderr
            if role == "node":
                set_descriptor_limit(cluster.node, used + 58)
            assert cause in cluster.orch.run("alloc", "logs", alloc["ID"]).stderr
            assert_answers(session, "during")
            if role == "node":
                cluster.server.restart()  # it can still link
            else:
                cluster.add_node(wait=False)
                wait_until(lambda: "linked to server" in cluster.nodes[1].log(), "its link")
                set_descriptor_limit(agent, used + 28)
                with cluster.api.connect() as connection:
                    assert connection.recv(1) == b""
                assert "cannot accept a connection: this process is out of" in agent.log()
                assert_answers(session, "recorded")
                wait_until(lambda: any(b"got recorded" in each.read_bytes()
                                       for each in agent.data_dir.glob("recordings/*/*")))
            assert_answers(session, "still")
            set_descriptor_limit(agent, used + 80)
        assert_runs_commands(cluster, alloc)
        assert_answers(session, "after")
    assert_task_untouched(cluster, alloc)


def own_two_terminals():
    libc = ctypes.CDLL(None)
    assert libc.unshare(CLONE_NEWNS) == 0
    assert libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None) == 0
    assert libc.mount(b"devpts", b"/dev/pts", b"devpts", ctypes.c_ulong(0),
                      b"newinstance,ptmxmode=0666,max=2") == 0


@pytest.mark.root
def test_out_of_terminals(new_cluster):
    cluster = new_cluster().start(nodes=0)
    cluster.add_node(launch={"preexec_fn": own_two_terminals})
    alloc = cluster.run_job(job())

    def run_on_terminal():
        with cluster.orch.terminal(*command(alloc, "tty")) as terminal:
            return terminal.wait(), terminal.output.decode()

    with open_session(cluster, alloc) as session:
        with open_session(cluster, alloc) as last:
            status, output = run_on_terminal()
            assert status == 255 and "the node is out of terminals" in output
            assert_runs_commands(cluster, alloc)
            assert_answers(session, "during")
        wait_for_state(cluster.api, last.id, "ended")
        wait_until(lambda: run_on_terminal() == (0, "/dev/pts/1\r\n"), "a terminal to be free")
        assert_answers(session, "after")
    assert_task_untouched(cluster, alloc)


def small_disk(cluster):
    """Returns its path, and the setting that puts an agent's data on it."""
    path = cluster.directory / "disk"
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,mode=755", "tmpfs", path], check=True)
    return path, f'data_dir = "{path}/data"\n'


@contextlib.contextmanager
def filled(disk):
    filler = disk / "filler"
    with filler.open("wb", buffering=0) as file, pytest.raises(OSError) as failure:
        while True:
            file.write(bytes(4096))
    assert failure.value.errno == errno.ENOSPC
    yield
    filler.unlink()


@pytest.mark.root
def test_out_of_disk_on_a_server(new_cluster, stack):
    """With on_failure = "end", a recorded session is ended on purpose: see test_recording.py."""
    cluster = new_cluster()
    disk, settings = small_disk(cluster)
    cluster.start(0, settings + 'recording { on_failure = "continue" }')
    relay = stack.enter_context(Relay(cluster.server.rpc.number))
    cluster.add_node(servers=[types.SimpleNamespace(rpc=relay)])
    alloc, late = cluster.run_job(job()), job()
    with open_session(cluster, alloc) as session:
        with open_session(cluster, alloc) as ending, filled(disk):
            response = cluster.api.request("PUT", "/v1/jobs", {"Job": late})
            # The audit log shares the disk, and its last block may or may not hold the line.
            assert response.status >= 500
            assert "disk is full" in response.text or "No space" in response.text
            # Its line is longer than what is left of the audit log's last block.
            refused = cluster.orch.run(*command(alloc, "echo", "x" * 70_000))
            assert (refused.returncode, refused.stdout) == (255, "")
            assert "audit log cannot be written" in refused.stderr and "No space" in refused.stderr
            assert_answers(session, "during")
            relay.cut()
            assert_answers(session, "linked again")
            ending.caller.type("\x04")
            assert ending.caller.wait() == 0
            assert_task_untouched(cluster, alloc)
        assert wait_for_state(cluster.api, ending.id, "ended")["ExitCode"] == 0
        assert cluster.api.request("GET", f"/v1/job/{late['ID']}").status == 404
        assert_runs_commands(cluster, cluster.run_job(late))
        assert_answers(session, "after")
    assert_task_untouched(cluster, alloc)


@pytest.mark.root
def test_a_full_disk_shows_in_health_and_keeps_nobody_from_revoking(new_cluster):
    cluster = new_cluster(acl=True)
    disk, settings = small_disk(cluster)
    cluster.start(0, settings)
    token = cluster.create_token(cluster.policy(rules("read-job")))

    def health():
        return cluster.api.request("GET", "/v1/agent/health")

    with filled(disk):
        wait_until(lambda: "disk of data_dir is full" in health().text and health().status == 503)
        wait_until(lambda: cluster.api.request("PUT", "/v1/jobs", {"Job": job()}).status >= 500)
        cluster.api.delete(f"/v1/acl/token/{token['AccessorID']}")
        assert cluster.api.with_token(token["SecretID"]).request("GET", "/v1/jobs").status == 403
    wait_until(lambda: health().status == 200, "health")


@pytest.mark.root
@pytest.mark.full
def test_one_token_cannot_fill_the_disk_with_audit_lines(new_cluster):
    cluster = new_cluster(acl=True)
    cluster.start(server_settings=small_disk(cluster)[1])
    alloc, flooder = cluster.run_job(job()), cluster.token("read-job", *EXEC)
    for _ in range(20):
        result = cluster.orch.run(*command(alloc, "true", *["x" * 100_000] * 4), token=flooder)
        if result.returncode:
            break
    assert "over its share of the server's audit log" in result.stderr
    assert_runs_commands(cluster, alloc)
    assert cluster.api.request("GET", "/v1/agent/health").status == 200


@pytest.mark.root
def test_out_of_disk_on_a_node(new_cluster):
    cluster = new_cluster()
    disk, settings = small_disk(cluster)
    cluster.start(node_settings=settings)
    alloc = cluster.run_job(job(task(command=["sh", "-c", "mkfifo in; exec cat <>in"])))
    late = job(task(RestartPolicy={"Attempts": 1000, "Delay": 100_000_000, "Mode": "fail"}))

    def events():
        return [event["DisplayMessage"] for each in cluster.allocs(late)
                for state in (each["TaskStates"] or {}).values() for event in state["Events"]]

    def make_task_say(words):
        cluster.orch.output(*script(alloc, f"until [ -p in ]; do :; done; {words} >in"))

    with open_session(cluster, alloc) as session:
        with filled(disk):
            cluster.submit(late)
            wait_until(lambda: any("No space left" in each for each in events()), "the refusal")
            make_task_say("seq 200000")  # more than its pipes hold, so it must not stall
            assert_answers(session, "during")
        assert_runs_commands(cluster, cluster.wait_for_allocs(late)[0])
        make_task_say("echo after")
        wait_until(lambda: "after" in cluster.orch.output("alloc", "logs", alloc["ID"]), "its log")
        assert_answers(session, "after")
    assert_task_untouched(cluster, alloc)


@pytest.mark.root
def test_a_node_that_starts_on_a_full_disk_lets_an_operator_in(new_cluster):
    cluster = new_cluster()
    disk, settings = small_disk(cluster)
    alloc = cluster.start(node_settings=settings).run_job(job())
    with open_session(cluster, alloc) as session, filled(disk):
        cluster.node.restart()
        assert "new sessions will not outlive this agent" in cluster.node.log()
        assert_answers(session, "still")
        assert_runs_commands(cluster, alloc)
