"""Removing the control groups that agents and Docker leave behind when they are stopped."""

import contextlib
import errno
import glob
import os
import signal
from pathlib import Path

from .wait import wait_until

ROOT = Path("/sys/fs/cgroup")


def of_process(pid):
    """The paths of its groups, each relative to its hierarchy."""
    try:
        lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    except OSError:
        return set()
    return {line.split(":", 2)[2].lstrip("/") for line in lines}


def remove(pattern):
    """Removes the matching groups from each hierarchy, with their subgroups and processes."""
    def is_gone(group):
        with contextlib.suppress(FileNotFoundError):
            for pid in (group / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            try:
                group.rmdir()
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
        return not group.exists()

    hierarchies = [ROOT] if (ROOT / "cgroup.procs").exists() else ROOT.iterdir()
    for top in [found for hierarchy in hierarchies  # pathlib's glob fails if a cgroup vanishes
                for found in glob.glob(f"{hierarchy}/{pattern}", recursive=True)]:
        for group, _, _ in os.walk(top, topdown=False):
            wait_until(lambda: is_gone(Path(group)), f"the cgroup {group} to empty")
