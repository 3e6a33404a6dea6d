"""The session kind `listen`, mostly through `orch alloc port-forward -reverse`."""

import concurrent.futures
import contextlib
import os
import re
import socket
from pathlib import Path

import pytest

from harness import TIMEOUT, job, task, wait_until
from harness.drivers import DOCKER, EXEC, RAW_EXEC, HostView
from harness.execs import MIB, read_line, session_of
from harness.native_exec import NativeExec, start_frame
from harness.network import network_of
from harness.sessions import audit_lines, orch_rules

pytestmark = pytest.mark.each_backend


class Reverse:
    """A running `port-forward -reverse`, and the local server that it leads to."""

    def __init__(self, stack, cluster, alloc, remote=0, **options):
        self.stack, self.host = stack, HostView(alloc)
        self.local = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        self.local.settimeout(TIMEOUT)
        self.process = stack.enter_context(cluster.orch.spawn(
            "alloc", "port-forward", "-reverse", alloc["ID"],
            f"{self.local.getsockname()[1]}:{remote}", **options))
        self.port = int(re.search(r"port (\d+) of", str(read_line(self.process.stdout)))[1])

    def dial(self, address="127.0.0.1"):
        with network_of(self.host.task_pid):
            return self.stack.enter_context(socket.create_connection((address, self.port), TIMEOUT))

    def accept(self):
        connection = self.stack.enter_context(self.local.accept()[0])
        connection.settimeout(TIMEOUT)
        return connection

    def is_listening(self):
        try:
            self.dial().close()
        except ConnectionError as error:
            return not isinstance(error, ConnectionRefusedError)
        return True


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


def assert_passes(sender, receiver):
    sender.sendall(b"ping")
    assert receiver.recv(4, socket.MSG_WAITALL) == b"ping"


def assert_turned_away(reverse):
    with pytest.raises(ConnectionResetError):
        reverse.dial().recv(1)


def run_in_own_network(cluster, driver, **task_fields):
    service = driver.job(**task_fields)
    if driver == EXEC:
        service["TaskGroups"][0]["Networks"] = [{"Mode": "none"}]
    return cluster.run_job(service)


def listen(cluster, alloc, port="0", token=None, **fields):
    """The refusal, or (200, the bound port)."""
    with NativeExec(cluster.api.with_token(token) if token else cluster.api) as caller:
        caller.send(start_frame(alloc, **{"Kind": "listen", "Ports": [port], **fields}))
        caller.until(lambda: caller.error or b"\n" in caller.stdout)
        return caller.error or (200, int(caller.stdout))


def token_with(cluster, *rights, capabilities=("read-job",), more=()):
    policies = orch_rules(*rights, capabilities=capabilities), *more
    return cluster.create_token(*map(cluster.policy, policies))["SecretID"]


@pytest.mark.quick
def test_connections_keep_their_bytes_and_half_closes_until_the_command_ends(cluster, alloc, stack):
    reverse = Reverse(stack, cluster, alloc)
    inside, outside = reverse.dial(), reverse.accept()
    assert_passes(outside, inside)  # a server may speak first
    data = os.urandom(6 * MIB)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for sender, receiver in (inside, outside), (outside, inside):
            received = pool.submit(receiver.makefile("rb").read)
            sender.sendall(data)
            sender.shutdown(socket.SHUT_WR)
            assert received.result() == data

    tables = Path(f"/proc/{reverse.host.task_pid}/net")
    bound = [row[1].split(":")[0] for table in sorted(tables.glob("tcp*"))
             for row in map(str.split, table.read_text().splitlines())
             if row[3] == "0A" and row[1].endswith(f":{reverse.port:04X}")]
    has_ipv6 = (tables / "if_inet6").exists() and " lo" in (tables / "if_inet6").read_text()
    assert bound == ["0100007F"] + ["00000000000000000000000001000000"] * has_ipv6
    if has_ipv6:
        assert_passes(reverse.dial("::1"), reverse.accept())
    status, text = listen(cluster, alloc, str(reverse.port))
    assert (status, "in use" in text) == (409, True)

    reverse.local.close()
    assert_turned_away(reverse)
    assert re.search(f"port {reverse.port}: .*refused", str(read_line(reverse.process.stderr)))
    assert "(listen) 0" in cluster.orch.output("session", "list")
    reverse.process.terminate()
    assert reverse.process.wait(TIMEOUT) == 0
    wait_until(lambda: not reverse.is_listening(), "the listener to close")


@pytest.mark.parametrize("end", ["stop", pytest.param("restart", marks=pytest.mark.full)])
def test_the_tasks_end_closes_the_listener(cluster, driver, stack, end):
    service = driver.job()
    alloc = cluster.run_job(service)
    reverse = Reverse(stack, cluster, alloc)
    inside, outside = reverse.dial(), reverse.accept()
    session = session_of(cluster.api, alloc)
    (line,) = audit_lines(cluster.server, session["ID"], "start")
    assert (line["Kind"], line["Command"]) == ("listen", ["0"])
    if end == "stop":
        cluster.stop_job(service)
    else:
        cluster.orch.output("alloc", "restart", alloc["ID"])
    assert reverse.process.wait(TIMEOUT) == 255
    for connection in inside, outside:
        with contextlib.suppress(ConnectionResetError):
            assert connection.recv(1) == b""
    if driver != DOCKER:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", reverse.port))


@pytest.mark.full
def test_the_listener_and_its_connections_outlast_the_server(new_backend, backend, stack):
    cluster = new_backend()
    reverse = Reverse(stack, cluster, cluster.run_job(backend.job()))
    inside, outside = reverse.dial(), reverse.accept()
    cluster.server.kill()
    meanwhile = reverse.dial()
    cluster.start_server(cluster.server)
    assert_passes(meanwhile, reverse.accept())
    assert_passes(outside, inside)
    if not backend.is_nomad:
        cluster.node.restart()
        assert_passes(reverse.dial(), reverse.accept())


@pytest.mark.in_nomad(DOCKER)
@pytest.mark.full
def test_connections_are_charged_to_the_shims_memory(cluster, stack):
    reverse = Reverse(stack, cluster, cluster.run_job(DOCKER.job()))
    pairs = [(reverse.dial(), reverse.accept()) for _ in range(79)]
    assert_turned_away(reverse)
    assert_passes(*pairs[0])


@pytest.mark.own_token
def test_it_takes_its_own_right_and_on_the_hosts_network_more(cluster, backend, driver):
    alloc = (cluster.run_job(driver.job()) if backend.is_nomad
             else run_in_own_network(cluster, driver))
    others = "alloc-exec", "alloc-node-exec", "alloc-port-forward"
    in_nomad = "read-job", "alloc-exec", "alloc-node-exec"
    for token in token_with(cluster, *others), token_with(cluster, capabilities=in_nomad):
        status, text = listen(cluster, alloc, token=token)
        assert (status, "needs alloc-reverse-forward" in text) == (403, True)
    has_own_network = driver == DOCKER or (driver == EXEC and not backend.is_nomad)
    for capabilities in ["read-job"], ["read-job", "alloc-exec"]:
        token = token_with(cluster, "alloc-reverse-forward", capabilities=capabilities)
        status, text = listen(cluster, alloc, token=token)
        assert status == (200 if has_own_network else 403)
        assert has_own_network or "alloc-node-exec" in text
    token = token_with(cluster, "alloc-reverse-forward", "alloc-node-exec")
    assert listen(cluster, alloc, token=token)[0] == 200
    assert listen(cluster, alloc, "1", token, Kind="forward")[0] == 403


@pytest.mark.in_nomad(DOCKER)
@pytest.mark.quick
def test_with_nomads_exec_it_needs_no_token_file_but_still_its_right(cluster, alloc):
    can_exec = "read-job", "alloc-exec"
    token = token_with(cluster, "alloc-reverse-forward", capabilities=can_exec)
    assert listen(cluster, alloc, token=token)[0] == 200
    status, text = listen(cluster, alloc, token=token_with(cluster, "alloc-reverse-forward"))
    assert (status, "token_file" in text) == (403, True)
    unreadable = 'namespace "unrelated" {\n  policy = "read"\n  mask = 0xff\n}'  # to orch alone
    token = token_with(cluster, capabilities=can_exec, more=[unreadable])
    assert listen(cluster, alloc, token=token)[0] == 403


@pytest.mark.own_token
@pytest.mark.full
def test_losing_the_right_closes_the_listener(cluster, alloc, stack):
    name = cluster.policy(orch_rules("alloc-reverse-forward", "alloc-node-exec"))
    reverse = Reverse(stack, cluster, alloc, token=cluster.create_token(name)["SecretID"])
    cluster.admin_api.put(f"/v1/acl/policy/{name}",
                          {"Name": name, "Rules": orch_rules("alloc-exec", "alloc-node-exec")})
    assert reverse.process.wait(TIMEOUT) == 255
    wait_until(lambda: not reverse.is_listening(), "the listener to close")


@pytest.mark.orch_only("a shim is a process of the task's user")
@pytest.mark.root
def test_a_low_port_is_bound_only_where_the_task_could_bind_it(cluster, stack):
    alloc = run_in_own_network(cluster, EXEC, User="root")  # which has no capabilities there
    status, text = listen(cluster, alloc, "80")
    assert (status, text) == (403, "listen on port 80: Permission denied")
    with network_of(HostView(alloc).task_pid):
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("80")
    reverse = Reverse(stack, cluster, alloc, 80)
    assert_passes(reverse.dial(), reverse.accept())
    with cluster.orch.terminal("alloc", "exec", alloc["ID"], "echo", "still") as terminal:
        terminal.expect("still")


@pytest.mark.in_nomad(DOCKER)
@pytest.mark.full
def test_without_a_shim_it_is_refused(cluster):
    service = DOCKER.job()
    service["Meta"] = {"orch_shim": "false"}
    status, text = listen(cluster, cluster.run_job(service))
    assert (status, "forwarded from a task in Nomad with no shim" in text) == (501, True)


@pytest.mark.orch_only("the server judges it alike in both modes")
def test_a_start_names_one_number_and_nothing_else(cluster, shared_alloc_on):
    alloc = shared_alloc_on(RAW_EXEC)
    for fields in ({"Ports": []}, {"Ports": ["0", "0"]}, {"Ports": ["http"]}, {"Ports": ["65536"]},
                   {"Target": "0"}, {"Trial": True}, {"Tty": True}, {"User": "nobody"}):
        assert listen(cluster, alloc, **fields)[0] == 400
    for routes in ["0"], ["http"], ["3000:0", "3001:0"]:
        result = cluster.orch.run("alloc", "port-forward", "-reverse", alloc["ID"], *routes)
        assert (result.returncode, "takes one" in result.stderr) == (255, True)


@pytest.mark.orch_only("the server picks the task alike in both modes")
def test_one_of_several_tasks_is_named(cluster):
    alloc = cluster.run_job(job(task("first"), task("second")))
    with cluster.orch.spawn(
            "alloc", "port-forward", "-reverse", "-task=second", alloc["ID"], "1:0") as process:
        assert "port" in read_line(process.stdout)
        assert session_of(cluster.api, alloc, "running")["Task"] == "second"
