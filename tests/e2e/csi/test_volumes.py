"""Creating, registering, changing and deleting CSI volumes, and their snapshots."""

import concurrent.futures
import time

import pytest

from harness import wait_until
from harness.csi import READER, Storage, capability, user

from .helpers import (
    SECRET, assert_unplaced, read, refusal, route, snapshot_body, wait_until_free, write)

pytestmark = pytest.mark.root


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


def test_an_update_keeps_the_capability_that_a_claim_uses(site, storage):
    volume = storage.create(RequestedCapabilities=[capability(), capability(READER)])
    service = user(volume)
    alloc = site.run_job(service)
    for verb in "create", "":
        assert alloc["ID"] in refusal(write(site.api, storage.spec(READER, ID=volume["ID"]), verb))
        assert write(site.api, storage.spec(ID=volume["ID"]), verb).json()["Updated"]
    assert alloc["ID"] in refusal(
        write(site.api, storage.spec(ID=volume["ID"], MountOptions={"FSType": "xfs"})))
    site.stop_job(service)
    wait_until_free(storage, volume)
    assert write(site.api, storage.spec(READER, ID=volume["ID"])).status == 200


def test_an_update_keeps_what_it_leaves_out_and_refuses_what_it_cannot_do(site, storage):
    volume = storage.create(RequestedCapacityMin=1000, Context={"from": "the file"})
    again = storage.create(ID=volume["ID"], Context={"from": "the file"})
    assert (again["RequestedCapacityMin"], again["Context"]) == (1000, volume["Context"])
    moved = storage.spec(ID=volume["ID"],
                         RequestedTopologies={"Required": [{"Segments": {"zone": "other"}}]})
    assert "cannot be updated" in refusal(write(site.api, moved))


def test_values_that_look_like_times_reach_the_plugin_as_they_are(site, storage):
    values = dict.fromkeys(["CreateTime", "Time"], "2026-12-25T18:00:00.50+02:00")
    storage.create(Parameters=values, Secrets=values)
    call = storage.calls("CreateVolume")[-1]
    assert call["parameters"] == call["secrets"] == values


def test_a_snapshot_gets_its_namespace_although_the_server_died_meanwhile(site, storage):
    volume = storage.create()
    body = snapshot_body(volume)
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            storage.pause("CreateSnapshot", "after") as pause:
        pool.submit(site.api.request, "PUT", "/v1/volumes/snapshot", body)
        pause.wait()
        site.server.kill()
    site.start_server(site.server)
    api = site.api.with_token(site.token("csi-list-volume", rules='plugin { policy = "read" }'))
    wait_until(lambda: body["Snapshots"][0]["Name"] in api.request(
        "GET", "/v1/volumes/snapshot", plugin_id=storage.id).text, "the snapshot to be listed")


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


def test_a_missing_and_an_unknown_plugin_id_have_their_own_errors(site, storage):
    for plugin_id, cause in ("", "missing plugin ID"), ("absent", "absent"):
        assert cause in refusal(write(site.api, storage.spec(PluginID=plugin_id), "create"))
        for path in "/v1/volumes/external", "/v1/volumes/snapshot":
            assert cause in refusal(site.api.request("GET", path, plugin_id=plugin_id))
    assert site.api.request("GET", "/v1/plugin/csi/absent").status == 404
