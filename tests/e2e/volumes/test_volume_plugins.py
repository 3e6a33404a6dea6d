"""What a node does for dynamic host volumes: plugins, restarts and registered paths."""

import concurrent.futures
import errno
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

from harness.api import ApiError
from harness.cluster import Cluster
from harness.jobs import unique
from harness.wait import wait_until

EXAMPLE = Path(__file__).parents[3] / "examples/host-volume-plugins/ext4-loop"
MIB = 1 << 20

# Acts as the first word of its volume's name says.
SCRIPTED = r"""#!/bin/sh
[ "$1" = fingerprint ] && exec echo '{"version": "1.2"}'
path=$DHV_VOLUMES_DIR/$DHV_VOLUME_ID
notes=$DHV_PLUGIN_DIR/../notes/$DHV_VOLUME_NAME
echo "$1" >>"$notes.calls"
cat /proc/$$/environ >"$notes.$1"
[ "$1" = delete ] && exec rm -rf "$path"
mkdir -p "$path"
case $DHV_VOLUME_NAME in
hang-*) touch "$notes.hold" ;;
refuse-*) echo '{"error": "the array is full"}'; exit 3 ;;
complain-*) echo 'no such disk' >&2; exit 4 ;;
rubbish-*) printf '\377not json'; exit ;;
flood-*) exec head -c 10000000 /dev/zero ;;
relative-*) path=here ;;
absent-*) path=$path/absent ;;
esac
if [ -e "$notes.hold" ]; then
    sleep 120 &
    echo $! >"$notes.child"
    wait
fi
echo "{\"path\": \"$path\", \"bytes\": 42}"
"""
PLUGINS = {
    "scripted": SCRIPTED,
    "mute": "#!/bin/sh\necho hello\n",
    "mkdir": SCRIPTED,
}


def start(cluster, settings=""):
    top = cluster.directory
    for folder in "plugins", "notes", "allowed", "allowed-not":
        (top / folder).mkdir()
    for name, text in PLUGINS.items():
        (top / "plugins" / name).write_text(text)
        (top / "plugins" / name).chmod(0o755)
    shutil.copy(EXAMPLE, top / "plugins")
    return cluster.start(node_settings=f"""
        client {{
          host_volume_plugin_dir = "{top}/plugins"
          allowed_volume_paths = ["{top}/allowed"]
          host_volume "fixed" {{
            path = "{top}/notes"
            read_only = true
          }}
          host_volume "lost" {{ path = "{top}/lost" }}
          {settings}
        }}
    """)


@pytest.fixture(scope="module")
def site():
    with Cluster() as cluster:
        yield start(cluster)


def node_of(site):
    return site.api.get(f"/v1/node/{site.wait_for_node(site.node)['ID']}")


def create(site, name=None, plugin="scripted", **fields):
    volume = {"Name": name or unique("good"), "PluginID": plugin, **fields}
    return site.api.put("/v1/volume/host/create", {"Volume": volume})["Volume"]


def register(site, path):
    volume = {"Name": unique("own"), "NodeID": node_of(site)["ID"], "HostPath": str(path)}
    return site.api.put("/v1/volume/host/register", {"Volume": volume})["Volume"]


def delete(site, volume):
    site.api.delete(f"/v1/volume/host/{volume['ID']}")


def note(site, name, kind):
    path = site.directory / "notes" / f"{name}.{kind}"
    return path.read_text() if path.exists() else ""


def environment(site, name, operation):
    return dict(pair.split("=", 1) for pair in note(site, name, operation).split("\0") if pair)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_node_reports_working_plugins_and_existing_static_volumes(site):
    node = node_of(site)
    assert {key: value for key, value in node["Attributes"].items() if "host_volume" in key} == {
        "plugins.host_volume.mkdir.version": "0.0.1",
        "plugins.host_volume.scripted.version": "1.2.0",
        "plugins.host_volume.ext4-loop.version": "1.0.0",
    }
    assert node["HostVolumes"]["fixed"]["ReadOnly"]
    assert "lost" not in node["HostVolumes"]
    assert 'volume plugin "mute" is left out' in site.node.log()


def test_mkdir_keeps_the_sticky_bit_and_deletes_without_following_links(site):
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    volume = create(site, plugin="mkdir", Parameters={"mode": "1777", "uid": str(owner)})
    path = Path(volume["HostPath"])
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid) == (0o1777, owner)
    kept = site.directory / "allowed-not/kept"
    kept.touch()
    (path / "link").symlink_to(kept.parent)
    delete(site, volume)
    assert not path.exists() and kept.exists()


@pytest.mark.parametrize("parameters, message", [
    ({"mode": "0999"}, "not octal"),
    ({"gid": "-1"}, "not a numeric ID"),
    ({"size": "1"}, "not one of mode, uid, gid"),
])
def test_mkdir_refuses_bad_parameters(site, parameters, message):
    with pytest.raises(ApiError, match=message):
        create(site, plugin="mkdir", Parameters=parameters)


def test_plugin_gets_only_the_variables_of_the_contract(site):
    parameters = {"text": "a \"b\" $c"}
    volume = create(site, Parameters=parameters, RequestedCapacityMaxBytes=100)
    assert volume["CapacityBytes"] == 42
    delete(site, volume)
    common = {
        "DHV_VOLUMES_DIR": f"{site.node.data_dir}/host_volumes",
        "DHV_PLUGIN_DIR": f"{site.directory}/plugins",
        "DHV_NAMESPACE": "default",
        "DHV_VOLUME_NAME": volume["Name"],
        "DHV_VOLUME_ID": volume["ID"],
        "DHV_NODE_ID": volume["NodeID"],
        "DHV_NODE_POOL": "default",
        "DHV_PARAMETERS": json.dumps(parameters, separators=",:"),
    }
    assert environment(site, volume["Name"], "create") == {
        **common, "DHV_OPERATION": "create",
        "DHV_CAPACITY_MIN_BYTES": "0", "DHV_CAPACITY_MAX_BYTES": "100"}
    assert environment(site, volume["Name"], "delete") == {
        **common, "DHV_OPERATION": "delete", "DHV_CREATED_PATH": volume["HostPath"]}


@pytest.mark.parametrize("behaviour, message", [
    ("refuse", "exited with 3: the array is full"),
    ("complain", "exited with 4: no such disk"),
    ("rubbish", "expected output like"),
    ("flood", "printed more than 64 KiB"),
    ("relative", "is not absolute"),
    ("absent", "No such file"),
])
def test_failed_create_says_why_and_leaves_nothing(site, behaviour, message):
    name = unique(behaviour)
    with pytest.raises(ApiError, match=message):
        create(site, name)
    volume_id = environment(site, name, "create")["DHV_VOLUME_ID"]
    wait_until(lambda: not list(site.node.data_dir.rglob(f"{volume_id}*")), "the undoing")


@pytest.mark.full
def test_hanging_plugins_hold_up_no_other_and_are_killed_with_their_children():
    with Cluster() as site, concurrent.futures.ThreadPoolExecutor(6) as pool:
        start(site, 'host_volume_plugin_timeout = "4s"')
        calls = {name: pool.submit(create, site, name) for name in map(unique, ["hang"] * 6)}
        wait_until(lambda: all(note(site, name, "child") for name in calls), "all to hang")
        create(site)
        for name, call in calls.items():
            with pytest.raises(ApiError, match="timed out after 4 s"):
                call.result()
            wait_until(lambda: has_ended(int(note(site, name, "child"))), "the child to end")


def test_restart_creates_again_without_a_server_and_a_stop_kills_the_plugin():
    with Cluster() as site:
        start(site)
        kept, gone = create(site), create(site)
        folder = Path(create(site, plugin="mkdir")["HostPath"])
        folder.chmod(0o751)
        delete(site, gone)
        site.server.stop()
        (site.directory / "notes" / f"{kept['Name']}.hold").touch()
        site.node.restart()
        child = int(wait_until(lambda: note(site, kept["Name"], "child"), "the restoring"))
        site.node.stop()
        wait_until(lambda: has_ended(child), "the child to end")
        assert note(site, kept["Name"], "calls").split() == ["create", "create"]
        assert note(site, gone["Name"], "calls").split() == ["create", "delete"]
        assert stat.S_IMODE(folder.stat().st_mode) == 0o751


def test_registered_path_is_resolved_and_keeps_its_files(site):
    data = site.directory / "allowed/data"
    data.mkdir()
    (data / "file").touch()
    (site.directory / "allowed/alias").symlink_to(data)
    volume = register(site, site.directory / "allowed/alias")
    assert volume["HostPath"] == str(data)
    for overlapping in data, data.parent, data / "file":
        with pytest.raises(ApiError, match="another volume"):
            register(site, overlapping)
    delete(site, volume)
    assert (data / "file").exists()


def test_register_refuses_what_leads_outside_the_allowed_paths(site):
    (site.directory / "allowed/out").symlink_to(site.directory / "notes")
    for path in "allowed-not", "allowed/../notes", "allowed/out", "allowed/absent":
        with pytest.raises(ApiError, match="allowed_volume_paths|must be .*(absolute|clean)"):
            register(site, f"{site.directory}/{path}")


def test_ext4_example_enforces_its_size_and_keeps_data_when_grown_or_restored(site):
    if os.geteuid() or subprocess.run(["losetup", "--find"], capture_output=True).returncode:
        pytest.skip("needs root and loop devices")
    volume = create(site, plugin="ext4-loop", RequestedCapacityMaxBytes=8 * MIB)
    path = Path(volume["HostPath"])
    (path / "kept").write_text("data")
    with pytest.raises(OSError) as failure:
        (path / "big").write_bytes(bytes(9 * MIB))
    assert failure.value.errno == errno.ENOSPC

    grown = create(site, volume["Name"], "ext4-loop", ID=volume["ID"],
                   RequestedCapacityMaxBytes=32 * MIB)
    assert grown["CapacityBytes"] == 32 * MIB
    (path / "big").write_bytes(bytes(9 * MIB))

    subprocess.run(["umount", path], check=True)
    site.node.restart()
    wait_until(path.is_mount, "the volume to be mounted again")
    assert (path / "kept").read_text() == "data"
    site.wait_for_node(site.node)
    delete(site, volume)
    assert not list(path.parent.glob(f"{volume['ID']}*"))
