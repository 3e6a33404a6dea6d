"""Where the programs under test are, and the environment that they run in."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from . import sanitizers

ROOT = Path(__file__).resolve().parents[2]
ORCH = Path(os.environ.get("ORCH_BINARY", ROOT / "build/test/orch")).absolute()
NOMAD_VERSION = "1.6.3"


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
def find_nomad():
    """$NOMAD_BINARY or the nomad on PATH, if it has the version that orch is tested against."""
    path = os.environ.get("NOMAD_BINARY") or shutil.which("nomad")
    if not path:
        return None
    version = subprocess.check_output([path, "version"], env=environment(), text=True)
    return Path(path).absolute() if version.split()[1] == f"v{NOMAD_VERSION}" else None
