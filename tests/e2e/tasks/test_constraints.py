"""Constraints, ports and node pools decide where a job runs."""

import json

from harness import group, job, task, unique
from harness.rollouts import QUICK


def rule(left, operator, right=""):
    return {"LTarget": left, "Operand": operator, "RTarget": right}


def with_ports(static, **fields):
    return job(TaskGroups=[group(Networks=[{
        "ReservedPorts": [{"Label": "fixed", "Value": static}],
        "DynamicPorts": [{"Label": "any"}],
    }])], **fields)


def run_unplaced(cluster, spec):
    result = cluster.orch.run("job", "run", "-", input=json.dumps(spec))
    assert result.returncode == 2, result.stderr
    return result.stderr


def test_job_names_its_rules_and_runs_once_nodes_meet_them(new_cluster):
    cluster = new_cluster().start()
    picky = task(Constraints=[rule("${meta.rack}", "regexp", "^r")])
    spec = job(TaskGroups=[group(picky, Count=2)],
               Constraints=[rule("${meta.rack}", "distinct_property")])
    reason = "1 node ruled out by: ${meta.rack} regexp ^r"
    assert reason in run_unplaced(cluster, spec)
    assert reason in cluster.orch.output("job", "status", spec["ID"])
    for rack in "r1", "r1":
        cluster.add_node(f'client {{ meta {{ rack = "{rack}" }} }}')
    assert "2 nodes ruled out by: ${meta.rack} distinct_property" in run_unplaced(cluster, spec)
    cluster.add_node('client { meta { rack = "r2" } }')
    assert "node4" in [alloc["NodeName"] for alloc in cluster.wait_for_allocs(spec, 2)]


def test_distinct_hosts_of_a_job_spans_its_groups(cluster):
    spec = job(TaskGroups=[group(name=f"g{i}") for i in range(len(cluster.nodes) + 1)],
               Constraints=[rule("", "distinct_hosts")])
    assert "ruled out by: distinct_hosts" in run_unplaced(cluster, spec)
    cluster.stop_job(spec)


def test_static_port_passes_to_a_new_version_and_then_to_a_waiting_job(new_cluster):
    cluster = new_cluster().start()
    first, second = with_ports(8080), with_ports(8080)
    cluster.run_job(first)
    first.update(Meta={"release": "2"}, Update=QUICK)
    cluster.orch.output("job", "run", "-", input=json.dumps(first))
    assert sorted(each["ClientStatus"] for each in cluster.allocs(first)) == ["complete", "running"]
    assert "ruled out by: port 8080 is in use" in run_unplaced(cluster, second)
    cluster.stop_job(first)
    fixed, dynamic = cluster.wait_for_allocs(second)[0]["Ports"]
    assert fixed["Value"] == 8080 and 20000 <= dynamic["Value"] <= 32000


def test_nomad_shows_the_ports(cluster, nomad):
    spec = with_ports(8081)
    alloc = cluster.run_job(spec)
    assert "127.0.0.1:8081" in cluster.nomad.output("alloc", "status", alloc["ID"])
    cluster.stop_job(spec)


def test_pools_are_managed_by_both_clis(cluster, nomad, tmp_path):
    name = unique("pool")
    path = tmp_path / "pool.hcl"
    path.write_text(f'node_pool "{name}" {{ description = "fast" }}')
    cluster.nomad.output("node", "pool", "apply", path)
    assert "fast" in cluster.orch.output("node", "pool", "info", name)
    cluster.orch.output("node", "pool", "apply", "-description", "slow", name)
    assert "slow" in cluster.nomad.output("node", "pool", "info", name)
    assert "node1" in cluster.nomad.output("node", "pool", "nodes", "default")
    cluster.nomad.output("node", "pool", "delete", name)
    assert name not in cluster.orch.output("node", "pool", "list")
    assert "not allowed" in cluster.orch.run("node", "pool", "delete", "default").stderr


def test_pool_rule_decides_who_sees_and_changes_a_pool(new_cluster):
    cluster = new_cluster(acl=True).start(node_settings='client { node_pool = "gpu" }')
    token = cluster.token(rules='node_pool "g*" { policy = "write" }')
    api = cluster.api.with_token(token)
    assert [pool["Name"] for pool in api.get("/v1/node/pools")] == ["gpu"]
    assert api.request("PUT", "/v1/node/pools", {"Name": "good"}).status == 200
    assert api.request("PUT", "/v1/node/pools", {"Name": "other"}).status == 403
    assert api.request("GET", "/v1/node/pool/default").status == 403
    assert api.request("DELETE", "/v1/node/pool/other").status == 403
    assert api.request("DELETE", "/v1/node/pool/gpu").status == 400
