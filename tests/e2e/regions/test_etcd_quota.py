"""Servers whose etcd is at its quota."""

import json
import uuid

import pytest

from access.team import Team, path_of, take_step
from harness import TIMEOUT, Etcd, job, unique, wait_until
from harness.cluster import is_healthy
from harness.execs import MIB, read_pids, script, wait_for_end
from harness.rpc import RpcLink
from harness.sessions import (
    ECHO, EXEC, audit_lines, find_session, open_session, recording_hash, rules, wait_for_state)

CAUSE = "etcd is at its quota"


@pytest.fixture
def small_etcd():
    with Etcd(quota_bytes=MIB) as etcd:
        yield etcd


def write(api):
    name = unique("namespace")
    return api.request("PUT", f"/v1/namespace/{name}", {"Name": name})


def fill(etcd, *servers):
    etcd.fill()
    wait_until(lambda: all(CAUSE in server.log() for server in servers), "the servers to notice")


def wait_for_exec(cluster, server, alloc):
    wait_until(lambda: cluster.orch_at(server).run(*script(alloc, "exit 7")).returncode == 7,
               f"an exec through {server.name}")


@pytest.mark.full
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


@pytest.mark.full
def test_tokens_policies_and_access_requests_can_be_withdrawn(small_etcd, new_cluster):
    cluster = new_cluster(acl=True).start(server_settings=small_etcd.settings())
    alloc = cluster.run_job(job())
    policies = [cluster.policy(rules("read-job", *EXEC)) for _ in range(2)]
    first, second = map(cluster.create_token, policies)
    with Team(cluster) as team:
        asker = team.person("access-request", "alloc-node-exec")
        request = asker.ask(alloc["JobID"])
        take_step(cluster.api, "approve", request)
        with (open_session(cluster, alloc, first["SecretID"]) as by_token,
              open_session(cluster, alloc, second["SecretID"]) as by_policy,
              open_session(cluster, alloc, asker.token["SecretID"]) as by_request):
            fill(small_etcd, cluster.server)
            cluster.orch.output("acl", "token", "delete", first["AccessorID"])
            cluster.orch.output("acl", "policy", "delete", policies[1])
            cluster.orch.output("access", "revoke", request["ID"])
            for session in by_token, by_policy, by_request:
                assert "access was lost" in session.last_words()
                wait_for_end(session.pid)
    for token in first, second, asker.token:
        assert cluster.orch.run(*script(alloc, "true"), token=token["SecretID"]).returncode == 255
    assert cluster.api.request("GET", path_of(request)).status == 404
    assert any("AccessRequest.Revoke" in line and request["ID"] in line
               for line in (cluster.server.data_dir / "audit.log").read_text().split("\n"))


@pytest.mark.full
def test_a_kill_that_does_not_arrive_is_not_reported_as_done(small_etcd, new_cluster):
    cluster = new_cluster().start(server_settings=small_etcd.settings())
    with open_session(cluster, cluster.run_job(job())) as session:
        fill(small_etcd, cluster.server)
        with cluster.node.frozen():
            result = cluster.orch.run("session", "kill", session.id)
        assert result.returncode == 1 and "repeat it" in result.stderr


@pytest.mark.full
def test_a_kill_reaches_the_keeper_through_any_server(small_etcd, new_cluster):
    cluster = new_cluster(acl=True).start(server_settings=small_etcd.settings())
    keeper, other = cluster.server, cluster.add_server(small_etcd.settings())
    alloc = cluster.run_job(job())
    reader, stranger = cluster.token("session-read"), cluster.token("read-job")
    with open_session(cluster, alloc) as first, open_session(cluster, alloc) as second:
        fill(small_etcd, keeper, other)
        for session, server in (first, keeper), (second, other):
            for token, status in (reader, 403), (stranger, 404):
                api = server.api.with_token(token)
                assert api.request("DELETE", f"/v1/session/{session.id}").status == status
            assert "killed" in cluster.orch_at(server).output("session", "kill", session.id[:8])
            assert "killed by" in session.last_words()
            wait_for_end(session.pid)

    reason = unique("reason")
    with cluster.orch.spawn(*script(alloc, ECHO, flags=["-reason", reason])) as unstored:
        pids = read_pids(unstored.stdout)
        lines = (keeper.data_dir / "audit.log").read_text().split("\n")
        session_id = json.loads(next(line for line in lines if reason in line))["SessionID"]
        cluster.orch_at(other).output("session", "kill", session_id)
        assert unstored.wait(TIMEOUT) == 255
        wait_for_end(*pids)

    small_etcd.make_room()
    find_session(cluster.api, reason)
    for each in first.id, second.id, session_id:
        assert wait_for_state(cluster.api, each, "ended")["Ending"] == "killed"
        assert len(audit_lines(keeper, each, "kill")) == 1


@pytest.mark.full
@pytest.mark.parametrize("has_leader", [True, False])
def test_a_global_token_stops_working_once_its_original_changes(
        small_etcd, new_cluster, has_leader):
    authority = 'server { authoritative_region = "east" }\n'
    east = new_cluster(acl=True, region="east").start(0, authority)
    west = new_cluster(acl=True, region="west").start(
        0, authority + east.as_remote_region() + small_etcd.settings())
    policies = [east.policy(rules("list-jobs")) for _ in range(4)]
    tokens = kept, deleted, changed, _ = [east.create_token(each, Global=True) for each in policies]

    def wait_for(*statuses):
        wait_until(lambda: statuses == tuple(
            west.api.with_token(token["SecretID"]).request("GET", "/v1/acl/token/self").status
            for token in tokens), f"the statuses {statuses}")

    wait_for(200, 200, 200, 200)
    fill(small_etcd, west.server)
    if not has_leader:
        west.server.restart()
    east.api.delete(f"/v1/acl/token/{deleted['AccessorID']}")
    east.api.put(f"/v1/acl/token/{changed['AccessorID']}",
                 {"Type": "client", "Policies": kept["Policies"], "Global": True})
    east.api.put(f"/v1/acl/policy/{policies[3]}", {"Rules": rules("deny")})
    wait_for(200, 403, 403, 403)
    small_etcd.make_room()
    wait_for(200, 403, 200, 200)


@pytest.mark.full
def test_a_node_is_served_by_the_release_that_it_runs_now(small_etcd, new_cluster):
    cluster = new_cluster().start(nodes=0, server_settings=small_etcd.settings())
    upgraded, old = str(uuid.uuid4()), str(uuid.uuid4())

    def register(link, node_id, protocol, name):
        return link.call("Node.Register", SecretID=node_id, Node={
            "ID": node_id, "Name": name, "Datacenter": "dc1", "NodePool": "default",
            "Protocol": protocol})

    for node_id in upgraded, old:
        with RpcLink(cluster.server) as link:
            register(link, node_id, 4, "before")
    fill(small_etcd, cluster.server)
    with RpcLink(cluster.server) as upgraded_link, RpcLink(cluster.server) as old_link:
        assert register(upgraded_link, upgraded, 5, "after")["Deferred"]
        assert upgraded_link.call("Node.GetClientAllocs")["Allocs"] == {}  # needs no report first
        assert register(old_link, old, 4, "after")["Deferred"]
        small_etcd.make_room()
        wait_until(lambda: not is_linked(old_link), "the old node's link to be cut")
        assert is_linked(upgraded_link)
    with RpcLink(cluster.server) as link:
        register(link, old, 4, "after")
    assert cluster.api.get(f"/v1/node/{old}")["Name"] == "after"


def is_linked(link):
    try:
        return bool(link.call("Node.GetServers"))
    except OSError:
        return False
