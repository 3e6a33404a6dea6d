"""Podman's own driver plugin on a node, with a Podman whose socket and storage are the test's."""

import os
import re
import shutil
import subprocess
import tarfile

import pytest

from harness import TIMEOUT, job, task, wait_until
from harness.execs import script
from harness.plugins import (NO_RESTARTS, messages, node_record, plugin_dir, plugin_settings,
                             run_to_failure, task_state, wait_for_driver)
from harness.programs import environment

IMAGE = "localhost/busybox:test"


@pytest.fixture
def cluster(new_cluster):
    program = os.environ.get("PODMAN_DRIVER_BINARY")
    if not program:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs nomad-driver-podman, in PODMAN_DRIVER_BINARY")
    cluster = new_cluster()
    (plugin_dir(cluster) / "nomad-driver-podman").symlink_to(program)
    return cluster


def start(cluster, config=""):
    """Without a socket_path, the plugin would use the machine's own Podman."""
    block = f'config {{\nsocket_path = "unix://{cluster.directory}/podman.sock"\n{config}\n}}'
    cluster.start(nodes=0).add_node(plugin_settings(cluster, "nomad-driver-podman", block),
                                    env={"TMPDIR": str(cluster.directory)})


def pack_busybox(path):
    busybox = shutil.which("busybox")
    libraries = subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
    with tarfile.open(path, "w", dereference=True) as image:
        for library in re.findall(r"/\S+", libraries):
            image.add(library)
        image.add(busybox, "bin/sh")
        for name in ("cat", "sleep", "stty"):
            image.add(busybox, f"bin/{name}")


@pytest.fixture
def podman(cluster):
    """A service that has IMAGE, and may pull nothing."""
    top = cluster.directory
    (top / "containers.conf").write_text(f"""
        [containers]
        default_ulimits = []
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        lock_type = "file"
        runtime = "runc"
        [network]
        network_config_dir = "{top}/networks"
    """)
    (top / "registries.conf").write_text('[[registry]]\nlocation = "localhost"\nblocked = true\n')
    options = {"cwd": top, "env": environment({
        "CONTAINERS_CONF": f"{top}/containers.conf",
        "CONTAINERS_REGISTRIES_CONF": f"{top}/registries.conf"})}
    argv = ["podman", f"--root={top}/root", f"--runroot={top}/run", f"--tmpdir={top}/tmp",
            "--storage-driver=vfs"]
    pack_busybox(top / "image.tar")
    subprocess.run([*argv, "import", "-q", "image.tar", IMAGE], check=True, timeout=TIMEOUT,
                   **options)
    with subprocess.Popen([*argv, "system", "service", "--time=120", f"unix://{top}/podman.sock"],
                          **options) as service:
        try:
            wait_until((top / "podman.sock").exists, "Podman's socket")
            yield
        finally:
            service.kill()
            subprocess.run([*argv, "rm", "--all", "--force", "--time=0"], timeout=TIMEOUT,
                           **options)


def container(text, **config):
    config = {"image": IMAGE, "command": "/bin/sh", "args": ["-c", text], "network_mode": "none",
              **config}
    return job(task(Driver="podman", Config=config, RestartPolicy=NO_RESTARTS))


def test_without_podman_the_driver_is_undetected(cluster):
    start(cluster, "gc { container = false }")
    assert not wait_for_driver(cluster, "podman", False, "disabled")["Detected"]


def test_its_settings_are_checked_against_its_schema(cluster):
    start(cluster, "gc { containers = false }")
    wait_for_driver(cluster, "podman", False,
                    'gc.containers: unknown setting; did you mean "container"?')


@pytest.mark.root
@pytest.mark.full
def test_a_container_runs_and_can_be_entered(cluster, podman):
    start(cluster)
    wait_for_driver(cluster, "podman")
    assert re.fullmatch(r"\d+\.\d+.*", node_record(cluster)["Attributes"]["driver.podman.version"])
    failure, = messages(run_to_failure(cluster, container("true", tty="maybe")), "Driver Failure")
    assert "tty: must be true or false" in failure

    submitted = container("trap 'exit 7' TERM; echo up $$; while :; do sleep 0.1; done")
    alloc = cluster.run_job(submitted)
    log = wait_until(lambda: cluster.orch.output("alloc", "logs", alloc["ID"]), "its log")
    assert log.endswith(" stdout F up 1\n")  # Podman's own format
    result = cluster.orch.run(*script(alloc, "read word; echo $word /bin/*; exit 3"), input="hi\n")
    assert (result.returncode, result.stdout) == (3, "hi /bin/cat /bin/sh /bin/sleep /bin/stty\n")
    cluster.node.restart()
    wait_until(lambda: cluster.orch.run(*script(alloc, "true")).returncode == 0, "its recovery")
    with cluster.orch.terminal(*script(alloc, "echo in; read word; echo $word$word")) as terminal:
        terminal.expect("in")
        terminal.type("ab\n")
        terminal.expect("abab")
        assert terminal.wait() == 0
    stats = f"/v1/client/allocation/{alloc['ID']}/stats"
    wait_until(lambda: cluster.api.get(stats)["Tasks"], "its usage")
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="complete")
    assert len(messages(task_state(cluster, alloc), "Started")) == 1
