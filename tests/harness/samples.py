"""The state of past releases in tests/samples, and the settings under which it is made and read."""

import json
import shutil

from .programs import ORCH, ROOT

# A sample gets older, and its node is away.
KEEP_ALL = """
    server {
      heartbeat_grace  = "876000h"
      job_gc_threshold = "876000h"
    }
    sessions { history = "876000h" }
    recording { retention = "876000h" }
"""


def hosting_raw_exec(cluster):
    """The settings of a node with the driver plugin "orch_raw_exec"."""
    folder = cluster.directory / "plugins"
    folder.mkdir()
    (folder / "orch").symlink_to(ORCH)
    return f"""
        plugin_dir = "{folder}"
        plugin "orch" {{ args = ["plugin", "serve", "raw_exec"] }}
    """


class Sample:
    def __init__(self, folder):
        self.folder = folder
        self.expected = json.loads((folder / "expected.json").read_text())

    def install(self, agent, *parts):
        """Copies folders into the agent's data directory."""
        for part in parts:
            shutil.copytree(self.folder / part, agent.data_dir / part)

    def answers(self, prefix):
        return [answer for route, answer in self.expected["Answers"].items()
                if route.startswith(prefix)]


def all_samples():
    return [Sample(path.parent) for path in sorted(ROOT.glob("tests/samples/*/expected.json"))]
