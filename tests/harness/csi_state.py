"""The state that all instances of csi_plugin.py share with each other and with the test."""

import contextlib
import fcntl
import json


def read(folder):
    return json.loads((folder / "state.json").read_text())


def write(folder, state):
    """All or nothing, since plugins get killed."""
    (folder / "state.new").write_text(json.dumps(state))
    (folder / "state.new").replace(folder / "state.json")


@contextlib.contextmanager
def changing(folder):
    with (folder / "state.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = read(folder)
        yield state
        write(folder, state)


def add_volume(folder, state, volume_id, **facts):
    (folder / volume_id).mkdir(exist_ok=True)
    (folder / volume_id).chmod(0o777)  # tasks may run as another user
    state["volumes"][volume_id] = {
        "bytes": 0, "secrets": {}, "context": {}, "topologies": [], "attached": [], "mounts": {},
        **facts}


def fence(volume, node):
    """The node's mounts stay until it removes them, but no longer reach the storage."""
    for mount in volume["mounts"].values():
        mount["fenced"] |= mount["node"] == node
