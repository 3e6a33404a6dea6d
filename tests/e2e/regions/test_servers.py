"""Several servers of one region, on etcd."""

import concurrent.futures
import http.client
import itertools
import json
import os
import threading

import pytest

from harness import Cluster, job, unique, wait_until
from harness.etcd import Etcd
from harness.execs import MIB, command, read_line, read_pids, script, wait_for_end

PREFIX = "/trio/"


def start(cluster, settings, servers=3):
    """The node is told of the last server alone."""
    for _ in range(servers):
        cluster.add_server(settings)
    if cluster.acl:
        cluster.bootstrap()
    cluster.add_node(servers=cluster.servers[-1:])
    return cluster


@pytest.fixture(scope="module")
def trio(etcd):
    with Cluster(tls=True, acl=True) as cluster:
        yield start(cluster, etcd.settings(PREFIX))


@pytest.fixture(scope="module")
def alloc(trio):
    return trio.run_job(job())


def runs_through(cluster, server, alloc):
    return cluster.orch_at(server).run(*script(alloc, "exit 7")).returncode == 7


def write_namespace(api, name=None):
    name = name or unique("namespace")
    return api.request("PUT", f"/v1/namespace/{name}", {"Name": name})


def echo(caller, text):
    caller.stdin.write(f"{text}\n".encode())
    return read_line(caller.stdout)


def test_every_server_lists_all_and_one_leader(trio):
    expected = [[f"{each.name}.global", each.rpc.address, "alive"] for each in trio.servers]
    for server in trio.servers:
        rows = [line.split() for line in
                trio.orch_at(server).output("server", "members").splitlines()[1:]]
        assert sorted(row[:3] for row in rows) == expected
        assert [row[1] for row in rows if row[3] == "true"] == [trio.api.get("/v1/status/leader")]
    assert len(trio.orch.json("server", "members", "-json")) == 3
    assert "Permission denied" in trio.orch.run("server", "members", token="").stderr


def test_nomads_cli_lists_the_servers(trio, nomad):
    rows = [line.split() for line in trio.nomad.output("server", "members").splitlines()[1:]]
    assert [row[0] for row in rows] == [f"{each.name}.global" for each in trio.servers]
    assert sorted(row[4] for row in rows) == ["false", "false", "true"]


def test_any_server_reaches_the_node(trio, alloc):
    data = os.urandom(MIB)
    for server in trio.servers:
        result = trio.orch_at(server).run(*script(alloc, "cat; exit 9"), input=data, text=False)
        assert (result.returncode, result.stdout == data) == (9, True)


def test_a_stale_record_of_the_holder_is_got_round(trio, etcd, alloc):
    entry, wrong, holder = trio.servers
    assert trio.holder(trio.node) is holder
    ids = {member["Name"]: member["Tags"]["id"]
           for member in trio.api.get("/v1/agent/members")["Members"]}
    key, ctl = f"{PREFIX}node-link/{alloc['NodeID']}", etcd.members[0].ctl
    record = ctl("get", "--print-value-only", key).stdout.strip()
    stale = record.replace(ids[f"{holder.name}.global"], ids[f"{wrong.name}.global"])
    assert json.loads(stale) != json.loads(record)
    ctl("put", "--ignore-lease", key, stale)
    for server in entry, wrong:
        assert write_namespace(trio.api_of(server)).status == 200  # so its view has the record
        assert runs_through(trio, server, alloc)
    ctl("put", "--ignore-lease", key, record)


def test_a_new_token_works_at_once_through_another_server(trio):
    policy = trio.policy('node { policy = "read" }')
    for server in trio.servers[1:] * 10:
        secret = trio.create_token(policy)["SecretID"]
        assert len(server.api.with_token(secret).get("/v1/nodes")) == 1


@pytest.mark.full
def test_service_goes_on_without_etcds_leader(new_cluster):
    with Etcd(members=3) as etcd:
        cluster = start(new_cluster(), etcd.settings())
        alloc = cluster.run_job(job())
        with cluster.orch.spawn(*command(alloc, "cat")) as caller:
            assert echo(caller, "before") == "before"
            etcd.leader().kill()
            for server in cluster.servers:
                assert runs_through(cluster, server, alloc)
                wait_until(lambda: write_namespace(server.api).status == 200, "a write")
            assert echo(caller, "after") == "after"
        assert runs_through(cluster, cluster.server, cluster.run_job(job()))
        assert cluster.wait_for_allocs({"ID": alloc["JobID"], "Namespace": "default"}) == [alloc]


def sleeper(cluster):
    [found] = [each for each in cluster.api.get("/v1/sessions") if "sleep" in str(each["Command"])]
    return found["ID"]


@pytest.mark.full
def test_a_server_killed_under_load_loses_no_write_and_fakes_no_success(new_cluster, etcd):
    cluster = start(new_cluster(), etcd.settings(unique("/load")))
    service = job()
    alloc = cluster.run_job(service)
    victim, data = cluster.holder(cluster.node), os.urandom(MIB)
    stop, written, statuses = threading.Event(), [], []

    def write():
        for server in itertools.cycle(cluster.servers):
            if stop.wait(0.01):
                return
            name = unique("namespace")
            try:
                if write_namespace(server.api, name).status == 200:
                    written.append(name)
            except (OSError, http.client.HTTPException):
                assert server is victim

    def pipe():
        while not stop.is_set():
            result = cluster.orch.run(*command(alloc, "cat"), input=data, text=False)
            assert result.returncode == 255 or (result.returncode, result.stdout) == (0, data)
            statuses.append(result.returncode)

    def wait_for_progress():
        writes, pipes = len(written), statuses.count(0)
        wait_until(lambda: len(written) > writes + 10 and statuses.count(0) > pipes + 2, "progress")

    with concurrent.futures.ThreadPoolExecutor() as pool, \
            cluster.orch.spawn(*script(alloc, "echo $$; exec sleep 3600")) as caller:
        pids = read_pids(caller.stdout)
        loads = [pool.submit(load) for load in (write, pipe, pipe)]
        try:
            wait_for_progress()
            victim.kill()
            wait_for_progress()
        finally:
            stop.set()
        for load in loads:
            load.result()
        assert caller.poll() is None
        # A pipe whose last acknowledgement died with the server waits out its grace.
        path = f"/v1/session/{sleeper(cluster)}"
        wait_until(lambda: cluster.api.get(path)["State"] == "running", "a resume")
        cluster.api.request("DELETE", path)
    wait_for_end(*pids)
    assert cluster.holder(cluster.node) is not victim
    assert set(written) <= {each["Name"] for each in cluster.api.get("/v1/namespaces")}
    assert [each["ID"] for each in cluster.allocs(service)] == [alloc["ID"]]


@pytest.mark.full
def test_a_node_leaves_a_frozen_server_before_it_counts_as_down(new_cluster, etcd):
    cluster = start(new_cluster(), etcd.settings(unique("/frozen")), servers=2)
    service = job()
    alloc = cluster.run_job(service)
    other, holder = cluster.servers
    with holder.frozen():
        wait_until(lambda: cluster.holder(cluster.node) is other, "the node to move")
        wait_until(lambda: runs_through(cluster, other, alloc), "an exec")
    wait_until(lambda: runs_through(cluster, holder, alloc), "an exec through the thawed server")
    assert [each["ID"] for each in cluster.allocs(service)] == [alloc["ID"]]


def test_a_node_that_no_server_holds_has_no_path(new_cluster, etcd):
    cluster = start(new_cluster(), etcd.settings(unique("/pathless")), servers=2)
    alloc = cluster.run_job(job())
    cluster.node.kill()
    for server in reversed(cluster.servers):
        result = cluster.orch_at(server).run(*command(alloc, "true"))
        assert result.returncode == 255 and "No path to node" in result.stderr


@pytest.mark.full
def test_the_next_leader_places_a_lost_nodes_work_again(new_cluster, etcd):
    settings = etcd.settings(unique("/lost")) + 'server { heartbeat_grace = "2s" }'
    cluster = start(new_cluster(), settings, servers=2)
    service = job()
    first = cluster.run_job(service)
    cluster.add_node(servers=cluster.servers[1:])
    assert cluster.api.get("/v1/status/leader") == cluster.server.rpc.address
    cluster.server.kill()
    cluster.node.kill()
    assert cluster.wait_for_allocs(service, status="lost")[0]["ID"] == first["ID"]
    [second] = cluster.wait_for_allocs(service)
    assert second["NodeName"] == "node2"
    assert runs_through(cluster, cluster.servers[1], second)
    assert [each["Name"] for each in cluster.orch.json("server", "members", "-json")] == [
        "server2.global"]


@pytest.mark.full
def test_without_etcd_execs_start_only_for_max_staleness(new_cluster):
    with Etcd() as etcd:
        cluster = new_cluster(acl=True)
        patient = cluster.add_server(etcd.settings())
        strict = cluster.add_server(etcd.settings() + 'server { max_staleness = "1s" }')
        cluster.bootstrap()
        cluster.add_node(servers=[strict])
        cluster.add_node(servers=[patient])
        service = job(Type="system")
        cluster.submit(service)
        allocs = {each["NodeName"]: each for each in cluster.wait_for_allocs(service, 2)}
        at_strict, at_patient = allocs["node1"], allocs["node2"]

        with cluster.orch_at(strict).spawn(*command(at_strict, "cat")) as caller:
            assert echo(caller, "before") == "before"
            etcd.members[0].kill()
            wait_until(lambda: not runs_through(cluster, strict, at_strict), "a refusal")
            refused = cluster.orch_at(strict).run(*command(at_strict, "true"))
            assert refused.returncode == 255 and "past max_staleness" in refused.stderr
            response = write_namespace(cluster.api)
            assert response.status == 503 and "etcd" in response.text
            assert cluster.api.request("GET", "/v1/agent/health").status == 503
            assert runs_through(cluster, patient, at_patient)
            assert echo(caller, "during") == "during"

            etcd.start()
            wait_until(lambda: runs_through(cluster, strict, at_patient), "execs to start again")
            wait_until(lambda: write_namespace(cluster.api).status == 200, "a write")
            assert echo(caller, "after") == "after"
        assert {a["ID"] for a in cluster.allocs(service)} == {a["ID"] for a in allocs.values()}


@pytest.mark.full
def test_a_server_that_alone_has_lost_etcd_sends_its_node_to_another(new_cluster):
    with Etcd(members=3) as etcd:
        cluster = new_cluster()
        doomed = next(member for member in etcd.members if member is not etcd.leader())
        healthy = cluster.add_server(etcd.settings())
        cut_off = cluster.add_server(f'store "etcd" {{ endpoints = ["{doomed.endpoint}"] }}')
        cluster.add_node(servers=[cut_off])
        service = job()
        alloc = cluster.run_job(service)
        doomed.kill()
        wait_until(lambda: cluster.holder(cluster.node) is healthy, "the node to move")
        assert cut_off.api.request("GET", "/v1/operator/snapshot").status == 503
        assert [each["ID"] for each in cluster.allocs(service)] == [alloc["ID"]]


def test_a_server_that_waits_for_etcd_can_be_stopped(new_cluster):
    with Etcd(start=False) as etcd:
        server = new_cluster().add_agent("server", "server { enabled = true }", etcd.settings())
        server.READY = "etcd"
        server.start().stop()
        assert "stopping on SIGTERM" in server.log()
