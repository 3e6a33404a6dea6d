"""Every call of `orch plugin serve`, from another gRPC stack."""

import contextlib
import io
import os
import queue
import signal
import socket
import subprocess
import tarfile
import time
import uuid
from pathlib import Path

import grpc
import msgpack
import psutil
import pytest
from grpc import StatusCode

from harness import ORCH, TIMEOUT, Cli, Cluster, is_alive, protos, sanitizers, wait_until
from harness.drivers import HostView
from harness.programs import environment

PACKAGES = protos.load("node/task/plugin/driver.proto")
drv, pb = PACKAGES.drv, PACKAGES.pb
COOKIE = "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255"
BASE = "/hashicorp.nomad.plugins.base.proto.BasePlugin/"
DRIVER = "/hashicorp.nomad.plugins.drivers.proto.Driver/"
METHODS = {  # the start of the path, the request and the reply
    "Shutdown": ("/plugin.GRPCController/", pb.Empty, pb.Empty),
    "PluginInfo": (BASE, pb.Empty, drv.PluginInfo),
    "ConfigSchema": (BASE, pb.Empty, drv.SchemaReply),
    "SetConfig": (BASE, drv.SetConfig, pb.Empty),
    "Init": (DRIVER, pb.Empty, pb.Empty),
    "TaskConfigSchema": (DRIVER, pb.Empty, drv.SchemaReply),
    "Capabilities": (DRIVER, pb.Empty, drv.CapabilitiesReply),
    "Fingerprint": (DRIVER, pb.Empty, drv.Fingerprint),
    "RecoverTask": (DRIVER, drv.Recover, pb.Empty),
    "StartTask": (DRIVER, drv.Start, drv.StartReply),
    "WaitTask": (DRIVER, drv.TaskId, drv.WaitReply),
    "StopTask": (DRIVER, drv.Stop, pb.Empty),
    "DestroyTask": (DRIVER, drv.Destroy, pb.Empty),
    "InspectTask": (DRIVER, drv.TaskId, drv.InspectReply),
    "TaskStats": (DRIVER, drv.Measure, drv.StatsReply),
    "TaskEvents": (DRIVER, pb.Empty, drv.Event),
    "SignalTask": (DRIVER, drv.Signal, pb.Empty),
    "ExecTask": (DRIVER, drv.Exec, drv.ExecReply),
    "CreateNetwork": (DRIVER, drv.AllocId, drv.CreateNetworkReply),
    "DestroyNetwork": (DRIVER, drv.DestroyNetwork, pb.Empty),
}


class Plugin:
    """A plugin process, and what a host does with it."""

    def __init__(self, directory, driver):
        self.directory = directory
        self._errors = directory / f"plugin-{uuid.uuid4()}.log"
        with self._errors.open("wb") as errors:
            self.process = subprocess.Popen(
                [ORCH, "plugin", "serve", driver], stdout=subprocess.PIPE, stderr=errors,
                cwd=directory,
                env=environment({"NOMAD_PLUGIN_MAGIC_COOKIE": COOKIE, "TMPDIR": str(directory)}))
        with self.process.stdout:
            self.handshake = self.process.stdout.readline().decode().split("|")
        self.socket = Path(self.handshake[3])
        self.channel = grpc.insecure_channel(f"unix:{self.socket}", [("grpc.enable_http_proxy", 0)])

    def close(self):
        self.channel.close()
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(TIMEOUT) == 0, self._errors.read_text()
        sanitizers.check_output(self._errors.read_bytes())

    def stream(self, method, **fields):
        prefix, request, reply = METHODS[method]
        return self.channel.unary_stream(prefix + method, request.SerializeToString,
                                         reply.FromString)(request(**fields), timeout=TIMEOUT)

    def call(self, method, **fields):
        [reply] = self.stream(method, **fields)
        return reply

    def configure(self, **settings):
        self.call("SetConfig", msgpack_config=msgpack.packb(settings))

    def config(self, script="exec sleep 600", settings=None, **fields):
        """A TaskConfig whose folders exist."""
        alloc_id = str(uuid.uuid4())
        alloc_dir = self.directory / "node/data/alloc" / alloc_id
        for folder in "alloc/logs", "main/local", "main/secrets":
            (alloc_dir / folder).mkdir(parents=True)
        settings = settings or {"command": "sh", "args": ["-c", script]}
        return drv.TaskConfig(**{
            "id": f"{alloc_id}/main/0", "name": "main", "alloc_id": alloc_id,
            "alloc_dir": str(alloc_dir), "msgpack_config": msgpack.packb(settings),
            "env": [{"key": "NOMAD_ALLOC_ID", "value": alloc_id}],
            "resources": {"allocated": {"cpu": {"mhz": 100}, "memory": {"mb": 256}}}, **fields})

    def start(self, *args, **fields):
        return self.call("StartTask", task=self.config(*args, **fields)).handle.config

    def run(self, task, script):
        reply = self.call("ExecTask", task_id=task.id, command=["sh", "-c", script])
        return reply.out.decode()

    def exec(self, messages):
        return self.channel.stream_stream(
            DRIVER + "ExecTaskStreaming", drv.ExecInput.SerializeToString,
            drv.ExecOutput.FromString)(messages, timeout=TIMEOUT)


class Exec:
    """A context manager. Like Nomad, it never half-closes."""

    def __init__(self, plugin, task, script, **setup):
        self._input = queue.SimpleQueue()
        self.send(setup={"task_id": task.id, "command": ["sh", "-c", script], **setup})
        self.call = plugin.exec(iter(self._input.get, None))
        self.out, self.errors = bytearray(), bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.call.cancel()
        self._input.put(None)

    def send(self, **fields):
        self._input.put(drv.ExecInput(**fields))

    def _read(self):
        message = next(self.call)
        self.out += message.out.data
        self.errors += message.errors.data
        return message

    def expect(self, text):
        while text not in self.out:
            self._read()

    def wait(self):
        while not (message := self._read()).exited:
            pass
        assert list(self.call) == []
        return message.result


@contextlib.contextmanager
def refused(code, text):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert (caught.value.code(), text in caught.value.details()) == (code, True), caught.value


def is_recoverable(error):
    status = pb.Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
    assert (status.code, status.message) == (error.code().value[0], error.details())
    assert status.details[0].type_url.endswith(".structs.RecoverableError")
    return drv.Recoverable.FromString(status.details[0].value).recoverable


def pid_of(task):
    return HostView({"ID": task.alloc_id}).task_pid


def wait_for_output(task, text):
    log = Path(task.alloc_dir, "alloc/logs/main.stdout.0")
    wait_until(lambda: text in log.read_text(), f"the task to print {text}")


def states(plugin):
    return list(plugin.directory.glob("node/data/alloc/.orch-*"))


@pytest.fixture
def serve():
    """Starts plugins that share a folder. A cluster without agents clears up after their tasks."""
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(contextlib.closing(Plugin(cluster.directory, name)))


@pytest.fixture
def plugin(request, serve):
    """Serves `driver` in a test that uses that fixture, and else raw_exec."""
    chosen = "driver" in request.fixturenames
    return serve(request.getfixturevalue("driver").name if chosen else "raw_exec")


def test_without_the_cookie_it_says_what_it_is_for():
    result = Cli(ORCH).run("plugin", "serve", "exec")
    assert (result.returncode, result.stdout) == (1, "")
    assert "plugin_dir" in result.stderr
    assert 'no driver "docker"' in Cli(ORCH).run("plugin", "serve", "docker").stderr


def test_it_describes_itself_and_leaves_nothing_after_shutdown(plugin, driver):
    isolates, name = driver.name == "exec", f"orch_{driver.name}"
    assert plugin.handshake == ["1", "2", "unix", str(plugin.socket), "grpc\n"]
    assert plugin.socket.parent.stat().st_mode & 0o777 == 0o700
    plugin.process.send_signal(signal.SIGINT)
    info = plugin.call("PluginInfo")
    assert (info.type, info.name, info.api_versions) == (2, name, ["v0.1.0"])
    assert plugin.call("Init") == pb.Empty()

    can = plugin.call("Capabilities").capabilities
    assert can.exec and can.send_signals and can.exec_options
    assert (can.file_isolation, can.network_modes, can.no_mounts, can.default_user) == (
        (2, [0, 1], False, "nobody") if isolates else (0, [0], True, ""))
    members = plugin.call("TaskConfigSchema").spec.object.members
    assert [(each.key, each.value.attr.required) for each in members] == [
        ("args", False), ("command", True), *[("rootfs", False)] * isolates]
    assert plugin.call("ConfigSchema").HasField("spec") == isolates

    fingerprint = next(plugin.stream("Fingerprint"))
    assert fingerprint.health == 2
    assert {each.key: each.value.text for each in fingerprint.attributes} == {
        f"driver.{name}": "1", f"driver.{name}.version": info.version}

    plugin.call("Shutdown")
    assert plugin.process.wait(TIMEOUT) == 0
    assert [path.suffix for path in plugin.directory.iterdir()] == [".log"]


def test_bad_requests_get_a_status_and_the_plugin_goes_on(plugin):
    with refused(StatusCode.UNIMPLEMENTED, "/plugin.GRPCStdio/StreamStdio"):
        plugin.channel.unary_unary("/plugin.GRPCStdio/StreamStdio")(b"", TIMEOUT)
    with refused(StatusCode.INTERNAL, "no valid drv.Start"):
        plugin.channel.unary_unary(DRIVER + "StartTask")(b"\xff", TIMEOUT)
    with refused(StatusCode.RESOURCE_EXHAUSTED, "past the limit"):
        plugin.channel.unary_unary(DRIVER + "StartTask")(bytes(5 << 20), TIMEOUT)
    with refused(StatusCode.INTERNAL, "no request"):
        list(plugin.exec(iter([])))
    with refused(StatusCode.INVALID_ARGUMENT, "first message should always be setup"):
        list(plugin.exec(iter([drv.ExecInput(input={"data": b"x"})])))
    with refused(StatusCode.INVALID_ARGUMENT, "no handle"):
        plugin.call("RecoverTask")
    with refused(StatusCode.FAILED_PRECONDITION, "no task"):
        plugin.call("StartTask")
    with refused(StatusCode.INVALID_ARGUMENT, 'no signal "100% \u00e9"'):
        plugin.call("SignalTask", signal="100% \u00e9")
    for method in "WaitTask", "InspectTask", "TaskStats":
        with refused(StatusCode.NOT_FOUND, "task not found"):
            plugin.call(method, task_id="unknown")
    for method in "CreateNetwork", "DestroyNetwork":
        with refused(StatusCode.UNIMPLEMENTED, "raw_exec has no networks"):
            plugin.call(method, alloc_id=str(uuid.uuid4()))
    with socket.socket(socket.AF_UNIX) as other:
        other.settimeout(TIMEOUT)
        other.connect(str(plugin.socket))
        other.sendall(b"GET / HTTP/1.1\r\nHost: plugin\r\n\r\n")
        while other.recv(4096):
            pass
    plugin.call("StopTask", task_id="unknown")
    plugin.call("DestroyTask", task_id="unknown")


def test_a_task_that_is_wrong_fails_for_good_and_leaves_no_state(plugin):
    for cause, fields in {
        "/no/such": {"settings": {"command": "/no/such"}},
        'no setting "image"': {"settings": {"command": "true", "image": "x"}},
        "config: ": {"msgpack_config": b"\xc1"},
        "absolute alloc_dir": {"alloc_dir": "here"},
        "not a name": {"name": "a/b"},
        "cannot mount": {"mounts": [{"task_path": "/a", "host_path": str(plugin.directory)}]},
        "host's network": {"network": {"mode": 1, "path": f"{plugin.directory}/network"}},
        'port "web" is out of range': {"resources": {"ports": [{"label": "web", "value": 65536}]}},
    }.items():
        with refused(StatusCode.FAILED_PRECONDITION, cause) as caught:
            plugin.start(**fields)
        assert not is_recoverable(caught.value)
    assert states(plugin) == []


def test_a_task_is_started_inspected_signalled_stopped_and_destroyed(plugin, driver):
    config = plugin.config("trap 'echo got' USR1; trap 'exit 7' TERM; echo ready;"
                           "while :; do sleep 0.02; done")
    config.resources.ports.add(label="web", value=20000, to=8080, host_ip="127.0.0.1")
    started = plugin.call("StartTask", task=config)
    assert (started.handle.config, started.handle.state) == (config, 1)
    override = started.network_override
    assert (override.address, override.ports[0].label, override.ports[0].value) == (
        "127.0.0.1", "web", 8080)
    with refused(StatusCode.FAILED_PRECONDITION, "started already"):
        plugin.call("StartTask", task=config)
    with refused(StatusCode.FAILED_PRECONDITION, "without force"):
        plugin.call("DestroyTask", task_id=config.id)

    cancelled, *waiters = [plugin.stream("WaitTask", task_id=config.id) for _ in range(3)]
    status = plugin.call("InspectTask", task_id=config.id).task
    assert (status.name, status.state) == ("main", 1)
    assert abs(status.started_at.seconds - time.time()) < TIMEOUT
    cancelled.cancel()
    wait_for_output(config, "ready")
    plugin.call("SignalTask", task_id=config.id, signal="SIGUSR1")
    wait_for_output(config, "got")

    plugin.call("StopTask", task_id=config.id, signal="SIGTERM", timeout={"seconds": TIMEOUT})
    assert [next(waiter).result.code for waiter in waiters] == [7, 7]
    assert plugin.call("WaitTask", task_id=config.id).result.code == 7
    status = plugin.call("InspectTask", task_id=config.id).task
    assert (status.state, status.result.code) == (2, 7)
    assert status.completed_at.seconds >= status.started_at.seconds
    with refused(StatusCode.FAILED_PRECONDITION, "not running"):
        plugin.run(config, "true")
    plugin.call("DestroyTask", task_id=config.id)
    assert states(plugin) == []


def test_a_task_that_ignores_its_signal_is_killed_by_the_timeout_or_by_force(plugin):
    first, second = [plugin.start("trap '' INT; echo ready; exec sleep 600") for _ in range(2)]
    wait_for_output(first, "ready")
    wait_for_output(second, "ready")
    pid = pid_of(second)
    stopping = plugin.stream("StopTask", task_id=second.id, timeout={"seconds": 600})
    plugin.call("StopTask", task_id=first.id, timeout={"nanos": 50_000_000})
    assert plugin.call("WaitTask", task_id=first.id).result == drv.Exit(code=137, signal=9)
    plugin.call("DestroyTask", task_id=second.id, force=True)
    assert (len(list(stopping)), is_alive(pid)) == (1, False)


def test_a_new_plugin_recovers_tasks_from_their_config_alone(serve, driver):
    old = serve(driver.name)
    handle = old.call("StartTask", task=old.config()).handle
    started_at = old.call("InspectTask", task_id=handle.config.id).task.started_at
    ending = old.start()
    pid = pid_of(ending)
    old.close()
    assert not old.socket.parent.exists()
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_alive(pid), "the second task to end")

    new = serve(driver.name)
    events = new.stream("TaskEvents")
    new.call("PluginInfo")  # behind the request for events
    newer = "written by a newer orch in format 2; this one reads format 1"
    with pytest.raises(grpc.RpcError, match=f"the handle of task .*: {newer}"):
        new.call("RecoverTask", handle={"config": handle.config, "version": 2})
    versions = {path: path.read_text() for path in (each / "format.json" for each in states(new))}
    for path in versions:
        path.write_text('{"Format": 2}')
    with pytest.raises(grpc.RpcError, match=f"format.json: {newer}"):
        new.call("RecoverTask", handle=handle)
    for path, text in versions.items():
        path.write_text(text)
    new.call("RecoverTask", handle=handle)
    new.call("RecoverTask", handle=handle)
    event = next(events)
    assert (event.alloc_id, event.task_name) == (handle.config.alloc_id, "main")
    assert "Recovered" in event.message
    assert new.run(handle.config, "echo here") == "here\n"
    assert new.call("InspectTask", task_id=handle.config.id).task.started_at == started_at
    new.call("RecoverTask", handle={"config": ending})
    assert new.call("WaitTask", task_id=ending.id).result.signal == signal.SIGTERM
    with refused(StatusCode.NOT_FOUND, "state of task"):
        new.call("RecoverTask", handle={"config": new.config()})
    for task in handle.config, ending:
        new.call("DestroyTask", task_id=task.id, force=True)
    assert states(new) == []


def test_a_task_whose_supervisor_is_killed_ends_with_an_error_and_a_result(plugin):
    task = plugin.start()
    psutil.Process(pid_of(task)).parent().kill()
    reply = plugin.call("WaitTask", task_id=task.id)
    assert (reply.result.code, "supervisor was killed" in reply.error) == (255, True)


def test_stats_come_until_the_task_ends(plugin, driver):
    task = plugin.start("while :; do :; done")
    cancelled, samples = [plugin.stream("TaskStats", task_id=task.id, interval={"nanos": 10**8})
                          for _ in range(2)]
    next(cancelled)
    cancelled.cancel()
    stats = next(each.stats for each in samples if each.stats.usage.cpu.percent > 5)
    assert (stats.task_id, stats.usage.memory.rss > 10_000) == (task.id, True)
    assert abs(stats.timestamp.seconds - time.time()) < TIMEOUT
    plugin.call("StopTask", task_id=task.id, signal="SIGKILL")
    list(samples)
    with refused(StatusCode.FAILED_PRECONDITION, "not running") as caught:
        plugin.call("TaskStats", task_id=task.id)
    assert not is_recoverable(caught.value)


def test_exec_task_gathers_output_and_keeps_its_timeout(plugin):
    task = plugin.start()
    reply = plugin.call("ExecTask", task_id=task.id, command=[
        "sh", "-c", "cat; echo out; head -c 3000000 /dev/zero >&2; exit 4"])
    assert (reply.out, len(reply.errors), reply.result.code) == (b"out\n", 1 << 20, 4)
    with refused(StatusCode.INVALID_ARGUMENT, "no command"):
        plugin.call("ExecTask", task_id=task.id)
    with refused(StatusCode.DEADLINE_EXCEEDED, "did not end in time"):
        plugin.call("ExecTask", task_id=task.id, command=["sleep", "600"], timeout={"nanos": 10**8})
    supervisor = psutil.Process(pid_of(task)).parent()
    wait_until(lambda: len(supervisor.children()) == 1, "the command to end")


def test_an_exec_takes_orchs_options_a_new_size_and_a_signal(plugin, driver):
    task = plugin.start()
    script = "echo $(stty size) $TERM $A $PWD; read line; stty size; exec sleep 600"
    with Exec(plugin, task, script, tty=True, exec_id="one", size={"rows": 5, "columns": 7},
              term="vt100", env=[{"key": "A", "value": "b"}], workdir="/usr") as session:
        session.expect(b"5 7 vt100 b /usr")
        session.send()
        session.send(size={"rows": 40, "columns": 99})
        session.send(input={"data": b"\n"})
        session.expect(b"40 99")
        with refused(StatusCode.NOT_FOUND, 'no exec "two"'):
            plugin.call("SignalTask", task_id=task.id, exec_id="two", signal="SIGTERM")
        plugin.call("SignalTask", task_id=task.id, exec_id="one", signal="SIGTERM")
        assert session.wait() == drv.Exit(code=143, signal=15)
    with Exec(plugin, task, "", command=[], exec_id="shell") as session:
        session.send(input={"data": b"echo $((6 * 7))\n", "close": True})
        assert (session.wait().code, session.out) == (0, b"42\n")
    with refused(StatusCode.INVALID_ARGUMENT, '"a=" is not a variable name'):
        with Exec(plugin, task, "true", env=[{"key": "a="}]) as session:
            session.wait()


def test_an_exec_downloads_a_file(plugin):
    task = plugin.start()
    Path(task.alloc_dir, "main/local/note").write_text("hello")
    with Exec(plugin, task, "", command=[], kind="DOWNLOAD", target="local/note") as session:
        assert session.wait().code == 0
    with tarfile.open(fileobj=io.BytesIO(session.out)) as archive:
        assert archive.extractfile(archive.next()).read() == b"hello"


def test_an_exec_passes_bulk_data_both_ways_before_its_exit(plugin):
    piece = os.urandom(200_000)
    with Exec(plugin, plugin.start(), "cat; echo done >&2; exit 3") as session:
        for _ in range(100):
            session.send(input={"data": piece})
        session.send(input={"close": True})
        assert (session.wait().code, session.errors) == (3, b"done\n")
    assert (len(session.out), session.out.count(piece)) == (100 * len(piece), 100)


def test_a_stuck_exec_holds_up_no_other_call_and_can_still_be_ended(plugin):
    task = plugin.start()
    for ends_by_reset in False, True:
        with Exec(plugin, task, "echo $$; exec yes", exec_id=str(ends_by_reset)) as session:
            session.expect(b"\n")
            writer = psutil.Process(int(session.out.split(b"\n")[0]))
            for _ in range(40):
                session.send(input={"data": bytes(100_000)})

            def is_held_back():
                before = writer.io_counters().write_chars
                assert plugin.run(task, "echo other") == "other\n"
                return before == writer.io_counters().write_chars > 100_000

            wait_until(is_held_back, "the writer to be held back")
            assert writer.io_counters().write_chars < 64 << 20
            if not ends_by_reset:
                plugin.call("SignalTask", task_id=task.id, exec_id="False", hang_up=True)
                assert session.wait().signal == signal.SIGHUP
        wait_until(lambda: not is_alive(writer.pid), "the writer to end")


@pytest.mark.root
def test_settings_change_the_health_and_a_start_without_runc_is_recoverable(serve):
    plugin = serve("exec")
    fingerprints = plugin.stream("Fingerprint")
    assert next(fingerprints).health == 2
    with refused(StatusCode.INVALID_ARGUMENT, "rootfs: \"here\" is not an absolute path"):
        plugin.configure(rootfs=["here"])
    plugin.configure(runc_path="/no/runc", rootfs=None)
    changed = next(fingerprints)
    assert (changed.health, "/no/runc" in changed.description) == (0, True)
    with refused(StatusCode.FAILED_PRECONDITION, "/no/runc") as caught:
        plugin.start()
    assert is_recoverable(caught.value)


@pytest.mark.root
def test_an_isolated_task_gets_its_network_and_not_the_nodes_data(serve):
    plugin = serve("exec")
    key = plugin.directory / "node/key"
    binds = {path: path for path in ("/bin", "/etc/passwd", "/lib", "/lib64", "/usr")}
    plugin.configure(state_dir=f"{plugin.directory}/networks", private_paths=[str(key)],
                     chroot_env=[binds, {str(key.parent): "/node"}])
    config = plugin.config()
    key.write_text("secret\n")
    with refused(StatusCode.INVALID_ARGUMENT, "not the ID of an allocation"):
        plugin.call("CreateNetwork", alloc_id="a/b")
    made, again = [plugin.call("CreateNetwork", alloc_id=config.alloc_id) for _ in range(2)]
    assert (made.created, again.created, again.network) == (True, False, made.network)

    config.network.CopyFrom(made.network)
    plugin.call("StartTask", task=config)
    script = "readlink /proc/self/ns/net; ls /node; ls -A /node/data; cat /node/key"
    assert plugin.run(config, script).split() == [
        f"net:[{os.stat(made.network.path).st_ino}]", "data", "key"]
    plugin.call("DestroyTask", task_id=config.id, force=True)
    for _ in range(2):
        plugin.call("DestroyNetwork", alloc_id=config.alloc_id, network=made.network)
    assert list((plugin.directory / "networks").iterdir()) == []

    linked = plugin.config()
    logs = Path(linked.alloc_dir, "alloc/logs")
    logs.rmdir()
    logs.symlink_to(key.parent)
    with refused(StatusCode.FAILED_PRECONDITION, "logs is not a folder"):
        plugin.call("StartTask", task=linked)
