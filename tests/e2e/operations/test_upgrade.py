"""A running cluster is upgraded from the last release, servers first, and nothing is disturbed.

The release is built from this repository's history, unless RELEASED_ORCH_BINARY names a build.
"""

import concurrent.futures
import contextlib
import os
import random
import threading
from pathlib import Path

import pytest

from harness import ORCH, TIMEOUT, Cli, OrchAgent, group, job, task, unique, wait_until
from harness.execs import KIB, command, script
from harness.release import released_orch
from harness.sessions import find_session, wait_for_state
from harness.sftp import Sftp

pytestmark = pytest.mark.full

PIPE_CHUNK_BYTES = 16 * KIB
PIPE_PAUSE_SECONDS = 0.01  # keeps the stream from taking a whole core


def upgrade(agent):
    assert os.path.samefile(f"/proc/{agent.pid}/exe", released_orch())
    agent.program = lambda: ORCH
    agent.restart()


class Workload:
    """What runs or is stored in the cluster. Each command adds a line to `starts` as it starts."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.starts = cluster.directory / "starts"
        self.expected_starts = []
        self.volume = self.create_volume()
        self.services = [self.run_service(node) for node in cluster.nodes]
        self.batches = [self.run_batch(node) for node in cluster.nodes]
        self.recordings = {}
        self.record(self.clis(cluster.server)[0])

    def clis(self, server):
        return [Cli(program, self.cluster.api_of(server)) for program in (released_orch(), ORCH)]

    def counted(self, kind, text):
        """A script that must start exactly once."""
        self.expected_starts.append(name := unique(kind))
        return f"echo {name} >> {self.starts}; {text}"

    def job_on(self, node, kind, text, **group_fields):
        main = task(command=("sh", "-c", self.counted(kind, text)))
        on_node = {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node.name}
        return job(Type=kind, Constraints=[on_node], TaskGroups=[group(main, **group_fields)])

    def create_volume(self):
        node_id = self.cluster.wait_for_node(self.cluster.node)["ID"]
        fields = {"Name": "data", "PluginID": "mkdir", "NodeID": node_id}
        volume = self.cluster.api.put("/v1/volume/host/create", {"Volume": fields})["Volume"]
        route = f"/v1/volume/host/{volume['ID']}"
        wait_until(lambda: self.cluster.api.get(route)["State"] == "ready", "the volume")
        Path(volume["HostPath"], "file").write_text("contents")
        return volume

    def run_service(self, node):
        claim = {"data": {"Name": "data", "Type": "host", "Source": "data"}}
        service = self.job_on(node, "service", "echo serving; exec sleep 3600",
                              Volumes=claim if node is self.cluster.node else {})
        return service, self.cluster.run_job(service)

    def run_batch(self, node):
        batch = self.job_on(node, "batch", "echo finished")
        self.cluster.submit(batch)
        return batch, self.cluster.wait_for_allocs(batch, status="complete")[0]

    def record(self, cli):
        text = unique("recorded")
        flags = ["-t", "-reason", text]
        cli.output(*script(self.services[0][1], self.counted("exec", f"echo {text}"), flags))
        session_id = find_session(self.cluster.api, text)["ID"]
        wait_for_state(self.cluster.api, session_id, "ended")
        self.recordings[session_id] = f"{text}\r\n"

    def check(self):
        self.wait_for_links()
        for server in self.cluster.servers:
            for cli in self.clis(server):
                self.check_cli(cli)
        self.record(self.clis(self.cluster.servers[-1])[1])
        self.check_allocs_are_untouched()
        self.check_garbage_collection()
        assert self.cluster.api.get(f"/v1/volume/host/{self.volume['ID']}")["State"] == "ready"
        assert Path(self.volume["HostPath"], "file").read_text() == "contents"
        assert sorted(self.starts.read_text().split()) == sorted(self.expected_starts)

    def wait_for_links(self):
        for server in self.cluster.servers:
            cli = self.cluster.orch_at(server)
            for _, alloc in self.services:
                wait_until(lambda: cli.run(*command(alloc, "true")).returncode == 0,
                           f"{server.name} to reach {alloc['NodeName']}")

    def check_cli(self, cli):
        jobs, nodes = cli.output("job", "status"), cli.output("node", "status")
        assert all(node.name in nodes for node in self.cluster.nodes)
        assert cli.output("session", "list")
        assert "data" in cli.output("volume", "status", "-type=host")
        for service, alloc in self.services:
            assert service["ID"] in jobs
            assert cli.output("alloc", "logs", alloc["ID"]) == "serving\n"
            result = cli.run(*script(alloc, self.counted("exec", "cat; exit 3")), input="echoed")
            assert (result.returncode, result.stdout) == (3, "echoed"), result.stderr
        for _, alloc in self.batches:
            assert cli.output("alloc", "logs", alloc["ID"]) == "finished\n"
        for session_id, shown in self.recordings.items():
            assert cli.output("session", "play", "-speed=100", session_id) == shown

    def check_allocs_are_untouched(self):
        for placed, before in self.services + self.batches:
            [now] = self.cluster.allocs(placed)
            assert (now["ID"], now["ClientStatus"]) == (before["ID"], before["ClientStatus"])
            state, earlier = now["TaskStates"]["main"], before["TaskStates"]["main"]
            assert (state["Restarts"], state["StartedAt"]) == (0, earlier["StartedAt"])

    def check_garbage_collection(self):
        """Collects the batch jobs of the stage before, and runs those for the next."""
        api = self.cluster.api
        api.put("/v1/system/gc")
        for node, (batch, alloc) in zip(self.cluster.nodes, self.batches):
            wait_until(lambda: api.request("GET", f"/v1/job/{batch['ID']}").status == 404,
                       "the finished job to be collected")
            wait_until(lambda: not (node.data_dir / "alloc" / alloc["ID"]).exists(),
                       f"{node.name} to delete the finished allocation")
        self.batches = [self.run_batch(node) for node in self.cluster.nodes]


@contextlib.contextmanager
def open_terminal(workload, cli, alloc):
    """Yields a function that checks that the shell answers. At the end, checks its recording."""
    reason, typed = unique("terminal"), []
    text = workload.counted("terminal", 'echo up; while read x; do echo "got $x"; done; exit 5')

    def check():
        typed.append(unique("line"))
        terminal.type(f"{typed[-1]}\r")
        terminal.expect(f"got {typed[-1]}")

    with cli.terminal(*script(alloc, text, ["-reason", reason])) as terminal:
        terminal.expect("up\r\n")
        session_id = find_session(workload.cluster.api, reason)["ID"]
        yield check
        terminal.type("\x04")
        assert terminal.wait() == 5
        assert terminal.output.count(b"got ") == len(typed)
    wait_for_state(workload.cluster.api, session_id, "ended")
    workload.recordings[session_id] = "up\r\n" + "".join(f"{x}\r\ngot {x}\r\n" for x in typed)


@contextlib.contextmanager
def open_pipe(workload, cli, alloc):
    """Streams bytes through `cat` all the while. Yields a function that checks that they flow."""
    sent, received, stop = bytearray(), bytearray(), threading.Event()

    def send():
        source = random.Random(1)
        while not stop.wait(PIPE_PAUSE_SECONDS):
            sent.extend(chunk := source.randbytes(PIPE_CHUNK_BYTES))
            caller.stdin.write(chunk)
        caller.stdin.close()

    def receive():
        while chunk := caller.stdout.read1():
            received.extend(chunk)

    def check():
        goal = len(sent) + 1
        wait_until(lambda: len(received) >= goal or caller.poll() is not None, "bytes to flow")
        assert caller.poll() is None, caller.stderr.read()

    words = script(alloc, workload.counted("pipe", "cat; exit 6"))
    with concurrent.futures.ThreadPoolExecutor() as pool, cli.spawn(*words, bufsize=-1) as caller:
        sending, receiving = pool.submit(send), pool.submit(receive)
        try:
            yield check
        finally:
            stop.set()
        sending.result(TIMEOUT)
        receiving.result(TIMEOUT)
        assert caller.wait(TIMEOUT) == 6, caller.stderr.read()
    is_whole = received == sent  # apart from the assertion, which would diff megabytes
    assert is_whole, f"sent {len(sent)} bytes, and received {len(received)}"


@contextlib.contextmanager
def open_sessions(workload):
    """A terminal and a pipe on each node. Yields a function that checks them and the workload."""
    with contextlib.ExitStack() as sessions:
        session_checks = [
            sessions.enter_context(open_session(workload, cli, alloc))
            for cli, (_, alloc) in zip(workload.clis(workload.cluster.server), workload.services)
            for open_session in (open_terminal, open_pipe)]

        def check_all():
            for check in [*session_checks, workload.check]:
                check()

        check_all()
        yield check_all


def refusal_of_sftp(workload):
    with Sftp(workload.cluster.api, workload.services[0][1]) as sftp:
        status, cause = sftp.refusal()
    assert status == 501, cause
    return cause


@pytest.mark.parametrize("store", ["sqlite", "etcd"])
def test_a_running_cluster_is_upgraded_servers_first(request, monkeypatch, new_cluster, store):
    monkeypatch.setattr(OrchAgent, "program", staticmethod(released_orch))
    settings = [""] if store == "sqlite" else [request.getfixturevalue("etcd").settings()] * 2
    cluster = new_cluster(tls=True, acl=True)
    for each in settings:
        cluster.add_server(each)
    cluster.bootstrap()
    for _ in range(2):
        cluster.add_node()
    workload = Workload(cluster)

    with open_sessions(workload) as check_all:
        for server in cluster.servers:
            upgrade(server)
            check_all()

    assert "SFTP" in refusal_of_sftp(workload)
    for node in cluster.nodes:
        upgrade(node)
        workload.check()
    assert "restart the task" in refusal_of_sftp(workload)

    # The tasks' supervisors are still the release's.
    assert workload.clis(cluster.server)[1].output(
        "alloc", "exec", "-t", workload.services[0][1]["ID"], "printenv", "LANG") == "C.UTF-8\r\n"
    with open_sessions(workload) as check_all:
        cluster.nodes[0].restart()
        cluster.nodes[1].kill()
        cluster.nodes[1].start()
        check_all()
    workload.check_cli(workload.clis(cluster.server)[1])
    for agent in cluster.agents:
        assert [line for line in agent.log().splitlines() if "ERROR" in line] == []


def test_the_release_refuses_a_job_that_it_would_misread(new_cluster):
    cluster = new_cluster().start(nodes=0)
    nightly = job(Type="batch", Periodic={"Spec": "0 3 * * *"})
    cluster.submit(nightly)
    cluster.server.stop()
    result = Cli(released_orch()).run(
        "agent", *(f"-config={each}" for each in cluster.server.directory.glob("settings-*.hcl")))
    assert result.returncode == 1 and "written by a newer orch in format 2" in result.stderr

    cluster.start_server(cluster.server)
    cluster.orch.output("job", "stop", "-purge", nightly["ID"])
    cluster.orch.output("system", "gc")
    cluster.server.stop()
    cluster.server.program = released_orch
    cluster.start_server(cluster.server)
