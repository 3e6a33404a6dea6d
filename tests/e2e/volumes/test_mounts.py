"""A group's volumes: who may ask for them, where the job goes, and what its tasks see."""

import json

import pytest

from harness import Cluster, job, task, wait_until
from harness.execs import script
from harness.jobs import unique

pytestmark = pytest.mark.root

SINGLE_WRITER = "single-node-single-writer"


def static_volumes(cluster, *names, read_only=False):
    for name in names:
        (cluster.directory / name).mkdir()
        (cluster.directory / name).chmod(0o777)
    return "".join(f"""client {{
        host_volume "{name}" {{
          path      = "{cluster.directory / name}"
          read_only = {json.dumps(read_only)}
        }}
    }}\n""" for name in names)


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster(acl=True) as cluster:
        cluster.start(nodes=0).add_node(static_volumes(cluster, "data", "logs"), wait=False)
        cluster.node.settings.append(static_volumes(cluster, "frozen", read_only=True))
        cluster.node.restart()
        cluster.wait_for_node(cluster.node)
        yield cluster


def volume(source, **fields):
    return {"Type": "host", "Source": source, **fields}


def mount(alias, destination, **fields):
    return {"Volume": alias, "Destination": destination, **fields}


def mounting(volumes, *mounts, count=1, namespace="default", **fields):
    main = task(**{"Driver": "exec", "RestartPolicy": {"Attempts": 0, "Mode": "fail"}, **fields},
                VolumeMounts=list(mounts))
    submitted = job(main, Namespace=namespace)
    submitted["TaskGroups"][0].update(Volumes=volumes, Count=count)
    return submitted


def shell(cluster, alloc, text):
    return cluster.orch.run(*script(alloc, text)).stdout


def mounts_in(cluster, alloc, prefix):
    rows = map(str.split, shell(cluster, alloc, "cat /proc/self/mounts").splitlines())
    return [(row[1], *row[3].split(",")[:3]) for row in rows if row[1].startswith(prefix)]


def failure_of(cluster, submitted):
    alloc, = cluster.wait_for_allocs(submitted, status="failed")
    return "\n".join(each["DisplayMessage"] for each in alloc["TaskStates"]["main"]["Events"])


def wait_for_reason(cluster, submitted, reason):
    path = f"/v1/job/{submitted['ID']}/evaluations"
    wait_until(lambda: reason in str(cluster.api.get(path, namespace=submitted["Namespace"])),
               f"the reason: {reason}")


def replace(cluster, submitted, old):
    cluster.submit({**submitted, "Meta": {"change": unique("to")}})
    cluster.wait_for_allocs(submitted, status="complete")
    new, = cluster.wait_for_allocs(submitted)
    assert new["ID"] != old["ID"]
    return new


def create(cluster, name, access="single-node-writer"):
    spec = {"Name": name, "PluginID": "mkdir", "Parameters": {"mode": "0777"},
            "RequestedCapabilities": [{"AccessMode": access, "AttachmentMode": "file-system"}]}
    return cluster.api.put("/v1/volume/host/create", {"Volume": spec})["Volume"]


def test_data_written_in_one_allocation_is_read_in_its_replacement(cluster):
    submitted = mounting({"v": volume("data")}, mount("v", "/srv/data"))
    first = cluster.run_job(submitted)
    shell(cluster, first, "echo kept >/srv/data/note")
    assert shell(cluster, replace(cluster, submitted, first), "cat /srv/data/note") == "kept\n"


def test_a_mount_is_read_only_if_the_volume_the_request_or_the_mount_says_so(cluster):
    volumes = {"a": volume("frozen"), "b": volume("data", ReadOnly=True), "c": volume("data")}
    alloc = cluster.run_job(mounting(volumes, mount("a", "/a"), mount("b", "/b"),
                                     mount("c", "/c", ReadOnly=True), mount("c", "/d")))
    complaints = shell(cluster, alloc, "touch /a/x /b/x /c/x /d/x 2>&1; ls /d/x")
    assert complaints.count("Read-only file system") == 3 and complaints.endswith("\n/d/x\n")


def test_mounts_are_interpolated_and_made_once_with_parents_first(cluster):
    alloc = cluster.run_job(mounting(
        {"v": volume("data"), "w": volume("logs")}, mount("w", "/m/main/logs"),
        mount("${ALIAS}", "/m/${NOMAD_TASK_NAME}", PropagationMode="${MODE}"),
        mount("v", "m//main/", PropagationMode="host-to-task"),
        Env={"ALIAS": "v", "MODE": "host-to-task"}))
    assert mounts_in(cluster, alloc, "/m/") == [
        ("/m/main", "rw", "nosuid", "nodev"), ("/m/main/logs", "rw", "nosuid", "nodev")]


@pytest.mark.full
def test_a_tasks_own_folders_are_mounted_with_their_flags(cluster):
    alloc = cluster.run_job(mounting({}))
    rows = map(str.split, shell(cluster, alloc, "cat /proc/self/mounts").splitlines())
    flags = {row[1]: set(row[3].split(",")) & {"ro", "nosuid", "nodev", "noexec"} for row in rows}
    safe = {"nosuid", "nodev"}
    assert [flags[path] for path in ("/alloc", "/alloc/logs", "/local", "/secrets")] == [
        safe, safe | {"ro"}, safe, safe | {"noexec"}]


def test_a_link_in_a_destination_is_not_followed(cluster, tmp_path):
    (cluster.directory / "data/link").symlink_to(tmp_path)
    submitted = mounting({"v": volume("data")}, mount("v", "/v"), mount("v", "/v/link/new"))
    cluster.submit(submitted)
    assert '"link" is a symbolic link' in failure_of(cluster, submitted)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["/tmp", "/opt"])
def test_a_template_in_a_volume_is_refused_and_leaves_nothing_there(cluster, folder):
    submitted = mounting({"v": volume("data")}, mount("v", folder),
                         Templates=[{"EmbeddedTmpl": "x", "DestPath": f"{folder}/app.conf"}])
    cluster.submit(submitted)
    assert f"a volume is mounted at {folder}" in failure_of(cluster, submitted)
    assert not (cluster.directory / "data/app.conf").exists()


@pytest.mark.parametrize("mounts, fields, message", [
    ([mount("v", "/v")], {"Driver": "raw_exec"}, 'driver "raw_exec" cannot mount volumes'),
    ([mount("v", "/dev")], {}, "take no volumes"),
    ([mount("v", "/v/${UP}")], {"Env": {"UP": "../.."}}, 'must not hold ".."'),
    ([mount("${NOMAD_TASK_NAME}", "/v")], {}, 'the group has no volume "main"'),
    ([mount("v", "/v"), mount("v", "/v", ReadOnly=True)], {}, "two mounts that differ"),
])
def test_a_mount_that_cannot_be_made_fails_the_task(cluster, mounts, fields, message):
    submitted = mounting({"v": volume("data")}, *mounts, **fields)
    cluster.submit(submitted)
    assert message in failure_of(cluster, submitted)


@pytest.mark.parametrize("wanted, alias, message", [
    (volume("data", Type="csi"), "v", "attachment_mode must be"),
    (volume("*"), "v", "source"),
    (volume("data", AccessMode="single-node-reader-only"), "v", "needs read_only"),
    (volume("data"), "w", 'the group has no volume "w"'),
])
def test_a_bad_request_is_refused(cluster, wanted, alias, message):
    submitted = mounting({"v": wanted}, mount(alias, "/v"))
    reply = cluster.api.request("PUT", "/v1/jobs", {"Job": submitted})
    assert reply.status == 400 and message in reply.text


def test_a_job_file_mounts_a_volume(cluster, cli, tmp_path):
    name = unique("job")
    (tmp_path / "job.hcl").write_text(f'job "{name}" ' + """{
      group "group" {
        volume "v" {
          type      = "host"
          source    = "data"
          read_only = true
        }
        task "main" {
          driver = "exec"
          config {
            command = "sleep"
            args    = ["3600"]
          }
          volume_mount {
            volume      = "v"
            destination = "/local/v"
          }
        }
      }
    }""")
    cluster.jobs.append(job(name=name))
    cli.output("job", "run", "-detach", str(tmp_path / "job.hcl"))
    alloc, = cluster.wait_for_allocs(job(name=name))
    assert mounts_in(cluster, alloc, "/local/") == [("/local/v", "ro", "nosuid", "nodev")]


READ, WRITE, DENY = (f'policy = "{each}"' for each in ("read", "write", "deny"))


@pytest.mark.parametrize("rules, wanted, propagation, status", [
    ({}, volume("data", ReadOnly=True), "", 403),
    ({"da*": READ}, volume("data", ReadOnly=True), "", 200),
    ({"da*": READ}, volume("data"), "", 403),
    ({"da*": READ}, volume("data", ReadOnly=True), "bidirectional", 403),
    ({"da*": READ}, volume("data", ReadOnly=True), "${MODE}", 403),
    ({"*": WRITE, "data": DENY}, volume("logs"), "", 200),
    ({"*": WRITE, "data": DENY}, volume("data", ReadOnly=True), "", 403),
    ({"data": 'capabilities = ["mount-readwrite"]'}, volume("data", ReadOnly=True), "", 200),
    ({"data*": WRITE}, volume("data", PerAlloc=True), "", 200),
    ({"data*": WRITE, "data*1*": DENY}, volume("data", PerAlloc=True), "", 403),
])
def test_submitting_needs_the_host_volume_rule(cluster, rules, wanted, propagation, status):
    text = "".join(f'host_volume "{label}" {{ {body} }}\n' for label, body in rules.items())
    api = cluster.api.with_token(cluster.token("submit-job", rules=text))
    submitted = mounting({"v": wanted}, mount("v", "/v", PropagationMode=propagation), count=2)
    assert api.request("PUT", "/v1/jobs", {"Job": {**submitted, "Stop": True}}).status == status


def test_a_namespace_keeps_jobs_from_the_pools_it_forbids(cluster):
    name = unique("namespace")
    cluster.api.put(f"/v1/namespace/{name}",
                    {"Name": name, "NodePoolConfiguration": {"Denied": ["default"]}})
    reply = cluster.api.request("PUT", "/v1/jobs", {"Job": job(Namespace=name)})
    assert 'does not allow node pool "default"' in reply.text
    anywhere = job(Namespace=name, NodePool="all")
    cluster.submit(anywhere)
    wait_for_reason(cluster, anywhere, "the namespace does not allow node pool default")


def test_recovery_mounts_nothing_twice_and_names_all_missing_volumes(new_cluster):
    cluster = new_cluster().start(nodes=0)
    node = cluster.add_node(static_volumes(cluster, "one", "two"))
    submitted = mounting({"a": volume("one"), "b": volume("two")}, mount("a", "/vol"))
    alloc = cluster.run_job(submitted)
    node.restart()
    wait_until(lambda: cluster.orch.run(*script(alloc, "true")).returncode == 0, "exec")
    assert len(mounts_in(cluster, alloc, "/vol")) == 1
    node.settings.pop()
    node.restart()
    assert "missing host volumes: one, two" in failure_of(cluster, submitted)


def test_a_dynamic_volume_with_one_writer_passes_from_each_to_the_next(cluster):
    name = unique("volume")
    first, second = (mounting({"v": volume(name, AccessMode=SINGLE_WRITER)}, mount("v", "/v"))
                     for _ in range(2))
    cluster.submit(first)
    wait_for_reason(cluster, first, f"missing host volume {name}")
    created = create(cluster, name, SINGLE_WRITER)
    alloc, = cluster.wait_for_allocs(first)
    shell(cluster, alloc, "echo kept >/v/note")
    alloc = replace(cluster, first, alloc)
    assert alloc["ID"][:8] in cluster.api.request("DELETE", f"/v1/volume/host/{created['ID']}").text
    cluster.submit(second)
    wait_for_reason(cluster, second, "admits one writer")
    cluster.run_job(mounting({"v": volume(name, ReadOnly=True)}))
    cluster.stop_job(first)
    assert shell(cluster, cluster.wait_for_allocs(second)[0], "cat /v/note") == "kept\n"


def test_a_dynamic_volume_serves_only_its_namespace_and_capabilities(cluster):
    name = unique("volume")
    create(cluster, name)
    unequal = mounting({"v": volume(name, AccessMode=SINGLE_WRITER)})
    cluster.submit(unequal)
    wait_for_reason(cluster, unequal, f"lacks the capability {SINGLE_WRITER}")
    foreign = mounting({"v": volume(name)}, namespace=cluster.namespace())
    cluster.submit(foreign)
    wait_for_reason(cluster, foreign, f"missing host volume {name}")


def test_per_alloc_gives_each_index_its_own_dynamic_volume(cluster):
    name = unique("volume")
    submitted = mounting({"v": volume(name, PerAlloc=True)}, mount("v", "/v"), count=2)
    create(cluster, f"{name}[1]")
    cluster.submit(submitted)
    assert cluster.wait_for_allocs(submitted)[0]["Name"].endswith("[1]")
    wait_for_reason(cluster, submitted, f"missing host volume {name}[0]")
    create(cluster, f"{name}[0]")
    for alloc in cluster.wait_for_allocs(submitted, count=2):
        assert shell(cluster, alloc, "touch /v/$NOMAD_ALLOC_ID; ls /v") == alloc["ID"] + "\n"


def test_a_dynamic_volume_stays_mounted_when_the_agent_restarts(cluster):
    name = unique("volume")
    create(cluster, name)
    alloc = cluster.run_job(mounting({"v": volume(name)}, mount("v", "/vol")))
    cluster.node.restart()
    wait_until(lambda: cluster.orch.run(*script(alloc, "true")).returncode == 0, "exec")
    assert len(mounts_in(cluster, alloc, "/vol")) == 1
