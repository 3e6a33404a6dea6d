"""Driver plugins on a node: the fake one of fake_driver.py, and what a node says of any."""

import json
import shlex
import sys
from pathlib import Path

from . import jobs
from .wait import wait_until

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


def plugin_dir(cluster):
    (cluster.directory / "plugins").mkdir(exist_ok=True)
    return cluster.directory / "plugins"


def plugin_settings(cluster, file, body=""):
    return f'plugin_dir = "{plugin_dir(cluster)}"\nplugin "{file}" {{\n{body}\n}}\n'


def node_record(cluster):
    return cluster.api.get(f"/v1/node/{cluster.wait_for_node(cluster.node)['ID']}")


def wait_for_driver(cluster, name, healthy=True, description=""):
    """Returns the node's entry for the driver."""
    def find():
        info = node_record(cluster)["Drivers"].get(name)
        fits = info and info["Healthy"] == healthy and description in info["HealthDescription"]
        return info if fits else None

    return wait_until(find, f"driver {name} with health {healthy} and '{description}'")


def task_state(cluster, alloc):
    return cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["main"]


def messages(state, kind):
    return [event["DisplayMessage"] for event in state["Events"] if event["Type"] == kind]


def run_to_failure(cluster, job):
    """Returns the state of its task."""
    cluster.submit(job)
    return task_state(cluster, cluster.wait_for_allocs(job, status="failed")[0])


def wait_for_log(cluster, alloc, text, *flags):
    wait_until(lambda: cluster.orch.run("alloc", "logs", *flags, alloc["ID"]).stdout == text,
               f"the log {text!r}")


class FakePlugin:
    """The file "NAME-file" in the cluster's plugin folder. Give `settings` to a node."""

    def __init__(self, cluster, name="fake", block="", **behaviour):
        self.name = name
        self._folder = cluster.directory / name
        self._folder.mkdir()
        (self._folder / "calls").touch()
        self.behave(**behaviour)
        argv = [sys.executable, Path(__file__).with_name("fake_driver.py"), self._folder]
        program = plugin_dir(cluster) / f"{name}-file"
        program.write_text("#!/bin/sh\nexport GRPC_ENABLE_FORK_SUPPORT=0\n"
                           f'exec {shlex.join(map(str, argv))} "$@"\n')
        program.chmod(0o755)
        self.settings = plugin_settings(cluster, program.name, block)

    def behave(self, **behaviour):
        draft = self._folder / "draft"
        draft.write_text(json.dumps({"name": self.name, **behaviour}))
        draft.rename(self._folder / "behaviour.json")

    def calls(self, name):
        lines = (self._folder / "calls").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if call["call"] == name]

    def wait_for_call(self, name, mentioning="", count=1):
        """Returns the last of them."""
        def find():
            found = [call for call in self.calls(name) if mentioning in str(call)]
            return found[-1] if len(found) >= count else None

        return wait_until(find, f"{count} of {name} in {self.name}")

    @property
    def pid(self):
        return self.calls("launched")[-1]["pid"]

    def job(self, script="exec sleep 600", config=None, **fields):
        """A service of one task that is not restarted. `config` adds to its settings."""
        fields = {"Driver": self.name, "RestartPolicy": NO_RESTARTS, **fields}
        task = jobs.task(command=("sh", "-c", script), **fields)
        task["Config"].update(config or {})
        return jobs.job(task)
