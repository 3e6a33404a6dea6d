"""packaging/Dockerfile, built from the package in $ORCH_PACKAGE with no registry or mirror."""

import io
import json
import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import ROOT, Cluster, docker, wait_until

pytestmark = [pytest.mark.full,
              pytest.mark.skipif(not docker.is_available(), reason="needs root and Docker")]

BASE = "orch-test/debian:1"
BASE_PACKAGES = ["apt", "bash", "ca-certificates", "coreutils", "dash", "diffutils", "dpkg",
                 "libc-bin", "mawk"]
SETTINGS = """
data_dir  = "/var/lib/orch-gateway"
bind_addr = "127.0.0.1"
server { enabled = true }
remote_region "global" {
  kind    = "nomad"
  servers = ["127.0.0.1:1"]
  http    = false
}
"""


def query(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout


def with_dependencies(names):
    """Those of these packages, and of all that they depend on, that this machine has."""
    found, wanted = set(), set(names)
    while wanted:
        rows = query("dpkg-query", "-Wf", "${db:Status-Status} ${Package} ${Depends} "
                     "${Pre-Depends}\n", *wanted).splitlines()
        rows = [re.findall(r"[a-z][\w.+-]+", re.sub(r"\(.*?\)|:any", "", row)) for row in rows]
        found |= {row[1] for row in rows if row[0] == "installed"}
        wanted = {name for row in rows if row[0] == "installed" for name in row[2:]} - found
    return sorted(found)


def add_text(tar, name, text):
    entry = tarfile.TarInfo(name)
    entry.size = len(text.encode())
    tar.addfile(entry, io.BytesIO(text.encode()))


def base_image(package):
    """A Debian made of this machine's files, whose apt has no sources and needs none."""
    depends = re.sub(r"\(.*?\)", "", query("dpkg-deb", "--field", package, "Depends"))
    names = with_dependencies(BASE_PACKAGES + depends.replace(",", " ").split())
    paths = {Path(line) for line in query("dpkg-query", "-L", *names).splitlines()
             if line.startswith("/") and not re.match("/usr/share/(doc|locale|man)/", line)}
    paths = {each.parent.resolve() / each.name for each in [*paths, Path("/tmp")]}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in sorted(paths.union(*(each.parents for each in paths))):
            if os.path.lexists(path) and path != Path("/"):
                tar.add(path, recursive=False)
        add_text(tar, "var/lib/dpkg/status", query("dpkg-query", "--status", *names))
        add_text(tar, "etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        add_text(tar, "etc/group", "root:x:0:\n")
    return archive.getvalue()


def test_the_image_runs_a_gateway_that_is_not_root():
    package, context = Path(os.environ["ORCH_PACKAGE"]), io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as tar:
        tar.add(ROOT / "packaging/Dockerfile", "Dockerfile")
        tar.add(package, package.name)
    with Cluster() as cluster, docker.Docker(cluster.directory) as engine:
        engine.request("POST", "/images/create", base_image(package), fromSrc="-", repo=BASE)
        log = engine.request("POST", "/build", context.getvalue(), t="orch", networkmode="none",
                             buildargs=json.dumps({"BASE": BASE})).decode()
        assert "Successfully tagged" in log, log[-4000:]

        settings = cluster.directory / "gateway.hcl"
        settings.write_text(SETTINGS)
        engine.request("POST", "/containers/create", {"Image": "orch", "Tty": True, "HostConfig": {
            "Binds": [f"{settings}:/etc/orch/gateway.hcl:ro"], "ReadonlyRootfs": True,
            "CapDrop": ["ALL"], "NetworkMode": "none"}}, name="gateway")
        engine.request("POST", "/containers/gateway/start")

        def is_ready():
            state = json.loads(engine.request("GET", "/containers/gateway/json"))["State"]
            output = engine.request("GET", "/containers/gateway/logs", stdout=1).decode()
            assert state["Running"], output
            return "agent ready" in output

        wait_until(is_ready, "the gateway")
        assert [each.uids().real for each in engine.processes() if each.name() == "orch"] == [4646]
        engine.request("POST", "/containers/gateway/stop")
        assert json.loads(engine.request("POST", "/containers/gateway/wait"))["StatusCode"] == 0
