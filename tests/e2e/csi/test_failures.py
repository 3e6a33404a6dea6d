"""CSI volumes while steps fail, and plugins, nodes and servers die."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import signal

import pytest

from harness import processes, wait_until
from harness.csi import SINGLE_WRITER, Storage, user

from .helpers import (
    CLAIM, FLAG, RELEASE, SECRET, SIGN, assert_unplaced, move, node_id, read, refusal, route,
    snapshot_body, wait_for_users, wait_until_free, write)

pytestmark = pytest.mark.root


@pytest.mark.full
def test_a_writer_on_a_down_node_keeps_its_claim_until_the_node_is_cut_off(new_cluster):
    cluster = new_cluster().start(nodes=2, server_settings='server { heartbeat_grace = "1s" }')
    storage = Storage(cluster).start()
    volume = storage.create(SINGLE_WRITER)
    writer = cluster.run_job(user(volume, SIGN, cluster.node))
    for _ in range(3):  # claims are taken in the order of their random IDs
        cluster.run_job(user(volume, node=cluster.node, ReadOnly=True))
    with storage.fail("ControllerUnpublishVolume", "UNAVAILABLE") as fault:
        cluster.node.kill()  # only the agent: the writer's task goes on
        cluster.submit(user(volume, node=cluster.nodes[1]))
        wait_until(fault.hits, "a detach")
        assert list(read(cluster, volume)["WriteAllocs"]) == [writer["ID"]]


def test_a_step_that_fails_for_a_while_is_repeated(site, storage):
    volume = storage.create()
    service = user(volume)
    with contextlib.ExitStack() as stack:
        faults = [stack.enter_context(storage.fail(method, "ABORTED", times=1, moment="after"))
                  for method in CLAIM + RELEASE]
        site.run_job(service)
        site.stop_job(service)
        wait_until_free(storage, volume)
        assert all(fault.hits() for fault in faults) and len(site.allocs(service)) == 1


@pytest.mark.parametrize("method", RELEASE)
def test_not_found_does_not_release_a_volume_that_is_still_held(site, storage, method):
    volume = storage.create()
    service = user(volume)
    site.run_job(service)
    with storage.fail(method, "NOT_FOUND", times=1):
        site.stop_job(service)
        wait_until(lambda: storage.calls(RELEASE[-1], volume), "a detach")
        wait_until_free(storage, volume)
    after = [call["method"] for call in storage.calls(volume=volume) if call["method"] in RELEASE]
    assert after[after.index(method):].count(method) >= 2


@pytest.mark.full
def test_not_found_does_not_release_a_volume_while_its_staging_folder_is_not_empty(site, storage):
    volume = storage.create()
    service = user(volume)
    with storage.pause("NodeStageVolume") as pause:
        site.submit(service)
        hit = pause.wait()
        node = next(node for node in site.nodes if node.name == hit["node"])
        staging, = node.data_dir.glob(f"**/staging/*/{volume['ID']}/*")
        (staging / "below").mkdir()  # where some plugins mount
    site.wait_for_allocs(service)
    with storage.fail("NodeUnstageVolume", "NOT_FOUND", moment="after"):
        site.stop_job(service)
        wait_until(lambda: len(storage.calls("NodeUnstageVolume", volume)) > 1, "another attempt")
        assert not storage.calls("ControllerUnpublishVolume", volume)
        (staging / "below").rmdir()
        wait_until_free(storage, volume)


@pytest.mark.full
def test_not_found_for_what_is_gone_ends_a_claim_once_an_operator_says_so(site, storage):
    volume = storage.create()
    service = user(volume)
    alloc = site.run_job(service)
    with contextlib.ExitStack() as stack:
        for method in RELEASE:
            stack.enter_context(storage.fail(method, "NOT_FOUND", moment="after"))
        site.stop_job(service)
        wait_until(lambda: "(not found)" in site.orch.output("volume", "status", volume["ID"]),
                   "the claim's error")
        assert list(read(site, volume)["WriteAllocs"]) == [alloc["ID"]]
        site.api.delete(route(volume, "detach"), node=alloc["NodeID"])
        wait_until_free(storage, volume)


def test_a_mount_that_is_refused_for_good_fails_the_allocation_and_is_undone(site, storage):
    volume = storage.create(Secrets={"key": SECRET}, MountOptions={"MountFlags": [FLAG]})
    service = user(volume)
    with storage.fail("NodePublishVolume", "INVALID_ARGUMENT", quotes=True):
        site.submit(service)
        failed = wait_until(lambda: [alloc for alloc in site.allocs(service)
                                     if alloc["ClientStatus"] == "failed"], "a failure")
        assert "told to fail" in json.dumps(failed) and "s3cret" not in json.dumps(failed)
        site.stop_job(service)
        wait_until_free(storage, volume)


def kill_at(storage, pause, victim):
    """Kills the victim while the plugin holds the call, and brings it back."""
    cluster, hit = storage.cluster, pause.wait()
    if victim == "plugin":
        os.kill(hit["pid"], signal.SIGKILL)
        pause.lift()
        return
    node = next(node for node in cluster.nodes if node.name == hit["node"])
    agent = node if victim == "node" else cluster.server
    agent.kill()
    pause.lift()  # so the call takes effect, and nobody hears of it
    agent.start()


KILLS = [("server", "before"), ("node", "before"), ("plugin", "before"), ("plugin", "after")]


@pytest.mark.parametrize("victim, moment", KILLS)
@pytest.mark.full
def test_a_kill_at_each_step_of_claim_and_release_leaks_nothing(site, storage, victim, moment):
    here, there = site.nodes
    volume = storage.create(Secrets={"key": SECRET})
    service = user(volume, SIGN, here)
    with contextlib.ExitStack() as stack:
        pauses = [stack.enter_context(storage.pause(method, moment)) for method in CLAIM + RELEASE]
        site.submit(service)
        for pause in pauses[:len(CLAIM)]:
            kill_at(storage, pause, victim)
        wait_for_users(storage, volume, 1)
        move(site, service, there)
        for pause in pauses[len(CLAIM):]:
            kill_at(storage, pause, victim)
    assert len(set(wait_for_users(storage, volume, 2))) == 2
    attached, mounts = storage.holdings(volume)
    assert (attached, len(mounts)) == ([there.name], 2)
    site.stop_job(service)
    wait_until_free(storage, volume)


@pytest.mark.parametrize("method", CLAIM)
def test_a_job_stopped_while_its_node_is_dead_midway_leaks_nothing(site, storage, method):
    volume = storage.create()
    service = user(volume, node=site.node)
    with storage.pause(method) as pause:
        site.submit(service)
        pause.wait()
        site.node.kill()
        site.api.delete(f"/v1/job/{service['ID']}", purge="true")
    site.node.start()
    wait_until_free(storage, volume)


def test_an_attachment_that_lands_after_its_job_has_stopped_is_undone(site, storage):
    volume = storage.create()
    service = user(volume)
    with storage.pause("ControllerPublishVolume") as pause:
        site.submit(service)
        pause.wait()
        site.server.kill()
        site.start_server(site.server)
        site.stop_job(service)
        site.wait_for_allocs(service, status="complete")
    wait_until(lambda: storage.calls("ControllerUnpublishVolume", volume), "a detach")
    wait_until_free(storage, volume)


@pytest.mark.parametrize("victim, moment", KILLS)
def test_a_kill_during_create_or_delete_leaves_record_and_storage_agreed(
        site, storage, victim, moment):
    def interrupt(method, *request):
        with concurrent.futures.ThreadPoolExecutor() as pool, \
                storage.pause(method, moment) as pause:
            call = pool.submit(site.api.request, *request)
            kill_at(storage, pause, victim)
        with contextlib.suppress(OSError, http.client.HTTPException):
            call.result()

    spec = storage.spec()
    earlier = set(storage.state["volumes"])
    interrupt("CreateVolume", "PUT", route(spec, "create"), {"Volumes": [spec]})
    external_id = wait_until(lambda: read(site, spec)["ExternalID"], "the creation to be finished")
    assert set(storage.state["volumes"]) - earlier == {external_id}
    interrupt("DeleteVolume", "DELETE", route(spec, "delete"))
    wait_until(lambda: site.api.request("GET", route(spec)).status == 404, "the record to go")
    assert set(storage.state["volumes"]) == earlier


def lose_a_writers_node(new_cluster, attaches):
    """Returns the storage, the volume, and a dead node that has it mounted."""
    cluster = new_cluster().start(nodes=2, server_settings='server { heartbeat_grace = "1s" }')
    storage = Storage(cluster, attaches=attaches, stages=attaches).start()
    volume = storage.create()
    alloc = cluster.run_job(user(volume, SIGN))
    wait_for_users(storage, volume, 1)
    node = next(node for node in cluster.nodes if node.name == alloc["NodeName"])
    if attaches:
        storage.declare_dead(node)
    node.kill()
    processes.kill_all_in(node.directory)
    return storage, volume, node


def assert_tidies_up_on_return(storage, volume, node):
    assert len(set(wait_for_users(storage, volume, 2))) == 2
    node.start()
    wait_until(lambda: not any(mount["node"] == node.name for mount in
                               storage.state["volumes"][volume["ExternalID"]]["mounts"].values()),
               f"{node.name} to remove its mounts")
    storage.cluster.stop_job(storage.cluster.jobs[-1])
    wait_until_free(storage, volume)


@pytest.mark.full
def test_a_controller_cuts_off_a_node_that_is_down_and_the_replacement_runs(new_cluster):
    assert_tidies_up_on_return(*lose_a_writers_node(new_cluster, attaches=True))


@pytest.mark.full
def test_without_a_controllers_help_a_down_writer_keeps_its_claim_until_detach(new_cluster):
    storage, volume, node = lose_a_writers_node(new_cluster, attaches=False)
    cluster = storage.cluster
    [lost] = cluster.wait_for_allocs(cluster.jobs[-1], status="lost")
    rival = user(volume)
    assert_unplaced(cluster, rival)
    cluster.stop_job(rival)
    assert list(read(cluster, volume)["WriteAllocs"]) == [lost["ID"]]
    storage.declare_dead(node)
    cluster.api.delete(route(volume, "detach"), node=lost["NodeID"])
    assert_tidies_up_on_return(storage, volume, node)


@pytest.mark.full
def test_a_release_waits_for_a_node_plugin_and_a_controller_that_were_stopped(site):
    storage = Storage(site)
    plugins = [storage.add(site.nodes[1], "node"), storage.add(site.nodes[0], "controller")]
    storage.wait_until_healthy()
    volume = storage.create()
    service = user(volume)
    assert site.run_job(service)["NodeName"] == site.nodes[1].name
    for plugin in plugins:
        site.stop_job(plugin)
        site.wait_for_allocs(plugin, status="complete")
    site.stop_job(service)
    for plugin in plugins:
        assert "in use" in refusal(site.api.request("DELETE", route(volume)))
        site.submit(plugin)
        wait_until(lambda: not storage.holdings(volume)[1], "the mounts to go")
    wait_until_free(storage, volume)


@pytest.fixture
def pair(new_cluster, etcd):
    """A plugin on two nodes, each linked to a server of its own."""
    cluster = new_cluster()
    for _ in range(2):
        cluster.add_server(etcd.settings(f"/{cluster.directory.name}/"))
    for server in cluster.servers:
        cluster.add_node(servers=[server])
    assert [cluster.holder(node) for node in cluster.nodes] == cluster.servers
    return Storage(cluster).start()


@pytest.mark.full
def test_the_next_leader_finishes_what_a_killed_one_began(pair):
    storage, cluster = pair, pair.cluster
    address = cluster.api.get("/v1/status/leader")
    leader, = (server for server in cluster.servers if server.rpc.address == address)
    node, = (node for node in cluster.nodes if cluster.holder(node) is not leader)
    volume = storage.create()
    service = user(volume, SIGN, node)
    with storage.pause("ControllerPublishVolume") as pause:
        cluster.submit(service)
        pause.wait()
        leader.kill()
    wait_for_users(storage, volume, 1)
    cluster.stop_job(service)
    wait_until_free(storage, volume)


def test_a_snapshot_is_refused_while_a_server_of_the_first_release_runs(pair, etcd):
    api, store = pair.cluster.api, etcd.members[0]
    prefix = f"/{pair.cluster.directory.name}/member/"
    record = json.loads(
        store.ctl("get", "--prefix", "--limit=1", "--print-value-only", prefix).stdout)
    record["Record"].update(ID="old", Name="elder", Protocol=3)
    store.ctl("put", prefix + "old", json.dumps(record))
    response = api.request("PUT", "/v1/volumes/snapshot", snapshot_body(pair.create()))
    assert response.status == 501 and "server elder is too old" in response.text


def test_calls_go_to_the_first_controller_that_works_through_any_server(pair):
    storage, cluster = pair, pair.cluster
    ids = {node: node_id(cluster, node) for node in cluster.nodes}
    first, second = sorted(ids, key=ids.get)
    apis = [cluster.api_of(server) for server in cluster.servers]

    def ask(api):
        """The reply, and the controllers that were tried."""
        earlier = len(storage.calls("ListVolumes"))
        reply = api.request("GET", "/v1/volumes/external", plugin_id=storage.id)
        tried = [call["node"] for call in storage.calls("ListVolumes")[earlier:]]
        return reply, list(dict.fromkeys(tried))

    for api in apis:
        wait_until(lambda: api.get(f"/v1/plugin/csi/{storage.id}")["ControllersHealthy"] == 2)
        reply, tried = ask(api)
        assert (reply.status, tried) == (200, [first.name])
        with storage.fail("ListVolumes", "INVALID_ARGUMENT", first):
            reply, tried = ask(api)
            assert tried == [first.name] and "list" in refusal(reply).lower()
        with storage.fail("ListVolumes", "UNAVAILABLE", first):
            reply, tried = ask(api)
            assert (reply.status, tried) == (200, [first.name, second.name])
            with storage.fail("ListVolumes", "UNAVAILABLE", second):
                error = refusal(ask(api)[0])
            assert all(f"{node.name} was told to fail" in error for node in ids)
        with storage.fail("CreateVolume", "UNAVAILABLE", first, moment="after") as fault:
            assert write(api, storage.spec(), "create").status == 200 and fault.hits()
        assert storage.calls("CreateVolume")[-1]["node"] == second.name
    assert len(storage.state["volumes"]) == len(apis)

    first.kill()
    for api in apis:
        reply, tried = ask(api)
        assert (reply.status, tried) == (200, [second.name])
        with storage.fail("ListVolumes", "UNAVAILABLE"):
            error = refusal(ask(api)[0])
        assert f"{second.name} was told to fail" in error
        assert first.name in error or ids[first][:8] in error
