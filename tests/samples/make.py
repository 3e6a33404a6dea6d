#!/usr/bin/python3
"""Makes a sample of everything that this build stores: make.py tests/samples/NAME

Needs root. It runs in namespaces of its own, so that no path, name or address of the machine gets
into the sample. See docs/formats.md.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from base64 import b64decode
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import ORCH, ROOT, Cli, Cluster, Etcd, group, job, task, wait_until  # noqa: E402
from harness.csi import Storage, user  # noqa: E402
from harness.execs import script  # noqa: E402
from harness.oidc import Signer  # noqa: E402
from harness.processes import working_in  # noqa: E402
from harness.rollouts import NO_RESTARTS, QUICK, deployment_of  # noqa: E402
from harness.s3 import S3  # noqa: E402
from harness.samples import KEEP_ALL, hosting_raw_exec  # noqa: E402
from harness.sessions import orch_rules  # noqa: E402

SCRATCH = Path("/srv")
UNTIL_TOLD = 'echo started; until [ -e "$NOMAD_ALLOC_DIR/end" ]; do sleep 0.1; done; exit 7'


def isolate():
    if not os.environ.get("ORCH_SAMPLE_ISOLATED"):
        os.environ["ORCH_SAMPLE_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--mount", "--uts", "--net", sys.executable, *sys.argv])
    socket.sethostname("sample")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "sample", SCRATCH], check=True)
    tempfile.tempdir = str(SCRATCH)


def once(spec, name):
    """Names a job, and keeps its node from restarting the task."""
    spec.update(ID=name, Name=name, Update=QUICK)
    spec["TaskGroups"][0].update(RestartPolicy=NO_RESTARTS)
    return spec


def add_access(cluster):
    """Returns the secret of a token that may read namespace "team" only."""
    api = cluster.api
    api.put("/v1/node/pool/spare", {"Name": "spare", "Description": "idle", "Meta": {"a": "b"}})
    api.put("/v1/namespace/team", {"Name": "team", "Description": "équipe", "Meta": {"c": "d"}})
    api.put("/v1/acl/policy/reader", {"Name": "reader", "Description": "reads",
                                      "Rules": 'namespace "team" { policy = "read" }'})
    cluster.create_token("reader", Name="everywhere", Global=True)
    api.put("/v1/acl/role", {"Name": "readers", "Policies": [{"Name": "reader"}]})
    api.put("/v1/acl/auth-method", {
        "Name": "sso", "Type": "OIDC", "TokenLocality": "local", "MaxTokenTTL": "8h", "Config": {
            "OIDCDiscoveryURL": "https://id.invalid", "OIDCClientID": "orch",
            "OIDCClientSecret": "sample", "ListClaimMappings": {"groups": "groups"}}})
    api.put("/v1/acl/binding-rule", {"AuthMethod": "sso", "Selector": "team in list.groups",
                                     "BindType": "role", "BindName": "readers"})
    return cluster.create_token(Name="reader", Roles=[{"Name": "readers"}])["SecretID"]


def add_person(cluster):
    """With a request that was granted and has ended, since any other would change with time."""
    api = cluster.api
    api.put("/v1/acl/policy/asker", {"Name": "asker", "Rules": orch_rules(
        "access-request", jobs=["rep*"], namespace="team")})
    with Signer() as signer:
        api.put("/v1/acl/auth-method", signer.method("ci", config={"BoundIssuer": ["ci"]}))
        api.put("/v1/acl/binding-rule",
                {"AuthMethod": "ci", "BindType": "policy", "BindName": "asker"})
        token = signer.log_in(api, "ci", iss="ci", email="ci@example.com", email_verified=True)
    asked = api.with_token(token["SecretID"]).put(
        "/v1/access/requests", {"JobID": "report", "Duration": "1h", "Reason": "sample"},
        namespace="team")
    for step in "approve", "revoke":
        api.put(f"/v1/access/request/{asked['ID']}/{step}", {"Comment": step})


def add_csi_user(cluster):
    storage = Storage(cluster)
    storage.id = "disks"
    plugin = once(storage.job(cluster.node), "plugin")
    (SCRATCH / "harness").symlink_to(ROOT / "tests/harness")
    config = plugin["TaskGroups"][0]["Tasks"][0]["Config"]
    config["command"], config["args"][0] = "python3", f"{SCRATCH}/harness/csi_plugin.py"
    cluster.submit(plugin)
    storage.wait_until_healthy(1, 1)
    volume = storage.create(ID="data", Parameters={"tier": "fast"})
    snapshot = {"SourceVolumeID": volume["ID"], "PluginID": storage.id, "Name": "nightly"}
    cluster.api.put("/v1/volumes/snapshot", {"Snapshots": [snapshot]})
    cluster.run_job(once(user(volume, UNTIL_TOLD), "database"))


def run_batch(cluster, name):
    """Returns the ID of its allocation."""
    batch = job(task(command=("true",)), name=name, Type="batch")
    cluster.submit(batch)
    return cluster.wait_for_allocs(batch, status="complete")[0]["ID"]


def add_destroyed(cluster):
    """Returns the ID of an allocation that only the node's log still holds."""
    alloc_id = run_batch(cluster, "destroyed")
    cluster.orch.output("system", "gc")
    wait_until(lambda: not markers(cluster, "destroy-alloc"), "the order to be confirmed")
    return alloc_id


def markers(cluster, kinds):
    stored = json.dumps(cluster.api.get("/v1/operator/snapshot"))
    return sorted({*re.findall(rf"(?:{kinds})/[\w/-]+", stored)})


def add_work(cluster):
    """Returns the allocation of the service "web"."""
    volume = {"Name": "cache", "PluginID": "mkdir", "RequestedCapabilities": [
        {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]}
    cluster.api.put("/v1/volume/host/create", {"Volume": volume})
    add_csi_user(cluster)
    command = ("sh", "-c", UNTIL_TOLD)
    cluster.run_job(once(job(task(command=command, Driver="orch_raw_exec")), "hosted"))
    report = job(task(command=("echo", "done")), name="report", Type="batch", Namespace="team")
    # A group that waits for a node keeps the job from being collected.
    nowhere = [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "absent"}]
    cluster.submit({**report, "TaskGroups": [
        *report["TaskGroups"], {**group(Constraints=nowhere), "Name": "waiting"}]})
    cluster.wait_for_allocs(report, status="complete")
    cluster.submit(job(name="unplaced", NodePool="spare"))
    cluster.submit(job(
        task(Artifacts=[{"GetterSource": "https://files.invalid/report.tgz"}]),
        task("first", Lifecycle={"Hook": "prestart"}),
        name="rare", Type="batch", Periodic={"Spec": "0 0 1 1 * 2099"}))
    greeting = {"EmbeddedTmpl": 'JOB={{ env "NOMAD_JOB_ID" }}', "DestPath": "local/env",
                "Envvars": True}
    web = job(Meta={"owner": "ops"}, TaskGroups=[group(
        task(command=command, Env={"GREETING": "héllo"}, Templates=[greeting]),
        Networks=[{"DynamicPorts": [{"Label": "http"}]}])])
    alloc = cluster.run_job(once(web, "web"))
    deployment_of(cluster, web, 0, "successful")
    return alloc


def add_session(cluster, alloc):
    text = "stty -echo; echo 'ready €'; read -r x; stty size; exit 3"
    with cluster.orch.terminal(*script(alloc, text, ["-reason", "sample"]), size=(30, 100)) as tty:
        tty.expect("ready")
        [session] = wait_until(lambda: cluster.api.get("/v1/sessions"), "the session")
        tty.resize(40, 120)
        wait_until(lambda: "120x40" in cluster.orch.output("session", "export", session["ID"]),
                   "the resize")
        with cluster.orch.terminal("session", "attach", "-write", session["ID"]) as guest:
            guest.expect("ready")
            guest.type("typed by a guest")
        tty.expect("left")
        tty.type("\n")
        assert tty.wait() == 3
    wait_until(lambda: cluster.api.get("/v1/sessions", state="ended"), "the session's end")
    return session["ID"]


def read_everything(api):
    """Each object, by the route that shows it."""
    details = {
        "/v1/namespaces": "/v1/namespace/{Name}",
        "/v1/node/pools": "/v1/node/pool/{Name}",
        "/v1/acl/policies": "/v1/acl/policy/{Name}",
        "/v1/acl/roles": "/v1/acl/role/{ID}",
        "/v1/acl/auth-methods": "/v1/acl/auth-method/{Name}",
        "/v1/acl/binding-rules": "/v1/acl/binding-rule/{ID}",
        "/v1/acl/tokens": "/v1/acl/token/{AccessorID}",
        "/v1/access/requests?namespace=*": "/v1/access/request/{ID}",
        "/v1/nodes": "/v1/node/{ID}",
        "/v1/jobs?namespace=*": "/v1/job/{ID}?namespace={Namespace}",
        "/v1/allocations?namespace=*": "/v1/allocation/{ID}",
        "/v1/volumes?type=host": "/v1/volume/host/{ID}",
        "/v1/volumes?type=csi": "/v1/volume/csi/{ID}",
        "/v1/sessions": "/v1/session/{ID}",
    }
    routes = [detail.format(**each) for route, detail in details.items() for each in api.get(route)]
    return {route: api.get(route) for route in [
        *routes, "/v1/job/unplaced/evaluations", "/v1/job/web/deployment"]}


def end_tasks_unseen(cluster):
    """So that their supervisors leave the exit statuses on disk."""
    for folder in cluster.node.data_dir.glob("alloc/*/alloc"):
        (folder / "end").touch()
    for process in working_in(cluster.directory):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.cmdline()[1:2] == [f"{SCRATCH}/harness/csi_plugin.py"]:
                process.kill()
    wait_until(lambda: len([*cluster.node.data_dir.glob("client/allocs/*/*/exit")]) == 3, "exits")


def dump_etcd(cluster, snapshot):
    """Keys and values in the order of their creation."""
    with Etcd() as etcd:
        settings = cluster.directory / "etcd.hcl"
        settings.write_text(etcd.settings())
        Cli(ORCH).output("operator", "snapshot", "restore", "-config", settings,
                         "-data-dir", cluster.directory / "unused", snapshot)
        reply = etcd.members[0].ctl("get", "--prefix", "", "--sort-by=CREATE", "-w", "json")
    return {b64decode(each["key"]).decode(): b64decode(each["value"]).decode()
            for each in json.loads(reply.stdout)["kvs"]}


def copy_files(source, target):
    """Leaves out sockets, mounts, and what only runc reads."""
    for folder, folders, names in os.walk(source):
        folders[:] = [name for name in folders if not os.path.ismount(Path(folder, name))
                      and name not in ("rootfs", "runc")]
        for path in (Path(folder, name) for name in names if name != "config.json"):
            if path.is_file() and path.stat().st_size:
                copy = target / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def add_archive(cluster, s3, sample):
    """The objects of an archive, and the audit lines that an outage then kept from it."""
    server, archive = cluster.server, s3.archive()
    server.settings.append(archive.settings())
    cluster.start_server(server)
    wait_until(lambda: any(key.endswith("ended.json") for key in archive.keys()), "the copy")
    server.stop()
    for key in archive.keys():
        path = sample / "archive" / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(archive.get(key))
    with s3.down():
        cluster.start_server(server)
        cluster.api.put("/v1/namespace/late", {"Name": "late"})
        server.stop()


def make(cluster, s3, sample):
    cluster.add_server(KEEP_ALL, env=s3.env)
    cluster.bootstrap()
    cluster.add_node(hosting_raw_exec(cluster))
    reader_token = add_access(cluster)
    add_person(cluster)
    destroyed = add_destroyed(cluster)
    session = add_session(cluster, add_work(cluster))
    doomed = run_batch(cluster, "doomed")
    wait_until(lambda: not [*cluster.node.data_dir.glob(f"client/allocs/{doomed}/*/format.json")],
               "its run to be released")
    cluster.node.stop()
    cluster.orch.output("system", "gc")
    end_tasks_unseen(cluster)
    cluster.orch.output("operator", "snapshot", "save", sample / "snapshot.json")
    expected = {
        "Directory": str(cluster.directory),
        "ManagementToken": cluster.management_token,
        "ReaderToken": reader_token,
        "Destroyed": [destroyed],
        "OrderedDestroyed": [doomed],
        "Markers": markers(cluster, "destroy-alloc|csi-snapshot"),
        "Casts": {session: cluster.orch.output("session", "export", session)},
        "Answers": read_everything(cluster.api),
    }
    cluster.server.stop()
    copy_files(cluster.server.data_dir / "server", sample / "server")
    add_archive(cluster, s3, sample)
    for name in ("recordings", "audit.spool"):
        copy_files(cluster.server.data_dir / name, sample / name)
    copy_files(cluster.node.data_dir / "client", sample / "client")
    etcd = dump_etcd(cluster, sample / "snapshot.json")
    for name, content in ("expected.json", expected), ("etcd.json", etcd):
        (sample / name).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def main():
    if len(sys.argv) != 2 or os.geteuid() != 0:
        sys.exit(__doc__)
    sample = Path(sys.argv[1]).absolute()
    if sample.exists():
        sys.exit(f"{sample} exists, and a sample is never changed: give a new name")
    isolate()
    with S3() as s3, Cluster(acl=True) as cluster:
        made = cluster.directory / "sample"
        made.mkdir()
        make(cluster, s3, made)
        private = re.compile(re.escape(bytes(ROOT)) + b"/|PRIVATE KEY")
        for path in filter(Path.is_file, made.rglob("*")):
            assert not private.search(path.read_bytes()), f"{path} holds something private"
        copy_files(made, sample)


if __name__ == "__main__":
    main()
