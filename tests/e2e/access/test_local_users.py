"""Who gets in where no token decides: the bootstrap, and agents or Nomad without ACLs."""

import dataclasses
import os
import socket
import ssl
import uuid

import msgpack
import pytest

from harness import TIMEOUT, Api, Authority, Cluster, NomadAgent, job, wait_until
from harness.native_exec import START, NativeExec, frame, start_frame
from harness.sessions import EXEC, open_session, rules

pytestmark = pytest.mark.root

ADA, BOB = 61001, 61002
PROXIED = {"X-Forwarded-For": "192.0.2.1"}


def connect_as(uid, port):
    os.seteuid(uid)
    try:
        return socket.create_connection(("127.0.0.1", port), TIMEOUT)
    finally:
        os.seteuid(0)


@dataclasses.dataclass
class UsersApi(Api):
    """Its sockets belong to another user of this machine."""

    uid: int = 0
    tls: ssl.SSLContext | None = None

    def connect(self, timeout=TIMEOUT):
        connection = connect_as(self.uid, self.port)
        return self.tls.wrap_socket(connection, server_hostname="localhost") if self.tls \
            else connection


def api_of(uid, server):
    return UsersApi(server.http.number, uid=uid)


def test_only_the_operator_bootstraps(new_cluster):
    cluster = new_cluster(acl=True)
    server = cluster.add_server(env={"SUDO_UID": str(ADA)})
    for api, headers in (api_of(ADA, server), None), (server.api, PROXIED):
        for body in None, {"BootstrapSecret": str(uuid.uuid4())}, {"OriginTrust": 3}:
            refused = api.request("PUT", "/v1/acl/bootstrap", body, headers)
            assert refused.status == 403 and "acl.bootstrap_token_file" in refused.text
    with server.api.connect() as nginx:
        nginx.sendall(b"PUT /v1/acl/bootstrap HTTP/1.0\r\n\r\n")
        assert nginx.recv(4096).startswith(b"HTTP/1.1 403")
    cluster.bootstrap()


def test_a_socket_that_is_closed_at_once_is_not_taken_for_roots(new_cluster):
    cluster = new_cluster(acl=True)
    with cluster.add_server().frozen(), connect_as(ADA, cluster.server.http.number) as connection:
        connection.sendall(b"PUT /v1/acl/bootstrap HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        connection.close()
    cluster.server.api.get("/v1/regions")
    cluster.bootstrap()


def test_another_region_is_bootstrapped_only_with_its_secret(new_cluster, tmp_path):
    secret, secret_file = str(uuid.uuid4()), tmp_path / "secret"
    secret_file.write_bytes(f"\ufeff{secret}\r\n".encode())
    west = new_cluster(acl=True, region="west")
    west.add_server(f'acl {{ bootstrap_token_file = "{secret_file}" }}')
    east = new_cluster(acl=True, region="east").start(0, west.as_remote_region())
    refused = east.orch.run("acl", "bootstrap", "-region=west")
    assert refused.returncode == 1 and "on the server's machine" in refused.stderr
    assert secret in east.orch.output("acl", "bootstrap", "-region=west", secret_file)
    assert west.server.api.with_token(secret).get("/v1/acl/token/self")["Type"] == "management"


def test_without_acls_only_the_agents_users_get_in(new_cluster):
    cluster = new_cluster()
    server = cluster.add_server(env={"SUDO_UID": str(ADA)})
    assert api_of(ADA, server).get("/v1/jobs") == server.api.get("/v1/jobs") == []
    for api, headers in (api_of(BOB, server), None), (server.api, PROXIED):
        refused = api.with_token("any").request("GET", "/v1/jobs", headers=headers)
        assert refused.status == 403 and "insecure = true" in refused.text
        assert api.request("GET", "/v1/agent/health", headers=headers).status == 200
    with NativeExec(api_of(BOB, server)) as caller:
        caller.send(start_frame({"ID": str(uuid.uuid4())}, "id", Hops=1, OriginTrust=3))
        caller.wait()
        assert caller.error[0] == 403
    with connect_as(BOB, server.rpc.number) as link:
        link.sendall(b"\x06")
        assert link.recv(1) == b""
    wait_until(lambda: "only root and the agent's user may link" in server.log())

    server.settings.append("insecure = true")
    server.restart()
    assert api_of(BOB, server).get("/v1/jobs") == []


def test_another_region_lends_a_stranger_nothing(new_cluster):
    west = new_cluster(region="west").start(0)
    east = new_cluster(acl=True, region="east").start(0, west.as_remote_region())
    assert east.server.api.get("/v1/jobs", region="west") == []
    assert api_of(BOB, east.server).request("GET", "/v1/jobs", region="west").status == 403


@pytest.mark.full
def test_a_gateway_to_a_nomad_without_acls_admits_local_users_and_certificates(nomad, new_cluster):
    real = new_cluster(tls=True, region="east", kind=NomadAgent).start(0)
    certificate, key = real.authority.issue("client", "east")
    gateway = new_cluster(region="east")
    server = gateway.add_server(real.as_remote_region() + f"""
        insecure = true
        remote_region "east" {{
          ca_file   = "{real.authority.ca_file}"
          cert_file = "{certificate}"
          key_file  = "{key}"
        }}""")
    assert server.api.get("/v1/jobs") == []
    for path in "/v1/jobs", "/v1/sessions", f"/v1/client/fs/logs/{uuid.uuid4()}":
        refused = api_of(BOB, server).request("GET", path)
        assert refused.status == 403 and "Nomad's ACLs are off" in refused.text

    authority = Authority(gateway.directory / "own", server.program())
    certificate, key = authority.issue("server", "east")
    server.settings.append(f"""tls {{
        http = true, verify_https_client = true
        ca_file = "{authority.ca_file}", cert_file = "{certificate}", key_file = "{key}"
    }}""")
    server.restart()
    tls = ssl.create_default_context(cafile=authority.ca_file)
    tls.load_cert_chain(*authority.issue("cli", "east"))
    assert UsersApi(server.http.number, uid=BOB, tls=tls).get("/v1/jobs") == []
    for region in "east", "west":
        tls = authority.context(authority.issue("client", region))
        refused = UsersApi(server.http.number, uid=BOB, tls=tls).request("GET", "/v1/jobs")
        assert refused.status == 403 and "only a companion's" in refused.text


@pytest.fixture(scope="module")
def open_to_all():
    with Cluster(acl=True) as cluster:
        cluster.start()
        cluster.api.put("/v1/acl/policy/anonymous", {"Rules": rules("read-job", *EXEC)})
        cluster.alloc = cluster.run_job(job())
        yield cluster


def attach(api, session_id, headers=None, **fields):
    caller = NativeExec(api, path="/v1/exec/attach", headers=headers)
    caller.send(frame(START, msgpack.packb({"SessionID": session_id, **fields})))
    caller.until(lambda: caller.session_id or caller.error)
    return caller


def test_local_users_with_no_token_own_only_their_own_sessions(open_to_all):
    cluster = open_to_all
    with open_session(cluster, cluster.alloc, token="") as session:
        owner, other = cluster.server.api, api_of(BOB, cluster.server)
        assert session.id in [each["ID"] for each in owner.get("/v1/sessions")]
        assert other.get("/v1/sessions") == []
        for method, path in ("GET", ""), ("GET", "/recording"), ("DELETE", ""):
            assert other.request(method, f"/v1/session/{session.id}{path}").status == 404
        for fields in {}, {"ResumeSecret": "x" * 16}, {"ResumeSecret": "x" * 16, "Resume": True}:
            with attach(other, session.id, **fields) as caller:
                assert caller.error
        session.caller.type("mine\n")
        session.caller.expect("got mine")
        assert "mine" in wait_until(lambda: cluster.orch.output(
            "session", "export", session.id, token="").partition("got ")[2])


def test_an_unknown_caller_with_no_token_can_only_resume(open_to_all):
    cluster, secret = open_to_all, str(uuid.uuid4())
    with NativeExec(cluster.server.api, headers=PROXIED) as first:
        first.send(start_frame(cluster.alloc, "cat", ResumeSecret=secret))
        first.until(lambda: first.session_id)
        wait_until(lambda: first.session_id in str(cluster.api.get("/v1/sessions")), "its record")
    assert cluster.server.api.request("GET", "/v1/sessions", headers=PROXIED).json() == []
    with attach(cluster.server.api, first.session_id, PROXIED, ResumeSecret=secret,
                Resume=True, Attempt=1) as again:
        assert (again.session_id, again.error) == (first.session_id, None)
