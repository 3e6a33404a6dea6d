"""A driver plugin that runs real processes, and misbehaves when it is told to.

    fake_driver.py FOLDER [ARG...]

FOLDER/behaviour.json says how the plugin acts, and a task's `fault` how it treats that task. Each
launch and call is added to FOLDER/calls. harness/plugins.py is the test's side of both.
"""

import concurrent.futures
import contextlib
import json
import os
import pty
import queue
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import grpc
import msgpack
import protos
from google.protobuf import json_format

PACKAGES = protos.load("node/task/plugin/driver.proto")
drv, pb, Spec = PACKAGES.drv, PACKAGES.pb, PACKAGES.schema.Spec
FOLDER = Path(sys.argv[1])
RECOVERABLE = "type.googleapis.com/hashicorp.nomad.plugins.shared.structs.RecoverableError"
RUBBISH = b"\xff" * 64
# Outlives the plugin, and leaves the task's status for the next one.
KEEPER = '"$@" & echo $! >"$0.new"; mv "$0.new" "$0.pid"; wait $!; echo $? >"$0.new"; ' \
         'mv "$0.new" "$0.exit"'


def behaviour():
    return json.loads((FOLDER / "behaviour.json").read_text())


def note(call, **facts):
    with (FOLDER / "calls").open("a") as calls:
        calls.write(json.dumps({"call": call, "pid": os.getpid(), **facts}) + "\n")


def attr(type, required=False, default=None):
    spec = Spec(attr={"type": type, "required": required})
    if default is None:
        return spec
    return Spec(with_default={"primary": spec, "fallback": Spec(literal={"value": default})})


def members(**specs):
    return Spec(object={"members": [{"key": key, "value": spec} for key, spec in specs.items()]})


def pause(context):
    """False once the call has ended."""
    time.sleep(0.02)
    return context.is_active()


class Task:
    def __init__(self, config):
        self.config = config
        self.settings = msgpack.unpackb(config.msgpack_config)
        self.fault = self.settings["fault"]
        self._files = FOLDER / config.id.replace("/", "-")
        self.options = {"env": {pair.key: pair.value for pair in config.env},
                        "cwd": f"{config.alloc_dir}/{config.name}", "start_new_session": True}

    def _read(self, suffix):
        with contextlib.suppress(FileNotFoundError):
            return int(Path(f"{self._files}.{suffix}").read_text())

    @property
    def pid(self):
        return self._read("pid")

    @property
    def status(self):
        return self._read("exit")

    def start(self):
        argv = [self.settings["command"], *(self.settings["args"] or [])]
        with open(self.config.stdout_path, "wb") as out, open(self.config.stderr_path, "wb") as err:
            subprocess.Popen(["/bin/sh", "-c", KEEPER, self._files, *argv],
                             stdin=subprocess.DEVNULL, stdout=out, stderr=err, **self.options)
        while not self.pid:
            time.sleep(0.005)

    def signal(self, name):
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.Signals[name])


def feed(inputs, to_command, is_terminal):
    with contextlib.suppress(grpc.RpcError, OSError):
        for message in inputs:
            if message.HasField("size") and is_terminal:
                termios.tcsetwinsize(to_command, (message.size.rows, message.size.columns))
            to_command.write(message.input.data)
            if message.input.close and not is_terminal:
                to_command.close()


def drain(pipe, field, outputs):
    with contextlib.suppress(OSError):  # how a terminal ends
        while data := pipe.read(32768):
            outputs.put(drv.ExecOutput(**{field: {"data": data}}))
    outputs.put(drv.ExecOutput(**{field: {"close": True}}))


class Plugin:
    def __init__(self):
        self.tasks = {}
        self.events = queue.Queue()
        self.ended = threading.Event()

    def Shutdown(self, request, context):
        self.ended.set()
        return pb.Empty()

    def PluginInfo(self, request, context):
        return drv.PluginInfo(type=behaviour().get("type", "DRIVER"),
                              api_versions=["v0.1.0"], version="1.2.3", name=behaviour()["name"])

    def ConfigSchema(self, request, context):
        limits = Spec(block={"nested": members(files=attr("number"))})
        return drv.SchemaReply(spec=members(colour=attr("string", default='"red"'), limits=limits))

    def SetConfig(self, request, context):
        note("configured", settings=msgpack.unpackb(request.msgpack_config))
        return pb.Empty()

    def Init(self, request, context):
        if code := behaviour().get("init_fails_with"):
            context.abort(grpc.StatusCode[code], "no licence")
        return pb.Empty()

    def TaskConfigSchema(self, request, context):
        return drv.SchemaReply(spec=members(
            command=attr("string", required=True), args=attr("list(string)"), fault=attr("string"),
            news=attr("string"), port=attr("number"), labels=attr("list(map(string))"),
            retries=attr("number", default="3")))

    def Capabilities(self, request, context):
        own = behaviour().get("capabilities", {})
        return drv.CapabilitiesReply(capabilities={"send_signals": True, "exec": True, **own})

    def Fingerprint(self, request, context):
        sent = None
        while pause(context):
            now = {"health": "HEALTHY", **behaviour().get("fingerprint", {})}
            if now != sent:
                yield drv.Fingerprint(**(sent := now))

    def TaskEvents(self, request, context):
        while pause(context):
            with contextlib.suppress(queue.Empty):
                yield self.events.get_nowait()

    def StartTask(self, request, context):
        task = Task(request.task)
        note("started", name=task.config.name, alloc=task.config.alloc_id, settings=task.settings)
        if task.fault in ("busy", "broken"):
            detail = drv.Recoverable(recoverable=task.fault == "busy").SerializeToString()
            status = pb.Status(code=9, message=f"it is {task.fault}",
                               details=[{"type_url": RECOVERABLE, "value": detail}])
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, status.message)
        if task.fault == "no handle":
            return drv.StartReply()
        if task.fault == "rubbish":
            return RUBBISH
        task.start()
        self.tasks[task.config.id] = task
        reply = drv.StartReply(handle={"version": 1, "config": task.config, "state": "RUNNING",
                                       "driver_state": b"\0opaque"})
        if task.settings["port"] is not None:
            reply.network_override.address = "127.0.0.9"
            reply.network_override.ports.add(label="web", value=task.settings["port"])
        if task.settings["news"]:
            self.events.put(drv.Event(
                task_id=task.config.id, alloc_id=task.config.alloc_id, task_name=task.config.name,
                timestamp={"seconds": int(time.time())}, message=task.settings["news"]))
        return reply

    def RecoverTask(self, request, context):
        assert request.handle.driver_state == b"\0opaque"
        self.tasks[request.handle.config.id] = Task(request.handle.config)
        return pb.Empty()

    def WaitTask(self, request, context):
        task = self.tasks[request.task_id]
        while task.status is None and pause(context):
            pass
        return drv.WaitReply(result=None if task.fault == "hollow" else {"code": task.status})

    def StopTask(self, request, context):
        task = self.tasks[request.task_id]
        task.signal(request.signal or "SIGTERM")
        deadline = time.monotonic() + request.timeout.seconds + request.timeout.nanos / 1e9
        while task.status is None and time.monotonic() < deadline and pause(context):
            pass
        task.signal("SIGKILL")
        return pb.Empty()

    def DestroyTask(self, request, context):
        while behaviour().get("destroy_hangs") and pause(context):
            pass
        if task := self.tasks.pop(request.task_id, None):
            task.signal("SIGKILL")
        return pb.Empty()

    def SignalTask(self, request, context):
        if request.signal == "SIGXCPU":
            context.abort(grpc.StatusCode.UNKNOWN, "the runtime refuses this signal")
        self.tasks[request.task_id].signal(request.signal)
        return pb.Empty()

    def TaskStats(self, request, context):
        task = self.tasks[request.task_id]
        pages = int(Path(f"/proc/{task.pid}/statm").read_text().split()[1])
        usage = {"memory": {"rss": pages * os.sysconf("SC_PAGESIZE"), "measured": ["RSS"]}}
        stats = {"task_id": request.task_id, "timestamp": {"seconds": int(time.time())},
                 "usage": usage}
        while context.is_active():
            yield drv.StatsReply(stats=None if task.fault == "hollow" else stats)
            time.sleep(0.1)

    def ExecTaskStreaming(self, inputs, context):
        setup = next(inputs).setup
        task = self.tasks[setup.task_id]
        if task.fault == "hollow":
            return
        if setup.tty:
            ours, theirs = pty.openpty()
            process = subprocess.Popen(setup.command, stdin=theirs, stdout=theirs, stderr=theirs,
                                       **task.options)
            os.close(theirs)
            to_command = open(ours, "r+b", buffering=0)
            pipes = {"out": to_command}
        else:
            process = subprocess.Popen(setup.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                       stderr=subprocess.PIPE, bufsize=0, **task.options)
            to_command, pipes = process.stdin, {"out": process.stdout, "errors": process.stderr}
        context.add_callback(process.kill)
        outputs = queue.Queue(4)
        threading.Thread(target=feed, args=(inputs, to_command, setup.tty)).start()
        for field, pipe in pipes.items():
            threading.Thread(target=drain, args=(pipe, field, outputs)).start()
        still_open = len(pipes)
        while still_open:
            output = outputs.get()
            still_open -= output.out.close or output.errors.close
            yield output
        status = process.wait()
        yield drv.ExecOutput(exited=True,
                             result={"signal": -status} if status < 0 else {"code": status})


class Router(grpc.GenericRpcHandler):
    REQUESTS = {
        "SetConfig": drv.SetConfig, "StartTask": drv.Start, "RecoverTask": drv.Recover,
        "WaitTask": drv.TaskId, "StopTask": drv.Stop, "DestroyTask": drv.Destroy,
        "SignalTask": drv.Signal, "TaskStats": drv.Measure, "ExecTaskStreaming": drv.ExecInput,
    }

    def __init__(self, plugin):
        self.plugin = plugin

    def service(self, details):
        name = details.method.rpartition("/")[2]
        if not hasattr(self.plugin, name):
            return None

        def read(data):
            request = self.REQUESTS.get(name, pb.Empty).FromString(data)
            note(name, **json_format.MessageToDict(request, preserving_proto_field_name=True))
            return request

        def write(reply):
            if name in behaviour().get("replies", {}):
                return bytes.fromhex(behaviour()["replies"][name])
            return reply if isinstance(reply, bytes) else reply.SerializeToString()

        kind = grpc.unary_unary_rpc_method_handler
        if name == "ExecTaskStreaming":
            kind = grpc.stream_stream_rpc_method_handler
        elif name in ("Fingerprint", "TaskEvents", "TaskStats"):
            kind = grpc.unary_stream_rpc_method_handler
        return kind(getattr(self.plugin, name), read, write)


def announce(path):
    print(behaviour().get("handshake", f"1|2|unix|{path}|grpc"), flush=True)


def serve_rubbish(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        announce(path)
        while True:
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                connection.sendall(RUBBISH * 1000)


def main():
    note("launched", args=sys.argv[2:], cookie=os.environ.get("NOMAD_PLUGIN_MAGIC_COOKIE"))
    print(f"[WARN] {behaviour()['name']} says hello", file=sys.stderr, flush=True)
    path = FOLDER / f"{os.getpid()}.sock"
    if behaviour().get("rubbish_on_socket"):
        serve_rubbish(path)
    plugin = Plugin()
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(64), [Router(plugin)])
    server.add_insecure_port(f"unix:{path}")
    server.start()
    announce(path)
    if behaviour().get("chatty"):  # more than a pipe holds, and no line ends
        for stream in (sys.stdout, sys.stderr):
            stream.buffer.write(RUBBISH * 2048)
            stream.flush()
        note("chatted")
    plugin.ended.wait()
    if behaviour().get("stubborn"):
        time.sleep(600)
    server.stop(0.1).wait()
    os._exit(0)


if __name__ == "__main__":
    main()
