"""Where the programs under test are, and the environment that they run in."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from . import sanitizers

ROOT = Path(__file__).resolve().parents[2]
ORCH = Path(os.environ.get("ORCH_BINARY", ROOT / "build/test/orch")).absolute()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "orch"
DOCKER_ROOT = CACHE / "docker"  # where ./dev unpacks docker.io, containerd and busybox-static
NOMAD_VERSIONS = "1.6.3", "1.11.3"
NOMAD_VERSION = NOMAD_VERSIONS[0]  # for whatever runs against only one

_chosen_version = NOMAD_VERSION


def environment(extra=None):
    """Has nothing of the developer's, such as a token or a proxy. None unsets a variable."""
    variables = {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        **sanitizers.environment(),
        **(extra or {}),
    }
    return {name: value for name, value in variables.items() if value is not None}


@functools.cache
def _installed_nomads():
    paths = [shutil.which("nomad"), *os.environ.get("NOMAD_BINARY", "").split(":")]
    return {subprocess.check_output([path, "version"], env=environment(), text=True).split()[1]:
            Path(path).absolute() for path in filter(None, paths)}


def choose_nomad(version):
    """Sets the version that find_nomad() looks for."""
    global _chosen_version
    _chosen_version = version


def find_nomad(version=None):
    """The Nomad of that or the chosen version, on PATH or among those in $NOMAD_BINARY; or None."""
    return _installed_nomads().get(f"v{version or _chosen_version}")
