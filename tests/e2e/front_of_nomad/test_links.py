"""Which of Nomad's servers a gateway uses."""

import pytest

from harness import Cluster, NomadAgent, nomad_flags, wait_until
from harness.nomad_front import REGION


def health(gateway):
    return gateway.api.request("GET", "/v1/agent/health")


@pytest.mark.full
def test_gateway_leaves_a_server_without_a_leader(nomad, new_cluster):
    lone = new_cluster(region=REGION, kind=NomadAgent).add_server(
        "server { bootstrap_expect = 3 }", start=False).start()
    real = new_cluster(region=REGION, kind=NomadAgent)
    leader = real.add_server(start=False)
    gateway = new_cluster(region=REGION).add_server(
        flags=nomad_flags(lone, leader), start=False).start()
    wait_until(lambda: "no Nomad server with a leader" in health(gateway).text)
    assert health(gateway).status == 503

    real.start_server(leader)
    wait_until(lambda: health(gateway).status == 200)
    wait_until(lambda: leader.rpc.address in gateway.api.request(
        "GET", "/v1/status/leader", stale="").text)
    assert gateway.api.get("/v1/jobs") == []
    leader.kill()
    wait_until(lambda: health(gateway).status == 503)


@pytest.mark.parametrize("name, status", [("localhost", 200), ("other.example", 503), ("", 503)])
def test_tls_server_name_replaces_the_name_of_the_role(misnamed, new_cluster, name, status):
    certificate, key = misnamed.authority.issue("client", REGION)
    neighbour = new_cluster().add_server(misnamed.as_remote_region() + f"""
        remote_region "{REGION}" {{
          ca_file   = "{misnamed.authority.ca_file}"
          cert_file = "{certificate}"
          key_file  = "{key}"
          tls_server_name = "{name}"
        }}
    """)
    response = neighbour.api.request("GET", "/v1/jobs", region=REGION)
    assert (response.status, "mismatch" in response.text) == (status, status != 200), response.text


@pytest.fixture(scope="module")
def misnamed(nomad):
    """A Nomad server that asks for no roles, and whose certificate is another region's."""
    with Cluster(tls=True, region=REGION, kind=NomadAgent) as real:
        certificate, key = real.authority.issue("server", "elsewhere")
        real.add_server(f'tls {{\ncert_file = "{certificate}"\nkey_file = "{key}"\n}}', start=False)
        real.server.settings[0] = real.server.settings[0].replace(
            "verify_server_hostname = true", "")
        real.start_server(real.server)
        yield real
