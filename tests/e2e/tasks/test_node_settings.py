"""What a node's settings say of its address and its capacity."""

import socket
import subprocess

import pytest

from harness import Cluster, job, wait_until
from harness.execs import script
from harness.forwards import forward
from harness.network import Network
from harness.wait import TIMEOUT


def forwarded_address(cluster, alloc, label, listening):
    """The address at which `listening` is reached by a forward to that port."""
    listening.settimeout(TIMEOUT)
    with forward(cluster, alloc, f":{label}", None) as (port, _), \
            socket.create_connection(("127.0.0.1", port)) as caller:
        caller.sendall(b"forwarded")
        while True:
            with listening.accept()[0] as connection:
                if connection.recv(16):  # a check sends nothing
                    return connection.getsockname()[0]


@pytest.mark.root
@pytest.mark.parametrize("ip, prefix", [
    ("192.0.2.7", "24"), pytest.param("2001:db8::7", "64 nodad", marks=pytest.mark.full)])
def test_ports_checks_and_forwards_use_the_address_of_the_interface(ip, prefix):
    family, host = (socket.AF_INET6, f"[{ip}]") if ":" in ip else (socket.AF_INET, ip)
    with Network(), Cluster() as cluster:
        subprocess.run(["ip", "-batch", "-"], check=True, text=True, input=f"""
            link add lan type veth peer name other
            address add {ip}/{prefix} dev lan
            link set lan up
            link set other up""")
        cluster.start(node_settings='client { network_interface = "lan" }')
        service = job()
        checks = [{"Type": "tcp", "Interval": "100ms"}]
        service["TaskGroups"][0].update(
            Networks=[{"ReservedPorts": [{"Label": "web", "Value": 80},
                                         {"Label": "admin", "Value": 81}]}],
            Services=[{"PortLabel": port, "Checks": checks} for port in ("web", "80")])
        with socket.create_server((ip, 80), family=family) as web, \
                socket.create_server(("127.0.0.1", 81)) as admin:
            alloc = cluster.run_job(service)
            seen = cluster.orch.output(*script(alloc, "echo $NOMAD_IP_web $NOMAD_ADDR_web"))
            assert seen.split() == [ip, f"{host}:80"]
            path = f"/v1/client/allocation/{alloc['ID']}/checks"
            wait_until(lambda: [check["Status"] for check in cluster.api.get(path).values()]
                       == ["success"] * 2, "both checks to pass")
            assert forwarded_address(cluster, alloc, "web", web) == ip
            assert forwarded_address(cluster, alloc, "admin", admin) == "127.0.0.1"

            cluster.node.settings.append('client { network_interface = "lo" }')
            cluster.node.restart()
            wait_until(lambda: (reply := cluster.api.request("GET", path)).status == 200
                       and reply.body.count(b'"success"') == 2, "both checks to pass again")
            assert forwarded_address(cluster, alloc, "web", web) == ip


def test_template_for_the_interface_gives_a_warning_and_loopback(new_cluster):
    cluster = new_cluster().start(
        node_settings='client { network_interface = "{{ GetDefaultInterfaces }}" }')
    node = cluster.api.get(f"/v1/node/{cluster.wait_for_node(cluster.node)['ID']}")
    assert node["Attributes"]["unique.network.ip-address"] == "127.0.0.1"
    assert '"client.network_interface" is ignored' in cluster.node.log()


def test_node_offers_its_totals_less_what_is_reserved(new_cluster):
    cluster = new_cluster().start(node_settings="""client {
      cpu_total_compute = 5000
      memory_total_mb   = 1000
      reserved { cpu = 500, memory = 100 }
    }""")
    node = cluster.api.get(f"/v1/node/{cluster.wait_for_node(cluster.node)['ID']}")
    assert (node["Resources"]["CPU"], node["Resources"]["MemoryMB"]) == (4500, 900)
    assert node["Attributes"]["cpu.totalcompute"] == "5000"


@pytest.mark.parametrize("setting, cause", [
    ('network_interface = "nowhere"', 'no interface "nowhere" is up'),
    ("memory_total_mb = 64, reserved { memory = 64 }", "leaves nothing"),
])
def test_node_does_not_start_with_settings_that_miss_the_machine(cluster, tmp_path, setting, cause):
    path = tmp_path / "node.hcl"
    path.write_text(f"ports {{ http = 0, rpc = 0 }}\nclient {{ {setting} }}")
    result = cluster.orch.run("agent", "-dev", "-config", path)
    assert (result.returncode, cause in result.stderr) == (1, True)
