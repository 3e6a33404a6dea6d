"""Servers whose etcd is at its quota."""

import pytest

from harness import Etcd, job, unique, wait_until
from harness.cluster import is_healthy
from harness.execs import MIB, script
from harness.sessions import audit_lines, find_session, recording_hash

CAUSE = "etcd is at its quota"


@pytest.fixture
def small_etcd():
    with Etcd(quota_bytes=MIB) as etcd:
        yield etcd


def write(api):
    name = unique("namespace")
    return api.request("PUT", f"/v1/namespace/{name}", {"Name": name})


def wait_for_exec(cluster, server, alloc):
    wait_until(lambda: cluster.orch_at(server).run(*script(alloc, "exit 7")).returncode == 7,
               f"an exec through {server.name}")


def test_a_restarted_server_serves_reads_and_execs_and_recovers(small_etcd, new_cluster):
    cluster = new_cluster(acl=True).start(server_settings=small_etcd.settings())
    server, alloc = cluster.server, cluster.run_job(job())
    small_etcd.fill()
    server.restart()

    assert CAUSE in server.log()
    assert CAUSE in cluster.api.get("/v1/agent/health")["server"]["message"]
    refused = write(cluster.api)
    assert (refused.status, CAUSE in refused.text) == (503, True)
    assert cluster.api.get("/v1/operator/snapshot")["State"]["Records"]
    wait_for_exec(cluster, server, alloc)
    reason = unique("reason")
    cluster.orch.output(*script(alloc, "echo recorded", flags=["-t", "-reason", reason]))
    assert reason in (server.data_dir / "audit.log").read_text()

    small_etcd.make_room()
    wait_until(lambda: is_healthy(server), "the server to recover")
    assert write(cluster.api).status == 200
    session = find_session(cluster.api, reason)["ID"]
    assert recording_hash(server, session) and len(audit_lines(server, session, "end")) == 1
    assert "recorded" in cluster.orch.output("session", "export", session)
    cluster.run_job(job())


@pytest.mark.full
def test_servers_find_each_other_and_no_node_is_lost(small_etcd, new_cluster):
    cluster = new_cluster()
    settings = small_etcd.settings() + 'server { heartbeat_grace = "8s" }'
    leader, holder = cluster.add_server(settings), cluster.add_server(settings)
    cluster.add_node(servers=[holder])
    alloc = cluster.run_job(job())
    small_etcd.fill()
    with leader.frozen():  # so that the node returns to the server that is no member
        holder.restart()
        wait_for_exec(cluster, holder, alloc)
    wait_for_exec(cluster, leader, alloc)

    small_etcd.members[0].restart()
    for server in cluster.servers:
        server.restart()
    for server in cluster.servers:
        wait_for_exec(cluster, server, alloc)
    small_etcd.make_room()
    wait_until(lambda: len(cluster.api.get("/v1/status/peers")) == 2, "both to be members")
    cluster.run_job(job())
    assert cluster.api.get(f"/v1/allocation/{alloc['ID']}")["ClientStatus"] == "running"


@pytest.mark.full
def test_a_leader_that_runs_on_gives_nodes_their_grace_once_there_is_room(small_etcd, new_cluster):
    cluster = new_cluster()
    leader = cluster.add_server(small_etcd.settings() + 'server { heartbeat_grace = "4s" }')
    cluster.add_node()
    alloc = cluster.run_job(job())
    small_etcd.fill()
    small_etcd.members[0].ctl("del", "--prefix", "orch/node-link/")
    wait_until(lambda: CAUSE in leader.log(), "the cause")
    cluster.node.settings.append('client { node_class = "changed" }')
    cluster.node.restart()
    wait_for_exec(cluster, leader, alloc)
    wait_until(lambda: "no longer leads" in leader.log(), "the leader to pause")
    small_etcd.make_room()
    wait_until(lambda: leader.log().count("this server is the leader") == 2, "a fresh start")
    cluster.run_job(job())
    wait_until(lambda: cluster.wait_for_node(cluster.node)["NodeClass"] == "changed", "its class")
    assert "is down" not in leader.log()
