"""Sessions that outlive their connections and servers."""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import itertools
import os
import random
import select
import signal
import types
import uuid

import msgpack
import psutil
import pytest

from harness import ORCH, TIMEOUT, Cli, Cluster, JsonExec, job, processes, wait_until
from harness.drivers import HostView
from harness.etcd import Etcd
from harness.execs import (MIB, command, read_line, read_pids, script, session_of, wait_for_end,
                           wait_for_stalled_output)
from harness.native_exec import START, NativeExec, frame, start_frame
from harness.relay import Relay

pytestmark = pytest.mark.each_backend

SECRET = "a secret of sixteen bytes"


def through(relay, api):
    return Cli(ORCH, dataclasses.replace(api, port=relay.port))


def echo(caller, text):
    caller.stdin.write(f"{text}\n".encode())
    return read_line(caller.stdout)


@pytest.fixture
def relay(cluster):
    with Relay(cluster.api.port) as started:
        yield started


class Trio:
    """Three servers on etcd, which callers and agents reach only through relays, and a node."""

    def __init__(self, cluster, etcd, stack):
        self.cluster, self.http, self.rpc = cluster, {}, {}
        for _ in range(3):
            server = cluster.add_server(etcd.settings(), start=False)
            http = self.http[server] = stack.enter_context(Relay(server.http.number))
            rpc = self.rpc[server] = stack.enter_context(Relay(server.rpc.number))
            server.settings.append(
                f'advertise {{\n http = "{http.address}"\n rpc = "{rpc.address}"\n}}\n')
            cluster.start_server(server)
        cluster.bootstrap()
        cluster.add_node(servers=[types.SimpleNamespace(rpc=each) for each in self.rpc.values()])
        self.alloc = cluster.run_job(job())

    def orch_at(self, server):
        return through(self.http[server], self.cluster.api)

    @staticmethod
    def _server_of(process, relays):
        def find():
            links = psutil.Process(process.pid).connections()
            ports = {link.raddr.port for link in links if link.status == psutil.CONN_ESTABLISHED}
            return next((server for server, each in relays.items() if each.port in ports), None)

        return wait_until(find, f"process {process.pid} to be connected")

    def entry(self, caller):
        return self._server_of(caller, self.http)

    def keeper(self):
        return self._server_of(self.cluster.node, self.rpc)


@pytest.fixture(scope="module")
def shared_trio():
    with Etcd() as etcd, contextlib.ExitStack() as stack, Cluster(tls=True, acl=True) as cluster:
        yield Trio(cluster, etcd, stack)


@pytest.fixture
def trio(shared_trio):
    cluster = shared_trio.cluster
    for server in cluster.servers:
        if not server.process:
            cluster.start_server(server)
    for server in cluster.servers:
        run = shared_trio.orch_at(server).run
        wait_until(lambda: run(*command(shared_trio.alloc, "true")).returncode == 0, "an exec")
    return shared_trio


@pytest.mark.full
@pytest.mark.orch_only("it needs orch's own node behind three servers")
def test_a_gibibyte_passes_through_cat_while_servers_die_and_links_break(trio):
    total, fault_count = 1024 * MIB, 24
    noise = random.Random(1).randbytes(MIB - 8)

    def send():
        digest = hashlib.sha1()
        for number in range(total // MIB):
            block = number.to_bytes(8, "big") + noise
            digest.update(block)
            caller.stdin.write(block)
        caller.stdin.close()
        return digest.digest()

    def kill(server):
        server.kill()
        server.start()

    faults = itertools.cycle([
        lambda: trio.http[trio.entry(caller)].cut(),
        lambda: trio.rpc[trio.keeper()].cut(),
        lambda: kill(trio.keeper()),
        lambda: trio.entry(caller).restart(),
        lambda: trio.http[trio.entry(caller)].cut(),
        lambda: trio.rpc[trio.keeper()].cut(),
        lambda: kill(trio.entry(caller)),
        lambda: trio.keeper().restart(),
    ])
    orch = trio.orch_at(trio.cluster.server)
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            orch.spawn(*script(trio.alloc, "cat; exit 9"), bufsize=-1) as caller:
        sent = pool.submit(send)
        digest, received, done = hashlib.sha1(), 0, 0
        while data := read_some(caller.stdout):
            digest.update(data)
            received += len(data)
            if done < fault_count and received > (done + 1) * total // (fault_count + 1):
                next(faults)()
                done += 1
        assert (caller.wait(), caller.stderr.read()) == (9, b"")
        assert (received, done, digest.digest()) == (total, fault_count, sent.result())


def read_some(pipe):
    assert select.select([pipe], [], [], TIMEOUT)[0], "the output stalled"
    return os.read(pipe.fileno(), MIB)


@pytest.mark.orch_only("it needs orch's own node behind three servers")
def test_a_caller_resumes_through_another_server_when_its_own_stays_dead(trio):
    first = trio.keeper()
    with trio.orch_at(first).spawn(*script(trio.alloc, "cat; exit 4")) as caller:
        assert echo(caller, "before") == "before"
        first.kill()
        assert echo(caller, "after") == "after"
        assert (caller.communicate(timeout=TIMEOUT), caller.returncode) == ((b"", b""), 4)


@pytest.mark.orch_only("it needs orch's own node behind three servers")
def test_a_rolling_restart_keeps_an_owner_and_a_watcher(trio):
    orch = trio.orch_at(trio.cluster.server)
    alloc = trio.cluster.run_job(job())
    with orch.terminal(*script(alloc, 'while read x; do echo "got $x"; done; exit 5')) as owner:
        session = session_of(trio.cluster.api, alloc, "running")
        with orch.terminal("session", "attach", "-watch", session["ID"]) as watcher:
            watcher.expect("watching")
            for server in trio.cluster.servers:
                server.restart()
                owner.type(f"{server.name}\r")
                owner.expect(f"got {server.name}")
                watcher.expect(f"got {server.name}")
            owner.type("\x04")
            assert (owner.wait(), watcher.wait()) == (5, 5)
            assert owner.output.count(b"got ") == watcher.output.count(b"got ") == 3


@pytest.mark.orch_only("it needs orch's own node behind three servers")
def test_a_session_in_another_region_resumes(trio, new_cluster):
    west = trio.cluster
    east = new_cluster(tls=west.authority, region="east")
    east.add_server(west.as_remote_region())
    orch = east.orch.with_token(west.management_token)
    with orch.spawn(*script(trio.alloc, "cat; exit 6", flags=["-region=global"])) as caller:
        assert echo(caller, "first") == "first"
        east.server.kill()
        east.server.start()
        assert echo(caller, "second") == "second"
        trio.keeper().kill()
        assert echo(caller, "third") == "third"
        assert (caller.communicate(timeout=TIMEOUT), caller.returncode) == ((b"", b""), 6)


def test_a_command_that_ends_while_its_caller_is_away_loses_nothing(cluster, alloc, host, relay):
    text = "trap 'echo out; echo err >&2; exit 42' USR1; echo $$; sleep 60 >&- 2>&- & wait"
    with through(relay, cluster.api).spawn(*script(alloc, text)) as caller:
        (pid,) = host.pids(*read_pids(caller.stdout))
        with relay.down():
            os.kill(pid, signal.SIGUSR1)
            wait_for_end(pid)
        assert caller.communicate(timeout=TIMEOUT) == (b"out\n", b"err\n")
        assert caller.returncode == 42


def test_output_goes_on_after_a_resume_that_found_stdout_full(cluster, backend, relay):
    alloc = cluster.run_job(backend.job())
    text = f"echo $$; exec head -c {32 * MIB} /dev/zero"
    with through(relay, cluster.api).spawn(*script(alloc, text)) as caller:
        wait_for_stalled_output(*HostView(alloc).pids(*read_pids(caller.stdout)))
        with relay.down():
            session_of(cluster.api, alloc, "reconnecting")
        session_of(cluster.api, alloc, "running")
        output, _ = caller.communicate(timeout=TIMEOUT)
        assert (len(output), caller.returncode) == (32 * MIB, 0)


def test_a_terminal_says_that_it_reconnects_and_keeps_what_was_typed(cluster, alloc, relay):
    text = 'echo ready; read x; echo "got $x"; stty size; exit 3'
    with through(relay, cluster.api).terminal(*script(alloc, text)) as terminal:
        terminal.expect("ready")
        with relay.down():
            terminal.expect("reconnecting")
            terminal.resize(31, 101)
            terminal.type("mean")
        terminal.expect("reconnected")
        terminal.expect("mean")
        terminal.type("while\r")
        terminal.expect(r"got meanwhile\s+31 101")
        assert terminal.wait() == 3


@pytest.mark.full
def test_both_ends_give_up_when_the_grace_is_over(new_backend, backend):
    cluster = new_backend('sessions { resume_grace = "500ms" }')
    alloc = cluster.run_job(backend.job())
    with Relay(cluster.api.port) as relay, \
            through(relay, cluster.api).spawn(*script(alloc, "echo $$; exec sleep 60")) as caller:
        pids = HostView(alloc).pids(*read_pids(caller.stdout))
        with relay.down():
            wait_for_end(*pids)
            assert caller.wait(TIMEOUT) == 255
        assert b"could not resume within 500ms" in caller.stderr.read()
    assert "did not come back within 500ms" in session_of(cluster.api, alloc, "ended")["Cause"]


# In the next three, the default grace is longer than a test waits.
def test_a_deliberate_end_gets_no_grace(cluster, alloc, host):
    with cluster.orch.terminal(*script(alloc, 'echo "pid $$."; exec sleep 600')) as terminal:
        pid, = host.pids(terminal.expect(r"pid (\d+)\.")[1])
        terminal.type("\r~.")
        assert terminal.wait() == 129
    wait_for_end(pid)


def test_a_caller_that_will_not_resume_gets_no_grace(cluster, alloc, host, relay):
    arguments = script(alloc, "echo $$; exec sleep 600", flags=["-resume=false"])
    with through(relay, cluster.api).spawn(*arguments) as caller:
        pids = host.pids(*read_pids(caller.stdout))
        relay.cut()
        assert caller.wait(TIMEOUT) == 255
        assert b"lost the connection" in caller.stderr.read()
    wait_for_end(*pids)


def test_a_caller_in_nomads_dialect_gets_no_grace(cluster, alloc, host):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", "echo $$; exec sleep 600"]) as caller:
        caller.expect(b"\n")
    host.wait_for_end(caller.stdout)


def test_only_the_token_and_secret_that_started_a_session_resume_it(cluster, alloc, host):
    owner = cluster.api.with_token(cluster.token("alloc-exec", "alloc-node-exec", "read-job"))
    with NativeExec(owner) as first:
        first.send(start_frame(alloc, "sh", "-c", "echo $$; exec cat", ResumeSecret=SECRET))
        first.expect(b"\n")

    def resume(api, secret):
        caller = NativeExec(api, path="/v1/exec/attach")
        caller.received = first.received
        caller.send(frame(START, msgpack.packb({
            "SessionID": first.session_id, "Resume": True, "ResumeSecret": secret, "Attempt": 1,
            "Offset": first.received})))
        return caller

    for api, secret, status in [
            (cluster.api, SECRET, 403), (owner, SECRET + "!", 409), (owner, "", 409)]:
        with resume(api, secret) as refused:
            refused.wait()
            assert (refused.error[0], refused.session_id) == (status, None)
    assert int(first.stdout) in host.all_pids()
    with resume(owner, SECRET) as second:
        second.write(b"again")
        second.close_stdin()
        assert (second.wait(), second.stdout) == (0, b"again")


def test_a_start_that_is_sent_twice_runs_once(cluster, alloc, host):
    inside, outside = host.share_folder()

    def start(attempt):
        return start_frame(alloc, "sh", "-c", f"echo $$ | tee -a {inside}/runs; cat",
                           Attempt=attempt, SessionID=session_id, ResumeSecret=SECRET)

    session_id = str(uuid.uuid4())
    with NativeExec(cluster.api, acknowledges=False) as first, NativeExec(cluster.api) as second, \
            NativeExec(cluster.api) as delayed:
        first.send(start(0))
        first.expect(b"\n")
        second.send(start(2))
        second.expect(b"\n")
        delayed.send(start(1))
        assert (first.wait(), delayed.wait()) == (None, None)
        assert first.error[0] == delayed.error[0] == 409
        second.close_stdin()
        assert second.wait() == 0
    assert (outside / "runs").read_bytes() == first.stdout == second.stdout


@pytest.mark.orch_only("it kills a node; test_shim_outages.py does the like to a gateway")
@pytest.mark.parametrize("keeps_home", [True, False])
def test_a_start_that_only_an_earlier_agent_saw_is_not_run_again(new_cluster, tmp_path, keeps_home):
    runs, session_id = tmp_path / "runs", str(uuid.uuid4())

    def start(attempt):
        return start_frame(alloc, "sh", "-c", f"echo ran | tee -a {runs}", Attempt=attempt,
                           SessionID=session_id, ResumeSecret=SECRET)

    with Etcd() as etcd:
        cluster = new_cluster().start(server_settings=etcd.settings())
        alloc = cluster.run_job(job())
        etcd.members[0].kill()  # so that the session's record is never stored
        with NativeExec(cluster.api, acknowledges=False) as first:
            first.send(start(0))
            first.expect(b"\n")
            for agent in cluster.agents:
                agent.kill()
        if not keeps_home:
            [home] = processes.working_in(cluster.node.data_dir / "client/homes")
            home.kill()
            wait_for_end(home.pid)
        etcd.start()
        for agent in cluster.agents:
            agent.start()
        wait_until(lambda: cluster.orch.run(*command(alloc, "true")).returncode == 0, "an exec")
        with NativeExec(cluster.api) as second:
            second.send(start(1))
            second.wait()
        assert runs.read_text() == "ran\n"
        if keeps_home:
            assert (second.stdout, second.status) == (b"ran\n", 0)
        else:
            assert second.error[0] == 409
