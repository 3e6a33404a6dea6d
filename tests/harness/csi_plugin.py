"""A CSI plugin that makes real bind mounts, is strict about order, and misbehaves when told to.

    csi_plugin.py FOLDER controller|node|monolith NODE [SEGMENT=VALUE...]

FOLDER stands for the storage system: it holds the volumes, and the state of csi_state.py. A call
that a correct orchestrator never makes is refused and noted there as a violation. harness/csi.py
is the test's side.
"""

import concurrent.futures
import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path

import csi_state
import grpc
import protos
from google.protobuf import json_format

csi = protos.load("tests/harness/csi.proto").csi
FOLDER, KIND, NODE = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
SEGMENTS = dict(each.split("=") for each in sys.argv[4:])
OPTIONS = csi_state.read(FOLDER)["options"]
MAX_PAUSE_S = 120

SINGLE_NODE_MODES, READER_MODES, MULTI_WRITER = (1, 2), (2, 3), 5
CONTROLLER_SERVICE, TOPOLOGY = 1, 2
CREATE, ATTACH, LIST, SNAPSHOT, LIST_SNAPSHOTS, CLONE, ATTACH_READ_ONLY = 1, 2, 3, 5, 6, 7, 8
STAGE = 1


class Refusal(Exception):
    def __init__(self, code, text):
        super().__init__(text)
        self.code = grpc.StatusCode[code]


class Violation(Refusal):
    def __init__(self, text):
        super().__init__("FAILED_PRECONDITION", text)


def require(condition, violation):
    if not condition:
        raise Violation(violation)


def abilities(*types):
    return csi.Abilities(abilities=[{"kind": {"type": each}} for each in types if each])


def find(state, kind, key):
    if key not in state[kind]:
        raise Refusal("NOT_FOUND", f"{key} is not among the {kind}")
    return state[kind][key]


def open_volume(state, request):
    """A volume's secrets and context must come back on each call that has room for them."""
    volume = find(state, "volumes", request.volume_id)
    for field in "secrets", "context":
        given = dict(getattr(request, field, volume[field]))
        require(volume[field].items() <= given.items(), f"came without the volume's {field}")
    return volume


def live_mounts(volume):
    return [mount for mount in volume["mounts"].values() if not mount["fenced"]]


def page(request, items):
    """Returns the keys on the page, and the next token."""
    keys = sorted(items)
    if request.token and request.token not in keys:
        raise Refusal("ABORTED", "the token is stale")
    rest = keys[keys.index(request.token):] if request.token else keys
    limit = request.limit or len(rest)
    return rest[:limit], "".join(rest[limit:limit + 1])


def describe_volume(state, volume_id):
    volume = state["volumes"][volume_id]
    return csi.Volume(id=volume_id, bytes=volume["bytes"], context=volume["context"],
                      topologies=[{"segments": each} for each in volume["topologies"]])


def create_volume(state, request):
    require(request.name and request.capabilities, "needs a name and a capability")
    volume_id = f"vol-{urllib.parse.quote(request.name, safe='')}"
    if volume_id not in state["volumes"]:
        if kind := request.source.WhichOneof("kind"):
            source_id = getattr(request.source, kind).id
            find(state, f"{kind}s", source_id)
            shutil.copytree(FOLDER / source_id, FOLDER / volume_id)
        places = [*request.places.preferred, *request.places.required][:1]
        csi_state.add_volume(
            FOLDER, state, volume_id, bytes=request.range.least, secrets=dict(request.secrets),
            context={"made-as": request.name}, topologies=[dict(each.segments) for each in places])
    elif state["volumes"][volume_id]["bytes"] < request.range.least:
        raise Refusal("ALREADY_EXISTS", f"{request.name} exists, and is smaller")
    return csi.CreatedVolume(volume=describe_volume(state, volume_id))


def delete_volume(state, request):
    if request.volume_id in state["volumes"]:
        volume = open_volume(state, request)
        require(not volume["attached"] and not live_mounts(volume), "the volume is in use")
        shutil.rmtree(FOLDER / request.volume_id)
        del state["volumes"][request.volume_id]


def validate(state, request):
    find(state, "volumes", request.volume_id)
    if any(each.HasField("block") for each in request.capabilities):
        return csi.Verdict(message="this storage has no block devices")
    return csi.Verdict(confirmed={"capabilities": request.capabilities, "context": request.context,
                                  "parameters": request.parameters})


def list_volumes(state, request):
    keys, token = page(request, state["volumes"])
    return csi.VolumePage(token=token, entries=[
        {"volume": describe_volume(state, key),
         "status": {"node_ids": state["volumes"][key]["attached"]}} for key in keys])


def attach(state, request):
    require(OPTIONS["attaches"], "the controller does not publish")
    require(request.node_id in state["nodes"], f"no node plugin is called {request.node_id}")
    volume = open_volume(state, request)
    if request.node_id not in volume["attached"]:
        require(request.capability.access.mode not in SINGLE_NODE_MODES or not volume["attached"],
                f"a single-node volume is still attached to {volume['attached']}")
        volume["attached"].append(request.node_id)
    return csi.Attached(publish_context={"device": f"{request.volume_id}@{request.node_id}"})


def detach(state, request):
    require(OPTIONS["attaches"], "the controller does not publish")
    require(request.node_id, "names no node")
    volume = open_volume(state, request)
    if request.node_id in state["dead"]:
        csi_state.fence(volume, request.node_id)
    require(all(mount["node"] != request.node_id for mount in live_mounts(volume)),
            f"the volume is still mounted on {request.node_id}")
    volume["attached"] = [node for node in volume["attached"] if node != request.node_id]


def describe_snapshot(state, snapshot_id):
    return csi.Snapshot(id=snapshot_id, ready=True, **state["snapshots"][snapshot_id])


def create_snapshot(state, request):
    require(request.name, "needs a name")
    volume = open_volume(state, request)
    snapshot_id = f"snap-{urllib.parse.quote(request.name, safe='')}"
    if snapshot_id not in state["snapshots"]:
        shutil.copytree(FOLDER / request.volume_id, FOLDER / snapshot_id)
        state["snapshots"][snapshot_id] = {"volume_id": request.volume_id, "bytes": volume["bytes"],
                                           "created": {"seconds": int(time.time())}}
    elif state["snapshots"][snapshot_id]["volume_id"] != request.volume_id:
        raise Refusal("ALREADY_EXISTS", f"{request.name} is of another volume")
    return csi.CreatedSnapshot(snapshot=describe_snapshot(state, snapshot_id))


def delete_snapshot(state, request):
    if state["snapshots"].pop(request.snapshot_id, None):
        shutil.rmtree(FOLDER / request.snapshot_id)


def list_snapshots(state, request):
    keys, token = page(request, state["snapshots"])
    return csi.SnapshotPage(
        token=token, entries=[{"snapshot": describe_snapshot(state, key)} for key in keys])


def open_on_node(state, request):
    volume = open_volume(state, request)
    require(not volume["topologies"] or any(
        each.items() <= SEGMENTS.items() for each in volume["topologies"]), "is out of reach")
    if OPTIONS["attaches"]:
        require(NODE in volume["attached"], "the volume is not attached")
        require(request.publish_context.get("device") == f"{request.volume_id}@{NODE}",
                "came without the controller's publish context")
    return volume


def bind(volume, source, path, read_only=False, writes=False):
    if not is_mounted(path):  # it is if a plugin was killed before it could save the state
        subprocess.run(["mount", "-o", "bind,ro" if read_only else "bind", source, path],
                       check=True)
    volume["mounts"][path] = {"node": NODE, "source": str(source), "writes": writes,
                              "fenced": False}


def is_mounted(path):
    """os.path.ismount() misses a bind mount within one file system."""
    return f" {path} " in Path("/proc/self/mountinfo").read_text()


def stage(state, request):
    require(OPTIONS["stages"], "the node plugin does not stage")
    require(os.path.isdir(request.path), f"the staging folder {request.path} was not made")
    bind(open_on_node(state, request), FOLDER / request.volume_id, request.path)


def publish(state, request):
    volume = open_on_node(state, request)
    source = request.staging_path if OPTIONS["stages"] else FOLDER / request.volume_id
    require(not OPTIONS["stages"] or source in volume["mounts"], "the volume is not staged")
    require(Path(request.path).parent.is_dir(), f"the parent of {request.path} was not made")
    mode = request.capability.access.mode
    writes = not request.read_only and mode not in READER_MODES
    writers = [path for path, mount in volume["mounts"].items()
               if mount["writes"] and not mount["fenced"] and path != request.path]
    require(not (writes and writers) or mode == MULTI_WRITER, f"a second writer beside {writers}")
    Path(request.path).mkdir(exist_ok=True)
    bind(volume, source, request.path, read_only=not writes, writes=writes)


def unstage(state, request):
    mounts = find(state, "volumes", request.volume_id)["mounts"]
    require(all(mount["source"] != request.path for mount in mounts.values()),
            "the volume is still published")
    if is_mounted(request.path):
        subprocess.run(["umount", request.path], check=True)
    mounts.pop(request.path, None)


def unpublish(state, request):
    unstage(state, request)
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(request.path)


def node_info(state, _):
    state["nodes"] = sorted({*state["nodes"], NODE})
    return csi.NodeInfo(node_id=NODE, max_volumes=OPTIONS["max_volumes"],
                        topology={"segments": SEGMENTS} if SEGMENTS else None)


IDENTITY = {
    "GetPluginInfo": (csi.Nothing, lambda *_: csi.PluginInfo(name="test.orch", version="1.2.3")),
    "GetPluginCapabilities": (csi.Nothing, lambda *_: abilities(
        OPTIONS["has_controller"] and CONTROLLER_SERVICE, TOPOLOGY)),
    "Probe": (csi.Nothing, lambda *_: csi.Readiness(ready={"value": True})),
}
CONTROLLER = {
    "ControllerGetCapabilities": (csi.Nothing, lambda *_: abilities(
        CREATE, LIST, SNAPSHOT, LIST_SNAPSHOTS, CLONE,
        *[ATTACH, ATTACH_READ_ONLY] * OPTIONS["attaches"])),
    "CreateVolume": (csi.CreateVolume, create_volume),
    "DeleteVolume": (csi.DeleteVolume, delete_volume),
    "ValidateVolumeCapabilities": (csi.Validate, validate),
    "ListVolumes": (csi.ListVolumes, list_volumes),
    "ControllerPublishVolume": (csi.Attach, attach),
    "ControllerUnpublishVolume": (csi.Detach, detach),
    "CreateSnapshot": (csi.CreateSnapshot, create_snapshot),
    "DeleteSnapshot": (csi.DeleteSnapshot, delete_snapshot),
    "ListSnapshots": (csi.ListSnapshots, list_snapshots),
}
NODE_SERVICE = {
    "NodeGetCapabilities": (csi.Nothing, lambda *_: abilities(OPTIONS["stages"] and STAGE)),
    "NodeGetInfo": (csi.Nothing, node_info),
    "NodeStageVolume": (csi.Stage, stage),
    "NodeUnstageVolume": (csi.Unmount, unstage),
    "NodePublishVolume": (csi.Publish, publish),
    "NodeUnpublishVolume": (csi.Unmount, unpublish),
}


def obey_faults(method, moment, request):
    def applies(fault):
        return (fault["method"], fault["moment"]) == (method, moment) and \
            fault["node"] in (None, NODE) and len(fault["hits"]) != fault["times"]

    with csi_state.changing(FOLDER) as state:
        name = next((name for name, each in state["faults"].items() if applies(each)), None)
        if not name:
            return
        fault = state["faults"][name]
        fault["hits"].append({"node": NODE, "pid": os.getpid()})
    if fault["code"]:
        # Careless plugins do quote the secrets and flags that they were sent.
        quoted = " ".join(str(request).split()) if fault["quotes"] else ""
        raise Refusal(fault["code"], f"{NODE} was told to fail {quoted}".strip())
    deadline = time.monotonic() + MAX_PAUSE_S
    while name in csi_state.read(FOLDER)["faults"] and time.monotonic() < deadline:
        time.sleep(0.01)


@contextlib.contextmanager
def exclusively(method, request):
    """As CSI allows, one operation at a time on a volume at a node, whichever instance has it."""
    volume = getattr(request, "volume_id", "") or getattr(request, "name", "")
    node = NODE if method in NODE_SERVICE else getattr(request, "node_id", "")
    with (FOLDER / f"{urllib.parse.quote(volume, safe='')}@{node}.lock").open("w") as lock:
        try:
            if volume:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal("ABORTED", f"an operation on {volume} is pending") from None
        yield


def serve(method, act, request, context):
    fields = json_format.MessageToDict(request, preserving_proto_field_name=True)
    with (FOLDER / "calls").open("a") as calls:
        calls.write(json.dumps({"method": method, "node": NODE, **fields}) + "\n")
    try:
        with exclusively(method, request):
            obey_faults(method, "before", request)
            with csi_state.changing(FOLDER) as state:
                reply = act(state, request)
            obey_faults(method, "after", request)
        return (reply or csi.Nothing()).SerializeToString()
    except Refusal as refusal:
        if isinstance(refusal, Violation):
            with csi_state.changing(FOLDER) as state:
                state["violations"].append(f"{method} at {NODE}: {refusal}")
        context.abort(refusal.code, str(refusal))


def service(name, methods):
    def handler(method, request_type, act):
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: serve(method, act, request, context), request_type.FromString)

    return grpc.method_handlers_generic_handler(
        f"csi.v1.{name}", {method: handler(method, *row) for method, row in methods.items()})


def main():
    services = [service("Identity", IDENTITY)]
    if KIND != "node":
        services.append(service("Controller", CONTROLLER))
    if KIND != "controller":
        services.append(service("Node", NODE_SERVICE))
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(32), services)
    server.add_insecure_port(os.environ["CSI_ENDPOINT"])
    server.start()
    server.wait_for_termination()


main()
