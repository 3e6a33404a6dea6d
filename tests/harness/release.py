"""The last release, built from this repository's history unless RELEASED_ORCH_BINARY names it."""

import fcntl
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from .agent import OrchAgent
from .programs import ROOT

RELEASED_COMMIT = "d2ae2f5"


def build_release(binary):
    with tempfile.TemporaryDirectory(dir=binary.parent) as source:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASED_COMMIT])
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        subprocess.run(["meson", "setup", "build", "-Dbuildtype=debug"], cwd=source, check=True)
        subprocess.run(["ninja", "-C", "build", "orch"], cwd=source, check=True)
        Path(source, "build/orch").rename(binary)


@functools.cache
def released_orch():
    if given := os.environ.get("RELEASED_ORCH_BINARY"):
        return Path(given).absolute()
    binary = ROOT / "build/released" / RELEASED_COMMIT / "orch"
    binary.parent.mkdir(parents=True, exist_ok=True)
    with binary.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be building it
        if not binary.exists():
            build_release(binary)
    return binary


class ReleasedAgent(OrchAgent):
    program = staticmethod(released_orch)
