"""Passing while Nomad's servers, its leader or the gateways' etcd fail."""

import contextlib

import psutil
import pytest

from harness import Etcd, NomadAgent, nomad_flags, wait_until
from harness.cluster import is_healthy
from harness.nomad_front import REGION

from .stand_in import asking

pytestmark = pytest.mark.full

VARIABLE = {"Items": {"key": "value"}}


def start_servers(real, count):
    servers = [real.add_server(f"server {{ bootstrap_expect = {count} }}", start=False)
               for _ in range(count)]
    for server in servers:
        server.settings.append(
            f'server {{ server_join {{ retry_join = ["{servers[0].serf.address}"] }} }}')
        server.start()
    wait_until(lambda: any("initialized keyring" in each.log() for each in servers), "a leader")
    return servers


def links(gateway, server):
    return sum(link.status == psutil.CONN_ESTABLISHED and link.raddr.port == server.http.number
               for link in psutil.Process(gateway.pid).connections())


def test_calls_spread_over_the_servers_and_leave_one_that_hangs_or_dies(nomad, new_cluster):
    real = new_cluster(region=REGION, kind=NomadAgent)
    servers = start_servers(real, 3)
    leader = real.api.get("/v1/status/leader")
    servers.sort(key=lambda each: each.rpc.address == leader)
    # An idle gateway takes the first for HTTP. Its RPC has the leader alone.
    own = new_cluster(region=REGION)
    gateway = own.add_server(real.as_remote_region(
        servers[-1:], http=[each.http.address for each in servers]))

    def is_spread():
        with contextlib.ExitStack() as stack:
            for _ in range(9):
                stack.enter_context(asking(own.api, "/v1/event/stream")).getresponse()
            return all(links(gateway, each) in (3, 4) for each in servers)

    def answers_at_once():
        with contextlib.suppress(TimeoutError):
            return own.api.request("GET", "/v1/vars", timeout=3).status == 200

    wait_until(is_spread)
    with servers[0].frozen():
        wait_until(lambda: answers_at_once() and "no answer in time" in gateway.log())
        assert all(answers_at_once() for _ in range(5))
    wait_until(is_spread)
    servers[0].kill()
    wait_until(lambda: not links(gateway, servers[0]))
    for _ in range(5):
        own.api.put("/v1/var/a", VARIABLE)


def test_an_operator_gets_through_to_a_nomad_with_no_leader(nomad, new_cluster):
    real = new_cluster(acl=True, region=REGION, kind=NomadAgent)
    first, second = start_servers(real, 2)
    real.bootstrap()
    own = new_cluster(region=REGION)
    own.add_server(flags=nomad_flags(first))
    orch = own.api.with_token(real.management_token)
    wait_until(lambda: real.api.request("GET", "/v1/acl/tokens", stale="").status == 200)
    second.kill()
    wait_until(lambda: not is_healthy(own.server))
    assert len(orch.get("/v1/operator/raft/configuration", stale="")["Servers"]) == 2
    assert own.api.request("GET", "/v1/operator/raft/configuration", stale="").status == 403
    assert "No cluster leader" in orch.request("PUT", "/v1/var/a", VARIABLE).text


def test_nomads_429_names_its_setting(nomad, nomad_version, new_cluster):
    if nomad_version != "1.6.3":
        pytest.skip("this Nomad takes more connections than its limit says, also directly")
    real = new_cluster(region=REGION, kind=NomadAgent)
    real.start(0, "limits { http_max_conns_per_client = 5 }")
    own = new_cluster(region=REGION).start(0, real.as_remote_region())
    with contextlib.ExitStack() as stack:
        responses = [stack.enter_context(asking(own.api, "/v1/event/stream")).getresponse()
                     for _ in range(6)]
        assert responses[-1].status == 429
        assert b"Raise http_max_conns_per_client" in responses[-1].read()


def test_calls_pass_and_health_holds_while_etcd_is_down(nomad, new_cluster):
    real = new_cluster(acl=True, region=REGION, kind=NomadAgent).start(nodes=0)
    with Etcd() as etcd:
        own = new_cluster(region=REGION).start(0, etcd.settings() + real.as_remote_region())
        api = own.api.with_token(real.management_token)
        etcd.members[0].kill()
        api.put("/v1/var/a", VARIABLE)
        wait_until(lambda: "unreachable" in api.get("/v1/agent/health")["server"]["message"])
        assert api.put("/v1/var/b", VARIABLE) and len(api.get("/v1/vars")) == 2
        assert own.api.request("GET", "/v1/var/a").status == 403
        etcd.members[0].start()
        wait_until(lambda: is_healthy(own.server))


def test_without_acls_in_nomad_only_who_may_exec_may_pass(nomad, new_cluster):
    """A proxy's caller is not the local user, and would borrow the gateway's certificate."""
    real = new_cluster(tls=True, region=REGION, kind=NomadAgent).start(nodes=0)
    certificate, key = real.authority.issue("client", REGION)
    own = new_cluster(region=REGION).start(0, real.as_remote_region() + f"""
        remote_region "{REGION}" {{
          ca_file   = "{real.authority.ca_file}"
          cert_file = "{certificate}"
          key_file  = "{key}"
        }}
    """)
    for path in "/v1/vars", "/v1/sessions":
        assert own.api.request("GET", path).status == 200
        assert own.api.request("GET", path, headers={"X-Forwarded-For": "192.0.2.1"}).status == 403
