"""Puts the last release's program and unit into a folder, since the guest cannot build them."""

import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT
from harness.release import RELEASED_COMMIT, released_orch

if __name__ == "__main__":
    folder = Path(sys.argv[1], "released")
    folder.mkdir()
    shutil.copy(released_orch(), folder / "orch")
    unit = subprocess.check_output(
        ["git", "-C", ROOT, "show", f"{RELEASED_COMMIT}:packaging/orch.service.in"], text=True)
    (folder / "orch.service").write_text(unit.replace("@bindir@", "/usr/bin"))
