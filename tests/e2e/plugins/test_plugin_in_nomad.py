"""A real Nomad that runs its tasks on `orch plugin serve`."""

import json
import os

import psutil
import pytest

from harness import ORCH, Cluster, NomadAgent, is_alive, job, task, wait_until
from harness.drivers import DRIVERS, HostView

TRAPS = """
    trap 'echo got USR1' USR1; trap 'exit 7' TERM
    echo "ready in $NOMAD_TASK_DIR"; echo oops >&2
    while :; do sleep 0.05; done
"""


@pytest.fixture(scope="module")
def hosting(nomad):
    """A server and node in one agent. A plugin's block goes by its file, so each has a link."""
    with Cluster(kind=NomadAgent) as cluster:
        plugins, volume = cluster.directory / "plugins", cluster.directory / "volume"
        plugins.mkdir()
        volume.mkdir()
        (volume / "note").write_text("from the host")
        for driver in DRIVERS:
            (plugins / f"orch-{driver.name}").symlink_to(ORCH)
        cluster.add_server(f"""
            plugin_dir = "{plugins}"
            telemetry {{ publish_allocation_metrics = true }} # or Nomad 1.11 asks for no statistics
            client {{
              enabled = true
              host_volume "notes" {{ path = "{volume}" }}
            }}
            plugin "orch-raw_exec" {{ args = ["plugin", "serve", "raw_exec"] }}
            plugin "orch-exec" {{
              args = ["plugin", "serve", "exec"]
              config {{ state_dir = "{cluster.directory}/networks" }}
            }}
        """, env={"TMPDIR": str(cluster.directory)})
        cluster.wait_for_node(cluster.server)
        yield cluster


def service(driver, script=TRAPS, **fields):
    return job(task(command=("sh", "-c", script), Driver=f"orch_{driver}", **fields))


def wait_for_log(cluster, alloc, text, stream="stdout"):
    path = cluster.server.data_dir / f"alloc/{alloc['ID']}/alloc/logs/main.{stream}.0"
    wait_until(lambda: text in path.read_text(), f"{text!r} in {stream}")


def task_state(cluster, alloc):
    return cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["main"]


def plugin_of(cluster, driver):
    return next(child for child in psutil.Process(cluster.server.pid).children()
                if child.cmdline()[1:] == ["plugin", "serve", driver.name])


def enter(cluster, alloc, script, **options):
    return cluster.nomad.run("alloc", "exec", "-t=false", alloc["ID"], "sh", "-c", script,
                             **options)


@pytest.mark.full
def test_nomad_runs_enters_signals_recovers_and_stops_a_task(hosting, driver):
    """One test, since each of Nomad's steps takes about a second."""
    wanted = service(driver.name, KillSignal="SIGTERM")
    alloc = hosting.run_job(wanted)
    pid = HostView(alloc).task_pid
    wait_for_log(hosting, alloc, "ready in /local" if driver.name == "exec" else "/main/local")
    wait_for_log(hosting, alloc, "oops", "stderr")

    data = os.urandom(3 << 20)
    result = enter(hosting, alloc, "cat; echo warned >&2; exit 3", input=data, text=False)
    assert (result.returncode, result.stderr, result.stdout == data) == (3, b"warned\n", True)

    with hosting.nomad.terminal("alloc", "exec", alloc["ID"], "sh", size=(31, 97)) as terminal:
        terminal.expect("[$#] ")
        terminal.type('until [ "$(stty size)" = "31 97" ]; do :; done; tty; exit 5\n')
        terminal.expect(r"/dev/pts/\d")
        assert terminal.wait() == 5

    def memory():
        stats = hosting.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")
        return stats["ResourceUsage"]["MemoryStats"]["RSS"]

    assert wait_until(memory, "the task's statistics") > 10_000

    def is_recovered():
        return enter(hosting, alloc, "echo $NOMAD_TASK_NAME").stdout == "main\n"

    plugin_of(hosting, driver).kill()
    wait_until(is_recovered, "a new plugin to recover the task")
    for end_agent in hosting.server.kill, hosting.server.stop:  # the plugin outlives only the first
        end_agent()
        hosting.start_server(hosting.server)
        wait_until(is_recovered, "a new agent to recover the task")
    assert HostView(alloc).task_pid == pid

    hosting.nomad.output("alloc", "signal", "-s", "SIGUSR1", alloc["ID"])
    wait_for_log(hosting, alloc, "got USR1")

    hosting.stop_job(wanted)
    hosting.wait_for_allocs(wanted, status="complete")
    state = task_state(hosting, alloc)
    exits = [event["ExitCode"] for event in state["Events"] if event["Type"] == "Terminated"]
    assert (state["Restarts"], exits, is_alive(pid)) == (0, [7], False)


def test_nomad_does_not_retry_a_program_that_is_missing(hosting):
    wanted = job(task(command=["/no/such/program"], Driver="orch_raw_exec"), Type="batch")
    wanted["TaskGroups"][0]["ReschedulePolicy"] = {"Attempts": 0, "Unlimited": False}
    hosting.submit(wanted)
    state = task_state(hosting, hosting.wait_for_allocs(wanted, status="failed")[0])
    assert state["Restarts"] == 0
    assert "/no/such/program" in json.dumps(state["Events"])


@pytest.mark.full
def test_a_silent_command_ends_when_nomads_caller_is_killed(hosting):
    wanted = service("raw_exec")
    alloc = hosting.run_job(wanted)
    with hosting.nomad.spawn("alloc", "exec", alloc["ID"], "sh", "-c",
                             "echo $$; exec sleep 600") as caller:
        pid = int(caller.stdout.readline())
    wait_until(lambda: not is_alive(pid), "the command to end")
    hosting.stop_job(wanted)


@pytest.mark.root
def test_nomad_gives_an_isolated_task_a_network_and_a_volume(hosting, nomad_version):
    if nomad_version == "1.11.3":
        pytest.xfail('it fails network mode "none" with its own drivers too')
    wanted = service("exec", VolumeMounts=[{"Volume": "notes", "Destination": "/notes"}])
    wanted["TaskGroups"][0].update(
        Networks=[{"Mode": "none"}],
        Volumes={"notes": {"Name": "notes", "Type": "host", "Source": "notes"}})
    alloc = hosting.run_job(wanted)
    network = hosting.directory / "networks" / alloc["ID"]
    script = "id -un; readlink /proc/self/ns/net; cat /notes/note"
    assert enter(hosting, alloc, script).stdout.splitlines() == [
        "nobody", f"net:[{(network / 'network.ns').stat().st_ino}]", "from the host"]
    hosting.stop_job(wanted)
    wait_until(lambda: not network.exists(), "the network to be removed")
