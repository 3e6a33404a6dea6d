"""What a server lets a node do, shown by playing the node."""

import contextlib
import struct
import uuid

import pytest

from harness import group, job, task, wait_until
from harness.csi import capability
from harness.native_exec import ACK, ERROR, frame
from harness.rpc import RpcError, RpcLink


def register(link, node_id, secret, **fields):
    node = {
        "ID": node_id, "Name": "played", "Datacenter": "dc1", "NodePool": "default",
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}}, **fields,
    }
    return link.call("Node.Register", Node=node, SecretID=secret)


def new_id():
    return str(uuid.uuid4())


@pytest.fixture
def empty(new_cluster):
    return new_cluster().start(nodes=0)


@pytest.fixture
def dial(empty):
    with contextlib.ExitStack() as links:
        yield lambda: links.enter_context(RpcLink(empty.server))


@pytest.fixture
def owner(dial):
    link = dial()
    link.node_id, link.secret = new_id(), new_id()
    register(link, link.node_id, link.secret)
    return link


@pytest.fixture
def alloc_id(empty, owner):
    """Of a pending allocation on `owner`."""
    submitted = job()
    empty.submit(submitted)
    return empty.wait_for_allocs(submitted, status="pending")[0]["ID"]


def test_a_node_cannot_pose_as_another_even_after_a_restart(empty, dial):
    node_id, secret = new_id(), new_id()
    register(dial(), node_id, secret)
    empty.server.restart()
    impostor = dial()
    with pytest.raises(RpcError, match="registered with another secret"):
        register(impostor, node_id, new_id(), Name="impostor")
    with pytest.raises(RpcError, match="Permission denied"):
        impostor.call("Node.GetClientAllocs", NodeID=node_id)
    assert [node["Name"] for node in empty.api.get("/v1/nodes")] == ["played"]
    register(dial(), node_id, secret)
    assert secret not in empty.server.log()
    assert "SecretHash" not in empty.api.get(f"/v1/node/{node_id}")


def test_a_node_of_the_first_release_is_not_asked_to_multiplex(empty, owner, alloc_id):
    register(owner, owner.node_id, owner.secret, Protocol=4, Version="0.0.1-old")
    owner.call("Node.UpdateAlloc", Alloc=[{"ID": alloc_id, "ClientStatus": "running"}])
    result = empty.orch.run("alloc", "port-forward", alloc_id, "0:80")
    assert result.returncode and "too old" in result.stderr and "0.0.1-old" in result.stderr


def test_a_node_from_before_listening_is_not_asked_to_listen(empty, owner, alloc_id):
    register(owner, owner.node_id, owner.secret, Protocol=5, Version="0.1.0-old")
    owner.call("Node.UpdateAlloc", Alloc=[{"ID": alloc_id, "ClientStatus": "running"}])
    result = empty.orch.run("alloc", "port-forward", "-reverse", alloc_id, "3000:0")
    assert result.returncode and "too old for forwarding a port from a task" in result.stderr


def test_a_link_serves_one_node(owner):
    with pytest.raises(RpcError, match=f"belongs to node {owner.node_id}"):
        register(owner, new_id(), new_id())


def test_a_registration_needs_a_secret_and_an_id(dial):
    with pytest.raises(RpcError, match="SecretID"):
        register(dial(), new_id(), "")
    with pytest.raises(RpcError, match="not a UUID"):
        register(dial(), "../job", new_id())


def test_a_node_reads_and_reports_only_its_own_allocations(empty, dial, owner, alloc_id):
    other = dial()
    register(other, new_id(), new_id())
    assert other.call("Node.GetClientAllocs", NodeID=owner.node_id)["Allocs"] == {}
    assert other.call("Alloc.GetAllocs", AllocIDs=[alloc_id])["Allocs"] == []
    other.call("Node.UpdateAlloc", Alloc=[{"ID": alloc_id, "ClientStatus": "failed"}])

    assert owner.call("Node.GetClientAllocs")["Allocs"] == {
        alloc_id: {"DesiredStatus": "run", "ClientStatus": "pending"}}
    [own] = owner.call("Alloc.GetAllocs", AllocIDs=[new_id(), alloc_id, ""])["Allocs"]
    assert own["Job"]["ID"] == own["JobID"]


def test_a_node_writes_only_the_journals_of_its_own_sessions(empty, dial, owner, alloc_id):
    other, other_id, secret, session_id = dial(), new_id(), new_id(), new_id()
    register(other, other_id, secret, Datacenter="dc2")
    denied = ERROR, (403).to_bytes(2, "big") + b"Permission denied"

    def journal(link, **fields):
        entry = frame(15, struct.pack(">QQH", 0, 0, 1) + b"output")
        session = {"ID": session_id, "AllocID": alloc_id, **fields}
        return link.first_frame("Exec.Journal", entry, Session=session)

    def stored():
        return [(each["NodeID"], each["State"]) for each in empty.api.get("/v1/sessions")]

    assert journal(other, NodeID=other_id) == journal(other, NodeID=owner.node_id) == denied
    assert journal(owner)[0] == ACK
    assert wait_until(stored) == [(owner.node_id, "running")]

    own_job = job(Datacenters=["dc2"])
    empty.submit(own_job)
    own_alloc_id = empty.wait_for_allocs(own_job, status="pending")[0]["ID"]
    assert journal(other, AllocID=own_alloc_id, NodeID=other_id) == denied
    empty.server.restart()  # now only the store knows the session
    other = dial()
    register(other, other_id, secret, Datacenter="dc2")
    assert journal(other, AllocID=own_alloc_id, NodeID=other_id) == denied
    assert journal(other, AllocID=own_alloc_id, ID=new_id())[0] == ACK


def test_a_node_gets_only_its_own_claims_and_is_no_plugin_by_saying_so(empty, dial, owner):
    plugin = job(task(CSIPluginConfig={"ID": "storage", "Type": "node"}))
    empty.submit(plugin)
    instance = {"PluginID": "storage", "IsNode": True, "Healthy": True, "ExternalNodeID": "one",
                "AllocID": empty.wait_for_allocs(plugin, status="pending")[0]["ID"]}
    other = dial()
    register(other, new_id(), new_id(), CSIInstances=[instance], Protocol=4)
    assert empty.api.get("/v1/plugins") == []

    register(owner, owner.node_id, owner.secret, CSIInstances=[instance], Protocol=4)
    empty.api.put("/v1/volume/csi/data", {"Volumes": [{
        "ID": "data", "Name": "data", "PluginID": "storage", "ExternalID": "disk",
        "RequestedCapabilities": [capability()], "Secrets": {"password": "of-the-volume"}}]})
    block = {"Name": "data", "Type": "csi", "Source": "data", **capability()}
    user = job(TaskGroups=[group(Volumes={"data": block})])
    empty.submit(user)
    user_id = empty.wait_for_allocs(user, status="pending")[0]["ID"]
    assert "of-the-volume" in str(owner.call("CSIVolume.GetClaims", AllocID=user_id))
    for asked in user_id, "", f"../{owner.node_id}/{user_id}":
        with pytest.raises(RpcError, match="do not know"):
            other.call("CSIVolume.GetClaims", AllocID=asked, NodeID=owner.node_id)


def test_a_report_changes_only_the_status_and_is_cut_to_size(empty, owner, alloc_id):
    events = [{"Type": str(i), "DisplayMessage": "é" * 2000} for i in range(30)]
    owner.call("Node.UpdateAlloc", Alloc=[{"ID": new_id()}, {
        "ID": alloc_id, "ClientStatus": "running", "ClientDescription": "x" * 50000,
        "Namespace": "other", "NodeID": new_id(), "DesiredStatus": "stop",
        "TaskStates": {"main": {"State": "running", "Events": events}, "invented": {}},
    }])
    alloc = empty.api.get(f"/v1/allocation/{alloc_id}")
    assert (alloc["Namespace"], alloc["NodeID"]) == ("default", owner.node_id)
    assert (alloc["DesiredStatus"], alloc["ClientStatus"]) == ("run", "running")
    assert alloc["ClientDescription"] == "x" * 1024
    assert list(alloc["TaskStates"]) == ["main"]
    kept = alloc["TaskStates"]["main"]["Events"]
    assert [event["Type"] for event in kept] == [str(i) for i in range(20, 30)]
    assert kept[0]["DisplayMessage"] == "é" * 512


def test_a_finished_allocation_cannot_be_revived(empty, owner, alloc_id):
    for status in "failed", "running":
        owner.call("Node.UpdateAlloc", Alloc=[{"ID": alloc_id, "ClientStatus": status}])
    assert empty.api.get(f"/v1/allocation/{alloc_id}")["ClientStatus"] == "failed"


def test_lists_past_their_limits_are_refused(owner):
    with pytest.raises(RpcError, match="at most 64"):
        owner.call("Alloc.GetAllocs", AllocIDs=[new_id()] * 65)
    with pytest.raises(RpcError, match="at most 32"):
        owner.call("Node.UpdateAlloc", Alloc=[{}] * 33)
