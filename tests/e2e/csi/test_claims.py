"""Who gets a CSI volume, where and when."""

import pytest

from harness import unique, wait_until
from harness.csi import MULTI_READER, MULTI_WRITER, READER, SINGLE_WRITER, WRITER, Storage, user

from .helpers import (
    CLAIM, RELEASE, SIGN, assert_unplaced, move, node_id, read, refusal, route, wait_for_users,
    wait_until_free, write)

pytestmark = pytest.mark.root


def test_a_plugin_reports_its_instances_and_capabilities(site, storage):
    plugin = storage.wait_until_healthy()
    assert (plugin["Provider"], plugin["Version"]) == ("test.orch", "1.2.3")
    for node in site.nodes:
        key = node_id(site, node)
        assert plugin["Nodes"][key]["NodeInfo"]["ID"] == node.name
        assert plugin["Nodes"][key]["NodeInfo"]["RequiresNodeStageVolume"]
        assert plugin["Controllers"][key]["ControllerInfo"]["SupportsAttachDetach"]
    stubs = site.api.get("/v1/plugins", type="csi", prefix=storage.id)
    assert [(stub["ID"], stub["NodesHealthy"]) for stub in stubs] == [(storage.id, 2)]


def test_data_written_by_a_task_is_read_by_its_replacement_on_another_node(site, storage):
    here, there = site.nodes
    volume = storage.create(RequestedCapacityMin=4096)
    assert volume["Capacity"] == 4096
    service = user(volume, f"cp /data/users /data/seen; {SIGN}", here)
    first = site.run_job(service)
    wait_for_users(storage, volume, 1)
    assert list(read(site, volume)["WriteAllocs"]) == [first["ID"]]

    move(site, service, there)
    second = site.api.get(f"/v1/allocation/{wait_for_users(storage, volume, 2)[1]}")
    assert second["NodeName"] == there.name
    assert storage.wait_for_file(volume, "seen") == f"{first['ID']}\n"
    site.stop_job(service)
    wait_until_free(storage, volume)
    assert [(call["method"], call.get("node_id", call["node"]))
            for call in storage.calls(volume=volume) if call["method"] in CLAIM + RELEASE] == [
        (method, node.name) for node in site.nodes for method in CLAIM + RELEASE]
    site.api.delete(route(volume, "delete"))
    assert not storage.path(volume).exists()
    assert site.api.request("GET", route(volume)).status == 404


@pytest.mark.parametrize("mode", [WRITER, SINGLE_WRITER])
def test_a_replacement_on_the_same_node_waits_for_the_writer_to_be_unmounted(site, storage, mode):
    volume = storage.create(mode)
    service = user(volume, SIGN, site.node)
    site.submit(service)
    wait_for_users(storage, volume, 1)
    with storage.fail("NodeUnpublishVolume", "UNAVAILABLE") as fault:
        service["Meta"] = {"release": "2"}
        site.submit(service)
        wait_until(lambda: len(fault.hits()) > 1, "a second try")
        assert len(storage.calls("NodePublishVolume", volume)) == 1
    wait_for_users(storage, volume, 2)
    site.stop_job(service)
    wait_until_free(storage, volume)


def test_volumes_with_one_id_in_two_namespaces_stay_apart_on_a_node(site, storage):
    first = storage.create()
    second = storage.create(ID=first["ID"], Name=unique("other"), Namespace=site.namespace())
    for volume in first, second:
        alloc = site.run_job(user(volume, SIGN, site.node))
        assert wait_for_users(storage, volume, 1) == [alloc["ID"]]


@pytest.mark.parametrize("mode", [WRITER, READER, SINGLE_WRITER])
@pytest.mark.full
def test_a_second_claim_that_the_mode_forbids_waits_for_the_first(site, storage, mode):
    volume = storage.create(mode)
    first, second = (user(volume, node=node, ReadOnly=mode == READER) for node in site.nodes)
    site.run_job(first)
    assert volume["ID"] in assert_unplaced(site, second)
    site.stop_job(first)
    site.wait_for_allocs(second)


def test_one_job_cannot_have_two_writers_on_a_single_writer_volume(site, storage):
    service = user(storage.create(SINGLE_WRITER), count=2)
    site.run_job(service)
    assert len(site.allocs(service)) == 1


@pytest.mark.parametrize("mode", [SINGLE_WRITER, MULTI_READER])
def test_a_reader_joins_another_user_and_cannot_write(site, storage, mode):
    volume = storage.create(mode)
    site.run_job(user(volume, node=site.nodes[0], ReadOnly=mode == MULTI_READER))
    reader = site.run_job(user(volume, node=site.nodes[1], ReadOnly=True))
    storage.path(volume, "file").write_text("shared")
    result = site.orch.run("alloc", "exec", reader["ID"], "sh", "-c", "cat /data/file; >/data/new")
    assert result.stdout == "shared" and "Read-only file system" in result.stderr
    assert reader["ID"] in read(site, volume)["ReadAllocs"]


def test_a_node_keeps_a_shared_volume_until_its_last_user_ends(site, storage):
    volume = storage.create(MULTI_WRITER)
    services = [user(volume, SIGN, node) for node in (site.node, *site.nodes)]
    for service in services:
        site.submit(service)
    wait_for_users(storage, volume, 3)
    site.stop_job(services[0])
    wait_until(lambda: len(read(site, volume)["WriteAllocs"]) == 2, "one claim to end")
    attached, mounts = storage.holdings(volume)
    assert (len(attached), len(mounts)) == (2, 4)
    for service in services[1:]:
        site.stop_job(service)
    wait_until_free(storage, volume)


def test_a_job_waits_for_a_volume_that_exists_and_offers_its_mode(site, storage):
    assert_unplaced(site, user(storage.create(), AccessMode=MULTI_WRITER))
    spec = storage.spec()
    service = user(spec)
    assert spec["ID"] in assert_unplaced(site, service)
    storage.create(**spec)
    site.wait_for_allocs(service)


def test_a_job_runs_only_where_the_volumes_topology_reaches(site, storage):
    for node, other in site.nodes, site.nodes[::-1]:
        zone = [{"Segments": {"zone": node.name}}]
        volume = storage.create(RequestedTopologies={"Required": zone})
        assert volume["Topologies"] == zone
        assert_unplaced(site, user(volume, node=other))
        assert site.run_job(user(volume))["NodeName"] == node.name


def test_per_alloc_gives_each_allocation_its_own_volume(site, storage):
    base = storage.spec()
    volumes = [storage.create(ID=f"{base['ID']}[{index}]") for index in range(2)]
    site.submit(user(base, 'echo "$NOMAD_ALLOC_INDEX" >/data/index', count=2, PerAlloc=True))
    assert [storage.wait_for_file(volume, "index") for volume in volumes] == ["0\n", "1\n"]
    assert "in use" in refusal(site.api.request("DELETE", route(volumes[1], "delete")))


def test_detach_does_not_take_a_volume_from_a_running_task(site, storage):
    volume = storage.create()
    alloc = site.run_job(user(volume))
    assert refusal(site.api.request("DELETE", route(volume, "detach"), node=alloc["NodeID"]))
    assert storage.holdings(volume)[0] == [alloc["NodeName"]]


def test_a_plugin_without_a_controller_serves_its_own_node_up_to_its_limit(site):
    storage = Storage(site, has_controller=False, max_volumes=1)
    storage.add(site.nodes[1], "node")
    storage.wait_until_healthy()
    assert "controller" in refusal(write(site.api, storage.spec(), "create"))
    first, second = (storage.spec(ExternalID=storage.provision()) for _ in range(2))
    assert [write(site.api, volume).status for volume in (first, second)] == [200, 200]
    service = user(first)
    assert site.run_job(service)["NodeName"] == site.nodes[1].name
    waiting = user(second)
    assert_unplaced(site, waiting)
    site.stop_job(waiting)
    site.stop_job(service)
    wait_until_free(storage, first)
