"""A caller with a terminal that answers pings and resumes as the CLI does."""

import base64
import itertools
import secrets
import uuid

import msgpack

from harness.native_exec import (
    DATA, ERROR, PLACE, START, STARTED, SUBPROTOCOL, ack_frame, data_frame, frame)

from .wire import Redial, Wire, take_frames

BINARY, CLOSE, PING, PONG = 2, 8, 9, 10
FINAL = MASKED = 0x80
LONG = 126  # the length follows in two bytes
# As in http/websocket.c.
TICK, SILENT_TICKS = 2, 8
FULL, UNAVAILABLE = 429, 503


class WebSocket(Wire):
    """For messages of under 64 KiB."""

    def __init__(self, on_frame):
        super().__init__()
        self._on_frame = on_frame
        self._upgraded = self.loop.create_future()
        self._unparsed = bytearray()
        self._quiet_ticks = 0

    async def upgrade(self, api, path):
        self.write(
            f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{api.port}\r\nX-Nomad-Token: {api.token}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(secrets.token_bytes(16)).decode()}\r\n"
            f"Sec-WebSocket-Protocol: {SUBPROTOCOL}\r\n\r\n".encode())
        head = await self.unless_closed(self._upgraded)
        if head.startswith(b"HTTP/1.1 %d" % FULL):
            raise ConnectionRefusedError(head)
        assert head.startswith(b"HTTP/1.1 101"), head
        self.every(TICK, self._tick)

    def _tick(self):
        self._quiet_ticks += 1
        if self._quiet_ticks > SILENT_TICKS:
            self.close()

    def send(self, payload, opcode=BINARY):
        length = len(payload)
        longer = length.to_bytes(2, "big") if length >= LONG else b""
        mask = bytes(4)
        self.write(bytes([FINAL | opcode, MASKED | min(length, LONG)]) + longer + mask + payload)

    def on_data(self):
        self._quiet_ticks = 0
        if not self._upgraded.done():
            head, found, rest = self.unread.partition(b"\r\n\r\n")
            if not found:
                return
            self.unread = rest
            self._upgraded.set_result(head)
        while len(self.unread) >= 2:
            opcode, length, start = self.unread[0] & 0xf, self.unread[1], 2
            if length == LONG:
                length, start = int.from_bytes(self.unread[2:4], "big"), 4
            if len(self.unread) < start + length:
                return
            payload = self.unread[start:start + length]
            del self.unread[:start + length]
            self._on_message(opcode, payload)

    def _on_message(self, opcode, payload):
        if opcode == PING:
            self.send(payload, PONG)
        elif opcode == CLOSE:
            self.close()
        elif opcode == BINARY:
            self._unparsed += payload
            for kind, rest in take_frames(self._unparsed):
                self._on_frame(kind, rest)


class Caller:
    """`turns` is a semaphore for those who are connecting. `starts` counts its connections that
    reached the session.
    """

    def __init__(self, api, context, turns, alloc_id):
        self._api, self._context, self._turns, self._alloc_id = api, context, turns, alloc_id
        self._names = {"SessionID": str(uuid.uuid4()), "ResumeSecret": secrets.token_hex(16)}
        self._socket = self._started = None
        self._sent, self._redial = 0, Redial()
        self.output, self.starts = b"", 0

    def type(self, data):
        self._socket.send(data_frame(self._sent, data))
        self._sent += len(data)

    async def run(self):
        for attempt in itertools.count():
            try:
                async with self._turns:
                    await self._connect(attempt)
                self._redial.succeed()
                await self._socket.closed
            except OSError:
                pass
            finally:
                if self._socket:
                    self._socket.close()
            await self._redial.pause()

    async def _connect(self, attempt):
        if self.starts:
            path, fields = "/v1/exec/attach", {"Resume": True, "Offset": len(self.output)}
        else:
            path, fields = "/v1/exec", {"AllocID": self._alloc_id, "Tty": True}
        socket = self._socket = WebSocket(self._on_frame)
        self._started = socket.loop.create_future()
        async with self._redial.timeout():
            await socket.dial(self._api.port, self._context, self._redial.session)
            await socket.upgrade(self._api, path)
        self._redial.session = self._redial.session or socket.session
        socket.send(frame(START, msgpack.packb({**self._names, **fields, "Attempt": attempt})))
        await socket.unless_closed(self._started)
        self.starts += 1

    def _on_frame(self, kind, rest):
        if kind == STARTED:
            self._started.set_result(None)
        elif kind == DATA:
            self.output += rest[PLACE.size + len(self.output) - PLACE.unpack_from(rest)[0]:]
            self._socket.send(ack_frame(len(self.output)))
        elif kind == ERROR:
            code = int.from_bytes(rest[:2], "big")
            assert code >= UNAVAILABLE or (code == FULL and self.starts), rest[2:].decode()
