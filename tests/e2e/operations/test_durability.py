"""What outlasts the death of a server, and what follows the silence of a node."""

import concurrent.futures
import http.client
import itertools

import pytest

from harness import Cli, ORCH, job, wait_until

WRITERS = 4


def write_until_cut_off(api, prefix, acknowledged):
    for number in itertools.count():
        name = f"{prefix}-{number}"
        try:
            response = api.request("PUT", f"/v1/namespace/{name}", {"Name": name})
        except (OSError, http.client.HTTPException):
            return
        if not response.headers:  # http.client takes a cut after the status line for their end
            return
        assert response.status == 200, response.text
        acknowledged[name] = response.index


def test_every_acknowledged_write_survives_kill_9(new_cluster):
    cluster = new_cluster().start(nodes=0)
    acknowledged = {}
    for life in range(1, 4):
        with concurrent.futures.ThreadPoolExecutor(WRITERS) as pool:
            writers = [pool.submit(write_until_cut_off, cluster.api, f"n{life}-{i}", acknowledged)
                       for i in range(WRITERS)]
            enough = len(acknowledged) + 50
            try:
                wait_until(lambda: len(acknowledged) >= enough, "writes to be acknowledged")
            finally:
                cluster.server.kill()
        for writer in writers:
            writer.result()
        cluster.server.start()
        stored = {each["Name"]: each["ModifyIndex"] for each in cluster.api.get("/v1/namespaces")}
        assert acknowledged.items() <= stored.items()
    assert len(set(acknowledged.values())) == len(acknowledged)


def test_tokens_and_allocations_outlast_a_killed_server(new_cluster):
    cluster = new_cluster(acl=True).start()
    service = job()
    alloc = cluster.run_job(service)
    cluster.server.kill()
    cluster.server.start()
    cluster.run_job(job())  # so the node is back and the leader at work
    assert [(each["ID"], each["ClientStatus"]) for each in cluster.allocs(service)] == [
        (alloc["ID"], "running")]
    assert cluster.api.request("PUT", "/v1/acl/bootstrap").status == 400


def test_a_second_server_is_refused_the_same_data_directory(new_cluster):
    cluster = new_cluster().start(nodes=0)
    settings = cluster.directory / "second.hcl"
    settings.write_text(f"""
        data_dir  = "{cluster.server.data_dir}"
        bind_addr = "127.0.0.1"
        ports {{
          http = 0
          rpc  = 0
        }}
        server {{ enabled = true }}
    """)
    result = Cli(ORCH).run("agent", f"-config={settings}")
    assert result.returncode != 0
    assert "in use by another" in result.stderr


@pytest.mark.full
def test_a_silent_node_is_marked_down_and_its_work_moves(new_cluster):
    cluster = new_cluster().start(server_settings='server { heartbeat_grace = "500ms" }')
    service = job()
    first = cluster.run_job(service)
    cluster.add_node()
    with cluster.node.frozen():
        cluster.wait_for_node(cluster.node, "down")
        assert cluster.wait_for_allocs(service, status="lost")[0]["ID"] == first["ID"]
        assert cluster.wait_for_allocs(service)[0]["NodeName"] == "node2"

    cluster.wait_for_node(cluster.node)

    def is_stopped():
        alloc = cluster.api.get(f"/v1/allocation/{first['ID']}")
        assert alloc["ClientStatus"] == "lost"
        return alloc["TaskStates"]["main"]["State"] == "dead"

    wait_until(is_stopped, "the returning node to stop its lost task")
