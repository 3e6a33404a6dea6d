"""The routes for dynamic host volumes, and what servers make of races and crashes."""

import concurrent.futures
import uuid
from pathlib import Path

import pytest

from harness import ApiError, Cluster, group, job, unique, wait_until

# Files in its own folder steer it: NAME.hold stalls a create, NAME.no-OPERATION fails one.
PLUGIN = """#!/bin/sh
PATH=/usr/bin:/bin
[ "$1" = fingerprint ] && exec echo '{"version": "1.0"}'
flag="$DHV_PLUGIN_DIR/$DHV_VOLUME_NAME"
path="$DHV_VOLUMES_DIR/$DHV_VOLUME_ID"
[ "$1" = create ] && mkdir -p "$path"
for _ in $(seq 600); do [ -e "$flag.hold" ] || break; touch "$flag.held"; sleep 0.05; done
[ -e "$flag.no-$1" ] && echo '{"error": "no luck with '$1'"}' && exit 1
[ "$1" = delete ] && exec rm -rf "$path"
echo '{"path": "'$path'", "bytes": '$DHV_CAPACITY_MIN_BYTES'}'
"""
STUB = {"ID", "Name", "Namespace", "PluginID", "NodeID", "NodePool", "CapacityBytes", "State",
        "CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime"}
NO_NODE = ("no node meets constraints: {} nodes had existing volume, {} nodes filtered by node "
           "pool governance, {} nodes were infeasible")


def add_node(cluster, **options):
    for name in ("plugins", "allowed"):
        (cluster.directory / name).mkdir()
    plugin = cluster.directory / "plugins" / "steered"
    plugin.write_text(PLUGIN)
    plugin.chmod(0o755)
    cluster.add_node(f"""client {{
        host_volume_plugin_dir = "{plugin.parent}"
        allowed_volume_paths   = ["{cluster.directory}/allowed"]
    }}""", **options)
    return cluster


@pytest.fixture(scope="module")
def site():
    with Cluster(acl=True) as cluster:
        yield add_node(cluster.start(nodes=0))


def start_pair(cluster, etcd):
    for _ in range(2):
        cluster.add_server(etcd.settings(f"/{cluster.directory.name}/"))
    return add_node(cluster)


def flag(cluster, name, what):
    return cluster.directory / "plugins" / f"{name}.{what}"


def folders(cluster):
    return {path.name for path in (cluster.node.data_dir / "host_volumes").glob("*")}


def put(api, verb, **fields):
    return api.put(f"/v1/volume/host/{verb}", {"Volume": fields})["Volume"]


def create(api, **fields):
    return put(api, "create", **{"Name": unique("volume"), "PluginID": "steered", **fields})


def route(volume):
    return f"/v1/volume/host/{volume['ID']}"


def listed(api, **query):
    return [stub["ID"] for stub in api.get("/v1/volumes", type="host", **query)]


def refusal(function, *args, **fields):
    with pytest.raises(ApiError) as caught:
        function(*args, **fields)
    return caught.value


def test_volume_is_created_shown_and_deleted(site):
    api, name, node = site.api, unique("volume"), site.wait_for_node(site.node)["ID"]
    reply = api.put("/v1/volume/host/create", {"Volume": {
        "Name": name, "PluginID": "mkdir", "HostPath": "/not/the/users/to/say"}})
    volume = api.get(route(reply["Volume"]), index=reply["Index"])
    assert reply["Warnings"] == ""
    assert set(volume) == STUB | {"HostPath", "Allocations", "RequestedCapabilities",
                                  "RequestedCapacityMinBytes", "RequestedCapacityMaxBytes"}
    assert (volume["State"], volume["NodeID"], volume["NodePool"]) == ("ready", node, "default")
    assert volume["RequestedCapabilities"] == [
        {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]
    assert Path(volume["HostPath"]).name == volume["ID"] in folders(site)
    assert api.get("/v1/volumes", type="host", prefix=name) == [{k: volume[k] for k in STUB}]
    assert api.get(f"/v1/node/{node}")["HostVolumes"][name] == {
        "ID": volume["ID"], "Name": name, "Path": volume["HostPath"], "ReadOnly": False}

    assert api.delete(route(volume))["Index"] > volume["ModifyIndex"]
    assert volume["ID"] not in folders(site)
    assert refusal(api.get, route(volume)).status == 404
    assert refusal(api.delete, route(volume)).status == 404


def test_list_filters_pages_and_blocks(site):
    api = site.api
    namespace = site.namespace()
    empty = api.request("GET", "/v1/volumes", type="host", namespace=namespace)
    assert empty.json() == [] and empty.index > 0
    with concurrent.futures.ThreadPoolExecutor() as pool:
        woken = pool.submit(listed, api, namespace=namespace, index=empty.index)
        first = create(api, Namespace=namespace)
        assert woken.result() == [first["ID"]]
    ids = sorted([first["ID"], create(api, Namespace=namespace)["ID"]])
    for query, expected in [
        ({}, ids), ({"reverse": "true"}, ids[::-1]), ({"per_page": 1}, ids[:1]),
        ({"prefix": first["ID"][:8]}, [first["ID"]]), ({"prefix": first["Name"]}, [first["ID"]]),
        ({"node_id": first["NodeID"]}, ids), ({"node_id": uuid.uuid4()}, []),
        ({"node_pool": "default"}, ids), ({"node_pool": "other"}, []),
        ({"filter": f'Name == "{first["Name"]}"'}, [first["ID"]]),
    ]:
        assert listed(api, namespace=namespace, **query) == expected, query
    assert api.get("/v1/volumes", type="csi", namespace=namespace) == []
    assert "has volumes" in refusal(api.delete, f"/v1/namespace/{namespace}").text


@pytest.mark.parametrize("fields, complaint", [
    ({"Name": ""}, "name is missing"),
    ({"Name": "a/b"}, "must not contain '/'"),
    ({"PluginID": "../steered"}, "must not contain '/'"),
    ({"RequestedCapacityMinBytes": 5}, "capacity_max (0) must be larger than capacity_min (5)"),
    ({"RequestedCapabilities": [{"AccessMode": "any"}]}, "invalid access mode"),
    ({"Constraints": [{"Operand": "distinct_hosts"}]}, "do not apply to volumes"),
    ({"Namespace": "nowhere"}, 'namespace "nowhere" does not exist'),
    ({"NodeID": "nobody"}, 'node "nobody" does not exist'),
    ({"NodePool": "nowhere"}, 'node pool "nowhere" does not exist'),
    ({"ID": str(uuid.UUID(int=1))}, "volume does not exist"),
    ({"PluginID": ""}, NO_NODE.format(0, 0, 1)),
    ({"Constraints": [{"LTarget": "${meta.rack}", "Operand": "is_set"}]}, NO_NODE.format(0, 0, 1)),
])
def test_faulty_create_is_refused(site, fields, complaint):
    error = refusal(create, site.api, **fields)
    assert error.status == 400 and complaint in error.text


def test_named_node_is_held_to_every_rule(site):
    api, closed, pool = site.api, unique("closed"), unique("pool")
    volume = create(api)
    api.put(f"/v1/namespace/{closed}", {"NodePoolConfiguration": {"Denied": ["def*"]}})
    api.put(f"/v1/node/pool/{pool}", {})
    for fields, complaint in [
        ({"Name": volume["Name"], "Namespace": site.namespace()}, NO_NODE.format(1, 0, 0)),
        ({"Namespace": closed}, NO_NODE.format(0, 1, 0)),
        ({"PluginID": "absent"}, NO_NODE.format(0, 0, 1)),
        ({"NodePool": pool}, "is not in pool"),
    ]:
        assert complaint in refusal(create, api, NodeID=volume["NodeID"], **fields).text


def test_update_keeps_what_it_omits_and_changes_nothing_if_it_fails(site):
    api = site.api
    old = create(api, Parameters={"a": "b"}, RequestedCapacityMinBytes=10,
                 RequestedCapacityMaxBytes=30)
    new = put(api, "create", ID=old["ID"], RequestedCapacityMinBytes=20)
    assert new["CapacityBytes"] == 20
    assert all(new[key] == old[key] for key in ("Name", "Parameters", "CreateTime", "HostPath"))
    flag(site, old["Name"], "no-create").touch()
    for fields, complaint in [
        ({"Name": "other"}, "name cannot be updated"),
        ({"RequestedCapacityMinBytes": 1, "RequestedCapacityMaxBytes": 15}, "existing provisioned"),
        ({"Parameters": {"c": "d"}}, "no luck with create"),
    ]:
        assert complaint in refusal(put, api, "create", ID=old["ID"], **fields).text
    after = api.get(route(old))
    assert (after["State"], after["Parameters"]) == ("ready", {"a": "b"})
    assert old["ID"] in folders(site)


def test_register_adopts_an_allowed_path_and_delete_leaves_it(site):
    api, name, node = site.api, unique("volume"), site.wait_for_node(site.node)["ID"]
    path = site.directory / "allowed" / name
    path.mkdir()
    assert "node ID" in refusal(put, api, "register", Name=name, HostPath=str(path)).text
    assert "host path" in refusal(put, api, "register", Name=name, NodeID=node).text
    assert "allowed_volume_paths" in refusal(
        put, api, "register", Name=name, NodeID=node, HostPath=str(site.directory)).text
    volume = put(api, "register", Name=name, NodeID=node, HostPath=str(path), CapacityBytes=7)
    assert (volume["State"], volume["PluginID"], volume["CapacityBytes"]) == ("ready", "", 7)
    assert "only be updated by register" in refusal(put, api, "create", ID=volume["ID"]).text
    api.delete(route(volume))
    assert path.is_dir()


def test_each_route_needs_its_capability_in_the_volumes_namespace(site):
    mine, theirs = site.namespace(), site.namespace()
    hidden = create(site.api, Namespace=theirs)

    def holding(capability):
        return site.api.with_token(site.token(f"host-volume-{capability}", namespace=mine))

    reader, creator, deleter = holding("read"), holding("create"), holding("delete")
    assert refusal(create, reader, Namespace=mine).status == 403
    assert refusal(creator.put, "/v1/volume/host/create",
                   {"Volume": {"Name": "x", "Namespace": theirs}}, namespace=mine).status == 403
    assert refusal(put, creator, "register", Name="x", Namespace=mine).status == 403
    assert "does not exist" in refusal(put, creator, "create", ID=hidden["ID"], Namespace=mine).text
    volume = create(creator, Namespace=mine)
    assert listed(reader, namespace="*") == [volume["ID"]]
    assert reader.get(route(volume), namespace="*")["Name"] == volume["Name"]
    assert refusal(listed, site.api.with_token(""), namespace="*").status == 403
    for namespace, status in [(theirs, 403), (mine, 404), ("*", 404)]:
        assert refusal(reader.get, route(hidden), namespace=namespace).status == status
        assert refusal(deleter.delete, route(hidden), namespace=namespace).status == status
    assert refusal(creator.delete, route(volume), namespace=mine).status == 403
    deleter.delete(route(volume), namespace=mine)


def test_volume_in_use_names_its_users(site):
    api = site.api
    volume = create(api)
    user = job(TaskGroups=[group(Volumes={"data": {"Type": "host", "Source": volume["Name"]}})])
    alloc = site.run_job(user)
    assert [stub["ID"] for stub in api.get(route(volume))["Allocations"]] == [alloc["ID"]]
    assert alloc["ID"] in refusal(api.delete, route(volume), force="true").text
    assert alloc["ID"] in refusal(put, api, "create", ID=volume["ID"]).text
    site.stop_job(user)
    wait_until(lambda: not api.get(route(volume))["Allocations"], "the allocation to finish")
    api.delete(route(volume))


def test_failed_create_is_undone_or_else_stays_on_record(site):
    api, name, before = site.api, unique("volume"), folders(site)
    flag(site, name, "no-create").touch()
    assert "no luck with create" in refusal(create, api, Name=name).text
    assert listed(api, prefix=name) == [] and folders(site) == before

    flag(site, name, "no-delete").touch()
    assert "stays until it is deleted" in refusal(create, api, Name=name).text
    [left] = api.get("/v1/volumes", prefix=name)
    assert left["State"] == "unavailable"
    assert "no luck with delete" in refusal(api.delete, route(left)).text
    api.delete(route(left), force="true")
    assert listed(api, prefix=name) == []


def test_operations_queue_on_one_volume_and_pass_on_others(site):
    api, name = site.api, unique("volume")
    flag(site, name, "hold").touch()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        creation = pool.submit(create, api, Name=name)
        wait_until(flag(site, name, "held").exists, "the plugin")
        [stub] = api.get("/v1/volumes", prefix=name)
        deletion = pool.submit(api.delete, route(stub))
        assert create(api)["State"] == "ready"
        assert stub["State"] == "pending" and not deletion.done()
        flag(site, name, "hold").unlink()
        assert creation.result()["State"] == "ready" and deletion.result()
    assert stub["ID"] not in folders(site)


def test_volume_is_unavailable_while_its_node_is_down(new_cluster):
    cluster = add_node(new_cluster().start(0, 'server { heartbeat_grace = "200ms" }'))
    api = cluster.api
    kept, dropped = create(api), create(api)
    cluster.node.stop()
    wait_until(lambda: api.get(route(kept))["State"] == "unavailable", "unavailable")
    assert "-force" in refusal(api.delete, route(dropped)).text
    assert NO_NODE.format(0, 0, 0) in refusal(create, api).text
    api.delete(route(dropped), force="true")
    flag(cluster, kept["Name"], "hold").touch()
    cluster.node.start()
    wait_until(lambda: api.get(route(kept))["State"] == "ready", "ready")
    assert listed(api) == [kept["ID"]]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        namesake = pool.submit(create, api, Name=dropped["Name"])
        wait_until(lambda: namesake.done() or listed(api, prefix=dropped["Name"]), "its record")
        create(api)  # reaches the node after the namesake, while the node still restores `kept`
        flag(cluster, kept["Name"], "hold").unlink()
        assert namesake.result()["State"] == "ready"


def test_racing_creates_and_deletes_end_consistent(new_cluster, etcd):
    cluster = start_pair(new_cluster(), etcd)
    apis = [server.api for server in cluster.servers]
    created, deleted = [], []

    def race(i):
        api, name = apis[i % 2], f"name{i % 5}"
        try:
            created.append(create(api, Name=name)["ID"])
        except ApiError as error:
            assert NO_NODE.format(1, 0, 0) in error.text
        for volume in listed(api, prefix=name) if i % 3 else []:
            reply = api.request("DELETE", route({"ID": volume}))
            assert reply.status in (200, 404), reply.text
            deleted.extend([volume] * (reply.status == 200))

    with concurrent.futures.ThreadPoolExecutor(25) as pool:
        list(pool.map(race, range(50)))
    assert deleted and len(deleted) == len(set(deleted))
    left = set(created) - set(deleted)
    wait_until(lambda: all(set(listed(api)) == left for api in apis), "both servers to agree")
    assert folders(cluster) == left
    assert len({stub["Name"] for stub in apis[0].get("/v1/volumes")}) == len(left)


def test_creates_are_finished_or_undone_after_their_server_is_killed(new_cluster, etcd):
    cluster = start_pair(new_cluster(), etcd)
    holder, names = cluster.holder(cluster.node), ("good", "bad")
    flag(cluster, "bad", "no-create").touch()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for name in names:
            flag(cluster, name, "hold").touch()
            pool.submit(create, holder.api, Name=name)
            wait_until(flag(cluster, name, "held").exists, "the plugin")
        holder.kill()
    for name in names:
        flag(cluster, name, "hold").unlink()
    wait_until(lambda: [(stub["Name"], stub["State"]) for stub in cluster.api.get("/v1/volumes")]
               == [("good", "ready")], "the other server to finish")
    assert folders(cluster) == set(listed(cluster.api))
