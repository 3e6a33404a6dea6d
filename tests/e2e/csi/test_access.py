"""Who may do what to CSI volumes, and who sees their secrets."""

import concurrent.futures
import contextlib
import json
import uuid

import pytest

from harness import ApiError
from harness.csi import Storage, capability, user
from harness.rpc import call_with_certificate

from .helpers import (
    FLAG, SECRET, assert_unplaced, node_id, read, refusal, route, snapshot_body, wait_until_free,
    write)

pytestmark = pytest.mark.root

PLUGIN_READ = 'plugin { policy = "read" }'


@pytest.mark.full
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


@pytest.mark.full
def test_each_route_needs_its_capability(site, storage):
    volume, made = storage.create(), storage.spec()
    found = storage.spec(ExternalID=storage.create(ID=made["ID"] + "-old")["ExternalID"])
    site.api.delete(route({"ID": made["ID"] + "-old"}))
    snapshot = site.api.put("/v1/volumes/snapshot", snapshot_body(volume))["Snapshots"][0]["ID"]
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
        (writers, True, "DELETE", "/v1/volumes/snapshot", None,
         {**plugin, "snapshot_id": snapshot}),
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


def test_storage_and_snapshots_belong_to_a_namespace_or_need_plugin_write(site, storage):
    mine, theirs = site.namespace(), site.namespace()

    def writer(policy):
        return site.api.with_token(site.token("csi-write-volume", "csi-list-volume", namespace=mine,
                                              rules=f'plugin {{ policy = "{policy}" }}'))

    def leave_behind(namespace):
        """A snapshot, and the storage of its deregistered volume."""
        volume = storage.create(Namespace=namespace)
        made = site.api.put("/v1/volumes/snapshot", snapshot_body(volume), namespace=namespace)
        site.api.delete(route(volume), namespace=namespace)
        return volume["ExternalID"], made["Snapshots"][0]["ID"]

    def listed(api, namespace):
        query = {"plugin_id": storage.id, "namespace": namespace}
        return ({each["ExternalID"] for each in api.get("/v1/volumes/external", **query)["Volumes"]}
                | {each["ID"] for each in api.get("/v1/volumes/snapshot", **query)["Snapshots"]})

    def statuses(api, external_id, snapshot_id):
        uses = [("create", {"CloneID": external_id}), ("create", {"SnapshotID": snapshot_id}),
                ("", {"ExternalID": external_id})]
        return [*(write(api, storage.spec(Namespace=mine, **fields), verb).status
                  for verb, fields in uses),
                api.request("DELETE", "/v1/volumes/snapshot", plugin_id=storage.id,
                            snapshot_id=snapshot_id, namespace=mine).status]

    own, foreign = leave_behind(mine), leave_behind(theirs)
    unowned = leave_behind(deleted := site.namespace())
    site.api.delete(f"/v1/namespace/{deleted}")
    outside = storage.provision()
    member, admin = writer("read"), writer("write")
    assert listed(member, mine) == listed(member, "*") == {*own}
    assert listed(admin, mine) >= {*own, *unowned, outside}
    assert not listed(admin, mine) & {*foreign}
    assert listed(site.api, "default") >= {*own, *foreign, *unowned, outside}
    for api, ids in [(member, foreign), (member, unowned), (member, (outside, "absent")),
                     (admin, foreign)]:
        assert statuses(api, *ids) == [403] * 4
    assert statuses(member, *own) == statuses(admin, *unowned) == [200] * 4

    # The plugin takes a name that it knows for a repeat.
    for taken in outside, foreign[0]:
        spec = storage.spec(Namespace=mine, Name=taken.removeprefix("vol-"))
        (volume,) = write(member, spec, "create").json()["Volumes"]
        assert volume["Name"] == spec["Name"] and volume["ExternalID"] != taken
    body = snapshot_body(volume, Name=foreign[1].removeprefix("snap-"))
    assert refusal(member.request("PUT", "/v1/volumes/snapshot", body, namespace=mine))
    assert foreign[1] not in listed(member, mine)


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
