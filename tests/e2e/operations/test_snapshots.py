"""orch operator snapshot save and restore."""

import contextlib
import hashlib
import json
import resource
import shutil
import signal
import subprocess

import pytest

from harness import ORCH, TIMEOUT, Cli, Cluster, job, wait_until
from harness.etcd import Etcd

READ = 'namespace "default" { policy = "read" }'
UNFINISHED = "the store holds an unfinished restore"
offline = Cli(ORCH)


def save(cluster, path):
    cluster.orch.output("operator", "snapshot", "save", path)
    return path


def restore(path, *flags, **options):
    return offline.run("operator", "snapshot", "restore", *flags, path, **options)


def configs(agent):
    paths = [agent.directory / f"restore-{i}.hcl" for i in range(len(agent.settings))]
    for path, text in zip(paths, agent.settings):
        path.write_text(text)
    return [f"-config={path}" for path in paths]


def records(path):
    return json.loads(path.read_text())["State"]["Records"]


def contents(path):
    return [(record["Table"], record["Value"]) for record in records(path)]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A snapshot past the limits of a request and of a write, and its management token."""
    with Cluster(acl=True) as cluster:
        cluster.start(0)
        for _ in range(8):
            cluster.policy(f"# {'x' * 900_000}\n{READ}")
        for _ in range(200):
            cluster.namespace()
        return save(cluster, tmp_path_factory.mktemp("large") / "snap"), cluster.management_token


def test_save_needs_management_and_writes_a_private_file_or_none(cluster, tmp_path):
    path = tmp_path / "snap"
    path.write_text("earlier")
    token = cluster.token(rules='operator { policy = "write" }')
    refused = cluster.orch.run("operator", "snapshot", "save", path, token=token)
    assert refused.returncode == 1 and "Permission denied" in refused.stderr
    assert path.read_text() == "earlier"
    save(cluster, path)
    assert path.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [path]
    assert cluster.management_token not in path.read_text()
    assert not {"lock", "node-link"} & {record["Table"] for record in records(path)}


@pytest.mark.each_nomad
@pytest.mark.full
def test_what_nomads_cli_saves_can_be_restored(cluster, nomad, tmp_path):
    namespace, path = cluster.namespace(), tmp_path / "snap"
    cluster.nomad.output("operator", "snapshot", "save", path)
    assert namespace in path.read_text()
    result = restore(path, "-data-dir", tmp_path / "data")
    assert f"Restored {len(records(path))} records" in result.stdout, result.stderr


def test_bad_files_are_refused_before_the_store_is_touched(large, tmp_path):
    text = large[0].read_text()
    state = {"Region": "global", "Records": [{"Table": "future", "Value": "{}"}]}
    checksum = hashlib.sha256(json.dumps(state, separators=(",", ":")).encode()).hexdigest()
    for content, flags, cause in [
        (text[:1000], [], "cut short"),
        ("{}", [], "not a snapshot"),
        (text.replace("xxx", "xyx", 1), [], "checksum does not match"),
        (text.replace('"Format":1', '"Format":2', 1), [], "newer orch"),
        (json.dumps({"Format": 1, "SHA256": checksum, "State": state}), [], 'table "future"'),
        (text, ["-region=west"], "is of region global"),
    ]:
        result = restore("-", "-data-dir", tmp_path / "data", *flags, input=content)
        assert result.returncode == 1 and cause in result.stderr
        assert not (tmp_path / "data").exists()


@pytest.mark.full
def test_a_restore_cut_short_serves_nothing_and_can_be_repeated(large, new_cluster, tmp_path):
    path, token = large
    cluster = new_cluster(acl=True)
    server = cluster.add_agent("server", "server { enabled = true }")

    def fill_the_disk_early():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    result = restore(path, *configs(server), preexec_fn=fill_the_disk_early)
    assert result.returncode == 1 and "run it again" in result.stderr
    with offline.spawn("agent", *configs(server), stderr=subprocess.STDOUT) as agent:
        assert any(UNFINISHED in line.decode() for line in agent.stdout)
        with pytest.raises(OSError):
            server.api.request("GET", "/v1/jobs", timeout=0.3)
        agent.kill()
        assert b"is the leader" not in agent.communicate(timeout=TIMEOUT)[0]

    assert restore(path, *configs(server)).returncode == 0
    assert "the store is not empty" in restore(path, *configs(server)).stderr
    cluster.servers.append(server.start())
    cluster.management_token = token
    assert "in use by another server" in restore(path, *configs(server)).stderr
    assert contents(save(cluster, tmp_path / "again")) == contents(path)
    assert server.api.request("PUT", "/v1/acl/bootstrap").status == 400


@pytest.mark.parametrize("engine", ["sqlite", "etcd"])
@pytest.mark.full
def test_running_tasks_survive_a_restore(engine, new_cluster, tmp_path):
    with contextlib.ExitStack() as stack:
        settings = stack.enter_context(Etcd()).settings() if engine == "etcd" else ""
        cluster = new_cluster(acl=True).start()
        server = cluster.server
        stack.callback(server.stop)
        service = job()
        cluster.run_job(service)
        cluster.api.delete(f"/v1/job/{service['ID']}", purge="true")
        cluster.wait_for_allocs(service, status="complete")
        alloc = cluster.run_job(service)
        for _ in range(6):
            cluster.policy(f"# {'x' * 900_000}\n{READ}")
        for number in range(150):  # takes the index far past that of the restored store
            cluster.api.put("/v1/namespace/busy", {"Description": str(number)})
        pids = "alloc", "exec", alloc["ID"], "sh", "-c", "echo $PPID"
        supervisor = cluster.orch.output(*pids)

        before = save(cluster, tmp_path / "before")
        server.stop()
        shutil.rmtree(server.data_dir)
        server.settings.append(settings)
        result = restore(before, *configs(server))
        assert result.returncode == 0, result.stderr
        server.start()

        assert (server.data_dir / "server/state.db").exists() == (engine == "sqlite")
        after = save(cluster, tmp_path / "after")
        assert contents(after) == contents(before)
        ages = sorted((old["CreateIndex"], new["CreateIndex"])
                      for old, new in zip(records(before), records(after))
                      if old["Table"] != "namespace")
        assert all((a[0] < b[0]) == (a[1] < b[1]) for a, b in zip(ages, ages[1:]))
        held = json.loads(before.read_text())["State"]["Index"]
        assert cluster.api.request("GET", "/v1/jobs", index=held, wait="5m").index < held

        wait_until(lambda: cluster.orch.run(*pids).returncode == 0, "the node to link again")
        cluster.run_job(job())
        assert cluster.orch.output(*pids) == supervisor
        running = cluster.wait_for_allocs(service)[0]
        assert (running["ID"], running["TaskStates"]) == (alloc["ID"], alloc["TaskStates"])
