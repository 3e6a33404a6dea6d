"""Sessions live in a home process on their node, so they outlive the node's agent."""

import concurrent.futures
import contextlib
import json
import random
import re
import socket
import stat
import subprocess
import threading

import psutil
import pytest

from harness import TIMEOUT, Cluster, job, processes, task, unique, wait_until
from harness.execs import KIB, MIB, command, read_line, script, wait_for_end
from harness.native_exec import NativeExec, start_frame
from harness.relay import Relay
from harness.sessions import audit_lines, find_session, open_session, wait_for_state


@pytest.fixture(scope="module")
def shared_site():
    with Cluster(tls=True, acl=True) as cluster:
        cluster.alloc = cluster.start().run_job(job())
        yield cluster


@pytest.fixture
def site(watch_cluster, shared_site):
    return wait_for_execs(watch_cluster(shared_site), shared_site.alloc)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def wait_for_execs(cluster, alloc):
    wait_until(lambda: cluster.orch.run(*command(alloc, "true")).returncode == 0, "an exec")
    return cluster


def homes(cluster):
    return processes.working_in(cluster.node.data_dir / "client/homes")


def the_home(cluster):
    return wait_until(lambda: len(found := homes(cluster)) == 1 and found[0], "a single home")


def assert_answers(session, word):
    session.caller.type(f"{word}\n")
    session.caller.expect(f"got {word}")


def recording(cluster, session_id):
    cast = cluster.orch.output("session", "export", session_id)
    return "".join(text for _, code, text in map(json.loads, cast.splitlines()[1:]) if code == "o")


@contextlib.contextmanager
def forward(cluster, alloc):
    """Yields the CLI, and a function that opens a connection and returns both its ends."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(TIMEOUT)
        caller = stack.enter_context(cluster.orch.spawn(
            "alloc", "port-forward", alloc["ID"], f"0:{listener.getsockname()[1]}"))
        port = int(re.search(r"127.0.0.1:(\d+)", read_line(caller.stdout))[1])

        def connect(accepts=True):
            near = stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
            if not accepts:
                return near, None
            far = stack.enter_context(listener.accept()[0])
            far.settimeout(TIMEOUT)
            return near, far

        yield caller, connect
        caller.terminate()


class Flow:
    """Sends numbered blocks until finish(), and checks each that arrives."""

    BLOCK = random.Random(1).randbytes(64 * KIB + 1)

    def __init__(self, pool, write, end, read):
        self.received, self._stop = 0, threading.Event()
        self._sending = pool.submit(self._send, write, end)
        self._receiving = pool.submit(self._receive, read)

    def _send(self, write, end):
        blocks = 0
        while not self._stop.wait(0.005):  # the pause keeps it from taking every core
            write(blocks.to_bytes(4, "big") + self.BLOCK)
            blocks += 1
        end()
        return blocks

    def _receive(self, read):
        while block := read(4 + len(self.BLOCK)):
            is_right = block == self.received.to_bytes(4, "big") + self.BLOCK
            assert is_right, f"block {self.received} is wrong"
            self.received += 1

    def pass_more(self):
        goal = self.received + MIB // len(self.BLOCK)
        wait_until(lambda: self._receiving.done() or self.received >= goal, "bytes to flow")

    def stop(self):
        self._stop.set()

    def finish(self):
        self.stop()
        self._receiving.result(TIMEOUT)
        assert self.received == self._sending.result(TIMEOUT)


@pytest.mark.parametrize("end_agent", ["kill", "stop"])
@pytest.mark.full
def test_a_pipe_a_shell_and_a_forward_lose_nothing_when_the_agent_restarts(site, stack, end_agent):
    pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(8))
    pipe = stack.enter_context(site.orch.spawn(*script(site.alloc, "cat; exit 9"), bufsize=-1))
    forwarder, connect = stack.enter_context(forward(site, site.alloc))
    near, far = connect()
    flows = [Flow(pool, pipe.stdin.write, pipe.stdin.close, pipe.stdout.read)] + [
        Flow(pool, a.sendall, lambda a=a: a.shutdown(socket.SHUT_WR),
             stack.enter_context(b.makefile("rb")).read) for a, b in [(near, far), (far, near)]]
    for flow in flows:
        stack.callback(flow.stop)
    reason = unique("reason")
    # More than a terminal's window, so the command is in the middle of it while nobody reads.
    text = 'stty -echo; echo ready; read x; seq 20000; read x; echo "got $x"; exit 7'
    shell = stack.enter_context(site.orch.terminal(
        *script(site.alloc, text, ["-reason", reason]), stderr=subprocess.DEVNULL))
    shell.expect("ready")
    shell.type("\r")
    shell.expect("\n100\r")
    for flow in flows:
        flow.pass_more()

    getattr(site.node, end_agent)()
    shell.type("meanwhile\r")
    site.node.start()

    assert shell.wait() == 7
    for flow in flows:
        flow.pass_more()
        flow.finish()
    assert pipe.wait(TIMEOUT) == 9
    near, far = connect()
    near.sendall(b"new")
    assert far.recv(3) == b"new" and forwarder.poll() is None

    shown = "".join(f"{line}\r\n" for line in ["ready", *range(1, 20001), "got meanwhile"])
    is_whole = shell.output.decode() == shown  # apart from the assertion, which would diff it all
    assert is_whole
    session = wait_for_state(site.api, find_session(site.api, reason)["ID"], "ended")
    is_whole = recording(site, session["ID"]) == shown
    assert is_whole and session["ExitCode"] == 7
    assert len(audit_lines(site.server, session["ID"], "end")) == 1


def test_a_copy_goes_on_when_the_agent_is_killed(site, stack, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_bytes(data := random.Random(1).randbytes(12 * MIB))
    relay = stack.enter_context(Relay(site.server.http.number))
    relay.bytes_per_second = MIB
    copy = stack.enter_context(site.orch.spawn(
        "alloc", "cp", f"-address=https://{relay.address}", f"{site.alloc['ID']}:{source}", target))
    wait_until(lambda: relay.passed_bytes > 128 * KIB, "the copy to begin")
    site.node.kill()
    relay.bytes_per_second = None
    site.node.start()
    assert copy.wait(TIMEOUT) == 0
    is_whole = target.read_bytes() == data
    assert is_whole


def test_what_happens_while_the_agent_is_away_takes_effect_when_it_is_back(site, stack, tmp_path):
    service = job()
    other = site.run_job(service)
    forwarder, connect = stack.enter_context(forward(site, other))
    text = f"echo $$; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo bye; exit 7"
    ending = stack.enter_context(site.orch.spawn(*script(site.alloc, text)))
    pid = int(read_line(ending.stdout))
    killed, detached = (stack.enter_context(open_session(site, site.alloc)) for _ in range(2))
    detached.caller.type("~d")
    wait_for_state(site.api, detached.id, "detached")

    site.node.kill()
    site.api.delete(f"/v1/session/{killed.id}")
    site.stop_job(service)
    (tmp_path / "go").touch()
    wait_for_end(pid)
    site.node.start()

    assert (ending.communicate(timeout=TIMEOUT)[0], ending.returncode) == (b"bye\n", 7)
    assert "killed by" in killed.last_words()
    wait_for_end(killed.pid)
    with site.orch.terminal("session", "attach", detached.id) as detached.caller:
        detached.caller.expect(str(detached.pid))
        assert_answers(detached, "again")
    site.wait_for_allocs(service, status="complete")
    connect(accepts=False)
    assert forwarder.wait(TIMEOUT) == 255 and b"has ended" in forwarder.stderr.read()


def test_new_sessions_get_a_new_home_and_the_old_one_ends_with_its_last(new_cluster):
    cluster = new_cluster().start()
    alloc = cluster.run_job(job())
    with open_session(cluster, alloc) as session:
        old = the_home(cluster)
        cluster.node.restart()
        assert_answers(session, "old")
        wait_for_execs(cluster, alloc)
        assert len(homes(cluster)) == 2
    wait_for_end(old.pid)
    assert the_home(cluster).connections("inet") == []
    assert stat.S_IMODE((cluster.node.data_dir / "client/homes").stat().st_mode) == 0o700
    assert "WARN" not in cluster.node.log().split("agent ready")[-1]

    cluster.node.stop()
    wait_until(lambda: not homes(cluster), "the idle home to end")
    cluster.node.start()
    assert len(list(cluster.node.data_dir.glob("client/homes/*"))) == 1


@pytest.mark.parametrize("end_home, state, cause", [
    (psutil.Process.kill, "lost", "no longer has"),
    (psutil.Process.terminate, "ended", "the node is shutting down"),
])
def test_commands_end_with_their_home_and_the_next_session_gets_another(site, end_home, state,
                                                                        cause):
    with open_session(site, site.alloc) as session:
        end_home(max(homes(site), key=psutil.Process.create_time))
        wait_for_end(session.pid)
        assert cause in session.last_words()
        wait_for_state(site.api, session.id, state)
    wait_for_execs(site, site.alloc)


def test_a_start_is_not_repeated_after_its_home_has_died(new_cluster):
    cluster = new_cluster().start()
    alloc = cluster.run_job(job())
    the_home(wait_for_execs(cluster, alloc)).kill()
    wait_until(lambda: cluster.node.log().count("linked to server") == 2, "a new registration")
    with NativeExec(cluster.api) as repeated:
        repeated.send(start_frame(alloc, "true", Attempt=1))
        repeated.until(lambda: repeated.session_id or repeated.error)
        assert "may have started" in str(repeated.error)


def test_disabling_remote_exec_ends_the_sessions_of_the_earlier_agent(new_cluster):
    cluster = new_cluster().start()
    with open_session(cluster, cluster.run_job(job())) as session:
        cluster.node.settings.append("client { disable_remote_exec = true }")
        cluster.node.restart()
        assert "remote exec is disabled" in session.last_words()
        wait_for_end(session.pid)


@pytest.mark.full
def test_graces_end_everything_if_the_agent_never_returns(new_cluster):
    cluster = new_cluster().start(
        server_settings='sessions {\nresume_grace = "500ms"\ndetach_grace = "2s"\n}')
    alloc = cluster.run_job(job())
    with open_session(cluster, alloc, tty=False) as pipe, open_session(cluster, alloc) as detached:
        detached.caller.type("~d")
        wait_for_state(cluster.api, detached.id, "detached")
        home = the_home(cluster)
        cluster.node.kill()
        wait_for_end(pipe.pid, detached.pid, home.pid)


@pytest.mark.root
def test_a_terminal_in_a_container_outlives_the_agent(site):
    alloc = site.run_job(job(task(Driver="exec")))
    with open_session(site, alloc) as session:
        site.node.kill()
        site.node.start()
        assert_answers(session, "still")
        with open_session(site, alloc) as later:
            assert_answers(later, "too")


@pytest.mark.full
def test_a_home_that_is_stopped_is_continued(site):
    with open_session(site, site.alloc) as session:
        for home in homes(site):
            home.suspend()
        assert_answers(session, "later")
