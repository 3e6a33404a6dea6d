"""Programs that speak SSH."""

import json
import random
import subprocess

import pytest

from harness import TIMEOUT, wait_until
from harness.drivers import DOCKER, RAW_EXEC, TOOLS_DOCKER, HostView
from harness.execs import MIB
from harness.ssh import OpenSsh, host_of

pytestmark = pytest.mark.each_backend

DATA = random.Random(0).randbytes(3 * MIB)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_bytes(DATA)
    return tmp_path / "source"


@pytest.fixture
def equipped(backend, request, shared_alloc_on):
    """An allocation whose task has scp, git and Python."""
    if backend.driver == RAW_EXEC:
        return shared_alloc_on(RAW_EXEC)
    if backend.driver != DOCKER:
        pytest.skip("the task's root has no tools")
    request.getfixturevalue("shared_front").nomad.docker.add_image(TOOLS_DOCKER.image)
    return shared_alloc_on(TOOLS_DOCKER)


def assert_copies_both_ways(copy, alloc, source):
    inside, outside = HostView(alloc).share_folder()
    there, back = f"{host_of(alloc)}:{inside}/copy", source.with_name("back")
    for result in copy(source, there), copy(there, back):
        assert (result.returncode, result.stderr) == (0, "")
    assert (outside / "copy").read_bytes() == DATA and back.read_bytes() == DATA


@pytest.mark.quick
def test_scp(openssh, alloc, source):
    assert_copies_both_ways(openssh.scp.run, alloc, source)
    missing = openssh.scp.run(f"{host_of(alloc)}:local/missing", source)
    assert missing.returncode == 1 and "No such file" in missing.stderr


@pytest.mark.full
def test_scp_in_its_old_protocol(openssh, equipped, source):
    assert_copies_both_ways(lambda *paths: openssh.scp.run("-O", *paths), equipped, source)


@pytest.mark.full
def test_sftp(openssh, alloc, host, source):
    inside, outside = host.share_folder()
    listing = openssh.sftp.output("-b", "-", host_of(alloc), input=(
        f"cd {inside}\nmkdir made\nput {source} made/a\nput {source} made/b\n"
        "rename made/a made/c\nrm made/b\nls -1 made\n"))
    assert listing.endswith("ls -1 made\nmade/c\n") and (outside / "made/c").read_bytes() == DATA


@pytest.mark.full
def test_rsync(openssh, alloc, source):
    assert_copies_both_ways(openssh.tool("rsync", "-e", openssh.command).run, alloc, source)


@pytest.mark.full
def test_git(openssh, equipped, source, tmp_path):
    git = openssh.tool("git", "-C", tmp_path, "-c", f"core.sshCommand={openssh.command}",
                       "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    inside, _ = HostView(equipped).share_folder()
    openssh.ssh.output(host_of(equipped), f"git init -q --bare -b main {inside}/repository")
    url = f"git@{host_of(equipped)}:{inside}/repository"
    for words in [("init", "-b", "main"), ("add", source), ("commit", "-m", "one"),
                  ("push", url, "main"), ("clone", url, "clone")]:
        git.output(*words)
    assert (tmp_path / "clone/source").read_bytes() == DATA


@pytest.mark.full
def test_ansible(openssh, equipped, source, tmp_path):
    inside, outside = HostView(equipped).share_folder()
    play = tmp_path / "play.json"
    play.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [
        {"copy": {"src": str(source), "dest": f"{inside}/copy"}}]}]))
    result = openssh.tool("ansible-playbook").run(
        "-i", f"{host_of(equipped)},", play, timeout=3 * TIMEOUT, env={
            "ANSIBLE_SSH_ARGS": f"-F {openssh.config} -C -oControlMaster=auto -oControlPersist=2s",
            "ANSIBLE_HOME": str(tmp_path), "ANSIBLE_REMOTE_TEMP": inside, "LC_ALL": "C.UTF-8",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(openssh.config.parent),
            "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3"})
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert (outside / "copy").read_bytes() == DATA


@pytest.mark.full
@pytest.mark.parametrize("direction", ["up", "down"])
def test_transfer_outlives_its_server(new_backend, backend, tmp_path, direction):
    cluster = new_backend()
    alloc = cluster.run_job(backend.job())
    inside, outside = HostView(alloc).share_folder()
    here, there, data = tmp_path / "file", outside / "file", DATA * 4
    origin, copy = (here, there) if direction == "up" else (there, here)
    origin.write_bytes(data)
    paths = [here, f"{host_of(alloc)}:{inside}/file"][::1 if direction == "up" else -1]
    scp = OpenSsh(cluster.orch, tmp_path).scp
    with scp.spawn("-l", "80000", *paths, stdin=subprocess.DEVNULL) as process:
        wait_until(lambda: copy.exists() and copy.stat().st_size, "the transfer to begin")
        cluster.server.kill()
        assert copy.stat().st_size < len(data)
        cluster.start_server(cluster.server)
        assert (process.wait(TIMEOUT), process.stderr.read()) == (0, b"")
    assert copy.read_bytes() == data
