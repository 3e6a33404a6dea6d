"""Certificates that are replaced while agents run, and what is said of bad ones."""

import json
import shutil
import signal
import subprocess
import time

import pytest

from harness import ORCH, Authority, Cli, Etcd, NomadAgent, job, wait_until
from harness.execs import read_line
from harness.relay import Relay
from harness.sessions import open_session

RELOADED, KEPT = "SIGHUP has reloaded the certificates", "SIGHUP keeps the old certificates: "
NOT_ACCEPTED = "the peer's certificate is not accepted: "
REFUSED = "the peer refuses this end's certificate: "


class Files:
    """The three files of one block of settings, which a test replaces."""

    def __init__(self, folder, authority, role, region="global"):
        folder.mkdir()
        self.ca, self.certificate, self.key = folder / "ca", folder / "certificate", folder / "key"
        self.put(authority.issue(role, region), authority)

    def put(self, pair, authority=None):
        shutil.copy(pair[0], self.certificate)
        shutil.copy(pair[1], self.key)
        if authority:
            shutil.copy(authority.ca_file, self.ca)

    def block(self, head="tls"):
        return f"""{head} {{
            ca_file   = "{self.ca}"
            cert_file = "{self.certificate}"
            key_file  = "{self.key}"
        }}\n"""


def reload(agent):
    """Returns the line that the agent logs about it."""
    def verdicts():
        return [line for line in agent.log().splitlines() if RELOADED in line or KEPT in line]

    earlier = len(verdicts())
    agent.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: verdicts()[earlier:], "the reload")[0]


def wait_for_log(agent, *parts):
    wait_until(lambda: any(all(part in line for part in parts)
                           for line in agent.log().splitlines()), f"{agent.name} to log {parts}")


def add_node_behind(cluster, relay, files):
    node = cluster.add_agent("node", files.block(), role="client")
    node.settings.append(f"""
        client {{
          enabled = true
          servers = {json.dumps([relay.address])}
        }}
        plugin "raw_exec" {{
          config {{ enabled = true }}
        }}
    """)
    cluster.wait_for_node(node.start())
    return node


def test_an_intermediate_ca_is_enough_as_the_ca_file(new_cluster, tmp_path, monkeypatch):
    cluster, root = new_cluster(tls=True), Authority(tmp_path / "root")
    own = cluster.authority
    subprocess.run(["openssl", "x509", "-in", own.ca_file, "-out", tmp_path / "intermediate",
                    "-CA", root.ca_file, "-CAkey", root.directory / "nomad-agent-ca-key.pem"],
                   check=True, capture_output=True)
    own.issue("server")
    own.issue("client")
    context = own.context()  # for the test's own calls, since Python insists on a root
    monkeypatch.setattr("ssl.create_default_context", lambda **_: context)
    shutil.copy(tmp_path / "intermediate", own.ca_file)
    alloc = cluster.start().run_job(job())
    assert cluster.orch.output("alloc", "exec", alloc["ID"], "echo", "ran") == "ran\n"


@pytest.mark.full
def test_a_new_ca_takes_over_everywhere_and_no_session_is_lost(new_cluster, tmp_path):
    cluster, new = new_cluster(tls=True), Authority(tmp_path / "new")
    with Etcd(tls=True) as etcd:
        of_server = Files(tmp_path / "server", cluster.authority, "server")
        of_node = Files(tmp_path / "node", cluster.authority, "client")
        of_store = Files(tmp_path / "store", etcd.authority, "client")
        server = cluster.add_server(etcd.settings(), start=False)
        server.settings += [of_server.block(), of_store.block('store "etcd"')]
        cluster.start_server(server)
        with Relay(server.rpc.number) as relay:
            node = add_node_behind(cluster, relay, of_node)
            with open_session(cluster, cluster.run_job(job()), tty=False) as session:
                def echoes(line):
                    session.caller.stdin.write(f"{line}\n".encode())
                    return read_line(session.caller.stdout) == f"got {line}"

                of_server.put(new.issue("server"), new)
                of_node.put(new.issue("client"), new)
                of_store.put(new.issue("client"), new)
                assert RELOADED in reload(server) and RELOADED in reload(node)
                assert echoes("on the old links")
                assert node.log().count("linked to server") == 1
                assert NOT_ACCEPTED in cluster.orch.run("node", "status").stderr

                server.api.ca_file = new.ca_file
                etcd.authority, etcd.tls_files = new, {
                    "ca_file": of_store.ca, "cert_file": of_store.certificate,
                    "key_file": of_store.key}
                etcd.members[0].restart()
                wait_until(lambda: cluster.api.request(
                    "PUT", "/v1/namespace", {"Name": "later"}).status == 200, "a write")
                relay.cut()
                wait_until(lambda: node.log().count("linked to server") == 2, "a new link")
                assert cluster.orch.output("alloc", "exec", "-job", cluster.jobs[0]["ID"],
                                           "echo", "new") == "new\n"
        node.stop()
        server.stop()


@pytest.mark.full
def test_a_gateway_reloads_what_it_shows_to_nomad(new_cluster, nomad, tmp_path):
    real = new_cluster(tls=True, region="east", kind=NomadAgent)
    real.add_server()
    files = Files(tmp_path / "files", Authority(tmp_path / "other"), "client", "east")
    front = new_cluster(region="east")
    gateway = front.add_server(real.as_remote_region(), start=False)
    gateway.settings.append(files.block('remote_region "east"'))
    gateway.start()
    assert NOT_ACCEPTED in front.api.request("GET", "/v1/jobs").text
    wait_for_log(gateway, NOT_ACCEPTED, "server.east.nomad")
    files.put(real.authority.issue("client", "east"), real.authority)
    assert RELOADED in reload(gateway)
    assert front.api.get("/v1/jobs") == []


@pytest.mark.parametrize("role, wrong_role", [("server", "client"), ("client", "cli")])
@pytest.mark.full
def test_a_bad_file_is_refused_with_its_fault(new_cluster, tmp_path, role, wrong_role):
    cluster = new_cluster(tls=True)
    authority, now = cluster.authority, time.time()
    files = Files(tmp_path / "files", authority, role)
    server = cluster.add_server(files.block() if role == "server" else "")
    agent = server if role == "server" else cluster.add_node(files.block())
    good, expired = authority.issue(role), authority.issue_until(now - 60, role)
    wrong_name = f"{files.certificate} has the wrong name: it must be that of {role}.global.nomad"
    faults = {
        f"{files.certificate} has expired (it names {role}.global.nomad": (expired, None),
        f"{files.certificate} is not yet valid": (authority.issue_until(now + 7200, role), None),
        f"{wrong_name} (it names {wrong_role}.global": (authority.issue(wrong_role), None),
        f"{wrong_name} (it names {role}.west": (authority.issue(role, "west"), None),
        f"load the key {files.key}": ((good[0], expired[1]), None),
        f"load the certificate {files.certificate}": ((good[1], good[1]), None),
        f"load the CA certificate {files.ca}": (good, good[1]),
        f"the CA certificate {files.ca} has expired": (good, expired[0]),
    }
    configs = [f"-config={path}" for path in sorted(agent.directory.glob("settings-*"))]
    for fault, (pair, ca) in faults.items():
        files.put(pair)
        shutil.copy(ca or authority.ca_file, files.ca)
        verdict = reload(agent)
        assert KEPT in verdict and fault in verdict
    links = agent.log().count("linked to server")
    if role == "client":
        server.restart()
        wait_until(lambda: agent.log().count("linked to server") > links, "a new link")
    assert cluster.api.get("/v1/status/leader")

    agent.stop()
    for fault, (pair, _) in list(faults.items())[0:3:2]:
        files.put(pair, authority)
        result = Cli(ORCH).run("agent", *configs)
        assert result.returncode == 1 and fault in result.stderr


@pytest.mark.full
def test_a_certificate_that_expires_in_use_is_named_at_both_ends(new_cluster, tmp_path):
    cluster = new_cluster(tls=True)
    authority = cluster.authority
    of_server = Files(tmp_path / "server", authority, "server")
    of_node = Files(tmp_path / "node", authority, "client")
    server = cluster.add_server(of_server.block())
    with Relay(server.rpc.number) as relay:
        node = add_node_behind(cluster, relay, of_node)
        for seconds in 2, 8, 20:  # a busy machine may take too long to load them
            end = int(time.time()) + seconds
            of_server.put(authority.issue_until(end, "server"))
            of_node.put(authority.issue_until(end, "client"))
            if RELOADED in reload(server) and RELOADED in reload(node):
                break
        wait_until(lambda: time.time() > end + 0.1, "the certificates to expire")
        relay.cut()
        wait_for_log(node, NOT_ACCEPTED + "certificate has expired (it names server.global.nomad")
        wait_for_log(server, REFUSED + "it or its CA has expired (it names server.global.nomad")
        said = cluster.orch.run("node", "status").stderr
        assert "certificate has expired (it names server.global.nomad" in said and "renew" in said

        of_server.put(authority.issue("server"))
        assert RELOADED in reload(server)
        wait_for_log(server, NOT_ACCEPTED + "certificate has expired (it names client.global.nomad")
        wait_for_log(node, REFUSED + "it or its CA has expired (it names client.global.nomad")
        said = cluster.orch.run("node", "status", "-client-cert", of_node.certificate,
                                "-client-key", of_node.key).stderr
        assert f"{of_node.certificate} has expired" in said

        of_node.put(authority.issue("client"))
        assert RELOADED in reload(node)
        wait_until(lambda: node.log().count("linked to server") == 2, "a new link")


def test_a_name_that_the_peer_does_not_expect_is_named_at_both_ends(new_cluster):
    east = new_cluster(tls=True, region="east").start(nodes=0)
    node = new_cluster(tls=east.authority, region="west").add_node(servers=east.servers, wait=False)
    wait_for_log(node, NOT_ACCEPTED + "hostname mismatch with server.west.nomad",
                 "it names server.east.nomad")
    wait_for_log(east.server, REFUSED + "it has the wrong name", "it names server.east.nomad")
    said = east.orch.run("node", "status", "-tls-server-name=other.example").stderr
    assert "hostname mismatch with other.example (it names server.east.nomad" in said
