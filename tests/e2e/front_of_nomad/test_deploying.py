"""The ways to run a gateway that are shipped: as a user who is not root, and as a Nomad job."""

import contextlib
import json
import pwd
import shutil

import pytest

from harness import ORCH, ROOT, Api, Authority, Cli, Etcd, OrchAgent, docker, wait_until
from harness.drivers import DOCKER
from harness.nomad_front import REGION, Gateway, NomadFront
from harness.ports import Port
from harness.programs import NOMAD_VERSIONS, find_nomad

JOB_FILE = ROOT / "examples/gateway.nomad.hcl"
DATA_DIR = "/var/lib/orch-gateway"
NOBODY = pwd.getpwnam("nobody")


def job_variables(**values):
    values = {"nomad_servers": ["127.0.0.1:1"], "etcd_endpoints": ["https://127.0.0.1:1"], **values}
    return [f"-var=image={DOCKER.image.reference}",
            *(f"-var={name}={json.dumps(value)}" for name, value in values.items())]


def read_job(nomad, **values):
    """The job and its group, for one node."""
    job = nomad.nomad.json("job", "run", "-output", *job_variables(**values), JOB_FILE)["Job"]
    group, = job["TaskGroups"]
    group["Count"] = 1
    return {**job, "Namespace": "default"}, group


def put_files(cluster, **triples):
    """Each keyword has the paths of a CA, a certificate and a key."""
    cluster.api.put("/v1/var/nomad/jobs/orch-gateway", {"Items": {
        f"{name}_{part}": path.read_text() for name, paths in triples.items()
        for part, path in zip(["ca", "cert", "key"], paths)}})


def files_of(authority, role):
    return authority.ca_file, *authority.issue(role, REGION)


def test_nomad_accepts_the_job_file(front):
    result = front.nomad.nomad.run("job", "validate", *job_variables(), JOB_FILE)
    assert result.returncode == 0 and "validation successful" in result.stdout, result


@pytest.mark.root
def test_a_gateway_needs_no_privilege(front, alloc):
    with Gateway(front.nomad, region=REGION) as cluster:
        program = shutil.copy(ORCH, cluster.directory)
        cluster.kind = type("Copied", (OrchAgent,), {"program": staticmethod(lambda: program)})
        settings = front.link_settings()
        for path in files_of(front.nomad.authority, "client"):
            shutil.chown(copy := shutil.copy(path, cluster.directory), NOBODY.pw_uid)
            settings = settings.replace(str(path), copy)
        server = cluster.add_server(settings, start=False, launch={
            "user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []})
        server.data_dir.mkdir(0o700)
        shutil.chown(server.data_dir, NOBODY.pw_uid)
        cluster.start_server(server)

        assert cluster.api.get("/v1/vars") is not None
        with cluster.orch.terminal("alloc", "exec", alloc["ID"], "echo", "seen") as terminal:
            assert terminal.wait() == 0
        session, = wait_until(lambda: cluster.api.get("/v1/sessions"), "the session")
        assert "seen" in cluster.orch.output("session", "export", session["ID"])
        assert {path.stat().st_uid for path in server.data_dir.rglob("*")} == {NOBODY.pw_uid}


@pytest.mark.full
def test_the_jobs_settings_make_a_working_gateway(front, alloc, tmp_path):
    """With raw_exec in place of the image, since the harness's Docker cannot reach Nomad."""
    nomad, authority = front.nomad, Authority(tmp_path / "tls")
    with Etcd(tls=True) as etcd, contextlib.closing(Port()) as http, \
            contextlib.closing(Port()) as rpc:
        put_files(nomad, gateway=files_of(authority, "server"), etcd=etcd.tls_files.values(),
                  nomad=files_of(nomad.authority, "client"))
        job, group = read_job(nomad, nomad_servers=[nomad.server.rpc.address],
                              nomad_http_servers=[nomad.server.http.address],
                              etcd_endpoints=etcd.endpoints)
        for port, own in zip(group["Networks"][0]["ReservedPorts"], [http, rpc]):
            port["Value"] = own.number
        task, = group["Tasks"]
        group["Volumes"] = None
        task.update(Driver="raw_exec", User="", VolumeMounts=None,
                    Config={"command": str(ORCH), "args": task["Config"]["args"]})
        for template in task["Templates"]:
            template.update(Uid=None, Gid=None, EmbeddedTmpl=template["EmbeddedTmpl"].replace(
                DATA_DIR, str(tmp_path / "data")))
        own = nomad.run_job(job)

        def output(*flags):
            return nomad.nomad.output("alloc", "logs", *flags, own["ID"])

        wait_until(lambda: OrchAgent.READY in output("-stderr"), "the gateway")
        api = Api(http.number, authority.ca_file).with_token(nomad.management_token)
        wait_until(lambda: api.request("GET", "/v1/vars").status == 200, "a passed request")
        assert Cli(ORCH, api).output("alloc", "exec", alloc["ID"], "echo", "hi") == "hi\n"
        wait_until(lambda: '"Event":"start"' in output(), "the audit line on stdout")
        nomad.stop_job(job)


@pytest.mark.full
@pytest.mark.skipif(not docker.is_available() or not find_nomad(NOMAD_VERSIONS[-1]),
                    reason="needs root, Docker and Nomad")
def test_the_jobs_container_can_read_its_secrets_and_write_its_volume():
    with NomadFront(NOMAD_VERSIONS[-1], [DOCKER]) as front:
        nomad, volume = front.nomad, front.nomad.directory / "volume"
        volume.mkdir(0o700)
        shutil.chown(volume, 4646)
        nomad.node.settings.append(
            f'client {{\n host_volume "orch-gateway" {{ path = "{volume}" }}\n}}')
        nomad.restart_node()
        files = files_of(nomad.authority, "client")
        put_files(nomad, gateway=files, nomad=files, etcd=files)
        job, group = read_job(nomad)
        group["Services"] = None  # its check would dial a port that is not the test's
        group["Tasks"][0]["Config"]["args"] = ["sh", "-c", f"""
            cat /secrets/*.pem /secrets/nomad_token /local/gateway.hcl >/dev/null &&
                touch {DATA_DIR}/done && exec sleep 3600"""]
        nomad.run_job(job)
        wait_until((volume / "done").exists, "the container's file")
