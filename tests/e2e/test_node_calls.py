"""What a server lets a node do, shown by playing the node."""

import contextlib
import uuid

import pytest

from harness import job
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
    link.node_id = new_id()
    register(link, link.node_id, new_id())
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
    [own] = owner.call("Alloc.GetAllocs", AllocIDs=[new_id(), alloc_id, 7])["Allocs"]
    assert own["Job"]["ID"] == own["JobID"]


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
