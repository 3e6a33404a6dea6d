"""Finding and ending the processes that a cluster has started."""

import contextlib
import os

import psutil

from .wait import wait_until


def is_alive(pid):
    """A zombie counts as dead: an orphan is reaped only when init gets round to it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _works_in(process, directory):
    try:
        places = [process.cwd(), process.environ().get("NOMAD_ALLOC_DIR", ""), *process.cmdline()]
    except (psutil.Error, OSError):
        return False
    return any(f"{place}/".startswith(f"{directory}/") for place in places)


def working_in(directory):
    """Agents, helpers and tasks. They outlive their parents, so only a directory links them."""
    return [
        process for process in map(_process, psutil.pids())
        if process and process.pid != os.getpid() and _works_in(process, directory)
    ]


def _process(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid)


def kill_all_in(directory):
    def none_left():
        found = working_in(directory)
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return not found

    wait_until(none_left, f"the processes in {directory} to end")
