"""The audit log's lines about calls that are no sessions."""

import contextlib
import fcntl
import http.client
import json
import os
import signal
import socket
import uuid

import pytest

from harness import TIMEOUT, Cluster, job, unique, wait_until
from harness.audit import call_lines, result_of
from harness.rpc import RpcLink
from harness.sessions import open_session, rules


@pytest.fixture(scope="module")
def own():
    """Its tests may break the log."""
    with Cluster(acl=True) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def alloc(own):
    return own.run_job(job())


@pytest.fixture
def admin(own):
    return own.api.put("/v1/acl/token", {"Type": "management", "Name": unique("admin")})


def log_text(cluster):
    return (cluster.server.data_dir / "audit.log").read_text()


def put_namespace(api):
    name = unique("namespace")
    return api.request("PUT", f"/v1/namespace/{name}", {"Name": name})


@contextlib.contextmanager
def broken_log(server):
    def has_health(status):
        return server.api.request("GET", "/v1/agent/health").status == status

    path = server.data_dir / "audit.log"
    path.unlink()
    path.mkdir()
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: has_health(503))
    try:
        yield
    finally:
        path.rmdir()
        wait_until(lambda: has_health(200))


def test_a_change_says_who_did_what_to_which_object_and_how_it_ended(own, admin):
    namespace, hidden = own.namespace(), unique("hidden")
    spec = {**job(), "Namespace": namespace, "Meta": {"password": hidden}}
    own.api.with_token(admin["SecretID"]).put("/v1/jobs", {"Job": spec})
    result = result_of(own.server, AccessorID=admin["AccessorID"])
    call, = call_lines(own.server, Event="call", CallID=result["CallID"])
    expected = {"Server": own.server.name, "TokenName": admin["Name"], "Source": "127.0.0.1",
                "Effect": "change", "Method": "Job.Register", "Region": "global",
                "Namespace": namespace, "JobID": spec["ID"]}
    assert expected.items() <= call.items() and "Outcome" not in call
    assert {**expected, "Outcome": "ok", "Status": 200}.items() <= result.items()
    assert hidden not in log_text(own) and admin["SecretID"] not in log_text(own)


def test_plain_reads_and_the_calls_of_nodes_leave_no_line(own, alloc, admin):
    api = own.api.with_token(admin["SecretID"])
    for path in "/v1/jobs", "/v1/nodes", f"/v1/client/allocation/{alloc['ID']}/stats":
        api.get(path)
    put_namespace(api)
    assert result_of(own.server, AccessorID=admin["AccessorID"])["Name"].startswith("namespace")
    assert not [line for line in call_lines(own.server) if line["Method"].startswith("Node.")]


def test_a_signal_over_rpc_names_the_allocations_own_job(own, alloc, admin):
    with RpcLink(own.server) as link:
        link.call("ClientAllocations.Signal", AllocID=alloc["ID"], Task="main", Signal="SIGCONT",
                  JobID="decoy", Namespace="decoy", AuthToken=admin["SecretID"], Hops=0,
                  ExpectsNode=True)
    result_of(own.server, AccessorID=admin["AccessorID"], AllocID=alloc["ID"], Task="main",
              Signal="SIGCONT", JobID=alloc["JobID"], Namespace="default", Outcome="ok")


def test_logs_and_snapshots_are_audited_reads(own, alloc, admin):
    own.orch.output("alloc", "logs", "-stderr", alloc["ID"], token=admin["SecretID"])
    own.api.with_token(admin["SecretID"]).get("/v1/operator/snapshot")
    read = {"AccessorID": admin["AccessorID"], "Effect": "read", "Outcome": "ok"}
    result_of(own.server, **read, AllocID=alloc["ID"], JobID=alloc["JobID"], Task="main",
              LogType="stderr")
    result_of(own.server, **read, Method="Operator.GetSnapshot")


@pytest.mark.parametrize("route", ["ls", "stat", "cat", "readat", "stream"])
def test_a_read_of_files_names_the_file(own, alloc, admin, route):
    path = "alloc/logs" if route == "ls" else "alloc/logs/main.stdout.0"
    own.api.with_token(admin["SecretID"]).request(
        "GET", f"/v1/client/fs/{route}/{alloc['ID']}?path={path}&offset=0&limit=1&follow=false")
    result_of(own.server, AccessorID=admin["AccessorID"], Effect="read", AllocID=alloc["ID"],
              JobID=alloc["JobID"], File=path, Outcome="ok")


def test_a_read_of_a_recording_names_the_session(own, alloc, admin):
    with open_session(own, alloc) as session:
        own.api.with_token(admin["SecretID"]).get(f"/v1/session/{session.id}/recording")
    result_of(own.server, AccessorID=admin["AccessorID"], Effect="read", SessionID=session.id)


def test_refusals_have_a_result_at_whatever_step(own, alloc):
    user, name = own.create_token(own.policy(rules("read-job"))), unique("job")
    api = own.api.with_token(user["SecretID"])
    api.request("PUT", f"/v1/client/allocation/{alloc['ID']}/restart", {})
    api.request("GET", f"/v1/client/fs/logs/{alloc['ID']}", task="main", type="stdout")
    api.request("PUT", "/v1/jobs", b"{")
    api.with_token(str(uuid.uuid4())).request("DELETE", f"/v1/job/{name}")
    for effect in "change", "read":
        result_of(own.server, AccessorID=user["AccessorID"], Effect=effect, Outcome="denied")
    result_of(own.server, AccessorID=user["AccessorID"], Outcome="failed", Status=400)
    result_of(own.server, AccessorID="", JobID=name, Status=403)


def test_a_new_token_is_named_and_a_secret_given_by_mistake_is_not(own, admin):
    result_of(own.server, Name=admin["Name"], TargetAccessorID=admin["AccessorID"])
    own.api.request("DELETE", f"/v1/acl/token/{admin['SecretID']}")
    result_of(own.server, Method="ACL.DeleteToken", TargetAccessorID=admin["SecretID"][:8])
    assert admin["SecretID"] not in log_text(own) and own.management_token not in log_text(own)


def test_a_caller_who_leaves_has_an_unknown_outcome(own, alloc, admin):
    with own.node.frozen():
        with pytest.raises(TimeoutError):
            own.api.with_token(admin["SecretID"]).request(
                "PUT", f"/v1/client/allocation/{alloc['ID']}/signal", {"Signal": "SIGCONT"},
                timeout=0.5)
        result = result_of(own.server, AccessorID=admin["AccessorID"])
    assert result["Outcome"] == "unknown" and "Status" not in result


def test_without_the_log_only_reads_revocations_and_stops_go_on(own, alloc, admin):
    running, late = own.run_job(job()), job()
    with broken_log(own.server):
        refused = own.api.request("PUT", "/v1/jobs", {"Job": late})
        assert refused.status == 500 and "the audit log cannot be written" in refused.text
        assert own.api.request("GET", f"/v1/job/{late['ID']}").status == 404
        own.orch.output("alloc", "logs", alloc["ID"])
        own.api.delete(f"/v1/job/{running['JobID']}")
        own.api.delete(f"/v1/acl/token/{admin['AccessorID']}")
        wait_until(lambda: "lacks the result line of ACL.DeleteToken by" in own.server.log())
    assert put_namespace(own.api).status == 200


def test_a_stranger_gets_a_share_that_takes_nothing_from_others(own, admin):
    def delete_from(address, name):
        with contextlib.closing(http.client.HTTPConnection(
                "127.0.0.1", own.api.port, TIMEOUT, (address, 0))) as connection:
            connection.request("DELETE", f"/v1/job/{name}?namespace={name}")
            return connection.getresponse().status

    before = len(log_text(own))
    assert any(delete_from("127.0.0.77", "%01" * 300) == 429 for _ in range(400))
    assert len(log_text(own)) - before < 1.1 * 2**20
    assert delete_from("127.0.0.78", "other") == 403
    result_of(own.server, Source="127.0.0.78", JobID="other")
    assert put_namespace(own.api.with_token(admin["SecretID"])).status == 200


def server_on_stdout(cluster, descriptor):
    return cluster.add_server('audit { file = "/dev/stdout" }',
                              launch={"preexec_fn": lambda: os.dup2(descriptor, 1)})


def test_the_log_goes_to_a_socket_on_stdout_as_under_systemd(new_cluster):
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile() as lines:
        ours.settimeout(TIMEOUT)
        server = server_on_stdout(new_cluster(), theirs.fileno())
        server.process.send_signal(signal.SIGHUP)
        assert put_namespace(server.api).status == 200
        assert [json.loads(next(lines))["Event"] for _ in range(2)] == ["call", "result"]
    assert "Broken pipe" in put_namespace(server.api).text
    assert not (server.data_dir / "audit.log").exists()


@pytest.mark.full
def test_changes_are_refused_while_nothing_reads_stdout(new_cluster):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    with open(reading, "rb", 0) as lines, open(writing, "wb", 0) as filler:
        server = server_on_stdout(new_cluster(), writing)
        filler.write(bytes(4096))
        assert "nothing reads /dev/stdout" in put_namespace(server.api).text
        assert len(server.api.get("/v1/namespaces")) == 1
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 65536)
        lines.read(4096)
        assert put_namespace(server.api).status == 200
        assert "call" in [json.loads(line)["Event"] for line in lines.read(65536).splitlines()]
        server.stop()
