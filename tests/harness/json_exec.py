"""A caller of the exec WebSocket in Nomad's JSON dialect."""

import base64
import json
import urllib.parse

import websocket
from websocket import ABNF


class JsonExec:
    """A context manager. What has arrived gathers in stdout, stderr, exit_code, pings, close_code
    and close_reason. Further keywords go into the query; `upgrade` holds options of
    websocket.create_connection, such as origin and host; `path` replaces the exec's own.
    """

    def __init__(self, api, alloc_id, command, task="main", upgrade=None, path=None, **query):
        self.stdout, self.stderr = bytearray(), bytearray()
        self.exit_code = self.close_code = self.close_reason = None
        self.pings = 0
        self.ended = False
        query = urllib.parse.urlencode({"command": json.dumps(command), "task": task, **query})
        connection = api.connect()
        options = {"header": {"X-Nomad-Token": api.token} if api.token else {}, **(upgrade or {})}
        path = path or f"/v1/client/allocation/{alloc_id}/exec"
        self.socket = websocket.create_connection(
            f"ws://127.0.0.1:{api.port}{path}?{query}",
            socket=connection, timeout=connection.gettimeout(), skip_utf8_validation=True,
            suppress_origin="origin" not in options, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.drop()

    def drop(self):
        """Closes the connection without a word."""
        self.socket.shutdown()

    def send(self, *messages):
        """In one write."""
        frames = (ABNF.create_frame(json.dumps(message), ABNF.OPCODE_TEXT) for message in messages)
        self.socket.sock.sendall(b"".join(frame.format() for frame in frames))

    def write(self, data):
        self.send({"stdin": {"data": base64.b64encode(data).decode()}})

    def close_stdin(self):
        self.send({"stdin": {"close": True}})

    def receive(self):
        """Takes in one frame. It answers neither a ping nor a close."""
        try:
            frame = self.socket.recv_frame()
        except (websocket.WebSocketConnectionClosedException, ConnectionError):
            self.ended = True
            return
        if frame.opcode == ABNF.OPCODE_PING:
            self.pings += 1
        elif frame.opcode == ABNF.OPCODE_CLOSE:
            self.close_code = int.from_bytes(frame.data[:2], "big")
            self.close_reason = frame.data[2:].decode()
            self.ended = True
        elif frame.opcode == ABNF.OPCODE_TEXT:
            self._take(json.loads(frame.data))

    def _take(self, message):
        assert self.exit_code is None, f"{message} came after the exit"
        members = message.keys() & {"stdout", "stderr", "exited"}
        assert len(members) <= 1, "Nomad's CLI acts on only one member of a message"
        for name, gathered in ("stdout", self.stdout), ("stderr", self.stderr):
            gathered += base64.b64decode(message.get(name, {}).get("data", ""), validate=True)
        if message.get("exited"):
            self.exit_code = message["result"].get("exit_code", 0)

    def expect(self, data):
        """Receives until stdout holds these bytes."""
        while data not in self.stdout:
            assert not self.ended, f"no {data} in {self.stdout[-2000:]}: {self.close_reason}"
            self.receive()

    def wait(self):
        """Receives up to a close frame or a cut, and returns the exit code if one came."""
        while not self.ended:
            self.receive()
        return self.exit_code
