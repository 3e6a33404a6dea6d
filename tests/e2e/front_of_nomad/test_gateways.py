"""Several gateways on one etcd, in front of one real Nomad cluster."""

import contextlib
import json

import pytest

from harness import Cluster, Etcd, NomadAgent, job, unique, wait_until
from harness.execs import wait_for_end
from harness.rpc import RpcLink
from harness.sessions import open_session, rules

from .users import EXEC_RIGHTS

REGION = "east"


class Site:
    """Nomad with ACLs and mutual TLS, a task in it, and an etcd."""

    def __init__(self, nomad, etcd):
        self.nomad, self.etcd = nomad, etcd
        self.alloc = nomad.run_job(job())
        self._policy = nomad.policy(rules(*EXEC_RIGHTS))

    def new_token(self):
        return self.nomad.create_token(self._policy, Name=unique("user"))["SecretID"]

    @contextlib.contextmanager
    def gateways(self, count=2, settings="", has_token=False):
        """A Cluster of gateways, whose links have a CA of their own."""
        certificate, key = self.nomad.authority.issue("client", REGION)
        with Cluster(tls=True, region=REGION) as cluster:
            cluster.management_token = self.nomad.management_token
            token_file = cluster.directory / "token"
            token_file.write_text(f"\ufeff{self.new_token()}\r\n")
            shared = self.etcd.settings(unique("orch") + "/") + self.nomad.as_remote_region() + f"""
                remote_region "{REGION}" {{
                  ca_file    = "{self.nomad.authority.ca_file}"
                  cert_file  = "{certificate}"
                  key_file   = "{key}"
                  token_file = "{token_file if has_token else ''}"
                }}
            """
            for _ in range(count):
                cluster.add_server(shared + settings)
            wait_for_members(cluster)
            yield cluster


def wait_for_members(cluster):
    running = [server for server in cluster.servers if server.process]
    for server in running:
        wait_until(lambda api=cluster.api_of(server): len(running) == len(
            api.get("/v1/agent/members")["Members"]), "the gateways to know each other")


def shown_in(cast):
    return "".join(text for _, kind, text in map(json.loads, cast.splitlines()[1:]) if kind == "o")


@pytest.fixture(scope="module")
def site(nomad):
    with Cluster(tls=True, acl=True, region=REGION, kind=NomadAgent) as real, Etcd() as etcd:
        yield Site(real.start(), etcd)


@pytest.fixture(scope="module")
def pair(site):
    with site.gateways() as cluster:
        yield cluster


def test_other_gateway_lists_joins_exports_and_kills(site, pair):
    keeper, other = map(pair.orch_at, pair.servers)
    assert [row.split()[0] for row in sorted(other.output("server", "members").splitlines()[1:])] \
        == [f"server1.{REGION}", f"server2.{REGION}"]
    owner = site.new_token()
    with open_session(pair, site.alloc, owner, orch=keeper) as session:
        wait_until(lambda: session.id[:8] in other.output("session", "list", token=owner), "a list")
        assert other.run("session", "attach", session.id, token=site.new_token()).returncode == 255
        with other.terminal("session", "attach", "-write", session.id) as guest:
            guest.expect("joined")
            guest.type("hello\r")
            session.caller.expect("got hello")
            guest.expect("got hello")
        wait_until(lambda: "got hello" in shown_in(
            other.output("session", "export", session.id, token=owner)), "the recording")
        other.output("session", "kill", session.id, token=owner)
        assert "killed by" in session.last_words()
        wait_for_end(session.pid)


def test_certificates_of_nomad_and_of_gateways_open_only_their_own_ports(site, pair):
    def ping(agent, trusted, files):
        with RpcLink(agent, trusted.context(files)) as link:
            link.call("Status.Ping")

    own, nomads = pair.authority, site.nomad.authority
    ping(pair.server, own, own.issue("server", REGION))
    for agent, trusted, files in (
        (pair.server, own, nomads.issue("client", REGION)),
        (pair.server, own, nomads.issue("server", REGION)),
        (pair.server, own, own.issue("client", REGION)),  # as with a gateway that has Nomad's CA
        (site.nomad.server, nomads, own.issue("server", REGION)),
    ):
        with pytest.raises(OSError):
            ping(agent, trusted, files)


@pytest.mark.full
def test_gateway_made_by_flag_takes_links_with_tls_and_reaches_nomad_without(site):
    with Cluster(kind=NomadAgent) as plain, Cluster(tls=True) as cluster:
        plain.add_server()
        settings = site.etcd.settings(unique("orch") + "/") + """
            bind_addr = "127.0.0.2"
            addresses { http = "127.0.0.1" }
            remote_region "global" { tls = false }
        """
        gateway = cluster.add_server(settings, flags=["-nomad", plain.server.rpc.address])
        assert gateway.api.get("/v1/jobs") == []
        assert [each["Addr"] for each in gateway.api.get("/v1/agent/members")["Members"]] == [
            "127.0.0.2"]
