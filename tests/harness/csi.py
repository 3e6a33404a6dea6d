"""The test's side of csi_plugin.py: its jobs, its state, and the volumes and jobs that use it.

    storage = Storage(cluster).start()
    volume = storage.create()
    alloc = cluster.run_job(user(volume, "echo hello >/data/file"))
    storage.wait_for_file(volume, "file")
"""

import json
import sys
from pathlib import Path

import psutil

from . import csi_state, jobs
from .drivers import EXEC
from .wait import wait_until

WRITER, READER = "single-node-writer", "single-node-reader-only"
MULTI_READER, SINGLE_WRITER = "multi-node-reader-only", "multi-node-single-writer"
MULTI_WRITER = "multi-node-multi-writer"
QUICK_RESTARTS = {"Attempts": 1000, "Delay": 10**7, "Interval": 3600 * 10**9, "Mode": "delay"}


def pinned(node):
    """A job's `Constraints`."""
    return [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node.name}]


def capability(mode=WRITER):
    return {"AccessMode": mode, "AttachmentMode": "file-system"}


def user(volume, script=":", node=None, count=1, **request):
    """A service that has the volume at /data, runs the script and sleeps. `request` has further
    fields of its `volume` block.
    """
    main = EXEC.task(command=("/bin/sh", "-c", f"{script}; exec sleep 3600"),
                     VolumeMounts=[{"Volume": "data", "Destination": "/data"}])
    block = {"Name": "data", "Type": "csi", "Source": volume["ID"],
             **volume["RequestedCapabilities"][0], **request}
    return jobs.job(TaskGroups=[jobs.group(main, Count=count, Volumes={"data": block})],
                    Namespace=volume["Namespace"], Constraints=pinned(node) if node else [])


class Fault:
    """In force until lift(), or the end of a `with`."""

    def __init__(self, folder, **rule):
        self._folder, self._name, self._method = folder, jobs.unique("fault"), rule["method"]
        with csi_state.changing(folder) as state:
            state["faults"][self._name] = {"hits": [], **rule}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.lift()

    def hits(self):
        """The "node" and "pid" of the plugin, for each call that has met it."""
        return csi_state.read(self._folder)["faults"][self._name]["hits"]

    def wait(self):
        return wait_until(self.hits, f"a call of {self._method}")[0]

    def lift(self):
        with csi_state.changing(self._folder) as state:
            state["faults"].pop(self._name, None)


class Storage:
    """One plugin ID and the storage behind it. The plugin calls a node by its agent's name."""

    def __init__(self, cluster, attaches=True, stages=True, has_controller=True, max_volumes=0):
        self.cluster = cluster
        self.id = jobs.unique("plugin")
        self.folder = cluster.directory / self.id
        self.folder.mkdir()
        (self.folder / "calls").touch()
        self.jobs = []
        options = {"attaches": attaches and has_controller, "stages": stages,
                   "has_controller": has_controller, "max_volumes": max_volumes}
        csi_state.write(self.folder, {"options": options, "volumes": {}, "snapshots": {},
                                      "faults": {}, "nodes": [], "dead": [], "violations": []})

    def job(self, node, kind="monolith", **segments):
        """The job of one instance. `segments` are the node's topology."""
        command = (sys.executable, str(Path(__file__).with_name("csi_plugin.py")), str(self.folder),
                   kind, node.name, *(f"{key}={value}" for key, value in segments.items()))
        main = jobs.task(command=command, CSIPluginConfig={"ID": self.id, "Type": kind})
        return jobs.job(TaskGroups=[jobs.group(main, RestartPolicy=QUICK_RESTARTS)],
                        Constraints=pinned(node))

    def add(self, node, kind="monolith", **segments):
        """Does not wait: see wait_until_healthy()."""
        self.jobs.append(self.job(node, kind, **segments))
        self.cluster.submit(self.jobs[-1])
        return self.jobs[-1]

    def start(self):
        """A monolith on each node."""
        for node in self.cluster.nodes:
            self.add(node)
        self.wait_until_healthy()
        return self

    def wait_until_healthy(self, controllers=None, nodes=None):
        """By default, for all that add() has started. Returns the API's record of the plugin."""
        kinds = [each["TaskGroups"][0]["Tasks"][0]["CSIPluginConfig"]["Type"] for each in self.jobs]
        wanted = (len(kinds) - kinds.count("node") if controllers is None else controllers,
                  len(kinds) - kinds.count("controller") if nodes is None else nodes)

        def find():
            reply = self.cluster.api.request("GET", f"/v1/plugin/csi/{self.id}")
            plugin = reply.json() if reply.status == 200 else {}
            healthy = plugin.get("ControllersHealthy"), plugin.get("NodesHealthy")
            return plugin if healthy == wanted else None

        return wait_until(find, f"{self.id} to have {wanted} healthy controllers and nodes")

    def spec(self, mode=WRITER, **fields):
        name = fields.get("ID") or jobs.unique("volume")
        return {"ID": name, "Name": name, "Namespace": "default", "PluginID": self.id,
                "RequestedCapabilities": [capability(mode)], **fields}

    def create(self, mode=WRITER, **fields):
        """Returns the API's record of the volume."""
        spec = self.spec(mode, **fields)
        return self.cluster.api.put(f"/v1/volume/csi/{spec['ID']}/create", {"Volumes": [spec]},
                                    namespace=spec["Namespace"])["Volumes"][0]

    def provision(self):
        """Makes a volume without the cluster's knowledge, and returns its external ID."""
        external_id = jobs.unique("vol")
        with csi_state.changing(self.folder) as state:
            csi_state.add_volume(self.folder, state, external_id)
        return external_id

    @property
    def state(self):
        return csi_state.read(self.folder)

    def take_violations(self):
        with csi_state.changing(self.folder) as state:
            taken, state["violations"] = state["violations"], []
        return taken

    def calls(self, method=None, volume=None):
        """Each has "method", the "node" of the plugin, and the request's fields from csi.proto."""
        lines = (self.folder / "calls").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if method in (None, call["method"])
                and (not volume or call.get("volume_id") == volume["ExternalID"])]

    def fail(self, method, code, node=None, times=None, moment="before", quotes=False):
        """`code` is like "UNAVAILABLE". With `quotes`, the error's text has the whole request."""
        return Fault(self.folder, method=method, code=code, node=node and node.name, times=times,
                     moment=moment, quotes=quotes)

    def pause(self, method, moment="before", node=None):
        """Holds one call "before" or "after" its effect. It goes on even if its caller has gone."""
        return Fault(self.folder, method=method, code=None, node=node and node.name, times=1,
                     moment=moment)

    def declare_dead(self, node):
        """Lets a controller cut the node off. If none can, this stands for pulling its plug."""
        with csi_state.changing(self.folder) as state:
            state["dead"].append(node.name)
            if not state["options"]["attaches"]:
                for volume in state["volumes"].values():
                    csi_state.fence(volume, node.name)

    def path(self, volume, file=""):
        return self.folder / volume["ExternalID"] / file

    def wait_for_file(self, volume, file):
        """Returns its text, once that ends a line."""
        path = self.path(volume, file)
        wait_until(lambda: path.exists() and path.read_text().endswith("\n"), path)
        return path.read_text()

    def holdings(self, volume):
        """The nodes that it is attached to, and the paths where the plugin has mounted it."""
        stored = self.state["volumes"][volume["ExternalID"]]
        return stored["attached"], sorted(stored["mounts"])

    def wait_until_released(self, volume):
        """Also checks that the kernel agrees, and that no call so far was a violation."""
        wait_until(lambda: self.state["violations"] or self.holdings(volume) == ([], []),
                   f"{volume['ID']} to be unmounted and detached")
        assert self.state["violations"] == []
        paths = {call.get("path") for call in self.calls(volume=volume)}
        assert not paths & {each.mountpoint for each in psutil.disk_partitions(all=True)}
