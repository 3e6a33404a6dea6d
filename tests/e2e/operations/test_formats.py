"""What past releases stored still opens, and what a newer one stored is refused and left alone."""

import contextlib
import hashlib
import json
import os
import shutil
import sqlite3

import pytest

from harness import ORCH, Cli, Etcd, group, job, wait_until
from harness.csi import Storage
from harness.drivers import EXEC
from harness.samples import KEEP_ALL, all_samples, hosting_raw_exec

SAMPLES = all_samples()
LATEST = SAMPLES[-1]
NEWER = 200
offline = Cli(ORCH)

each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.folder.name)


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as started:
        yield started


def add_server(new_cluster, sample, settings=""):
    """One that is not started yet."""
    cluster = new_cluster(acl=True)
    cluster.management_token = sample.expected["ManagementToken"]
    cluster.add_server(KEEP_ALL, start=False).settings.append(settings)
    return cluster


def configs(agent):
    paths = [agent.directory / f"given-{i}.hcl" for i in range(len(agent.settings))]
    for path, text in zip(paths, agent.settings):
        path.write_text(text)
    return [f"-config={path}" for path in paths]


def fill_etcd(etcd, sample, prefix):
    for key, value in json.loads((sample.folder / "etcd.json").read_text()).items():
        etcd.members[0].ctl("put", key.replace("orch/", prefix, 1), value)


def cut_to(shape, value, left_out):
    """`value` without the fields that `shape` lacks, since a later release may add some."""
    if isinstance(shape, dict) and isinstance(value, dict):
        return {key: cut_to(shape[key], value[key], left_out)
                for key in shape if key in value and key not in left_out}
    if isinstance(shape, list) and isinstance(value, list) and len(shape) == len(value):
        return [cut_to(*pair, left_out) for pair in zip(shape, value)]
    return value


def assert_shows_all(cluster, sample, left_out=()):
    for route, answer in sample.expected["Answers"].items():
        shown = cut_to(answer, cluster.api.get(route), left_out)
        assert shown == cut_to(answer, answer, left_out), route
    reader = cluster.api.with_token(sample.expected["ReaderToken"])
    assert [each["ID"] for each in reader.get("/v1/jobs", namespace="*")] == ["report"]
    for session, cast in sample.expected["Casts"].items():
        assert cluster.orch.output("session", "export", session) == cast
    stored = json.dumps(cluster.api.get("/v1/operator/snapshot"))
    assert all(name in stored for name in sample.expected.get("Markers", []))
    assert "ERROR" not in cluster.server.log()


@each_sample
@pytest.mark.parametrize("source", [
    "sqlite", pytest.param("etcd", marks=pytest.mark.full), "snapshot"])
def test_a_server_shows_all_of_a_sample(request, new_cluster, sample, source):
    if source == "etcd":
        etcd, prefix = request.getfixturevalue("etcd"), f"{sample.folder.name}/"
        fill_etcd(etcd, sample, prefix)
    cluster = add_server(new_cluster, sample, etcd.settings(prefix) if source == "etcd" else "")
    sample.install(cluster.server, "recordings", *["server"] * (source == "sqlite"))
    if source == "snapshot":
        offline.output("operator", "snapshot", "restore", *configs(cluster.server),
                       sample.folder / "snapshot.json")
    cluster.start_server(cluster.server)
    renumbered = ("CreateIndex", "ModifyIndex", "JobModifyIndex", "AllocModifyIndex")
    assert_shows_all(cluster, sample, () if source == "sqlite" else renumbered)


@each_sample
@pytest.mark.root
def test_a_node_takes_up_all_of_a_sample(new_cluster, sample):
    cluster = add_server(new_cluster, sample)
    sample.install(cluster.server, "server")
    cluster.start_server(cluster.server)
    node = cluster.add_agent("node1", hosting_raw_exec(cluster), f"""
        client {{
          enabled = true
          servers = ["{cluster.server.rpc.address}"]
        }}
        plugin "raw_exec" {{
          config {{ enabled = true }}
        }}
    """)
    sample.install(node, "client")
    for path in node.data_dir.glob("client/**/*.json"):
        moved = path.read_text().replace(sample.expected["Directory"], str(cluster.directory))
        path.write_text(moved)
    [host_volume] = sample.answers("/v1/volume/host/")
    volume_data = node.data_dir / "host_volumes" / host_volume["ID"]
    volume_data.mkdir(parents=True)
    volume_data.chmod(0o777)
    cluster.nodes.append(node.start())
    allocs = {each["JobID"]: each for each in sample.answers("/v1/allocation/")}

    def last_events(name):
        route = f"/v1/allocation/{allocs[name]['ID']}"
        wait_until(lambda: cluster.api.get(route)["ClientStatus"] == "failed", f"{name} to fail")
        cluster.api.delete(f"/v1/job/{name}")  # or it would be placed again
        events = cluster.api.get(route)["TaskStates"]["main"]["Events"]
        return " | ".join(each["DisplayMessage"] for each in events)

    assert "Signal: 9" in last_events("plugin")
    assert "Exit Code: 7" in last_events("web")
    assert "Exit Code: 7" in last_events("database")
    # The plugin gets the saved handle, and looks for the task where the sample was made.
    assert f"find the state of task {allocs['hosted']['ID']}/main/" in last_events("hosted")
    [known] = sample.answers("/v1/node/" + allocs["web"]["NodeID"])
    assert [each["ID"] for each in cluster.api.get("/v1/nodes")] == [known["ID"]]

    main = EXEC.task(command=("touch", "/cache/used"),
                     VolumeMounts=[{"Volume": "cache", "Destination": "/cache"}])
    request = {"Name": "cache", "Type": "host", "Source": host_volume["Name"]}
    cluster.submit(job(TaskGroups=[group(main, Volumes={"cache": request})], Type="batch"))
    [csi_volume] = sample.answers("/v1/volume/csi/")
    storage = Storage(cluster)
    storage.id = csi_volume["PluginID"]
    storage.add(node)
    wait_until(lambda: storage.calls("NodeUnpublishVolume", csi_volume), "the mount's release")
    wait_until((volume_data / "used").exists, "a task to use the host volume")
    for alloc_id in sample.expected.get("OrderedDestroyed", []):
        wait_until(lambda: not (node.data_dir / "client/allocs" / alloc_id).exists(), "the order")
    for alloc_id in sample.expected.get("Destroyed", []) + sample.expected.get(
            "OrderedDestroyed", []):
        assert f"{alloc_id} complete\n" in (node.data_dir / "client/destroyed-v1.log").read_text()
    assert "cannot recover" not in node.log()


def hashes(folder):
    return {path.relative_to(folder): path.is_dir() or hashlib.sha256(path.read_bytes()).digest()
            for path in folder.rglob("*")}


def assert_names_newer(text, name):
    assert f"{name}: written by a newer orch in format {NEWER}; this one reads format " in text
    assert "Run the release that wrote it" in text


def assert_refused(agent, name, *command):
    before = hashes(agent.data_dir)
    result = offline.run(*command or ["agent", *configs(agent)])
    assert result.returncode == 1
    assert_names_newer(result.stderr, name)
    assert hashes(agent.data_dir) == before


def make_newer(text):
    return json.dumps({**json.loads(text), "Format": NEWER})


@pytest.mark.parametrize("crashed", [False, True], ids=["stopped", "crashed"])
@pytest.mark.parametrize("change, record", [
    (f"PRAGMA user_version = {NEWER}", ""),
    (f"UPDATE entries SET value = json_set(value, '$.Format', {NEWER}) WHERE key = 'policy/reader'",
     ": stored record policy/reader"),
], ids=["file", "record"])
def test_a_newer_database_is_refused_untouched(new_cluster, tmp_path, change, record, crashed):
    server = add_server(new_cluster, LATEST).server
    written = shutil.copytree(LATEST.folder / "server", tmp_path / "server")
    with contextlib.closing(sqlite3.connect(written / "state.db", isolation_level=None)) as db:
        db.execute("UPDATE entries SET leased = 1 WHERE key LIKE 'marker/%'")  # a start drops these
        db.execute(change)
        if crashed:  # the change is only in the log
            shutil.copytree(written, server.data_dir / "server")
    if not crashed:
        shutil.copytree(written, server.data_dir / "server")
    assert (server.data_dir / "server/state.db-wal").exists() == crashed
    assert_refused(server, f"{server.data_dir}/server/state.db{record}")


def test_a_newer_snapshot_is_refused_untouched(new_cluster):
    server = add_server(new_cluster, LATEST).server
    server.data_dir.mkdir()
    path = server.data_dir / "backup.snap"
    path.write_text(make_newer((LATEST.folder / "snapshot.json").read_text()))
    assert_refused(server, path, "operator", "snapshot", "restore", *configs(server), path)


@pytest.mark.parametrize("key, value", [(".format", NEWER), ("policy/p", make_newer("{}"))],
                         ids=["prefix", "record"])
def test_newer_state_in_etcd_is_refused_untouched(new_cluster, etcd, key, value):
    prefix, member = f"newer-{key[-1]}/", etcd.members[0]
    member.ctl("put", prefix + ".format", json.loads(
        (LATEST.folder / "etcd.json").read_text())["orch/.format"])
    member.ctl("put", prefix + key, value)

    def stored():
        return json.loads(member.ctl("get", "--prefix", prefix, "-w", "json").stdout)["kvs"]

    before = stored()
    server = add_server(new_cluster, LATEST, etcd.settings(prefix)).server
    result = offline.run("agent", *configs(server))
    assert result.returncode == 1
    assert f"written by a newer orch in format {NEWER}; this one reads format " in result.stderr
    assert stored() == before


def test_a_node_with_any_newer_file_is_refused_untouched(new_cluster):
    cluster = new_cluster()
    # To glob(), the name would be a pattern.
    node = cluster.add_agent("node[1]", f"""client {{
        enabled = true
        servers = ["{cluster.add_server(start=False).rpc.address}"]
    }}""")
    LATEST.install(node, "client")
    files = [path for path in node.data_dir.rglob("*")
             if path.is_file() and path.name != "destroyed-v1.log"]  # its name has the version
    covered_by_folder = [path for path in files if path.name in ("exit", "handle")]
    assert all(path.with_name("format.json").exists() for path in covered_by_folder)
    for path in set(files) - set(covered_by_folder):
        text = path.read_text()
        path.write_text(make_newer(text))
        assert_refused(node, path)
        path.write_text(text)


def test_a_newer_recording_is_refused_and_outlasts_retention(new_cluster):
    cluster = add_server(new_cluster, LATEST, "recording { max_size_mb = 1 }")
    server = cluster.server
    LATEST.install(server, "server", "recordings")
    path, *later = sorted(server.data_dir.glob("recordings/*/*.rec*"))
    for each in later:
        each.unlink()
    expired, fresh = (shutil.copytree(path.parent, path.parent.with_suffix(f".{start}"))
                      for start in (1, 2))
    # Longer than any file of today's format, and than the limit of all.
    path.write_bytes(b"orchrec" + bytes([NEWER]) + bytes(4 << 20))
    os.utime(path, (1, 1))
    os.utime(expired / path.name, (2, 2))
    before = hashes(path.parent)
    server.settings.append('recording { retention = "1h" }')
    cluster.start_server(server)

    result = cluster.orch.run("session", "export", path.parent.stem)
    assert result.returncode == 2
    assert_names_newer(result.stderr, f"{path.parent.name}/{path.name}")
    wait_until(lambda: not expired.exists(), "retention to have run")
    server.stop()
    assert_names_newer(server.log(), path)
    assert hashes(path.parent) == before
    assert (fresh / path.name).exists()


@pytest.mark.full
@each_sample
def test_a_samples_recordings_get_indexed(new_cluster, sample):
    cluster = add_server(new_cluster, sample)
    sample.install(cluster.server, "server", "recordings")
    cluster.start_server(cluster.server)
    for session in sample.expected["Casts"]:
        transcript = cluster.orch.output("session", "export", "-format=text", session)
        line = transcript.splitlines()[0].split(" | ")[1]
        wait_until(lambda: (session, "output", line) in [
            (hit["SessionID"], hit["In"], hit["Line"])
            for hit in cluster.api.get("/v1/sessions/search", text=line)["Hits"]], "the line")
