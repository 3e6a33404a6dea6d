"""A job whose ID has a slash, as Nomad gives one that is dispatched or periodic."""

import socket

import pytest

from harness import Cluster, find_nomad, job, task, unique, wait_until
from harness.drivers import HostView
from harness.execs import read_line
from harness.nomad_front import NomadFront
from harness.programs import NOMAD_VERSIONS

TASK = task(command=("sh", "-c", "echo logged; exec sleep 3600"),
            Actions=[{"Name": "whose", "Command": "printenv", "Args": ["NOMAD_JOB_ID"]}])


@pytest.fixture(params=["orch", pytest.param("nomad", marks=pytest.mark.full)])
def running(request):
    """A cluster, and the job that runs on it."""
    if request.param == "orch":
        with Cluster(acl=True) as cluster:
            spec = job(TASK, name=f"{unique('job')}/periodic-1")
            cluster.start().submit(spec)
            yield cluster, spec
        return
    if not find_nomad(NOMAD_VERSIONS[-1]):  # 1.6 has no actions
        pytest.skip(f"needs Nomad {NOMAD_VERSIONS[-1]}")
    with NomadFront(NOMAD_VERSIONS[-1]) as front:
        parent = job(TASK, Type="batch", ParameterizedJob={})
        front.nomad.submit(parent)
        reply = front.nomad.api.put(f"/v1/job/{parent['ID']}/dispatch", {})
        yield front.gateway, {**parent, "ID": reply["DispatchedJobID"]}


def test_every_command_takes_it(running, tmp_path):
    cluster, spec = running
    (alloc,), name, output = cluster.wait_for_allocs(spec), spec["ID"], cluster.orch.output
    assert "/" in name
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a:b").write_text("copied")
    output("alloc", "cp", "-job", "./logs/a:b", f"{name}:local/f", cwd=tmp_path)
    output("alloc", "cp", "-job", f"{name}:local/f", "back", cwd=tmp_path)
    assert (tmp_path / "back").read_text() == "copied"
    assert "with -job" in cluster.orch.run("alloc", "cp", f"{name}:local/f", tmp_path).stderr
    assert output("alloc", "fs", "-job", name, "main/local/f") == "copied"
    assert output("alloc", "exec", "-job", name, "printenv", "NOMAD_JOB_ID") == f"{name}\n"
    assert name in output("job", "exec", name, "printenv", "NOMAD_JOB_ID")
    assert output("action", "-job", name, "whose") == f"{name}\n"
    wait_until(lambda: output("alloc", "logs", "-job", name) == "logged\n", "the log")
    assert alloc["ID"][:8] in output("job", "status", name)
    with HostView(alloc).listen() as listener, cluster.orch.spawn(
            "alloc", "port-forward", "-job", name, f"0:{listener.getsockname()[1]}") as forward:
        port = int(str(read_line(forward.stdout)).split("127.0.0.1:")[1].split()[0])
        with socket.create_connection(("127.0.0.1", port)), listener.accept()[0]:
            assert name in output("session", "list")
    for spelling in name, name.replace("/", "%2F"):
        assert cluster.api.get(f"/v1/job/{spelling}")["ID"] == name
        assert cluster.api.get(f"/v1/job/{spelling}/summary")["JobID"] == name
        assert "WebSocket" in cluster.api.request("GET", f"/v1/job/{spelling}/action").text
    output("job", "stop", name)
    assert cluster.api.get(f"/v1/job/{name}")["Stop"]


def test_nomads_other_routes_are_not_taken_for_a_job(cluster):
    response = cluster.api.request("PUT", "/v1/job/web/dispatch", {"Job": job(name="web/dispatch")})
    assert (response.status, "no such route" in response.text) == (404, True)
