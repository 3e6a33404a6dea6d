"""CSI volumes, against a plugin on another gRPC stack that notes every call out of order."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import signal
import time
import uuid

import pytest

from harness import ApiError, Cluster, Etcd, processes, unique, wait_until
from harness.csi import (MULTI_READER, MULTI_WRITER, READER, SINGLE_WRITER, WRITER, Storage,
                         capability, pinned, user)
from harness.rpc import call_with_certificate

pytestmark = pytest.mark.root

CLAIM = ["ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"]
RELEASE = ["NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"]
SECRET, FLAG = "s3cret-of-the-volume", "password=s3cret-of-the-mount"
DEBUG = 'log_level = "debug"'
SIGN = 'echo "$NOMAD_ALLOC_ID" >>/data/users'
PLUGIN_READ = 'plugin { policy = "read" }'


@pytest.fixture(scope="module")
def shared_storage():
    """Two nodes, each in a zone of its own. The first has the lower ID."""
    with Cluster(tls=True, acl=True) as cluster:
        cluster.start(nodes=2, server_settings=DEBUG, node_settings=DEBUG)
        cluster.nodes.sort(key=lambda node: node_id(cluster, node))
        storage = Storage(cluster)
        for node in cluster.nodes:
            storage.add(node, zone=node.name)
        yield storage


@pytest.fixture
def storage(shared_storage, watch_cluster):
    cluster = watch_cluster(shared_storage.cluster)
    shared_storage.wait_until_healthy()
    yield shared_storage
    for submitted in cluster.jobs:
        if submitted not in shared_storage.jobs:
            cluster.stop_job(submitted)
    assert shared_storage.take_violations() == []


@pytest.fixture
def site(storage):
    return storage.cluster


def node_id(cluster, node):
    return cluster.wait_for_node(node)["ID"]


def route(volume, verb=""):
    return f"/v1/volume/csi/{volume['ID']}/{verb}".rstrip("/")


def read(cluster, volume):
    return cluster.api.get(route(volume), namespace=volume["Namespace"])


def write(api, spec, verb=""):
    return api.request("PUT", route(spec, verb), {"Volumes": [spec]}, namespace=spec["Namespace"])


def snapshot_body(volume, **fields):
    return {"Snapshots": [{"SourceVolumeID": volume["ID"], "PluginID": volume["PluginID"],
                           "Name": unique("snapshot"), **fields}]}


def refusal(response):
    assert response.status != 200
    return response.text


def assert_unplaced(cluster, service):
    """Submits the job, and returns the scheduler's reasons."""
    path = f"/v1/evaluation/{cluster.submit(service)['EvalID']}"
    wait_until(lambda: cluster.api.get(path)["Status"] == "complete", "the evaluation")
    assert cluster.allocs(service) == []
    return json.dumps(cluster.api.get(path)["FailedTGAllocs"]["group"])


def wait_until_free(storage, volume):
    storage.wait_until_released(volume)

    def has_claims():
        record = read(storage.cluster, volume)
        return record["ReadAllocs"] or record["WriteAllocs"]

    wait_until(lambda: not has_claims(), f"the claims on {volume['ID']} to end")


def wait_for_users(storage, volume, count):
    """The allocations that have run SIGN, in order."""
    def find():
        users = storage.wait_for_file(volume, "users").split()
        return users if len(users) >= count else None

    return wait_until(find, f"{count} users of {volume['ID']}")


def move(cluster, service, node):
    service["Constraints"] = pinned(node)
    cluster.submit(service)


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


def test_a_volume_is_neither_deleted_nor_deregistered_until_it_is_released(site, storage):
    def assert_kept():
        for verb, query in [("delete", {}), ("", {}), ("", {"force": "true"})]:
            assert "in use" in refusal(site.api.request("DELETE", route(volume, verb), **query))

    volume = storage.create()
    service = user(volume)
    with storage.pause("ControllerPublishVolume") as pause:
        site.submit(service)
        pause.wait()
        assert_kept()
    site.wait_for_allocs(service)
    assert_kept()
    with storage.pause("ControllerUnpublishVolume") as pause:
        site.stop_job(service)
        pause.wait()
        assert "in use" in refusal(site.api.request("DELETE", route(volume, "delete")))
    wait_until_free(storage, volume)
    site.api.delete(route(volume))
    assert storage.path(volume).exists() and not storage.calls("DeleteVolume", volume)


def test_a_volume_that_is_being_deleted_cannot_be_claimed(site, storage):
    volume = storage.create()
    with concurrent.futures.ThreadPoolExecutor() as pool, storage.pause("DeleteVolume") as pause:
        deletion = pool.submit(site.api.delete, route(volume, "delete"))
        pause.wait()
        assert_unplaced(site, user(volume))
    deletion.result()


def test_one_external_volume_has_one_record(site, storage):
    other = site.namespace()
    made = storage.create()
    found = storage.spec(ExternalID=storage.provision())
    assert [write(site.api, found).status for _ in range(2)] == [200, 200]
    for namespace in "default", other:
        for volume in made, found:
            twin = storage.spec(ExternalID=volume["ExternalID"], Namespace=namespace)
            assert refusal(write(site.api, twin))
            assert site.api.request("GET", route(twin), namespace=namespace).status == 404
        # The plugin takes a name that it knows as a repeat, and answers with the same volume.
        twin = write(site.api, storage.spec(Name=made["Name"], Namespace=namespace), "create")
        assert twin.status != 200 or twin.json()["Volumes"][0]["ExternalID"] != made["ExternalID"]
    assert storage.path(made).exists() and not storage.calls("DeleteVolume", made)


def test_of_racing_registrations_of_one_external_volume_one_wins(site, storage):
    external_id = storage.provision()
    specs = [storage.spec(ExternalID=external_id, Namespace=site.namespace()) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        statuses = list(pool.map(lambda spec: write(site.api, spec).status, specs))
    assert statuses.count(200) == 1


def test_the_plugin_can_refuse_a_registration_or_a_creation(site, storage):
    block = {**capability(), "AttachmentMode": "block-device"}
    spec = storage.spec(ExternalID=storage.provision(), RequestedCapabilities=[block])
    assert "no block devices" in refusal(write(site.api, spec))
    assert "not among the volumes" in refusal(write(site.api, {**spec, "ExternalID": "absent"}))
    spec = storage.spec()
    with storage.fail("CreateVolume", "INVALID_ARGUMENT") as fault:
        error = refusal(write(site.api, spec, "create"))
        assert "told to fail" in error and "create" in error.lower() and len(fault.hits()) == 1
    assert site.api.request("GET", route(spec)).status == 404
    assert write(site.api, spec, "create").status == 200


def test_a_volume_that_was_read_can_be_written_back_with_a_change(site, storage):
    volume = storage.create(MountOptions={"FSType": "ext4", "MountFlags": ["noatime"]})
    shown = read(site, volume)["MountOptions"]
    update = storage.spec(ID=volume["ID"], Name="", MountOptions={**shown, "FSType": "xfs"})
    site.api.put(route(volume), {"Volumes": [update]})
    mount = storage.calls("ValidateVolumeCapabilities", volume)[-1]
    assert "xfs" in str(mount) and "noatime" in str(mount)
    assert read(site, volume)["MountOptions"] == {**shown, "FSType": "xfs"}


def test_the_secrets_of_a_delete_serve_that_delete_alone(site, storage):
    volume = storage.create(Secrets={"key": SECRET})
    with storage.fail("DeleteVolume", "PERMISSION_DENIED"):
        refusal(site.api.request(
            "DELETE", route(volume, "delete"), headers={"X-Nomad-CSI-Secrets": "key=typo"}))
    assert storage.calls("DeleteVolume", volume)[-1]["secrets"] == {"key": "typo"}
    storage.take_violations()
    site.api.delete(route(volume, "delete"))
    assert storage.calls("DeleteVolume", volume)[-1]["secrets"] == {"key": SECRET}


def test_a_create_outlasts_its_plugins_absence(site):
    storage = Storage(site)
    plugin = storage.add(site.node)
    storage.wait_until_healthy()
    spec = storage.spec()
    with storage.fail("CreateVolume", "UNAVAILABLE", moment="after"):
        write(site.api, spec, "create")
        site.stop_job(plugin)
        wait_until(lambda: "no CSI plugin" in read(site, spec)["Error"], "the plugin's absence")
    site.submit(plugin)
    wait_until(lambda: read(site, spec)["ExternalID"], "the volume to be made")


def test_a_writer_on_a_down_node_keeps_its_claim_until_the_node_is_cut_off(new_cluster):
    cluster = new_cluster().start(nodes=2, server_settings='server { heartbeat_grace = "1s" }')
    storage = Storage(cluster).start()
    volume = storage.create(SINGLE_WRITER)
    writer = cluster.run_job(user(volume, SIGN, cluster.node))
    for _ in range(3):  # claims are taken in the order of their random IDs
        cluster.run_job(user(volume, node=cluster.node, ReadOnly=True))
    with storage.fail("ControllerUnpublishVolume", "UNAVAILABLE") as fault:
        cluster.node.kill()  # only the agent: the writer's task goes on
        wait_until(fault.hits, "a detach")
        assert list(read(cluster, volume)["WriteAllocs"]) == [writer["ID"]]


def all_pages(api, path, key, **query):
    found, token = [], ""
    while True:
        page = api.get(path, per_page=2, next_token=token, **query)
        assert len(page[key]) <= 2
        found += page[key]
        if not (token := page["NextToken"]):
            return found


def test_snapshots_and_clones_hold_the_data_and_lists_come_in_pages(site, storage):
    volume = storage.create(RequestedCapacityMin=512, Secrets={"key": SECRET})
    storage.path(volume, "file").write_text("early")
    snapshot, *_ = [site.api.put("/v1/volumes/snapshot", snapshot_body(volume))["Snapshots"][0]
                    for _ in range(3)]
    assert (snapshot["ExternalSourceVolumeID"], snapshot["SizeBytes"], snapshot["IsReady"]) == (
        volume["ExternalID"], 512, True)
    assert abs(snapshot["CreateTime"] - time.time()) < 60
    assert "name is missing" in refusal(
        site.api.request("PUT", "/v1/volumes/snapshot", snapshot_body(volume, Name="")))
    storage.path(volume, "file").write_text("late")
    copies = storage.create(SnapshotID=snapshot["ID"]), storage.create(CloneID=volume["ExternalID"])
    assert [storage.path(copy, "file").read_text() for copy in copies] == ["early", "late"]

    listed = all_pages(site.api, "/v1/volumes/external", "Volumes", plugin_id=storage.id)
    assert [each["ExternalID"] for each in listed] == sorted(storage.state["volumes"])
    listed = all_pages(site.api, "/v1/volumes/snapshot", "Snapshots", plugin_id=storage.id)
    assert [each["ID"] for each in listed] == sorted(storage.state["snapshots"])
    reply = site.api.request("DELETE", "/v1/volumes/snapshot", plugin_id=storage.id,
                             snapshot_id=snapshot["ID"], headers={"X-Nomad-CSI-Secrets": "a=b,c=d"})
    assert reply.status == 200 and snapshot["ID"] not in storage.state["snapshots"]
    assert storage.calls("DeleteSnapshot")[-1]["secrets"] == {"a": "b", "c": "d"}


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


def test_a_controller_cuts_off_a_node_that_is_down_and_the_replacement_runs(new_cluster):
    assert_tidies_up_on_return(*lose_a_writers_node(new_cluster, attaches=True))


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


def test_detach_does_not_take_a_volume_from_a_running_task(site, storage):
    volume = storage.create()
    alloc = site.run_job(user(volume))
    assert refusal(site.api.request("DELETE", route(volume, "detach"), node=alloc["NodeID"]))
    assert storage.holdings(volume)[0] == [alloc["NodeName"]]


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


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as started:
        yield started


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


def test_a_missing_and_an_unknown_plugin_id_have_their_own_errors(site, storage):
    for plugin_id, cause in ("", "missing plugin ID"), ("absent", "absent"):
        assert cause in refusal(write(site.api, storage.spec(PluginID=plugin_id), "create"))
        for path in "/v1/volumes/external", "/v1/volumes/snapshot":
            assert cause in refusal(site.api.request("GET", path, plugin_id=plugin_id))
    assert site.api.request("GET", "/v1/plugin/csi/absent").status == 404


def test_only_a_server_of_the_region_may_make_the_ten_calls(site, storage):
    volume = storage.spec(ExternalID=storage.provision())
    claim = {"Namespace": "default", "VolumeID": volume["ID"], "AllocID": str(uuid.uuid4()),
             "NodeID": node_id(site, site.node), "PluginID": storage.id,
             "ExternalNodeID": site.node.name, **capability()}
    snapshot = {"ID": "snap-by-hand", "Name": "by-hand", "PluginID": storage.id,
                "ExternalSourceVolumeID": volume["ExternalID"]}
    reached = {
        "ControllerCreateVolume": "CreateVolume",
        "ControllerValidateVolume": "ValidateVolumeCapabilities",
        "ControllerAttachVolume": "ControllerPublishVolume",
        "NodeDetachVolume": None,  # the node holds nothing for the claim
        "ControllerDetachVolume": "ControllerUnpublishVolume",
        "ControllerListVolumes": "ListVolumes",
        "ControllerCreateSnapshot": "CreateSnapshot",
        "ControllerListSnapshots": "ListSnapshots",
        "ControllerDeleteSnapshot": "DeleteSnapshot",
        "ControllerDeleteVolume": "DeleteVolume",
    }

    def call(method, role, region, **args):
        return call_with_certificate(
            site, site.authority.issue(role, region), f"ClientCSI.{method}", PluginID=storage.id,
            Volume=volume, Claim=claim, Snapshot=snapshot, **args)

    def count(method):
        return sum(call["method"] == method for call in storage.calls()
                   if call.get("volume_id", volume["ExternalID"]) == volume["ExternalID"])

    for method, plugin_method in reached.items():
        earlier = count(plugin_method)
        for caller in ("client", "global"), ("server", "far"):
            for token in "", site.management_token:
                assert call(method, *caller, AuthToken=token) == "Permission denied", method
        assert count(plugin_method) == earlier
        assert not call(method, "server", "global"), method
        assert count(plugin_method) == earlier + bool(plugin_method)
    assert not call("ControllerListVolumes", "server", "global", AuthToken="not a token",
                    ControllerNodeID=node_id(site, site.nodes[1]))
    assert storage.calls("ListVolumes")[-1]["node"] == site.nodes[1].name


def test_each_route_needs_its_capability(site, storage):
    volume, made = storage.create(), storage.spec()
    found = storage.spec(ExternalID=storage.provision())
    plugin = {"plugin_id": storage.id}
    readers = {"csi-read-volume", "csi-mount-volume", "read-job"}
    listers = {"csi-list-volume", "csi-read-volume", "csi-mount-volume", "list-jobs"}
    writers, mounters = {"csi-write-volume"}, {"csi-mount-volume"}
    routes = [  # any of these capabilities; whether plugin read is needed too; the request
        (readers, False, "GET", route(volume), None, {}),
        (listers, False, "GET", "/v1/volumes", None, {"type": "csi"}),
        (listers, True, "GET", "/v1/volumes/external", None, plugin),
        (listers, True, "GET", "/v1/volumes/snapshot", None, plugin),
        (writers, True, "PUT", route(made, "create"), {"Volumes": [made]}, {}),
        (writers, True, "DELETE", route(made, "delete"), None, {}),
        (writers, True, "PUT", route(found), {"Volumes": [found]}, {}),
        (writers, False, "DELETE", route(found), None, {}),
        (writers, True, "PUT", "/v1/volumes/snapshot", snapshot_body(volume), {}),
        (writers, True, "DELETE", "/v1/volumes/snapshot", None, {**plugin, "snapshot_id": "gone"}),
        (mounters, True, "DELETE", route(volume, "detach"), None,
         {"node": node_id(site, site.node)}),
    ]
    every = readers | listers | writers
    for enough, needs_plugin, method, path, body, query in routes:
        def status(token):
            return site.api.with_token(token).request(method, path, body, **query).status

        refused = ["", site.token(*every - enough, rules=PLUGIN_READ),
                   site.token(*every, namespace="other", rules=PLUGIN_READ)]
        if needs_plugin:
            refused.append(site.token(*every, rules='plugin { policy = "list" }'))
        assert [status(token) for token in refused] == [403] * len(refused), (method, path)
        for each in enough:
            token = site.token(each, rules=PLUGIN_READ * needs_plugin)
            assert status(token) == 200, (method, path, each)

    for rules, statuses in [('node { policy = "write" }', [403, 403]), (PLUGIN_READ, [200, 200]),
                            ('plugin { policy = "list" }', [200, 403])]:
        api = site.api.with_token(site.token(rules=rules))
        assert [api.request("GET", path, type="csi").status
                for path in ("/v1/plugins", f"/v1/plugin/csi/{storage.id}")] == statuses


def test_a_job_needs_the_right_to_mount_or_to_be_a_plugin(site, storage):
    def status(service, *capabilities, rules=""):
        api = site.api.with_token(site.token("submit-job", *capabilities, rules=rules))
        return api.request("PUT", "/v1/jobs", {"Job": {**service, "Datacenters": ["none"]}}).status

    service, plugin = user(storage.spec()), Storage(site).job(site.node)
    assert status(service, "csi-write-volume", rules=PLUGIN_READ) == 403
    assert status(service, "csi-mount-volume") == 403
    assert status(service, "csi-mount-volume", rules=PLUGIN_READ) == 200
    assert status(plugin, rules='namespace "default" { policy = "write" }') == 403
    assert status(plugin, "csi-register-plugin") == 200


def test_a_volume_is_judged_by_its_own_namespace(site, storage):
    mine, theirs = site.namespace(), site.namespace()
    api = site.api.with_token(
        site.token("csi-write-volume", "csi-read-volume", namespace=mine, rules=PLUGIN_READ))
    for verb, fields in ("create", {}), ("", {"ExternalID": storage.provision()}):
        spec = storage.spec(Namespace=theirs, **fields)
        reply = api.request("PUT", route(spec, verb), {"Volumes": [spec]}, namespace=mine)
        assert reply.status == 403
    own, hidden = storage.create(Namespace=mine), storage.create(Namespace=theirs)
    assert [stub["ID"] for stub in api.get("/v1/volumes", type="csi", namespace="*")] == [own["ID"]]
    for namespace in mine, theirs, "*":
        assert refusal(api.request("GET", route(hidden), namespace=namespace))
        assert refusal(api.request("DELETE", route(hidden, "delete"), namespace=namespace))
        with pytest.raises(ApiError):
            api.put("/v1/volumes/snapshot", snapshot_body(hidden), namespace=namespace)
    assert_unplaced(site, user({**hidden, "Namespace": "default"}))


def test_a_slow_create_does_not_answer_by_the_rights_that_its_caller_once_had(site, storage):
    volume = storage.create()
    alloc = site.run_job(user(volume))
    policy = site.policy(f'namespace "default" {{ policy = "write" }}\n{PLUGIN_READ}')
    api = site.api.with_token(site.create_token(policy)["SecretID"])
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            storage.pause("ValidateVolumeCapabilities") as pause:
        update = pool.submit(write, api, storage.spec(ID=volume["ID"]), "create")
        pause.wait()
        site.api.delete(f"/v1/acl/policy/{policy}")
    assert not update.result().json()["Volumes"][0].get("Allocations")
    assert [each["ID"] for each in read(site, volume)["Allocations"]] == [alloc["ID"]]


def test_secrets_and_mount_flags_reach_the_plugin_and_nobody_else(site, storage):
    spec = storage.spec(Secrets={"key": SECRET},
                        MountOptions={"FSType": "ext4", "MountFlags": [FLAG]})
    with storage.fail("CreateVolume", "INVALID_ARGUMENT", quotes=True):
        seen = [refusal(write(site.api, spec, "create"))]
    seen.append(volume := storage.create(**spec))
    own_flag = f"{FLAG}-by-the-job"
    service = user(volume, MountOptions={"MountFlags": [own_flag]})
    with contextlib.ExitStack() as stack:
        for method in "ControllerPublishVolume", "NodeStageVolume":
            stack.enter_context(storage.fail(method, "UNAVAILABLE", times=1, quotes=True))
        alloc = site.run_job(service)
    published = storage.calls("NodePublishVolume", volume)[-1]
    assert published["secrets"] == {"key": SECRET}
    assert published["capability"]["mount"] == {"fs_type": "ext4", "flags": [own_flag]}
    assert read(site, volume)["MountOptions"]["MountFlags"] == ["[REDACTED]"]

    seen.append(site.api.put("/v1/volumes/snapshot", snapshot_body(volume, Secrets={"k": SECRET})))
    with storage.fail("CreateSnapshot", "INVALID_ARGUMENT", quotes=True):
        seen.append(refusal(site.api.request("PUT", "/v1/volumes/snapshot", snapshot_body(volume))))
    seen += [site.api.get(path) for path in (
        route(volume), "/v1/volumes?type=csi", f"/v1/plugin/csi/{storage.id}", "/v1/jobs",
        f"/v1/volumes/external?plugin_id={storage.id}", f"/v1/job/{service['ID']}",
        f"/v1/job/{service['ID']}/allocations", "/v1/allocations", f"/v1/allocation/{alloc['ID']}",
        f"/v1/node/{alloc['NodeID']}", f"/v1/node/{alloc['NodeID']}/allocations")]
    site.stop_job(service)
    wait_until_free(storage, volume)
    with storage.fail("DeleteVolume", "INVALID_ARGUMENT", quotes=True):
        seen.append(refusal(site.api.request("DELETE", route(volume, "delete"))))
    for text in *map(json.dumps, seen), *(agent.log() for agent in site.agents):
        assert "s3cret" not in text
