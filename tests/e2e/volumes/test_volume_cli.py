"""orch volume, spec files and -filter."""

import json

import pytest

from harness import ORCH, ROOT, Cli, unique

EXAMPLE = (ROOT / "examples/data.volume.hcl").read_text()


def failure(cli, *args, **options):
    result = cli.run(*args, **options)
    assert result.returncode == 1, result
    return result.stderr


@pytest.fixture
def orch(cluster):
    return cluster.orch


@pytest.mark.parametrize(("command", "line", "message"), [
    ("volume create", 'type = "nfs"', 'type "nfs" are not supported; use host or csi'),
    ("volume create", 'plugin_di = "x"', 'did you mean "plugin_id"'),
    ("volume create", 'name = "b"', "given twice"),
    ("volume create", 'capacity_min = "1,5GB"', "must be a size"),
    ("volume create", 'capacity_max = "9999999PiB"', "must be a size"),
    ("volume create", "capacity_max = 1.5", "must be a size"),
    ("volume register", "capacity = -1", "must be a size"),
    ("volume create", 'constraint { operator = "near" }', "constraint"),
    ("namespace apply", "node_pool_config { allowed = [] }", 'denied = ["*"]'),
    ("namespace apply", 'node_pool_config {\nallowed = ["a"]\ndenied = ["b"]\n}', "not both"),
    ("namespace apply", 'quota = "small"', "not supported"),
])
def test_a_fault_in_a_spec_is_named_by_its_place(orch, command, line, message):
    error = failure(orch, *command.split(), "-", input=f'name = "a"\n  {line}\n')
    assert "stdin:2:3: " in error and message in error


def test_a_filter_is_only_for_lists():
    assert "give it no argument" in failure(Cli(ORCH), "job", "status", "-filter", "x", "web")
    assert "unknown flag -filter" in failure(Cli(ORCH), "job", "stop", "-filter", "x", "web")


def test_a_namespace_file_sets_pool_rules_which_a_change_by_name_keeps(orch):
    name = unique("namespace")
    orch.output("namespace", "apply", "-",
                input=f'name = "{name}"\nnode_pool_config {{ allowed = ["a-*", "b"] }}\n')
    orch.output("namespace", "apply", "-description", "new", name)
    assert "Allowed Node Pools = a-*, b\n" in orch.output("namespace", "status", name)

    stored = orch.json("namespace", "status", "-json", name)
    stored["NodePoolConfiguration"] = {"Denied": ["c"]}
    orch.output("namespace", "apply", "-", input=json.dumps(stored))
    assert "Denied Node Pools = c\n" in orch.output("namespace", "status", name)
    listed = orch.json("namespace", "list", "-json", "-filter", f'Name == "{name}"')
    assert [entry["Description"] for entry in listed] == ["new"]


def test_the_example_is_created_found_updated_and_deleted(orch):
    name = unique("volume")
    volume = orch.json("volume", "create", "-json", "-",
                       input=EXAMPLE.replace('"data"', f'"{name}"'))
    assert volume["State"] == "ready"
    assert volume["RequestedCapacityMinBytes"] == 10 << 20
    assert volume["RequestedCapacityMaxBytes"] == 3 << 29
    assert volume["Constraints"] == [
        {"LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "linux"}]
    for handle in name, volume["ID"], volume["ID"][:7]:
        assert volume["HostPath"] in orch.output("volume", "status", "-type", "host", handle)

    def listed(*flags):
        return [each["ID"] for each in orch.json("volume", "status", "-json", *flags)]

    assert listed("-node", volume["NodeID"][:7], "-filter", f'Name == "{name}"') == [volume["ID"]]
    assert volume["ID"] in listed("-node-pool", "default")
    assert listed("-node-pool", "other") == []

    assert "updated" in orch.output("volume", "create", "-", input=json.dumps(volume))
    assert "no volume matches" in failure(orch, "volume", "delete", name[:-1])
    orch.output("volume", "delete", name)
    assert volume["ID"] not in listed()


def test_a_json_spec_names_its_namespace(cluster, orch):
    namespace, name = cluster.namespace(), unique("volume")
    spec = {"name": name, "namespace": namespace, "plugin_id": "mkdir", "capacity_max": "2 gb",
            "capability": [{"access_mode": "single-node-reader-only"}]}
    assert "is ready" not in orch.output("volume", "create", "-detach", "-", input=json.dumps(spec))
    assert "no volume matches" in failure(orch, "volume", "status", name)
    volume = orch.json("volume", "status", "-json", "-namespace", "*", name)
    assert (volume["Namespace"], volume["RequestedCapacityMaxBytes"]) == (namespace, 2 * 10**9)
    orch.output("volume", "delete", "-namespace", namespace, volume["ID"])


def test_a_path_is_registered_and_outlives_its_volume(new_cluster, tmp_path):
    cluster = new_cluster()
    cluster.add_server()
    cluster.add_node(f'client {{ allowed_volume_paths = ["{tmp_path}"] }}')
    orch, kept = cluster.orch, tmp_path / "kept"
    kept.mkdir()
    node_id = orch.json("node", "status", "-json")[0]["ID"]
    spec = f'name = "old"\nnode_id = "{node_id}"\nhost_path = "{kept}"\ncapacity = "1.5GiB"\n'
    assert "is ready" in orch.output("volume", "register", "-", input=spec)
    assert str(kept) in orch.output("volume", "status", "old")
    orch.output("volume", "delete", "old")
    assert orch.output("volume", "status") == "No volumes\n" and kept.is_dir()
