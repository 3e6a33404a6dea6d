"""The commands for CSI volumes, snapshots and plugins, in orch's CLI and in Nomad's."""

import json
import re

import pytest

from harness import ROOT, unique, wait_until
from harness.csi import Storage, user

EXAMPLE = (ROOT / "examples/csi.volume.hcl").read_text()
SECRET, FLAG = "change-me", "noatime"


def failure(cli, *args, **options):
    result = cli.run(*args, **options)
    assert result.returncode == 1, result
    return result.stderr


@pytest.fixture(scope="module")
def storage(shared_cluster):
    storage = Storage(shared_cluster)
    job = storage.add(shared_cluster.node, rack="r1")
    storage.wait_until_healthy()
    yield storage
    shared_cluster.stop_job(job)
    assert storage.state["violations"] == []


@pytest.fixture
def orch(cluster):
    return cluster.orch


def example(storage, name):
    return EXAMPLE.replace('"database"', f'"{name}"').replace('"storage"', f'"{storage.id}"')


def test_a_plugin_is_listed_and_shown(cli, storage):
    assert storage.id[:8] in cli.output("plugin", "status")
    shown = cli.output("plugin", "status", "-verbose", storage.id[:-1])
    assert "test.orch" in shown and "1.2.3" in shown and "r1" in shown
    assert cli.json("plugin", "status", "-json", storage.id)["NodesHealthy"] == 1


def test_a_volume_is_created_snapshotted_registered_and_deleted(cluster, cli, storage):
    name, printed = unique("volume"), []

    def volume(*args, **options):
        printed.append(cli.output("volume", *args, **options))
        return printed[-1]

    spec, external_id = example(storage, name), f"vol-{name}"
    assert external_id in volume("create", "-", input=spec)
    stored = json.loads(volume("status", "-json", name[:-1]))
    assert (stored["Capacity"], stored["RequestedCapacityMax"]) == (10 << 20, 3 << 29)
    assert stored["Parameters"] == {"tier": "fast"}
    assert stored["Topologies"] == [{"Segments": {"rack": "r1"}}]
    assert stored["MountOptions"] == {"FSType": "ext4", "MountFlags": ["[REDACTED]"]}
    assert SECRET in str(storage.calls("CreateVolume")[-1])
    assert FLAG in str(storage.calls("CreateVolume")[-1])
    assert external_id in volume("status", name)
    assert name in volume("status", "-type", "csi")
    assert external_id in volume("status", "-verbose")

    if cli.program == cluster.orch.program:
        assert "created" in printed[0] and "updated" in volume("create", "-", input=spec)

    snapshot = f"snap-{name}"
    assert snapshot[:12] in volume(
        "snapshot", "create", "-secret", "key=hush", "-parameter", "speed=slow", name, name)
    assert storage.calls("CreateSnapshot")[-1]["secrets"] == {"password": SECRET, "key": "hush"}
    assert storage.calls("CreateSnapshot")[-1]["parameters"] == {"speed": "slow"}
    assert snapshot[:12] in volume("snapshot", "list", "-plugin", storage.id, "-secret", "a=hush")
    assert storage.calls("ListSnapshots")[-1]["secrets"] == {"a": "hush"}
    volume("snapshot", "delete", "-secret", "b=hush", storage.id, snapshot)
    assert storage.calls("DeleteSnapshot")[-1]["secrets"] == {"b": "hush"}
    assert snapshot not in storage.state["snapshots"]

    volume("deregister", name[:-1])
    assert name not in volume("status") and external_id in storage.state["volumes"]
    volume("register", "-", input=f'external_id = "{external_id}"\n{spec}')
    volume("delete", "-secret", "c=hush", name)
    assert storage.calls("DeleteVolume")[-1]["secrets"] == {"password": SECRET, "c": "hush"}
    assert name not in volume("status") and external_id not in storage.state["volumes"]

    seen = "".join(printed + [agent.log() for agent in cluster.agents])
    assert not re.findall(f"{SECRET}|{FLAG}|hush", seen)


@pytest.mark.root
def test_a_job_file_uses_a_volume_which_cannot_be_taken_from_it(cluster, cli, storage, tmp_path):
    volume, name = storage.create(), unique("job")
    (tmp_path / "job.hcl").write_text(f'job "{name}" ' + """{
      group "group" {
        volume "data" {
          type            = "csi"
          source          = "SOURCE"
          access_mode     = "single-node-writer"
          attachment_mode = "file-system"
          mount_options { mount_flags = ["pass=hush"] }
        }
        task "main" {
          driver = "exec"
          config {
            command = "sleep"
            args    = ["3600"]
          }
          volume_mount {
            volume      = "data"
            destination = "/data"
          }
        }
      }
    }""".replace("SOURCE", volume["ID"]))
    cli.output("job", "run", "-detach", tmp_path / "job.hcl")
    job = {"ID": name, "Namespace": "default"}
    cluster.jobs.append(job)
    [alloc] = cluster.wait_for_allocs(job)
    assert "pass=hush" in str(storage.calls("NodePublishVolume", volume))
    assert alloc["ID"][:8] in cli.output("volume", "status", volume["ID"])
    claim = f"{alloc['ID'][:8]} +{alloc['NodeID'][:8]} +attached +false"
    assert re.search(claim, cluster.orch.output("volume", "status", volume["ID"]))
    for path in f"job/{name}", f"job/{name}/allocations", f"allocation/{alloc['ID']}":
        assert "hush" not in json.dumps(cluster.api.get(f"/v1/{path}"))
    assert "hush" not in "".join(agent.log() for agent in cluster.agents)

    assert "in use" in failure(cli, "volume", "delete", volume["ID"])
    assert "in use" in failure(cli, "volume", "deregister", volume["ID"])
    cluster.stop_job(job)
    storage.wait_until_released(volume)


@pytest.mark.root
def test_a_claim_that_is_stuck_is_shown_and_detached(cluster, cli, storage):
    volume = storage.create()
    job = user(volume)
    alloc = cluster.run_job(job)
    detach = "volume", "detach", volume["ID"], alloc["NodeID"][:8]
    with storage.fail("ControllerUnpublishVolume", "INTERNAL"):
        cluster.stop_job(job)
        wait_until(lambda: "told to fail" in cluster.orch.output("volume", "status", volume["ID"]),
                   "the claim's error")
        assert "told to fail" in failure(cli, *detach)
        assert "in use" in failure(cli, "volume", "deregister", volume["ID"])
    cli.output(*detach)
    assert storage.holdings(volume) == ([], [])
    cli.output("volume", "deregister", "-force", volume["ID"], input="y\n")  # Nomad asks


def test_lists_follow_their_pages(orch, storage):
    provisioned = {storage.provision() for _ in range(101)}
    assert provisioned <= set(orch.output("volume", "status", "-type", "csi", "-verbose").split())

    volume = storage.create()
    made = {orch.json("volume", "snapshot", "create", "-json", volume["ID"], unique("s"))["ID"]
            for _ in range(2)}
    listing = "volume", "snapshot", "list", "-plugin", storage.id[:-1]
    everything = orch.json(*listing, "-json")["Snapshots"]
    assert made <= {each["ID"] for each in everything}
    token = orch.output(*listing, "-per-page", "1").split()[-1]
    assert orch.json(*listing, "-json", "-page-token", token)["Snapshots"] == everything[1:]
    assert "comma" in failure(orch, *listing, "-secret", "a=b,c")


def test_a_volume_that_is_read_back_is_a_spec(orch, storage):
    name = unique("volume")
    volume = orch.json("volume", "create", "-json", "-", input=example(storage, name))
    copy = json.dumps({**volume, "ID": unique("copy"), "Name": ""})
    assert "give the real ones" in failure(orch, "volume", "create", "-", input=copy)
    orch.output("volume", "register", "-", input=json.dumps(volume))
    assert FLAG in str(storage.calls("ValidateVolumeCapabilities")[-1])
    volume["MountOptions"] = {"FSType": "xfs"}
    updated = orch.json("volume", "register", "-json", "-", input=json.dumps(volume))
    assert updated["MountOptions"]["FSType"] == "xfs"
    assert updated["RequestedTopologies"]["Required"] == [{"Segments": {"rack": "r1"}}]

    plain = storage.create()
    stored = orch.output("volume", "status", "-json", plain["ID"])
    assert plain["ExternalID"] in orch.output("volume", "register", "-", input=stored)


def test_a_name_of_both_types_needs_a_type_and_a_prefix_deletes_nothing(orch, storage):
    name = storage.create()["ID"]
    assert "whole ID" in failure(orch, "volume", "delete", name[:-1])
    orch.output("volume", "create", "-", input=f'name = "{name}"\nplugin_id = "mkdir"\n')
    assert re.search(f"Host volumes\n.*{name}.*CSI volumes\n.*{name}",
                     orch.output("volume", "status"), re.DOTALL)
    assert "give -type" in failure(orch, "volume", "delete", name)
    assert "volume deregister" in failure(orch, "volume", "delete", "-type=csi", "-force", name)
    orch.output("volume", "delete", "-type", "host", name)
    orch.output("volume", "delete", name)


def test_a_token_sees_the_types_that_it_may_list(cluster, orch, storage):
    name = storage.create()["ID"]
    assert name in orch.output("volume", "status", token=cluster.token("csi-list-volume"))
    assert name not in orch.output("volume", "status", "-verbose",
                                   token=cluster.token("host-volume-read"))
    assert "Permission denied" in failure(orch, "volume", "status", token="")
    assert name not in orch.output("volume", "status", "-filter", 'NodePool == "default"')
    assert name in orch.output("volume", "status", "-filter", "Schedulable == true")


@pytest.mark.parametrize(("line", "message"), [
    ('node_id = "x"', "does not belong in a CSI volume"),
    ('capacity = "1GiB"', "takes capacity_min and capacity_max"),
    ('capacity_min = "big"', "must be a size"),
    ('capability { access_mode = "single-node-writer" }', "attachment_mode must be"),
])
def test_a_fault_in_a_spec_is_named_by_its_place(orch, line, message):
    error = failure(orch, "volume", "create", "-type", "csi", "-", input=f'id = "a"\n  {line}\n')
    assert "stdin:2:3: " in error and message in error
