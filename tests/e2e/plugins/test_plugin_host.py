"""A node that hosts driver plugins: good ones, and ones that crash, hang or talk rubbish."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import ORCH, Cluster, cgroups, is_alive, job, task, wait_until
from harness.execs import MIB, command, read_line, script, wait_for_end
from harness.plugins import (FakePlugin, messages, node_record, plugin_dir, plugin_settings,
                             run_to_failure, task_state, wait_for_driver, wait_for_log)
from harness.sftp import Sftp

LISTENER = "trap 'echo got' USR1; trap 'exit 7' USR2; echo up; while :; do sleep 0.05; done"
BLOCK = 'args = ["-v", "x", "-v"]\nconfig { limits { files = "64" } }'


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster(acl=True) as cluster:
        cluster.fake = FakePlugin(cluster, "fake", BLOCK, capabilities={"no_mounts": True})
        cluster.boxed = FakePlugin(cluster, "boxed", capabilities={"file_isolation": "IMAGE"})
        cluster.unlisted = FakePlugin(cluster, "unlisted")
        (cluster.directory / "data").mkdir()
        volume = f'client {{ host_volume "data" {{ path = "{cluster.directory}/data" }} }}\n'
        cluster.start(node_settings=volume + cluster.fake.settings + cluster.boxed.settings
                      + plugin_settings(cluster, "absent"))
        wait_for_driver(cluster, "boxed")
        yield cluster


@pytest.fixture
def fake(cluster):
    wait_for_driver(cluster, "fake")
    return cluster.fake


def host(cluster, *plugins):
    return cluster.start(node_settings="".join(plugin.settings for plugin in plugins))


def own_node(new_cluster, **behaviour):
    cluster = new_cluster()
    plugin = FakePlugin(cluster, **behaviour)
    wait_for_driver(host(cluster, plugin), plugin.name)
    return cluster, plugin


def send(cluster, alloc, name):
    cluster.orch.output("alloc", "signal", "-s", name, alloc["ID"])


def wait_for_exec(cluster, alloc):
    wait_until(lambda: cluster.orch.run(*command(alloc, "true")).returncode == 0, "an exec to work")


def test_a_plugin_gets_its_arguments_and_its_settings_with_defaults(cluster, fake):
    launch, = fake.calls("launched")
    assert launch["args"] == ["-v", "x", "-v"]
    assert launch["cookie"].startswith("e4327c2e")
    assert fake.calls("configured")[-1]["settings"] == {"colour": "red", "limits": {"files": 64}}
    assert "fake says hello" in cluster.node.log()


def test_init_follows_set_config_and_may_be_missing_but_may_not_fail(new_cluster):
    cluster = new_cluster()
    plugin = FakePlugin(cluster, init_fails_with="UNKNOWN")
    wait_for_driver(host(cluster, plugin), plugin.name, False, "Init: no licence")
    assert plugin.calls("configured") and not plugin.calls("Fingerprint")
    plugin.behave(init_fails_with="UNIMPLEMENTED")
    wait_for_driver(cluster, plugin.name)


@pytest.mark.root
def test_a_task_gets_a_cgroup_that_ends_with_it(new_cluster):
    cluster, plugin = own_node(new_cluster, destroy_hangs=True)
    submitted = plugin.job("setsid sleep 600 >/dev/null 2>&1 & echo $!; exec sleep 600")
    alloc = cluster.run_job(submitted)
    given = Path(plugin.wait_for_call("StartTask")["task"]["resources"]["limits"]["cgroup"])
    if (cgroups.ROOT / "cgroup.procs").exists():
        folders = [given]
        assert (given / "memory.max").exists() and (given / "cpu.max").exists()
    else:  # where Nomad's library looks for them
        folders = [cgroups.ROOT / controller / "nomad" / f"{alloc['ID']}.main"
                   for controller in ("cpuset", "cpu", "memory", "freezer")]
        assert given == folders[0]
    stray = int(wait_until(lambda: cluster.orch.output("alloc", "logs", alloc["ID"]), "its log"))
    (folders[-1] / "inner").mkdir()
    for folder in *folders[:-1], folders[-1] / "inner":
        (folder / "cgroup.procs").write_text(str(stray))
    cluster.node.restart()
    wait_for_exec(cluster, alloc)
    assert is_alive(stray)
    assert messages(task_state(cluster, alloc), "Driver") == []
    send(cluster, alloc, "SIGTERM")
    plugin.wait_for_call("DestroyTask")
    cluster.node.kill()  # the end is saved, so the next agent would not look at this run
    assert not any(map(Path.exists, folders))
    wait_for_end(stray)


def test_only_a_file_with_a_block_is_run(cluster):
    assert cluster.unlisted.calls("launched") == []
    assert "absent" in cluster.node.log()


def test_the_node_follows_the_fingerprint(cluster, fake):
    values = {"text": "1.2", "whole": 7, "flag": True}
    attributes = [{"key": f"driver.fake.{kind}", "value": {kind: value}}
                  for kind, value in values.items()]
    try:
        fake.behave(fingerprint={"attributes": attributes, "description": "measured"})
        wait_for_driver(cluster, "fake", description="measured")
        shown = node_record(cluster)["Attributes"]
        assert [shown[f"driver.fake.{kind}"] for kind in values] == ["1.2", "7", "true"]
        fake.behave(fingerprint={"health": "UNHEALTHY", "description": "the disk is full"})
        assert wait_for_driver(cluster, "fake", False, "the disk is full")["Detected"]
        assert "driver.fake.text" not in node_record(cluster)["Attributes"]
        submitted = fake.job()
        cluster.submit(submitted)
        assert cluster.allocs(submitted) == []
    finally:
        fake.behave(capabilities={"no_mounts": True})
    cluster.wait_for_allocs(submitted)


def test_a_task_runs_logs_takes_signals_and_stops(cluster, fake):
    submitted = fake.job(f"echo $COLOUR $$ >&2; {LISTENER}", Env={"COLOUR": "blue"},
                         config={"labels": {"task": "${NOMAD_TASK_NAME}", "n": 1}},
                         KillSignal="SIGUSR2")
    alloc = cluster.run_job(submitted)
    settings = fake.wait_for_call("started", alloc["ID"])["settings"]
    assert (settings["labels"], settings["retries"]) == ([{"task": "main", "n": "1"}], 3)
    wait_for_log(cluster, alloc, "up\n")
    colour, pid = cluster.orch.output("alloc", "logs", "-stderr", alloc["ID"]).split()
    assert colour == "blue"
    send(cluster, alloc, "SIGUSR1")
    wait_for_log(cluster, alloc, "up\ngot\n")
    stats = cluster.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")
    assert 0 < stats["Tasks"]["main"]["ResourceUsage"]["MemoryStats"]["RSS"] < 20 * MIB
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="complete")
    assert messages(task_state(cluster, alloc), "Terminated") == ["Exit Code: 7"]
    assert not is_alive(int(pid))
    fake.wait_for_call("DestroyTask", alloc["ID"])


@pytest.mark.parametrize("config, message", [
    ({"retrys": 1}, 'retrys: unknown setting; did you mean "retries"?'),
    ({"labels": {"a": []}}, "labels.a: must be a string"),
    ({"command": None}, "command: is required"),
    ({"port": 65536}, "65536"),
    ({"port": -1}, "-1"),
    ({"fault": "no handle"}, "handle"),
    ({"fault": "rubbish"}, "no valid"),
])
def test_a_start_that_is_wrong_fails_with_the_cause(cluster, fake, config, message):
    failure, = messages(run_to_failure(cluster, fake.job(config=config)), "Driver Failure")
    assert message in failure


@pytest.mark.parametrize("fault, tries", [("busy", 3), ("broken", 1)])
def test_only_a_recoverable_start_error_is_tried_again(cluster, fake, fault, tries):
    policy = {"Attempts": 2, "Mode": "fail", "Delay": 10**7, "Interval": 600 * 10**9}
    state = run_to_failure(cluster, fake.job(config={"fault": fault}, RestartPolicy=policy))
    assert sum(f"it is {fault}" in each for each in messages(state, "Driver Failure")) == tries


def test_news_and_the_network_override_become_events(cluster, fake):
    alloc = cluster.run_job(fake.job(config={"news": "Downloading image", "port": 65535}))
    for part in ("Downloading image", "127.0.0.9", "65535"):
        wait_until(lambda: part in str(messages(task_state(cluster, alloc), "Driver")), part)


def test_an_exec_has_input_both_outputs_and_a_status(cluster, fake):
    alloc = cluster.run_job(fake.job())
    data = os.urandom(MIB)
    result = cluster.orch.run(*script(alloc, "cat; echo oops >&2; exit 3"), input=data, text=False)
    assert (result.returncode, result.stdout == data, result.stderr) == (3, True, b"oops\n")
    assert cluster.orch.run(*script(alloc, "kill -9 $$")).returncode == 137
    with cluster.orch.spawn(*script(alloc, "echo $$; exec sleep 600", ["-resume=false"])) as caller:
        pid = int(read_line(caller.stdout))
    wait_for_end(pid)


def test_a_terminal_gets_its_size_after_the_setup(cluster, fake):
    alloc = cluster.run_job(fake.job())
    sizes = "while :; do stty size; sleep 0.05; done"
    with cluster.orch.terminal(*script(alloc, sizes), size=(31, 101)) as terminal:
        terminal.expect("31 101")
        terminal.resize(40, 120)
        terminal.expect("40 120")


def test_exec_options_that_the_protocol_lacks_are_refused_by_name(cluster, fake):
    alloc = cluster.run_job(fake.job())
    for flag, value in [("env", "A=b"), ("workdir", "/"), ("user", "nobody")]:
        result = cluster.orch.run(*command(alloc, "true", flags=[f"-{flag}", value]))
        assert result.returncode == 255
        assert flag in result.stderr.lower()
    with Sftp(cluster.api, alloc) as sftp:
        status, cause = sftp.refusal()
    assert status == 501 and "has no SFTP" in cause
    assert alloc["ID"] not in str(fake.calls("ExecTaskStreaming"))


def test_a_signal_that_the_plugin_fails_to_deliver_is_an_error(cluster, fake):
    alloc = cluster.run_job(fake.job())
    result = cluster.orch.run("alloc", "signal", "-s", "SIGXCPU", alloc["ID"])
    assert result.returncode == 1
    assert 'task "main"' in result.stderr and "the runtime refuses this signal" in result.stderr


def test_a_signal_for_an_exec_never_reaches_the_task(cluster, fake):
    alloc = cluster.run_job(fake.job())
    with cluster.orch.spawn(*script(alloc, "echo up; exec sleep 600")) as caller:
        read_line(caller.stdout)
        caller.send_signal(signal.SIGTERM)
        assert "cannot be sent TERM" in read_line(caller.stderr)
    assert alloc["ID"] not in str(fake.calls("SignalTask"))


def test_the_declared_isolation_decides_on_alloc_node_exec(cluster, fake):
    plain, boxed = cluster.run_job(fake.job()), cluster.run_job(cluster.boxed.job())
    lesser = cluster.token("read-job", "alloc-exec")
    greater = cluster.token("read-job", "alloc-exec", "alloc-node-exec")
    refused = cluster.orch.run(*command(plain, "true"), token=lesser)
    assert (refused.returncode, "Permission denied" in refused.stderr) == (255, True)
    where = 'echo "$NOMAD_TASK_DIR"'
    assert cluster.orch.output(*script(plain, where), token=greater).endswith("/main/local\n")
    assert cluster.orch.output(*script(boxed, where), token=lesser) == "/local\n"


def test_mounts_go_to_a_plugin_that_takes_them(cluster, fake):
    def mounting(plugin):
        submitted = plugin.job(
            VolumeMounts=[{"Volume": "v", "Destination": "/srv", "ReadOnly": True}])
        submitted["TaskGroups"][0]["Volumes"] = {"v": {"Type": "host", "Source": "data"}}
        return submitted

    alloc = cluster.run_job(mounting(cluster.boxed))
    mount, = cluster.boxed.wait_for_call("StartTask", alloc["ID"])["task"]["mounts"]
    assert (mount["host_path"], mount["task_path"], mount["read_only"]) == (
        f"{cluster.directory}/data", "/srv", True)
    assert "mount" in str(run_to_failure(cluster, mounting(fake))["Events"])


@pytest.mark.full
def test_replies_that_lack_their_parts_are_errors(cluster, fake):
    submitted = fake.job(LISTENER, config={"fault": "hollow"})
    alloc = cluster.run_job(submitted)
    wait_for_log(cluster, alloc, "up\n")
    assert cluster.orch.run(*command(alloc, "true")).returncode == 255
    stats = cluster.api.request("GET", f"/v1/client/allocation/{alloc['ID']}/stats")
    assert stats.status != 200 or not stats.json()["Tasks"]
    send(cluster, alloc, "SIGUSR2")
    cluster.wait_for_allocs(submitted, status="failed")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
@pytest.mark.full
def test_a_lost_plugin_is_replaced_and_recovers_its_tasks(new_cluster, ending):
    cluster, plugin = own_node(new_cluster)
    submitted = plugin.job(LISTENER)
    alloc = cluster.run_job(submitted)
    wait_for_log(cluster, alloc, "up\n")
    first = plugin.pid
    with cluster.orch.spawn(*script(alloc, "echo in; exec cat")) as caller:
        read_line(caller.stdout)
        os.kill(first, ending)
        assert cluster.orch.output(*command(cluster.run_job(job()), "echo", "hi")) == "hi\n"
        assert plugin.wait_for_call("RecoverTask", alloc["ID"])["pid"] != first
        assert caller.wait(10) == 255
    assert not is_alive(first)
    wait_for_exec(cluster, alloc)
    send(cluster, alloc, "SIGUSR2")
    cluster.wait_for_allocs(submitted, status="failed")
    state = task_state(cluster, alloc)
    assert (len(messages(state, "Started")), messages(state, "Terminated")) == (1, ["Exit Code: 7"])


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.full
def test_tasks_and_their_logs_outlive_the_agent_and_plugins_do_not(new_cluster, tmp_path, ending):
    cluster, plugin = own_node(new_cluster, stubborn=True)
    alloc = cluster.run_job(plugin.job(
        f"echo before; cd {tmp_path}; until [ -e go ]; do sleep 0.02; done; "
        f"seq 20000; touch done; {LISTENER}"))
    wait_for_log(cluster, alloc, "before\n")
    if ending == "kill":
        os.kill(plugin.pid, signal.SIGSTOP)  # which leaves it deaf to all but SIGKILL
    getattr(cluster.node, ending)()
    wait_for_end(plugin.pid)
    (tmp_path / "go").touch()
    wait_until((tmp_path / "done").exists, "the task to write more than a FIFO holds")
    cluster.node.start()
    wait_for_exec(cluster, alloc)
    wait_for_log(cluster, alloc, "before\n" + "".join(f"{n + 1}\n" for n in range(20000)) + "up\n")
    assert len(plugin.calls("StartTask")) == 1


@pytest.mark.root
@pytest.mark.full
def test_a_hosted_exec_driver_hides_the_agent_and_makes_networks(new_cluster):
    cluster = new_cluster(tls=True)
    (plugin_dir(cluster) / "orch").symlink_to(ORCH)
    (cluster.directory / "note").write_text("public")
    cluster.start(node_settings=plugin_settings(cluster, "orch", f"""
        args = ["plugin", "serve", "exec"]
        config {{
          state_dir = "{cluster.directory}/networks"
          chroot_env = {{
            "/bin" = "/bin", "/lib" = "/lib", "/lib64" = "/lib64", "/usr" = "/usr"
            "{cluster.directory}" = "{cluster.directory}"
          }}
        }}"""))
    submitted = job(task(Driver="orch_exec", User="root"))
    submitted["TaskGroups"][0]["Networks"] = [{"Mode": "none"}]
    alloc = cluster.run_job(submitted)
    assert cluster.orch.output(*command(alloc, "ls", "/sys/class/net")) == "lo\n"

    settings = next(path for path in cluster.directory.rglob("*.hcl")
                    if "plugin_dir" in path.read_text())
    key = re.search(r'key_file *= "(.*)"', "".join(
        path.read_text() for path in settings.parent.glob("*.hcl")))[1]
    read = cluster.orch.run(*command(alloc, "cat", settings, key, cluster.directory / "note"))
    assert read.stdout == "public"

    mounts = Path("/proc/self/mountinfo")
    assert f"/networks/{alloc['ID']}" in mounts.read_text()
    cluster.stop_job(submitted)
    wait_until(lambda: alloc["ID"] not in mounts.read_text(), "the network to go")


def test_bad_settings_of_a_plugin_are_reported_by_field(new_cluster):
    cluster = new_cluster()
    plugin = FakePlugin(cluster, block="config { limits { fils = 1 } }")
    message = 'limits.fils: unknown setting; did you mean "files"?'
    wait_for_driver(host(cluster, plugin), "fake", False, message)
    assert "limits.fils: unknown setting" in cluster.node.log()
    assert plugin.calls("SetConfig") == []


def test_a_plugin_that_keeps_failing_is_launched_less_and_less_often(new_cluster):
    cluster = new_cluster()
    times, program = cluster.directory / "times", plugin_dir(cluster) / "quitter"
    times.touch()
    program.write_text(f"#!/bin/sh\ndate +%s.%N >>{times}\n")
    program.chmod(0o755)
    cluster.start(node_settings=plugin_settings(cluster, "quitter"))
    wait_until(lambda: len(times.read_text().split()) >= 5, "five launches")
    starts = list(map(float, times.read_text().split()))
    assert starts[4] - starts[3] > 0.35  # the first delay is a tenth of a second


def nested_schema(depth):
    """A reply to ConfigSchema, of a block in a block and so on, as bytes."""
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    heads, size = [], 0
    for tag in [0x22, 0x1a] * depth + [0x22, 0x0a]:
        heads.append(bytes([tag]) + varint(size))
        size += len(heads[-1])
    return b"".join(reversed(heads))


@pytest.mark.full
def test_rubbish_from_plugins_leaves_the_node_working(new_cluster):
    cluster = new_cluster()
    broken = [FakePlugin(cluster, name, **behaviour) for name, behaviour in {
        "greeting": {"handshake": "hello \x1b[2J"},
        "socket": {"rubbish_on_socket": True},
        "nameless": {"replies": {"PluginInfo": ""}},
        "fingerprint": {"replies": {"Fingerprint": "ffff"}},
        "deep": {"replies": {"ConfigSchema": nested_schema(50000).hex()}},
    }.items()]
    chatty = FakePlugin(cluster, "chatty", chatty=True,
                        fingerprint={"attributes": [{"key": "driver.chatty.empty"}]})
    host(cluster, chatty, *broken)
    chatty.wait_for_call("chatted")
    for plugin, call in zip(broken, ["launched", "launched", "PluginInfo", "Fingerprint",
                                     "ConfigSchema"]):
        plugin.wait_for_call(call)
    wait_for_driver(cluster, "deep", False, "no valid drv.SchemaReply")
    assert cluster.orch.output(*command(cluster.run_job(chatty.job()), "echo", "hi")) == "hi\n"
    healthy = {name for name, info in node_record(cluster)["Drivers"].items() if info["Healthy"]}
    assert healthy - {"exec"} == {"raw_exec", "chatty"}
    assert "\x1b" not in cluster.node.log()
    cluster.node.stop()
    wait_for_end(*(call["pid"] for plugin in broken for call in plugin.calls("launched")))
