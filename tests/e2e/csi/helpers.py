"""What several of these files ask of the API."""

import json

from harness import unique, wait_until
from harness.csi import pinned

CLAIM = ["ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"]
RELEASE = ["NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"]
SECRET, FLAG = "s3cret-of-the-volume", "password=s3cret-of-the-mount"
SIGN = 'echo "$NOMAD_ALLOC_ID" >>/data/users'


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
