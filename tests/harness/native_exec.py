"""A caller in orch.exec.v1, written from docs/protocol.md. Import it by name: it needs msgpack."""

import struct

import msgpack
import websocket
from websocket import ABNF

SUBPROTOCOL = "orch.exec.v1"
START, STARTED, DATA, END, ACK, RESIZE, SIGNAL, HANG_UP, EXIT, ERROR = range(1, 11)
WINDOW = 16
STDIN, STDOUT, STDERR = range(3)
HEADER = struct.Struct(">BI")  # type, length of the rest
PLACE = struct.Struct(">QB")  # offset, stream
FRAME_WEIGHT = 64  # what a frame takes of the window, besides its data
FIRST_PIPE_WINDOW = 256 * 1024
INPUT_CHUNK = 32 * 1024


def frame(kind, rest=b""):
    return HEADER.pack(kind, len(rest)) + rest


def start_frame(alloc, *command, **fields):
    """Further keywords are start fields: Tty=True."""
    return frame(START, msgpack.packb({"AllocID": alloc["ID"], "Cmd": command, **fields}))


def data_frame(offset, data, stream=STDIN):
    return frame(DATA, PLACE.pack(offset, stream) + data)


def ack_frame(offset):
    return frame(ACK, struct.pack(">Q", offset))


class NativeExec:
    """A context manager; send a start_frame() first. What has arrived gathers in session_id,
    stdout, stderr, ended_streams, status, signal and error, a pair of HTTP status and cause.

    `sent`, `acknowledged` and `received` are offsets. Output is acknowledged as it is received,
    while `acknowledges` is true.
    """

    def __init__(self, api, acknowledges=True, path="/v1/exec", headers=None):
        self.acknowledges = acknowledges
        self.stdout, self.stderr, self.ended_streams = bytearray(), bytearray(), set()
        self.session_id = self.status = self.signal = self.error = self.window = None
        self.sent = self.acknowledged = self.received = 0
        self.ended = False
        self._in_flight = []  # the end offset and weight of each unacknowledged data frame
        self._unparsed = bytearray()
        connection = api.connect()
        self.socket = websocket.create_connection(
            f"ws://127.0.0.1:{api.port}{path}", socket=connection, subprotocols=[SUBPROTOCOL],
            header={**({"X-Nomad-Token": api.token} if api.token else {}), **(headers or {})},
            suppress_origin=True, timeout=connection.gettimeout())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.drop()

    def drop(self):
        """Closes the connection without a word."""
        self.socket.shutdown()

    def send(self, *frames):
        """In one message."""
        self.socket.send_binary(b"".join(frames))

    def write(self, data):
        """Receives whenever the window is full."""
        for at in range(0, len(data), INPUT_CHUNK):
            chunk = data[at:at + INPUT_CHUNK]
            self.until(lambda: self._room() >= INPUT_CHUNK + FRAME_WEIGHT)
            self.send(data_frame(self.sent, chunk))
            self.sent += len(chunk)
            self._in_flight.append((self.sent, len(chunk) + FRAME_WEIGHT))

    def _room(self):
        self._in_flight = [entry for entry in self._in_flight if entry[0] > self.acknowledged]
        return FIRST_PIPE_WINDOW - sum(weight for _, weight in self._in_flight)

    def close_stdin(self):
        self.send(frame(END, PLACE.pack(self.sent, STDIN)))
        self.sent += 1

    def acknowledge(self):
        self.send(ack_frame(self.received))

    def receive(self):
        """Takes in one WebSocket frame. It answers neither a ping nor a close."""
        try:
            message = self.socket.recv_frame()
        except (websocket.WebSocketConnectionClosedException, ConnectionError):
            self.ended = True
            return
        assert message.opcode != ABNF.OPCODE_TEXT
        self.ended = message.opcode == ABNF.OPCODE_CLOSE
        if message.opcode in (ABNF.OPCODE_BINARY, ABNF.OPCODE_CONT):
            self._unparsed += message.data
        while len(self._unparsed) >= HEADER.size:
            kind, length = HEADER.unpack_from(self._unparsed)
            end = HEADER.size + length
            if len(self._unparsed) < end:
                break
            self._take(kind, bytes(self._unparsed[HEADER.size:end]))
            del self._unparsed[:end]

    def _take(self, kind, rest):
        if kind == STARTED:
            self.session_id = msgpack.unpackb(rest)["SessionID"]
        elif kind == ACK:
            (self.acknowledged,) = struct.unpack(">Q", rest)
        elif kind == WINDOW:
            (self.window,) = struct.unpack(">Q", rest)
        elif kind == ERROR:
            self.error = int.from_bytes(rest[:2], "big"), rest[2:].decode()
        elif kind == DATA:
            offset, stream = PLACE.unpack_from(rest)
            self._advance(offset, len(rest) - PLACE.size)
            {STDOUT: self.stdout, STDERR: self.stderr}[stream].extend(rest[PLACE.size:])
        elif kind == END:
            offset, stream = PLACE.unpack(rest)
            self._advance(offset, 1)
            self.ended_streams.add(stream)
        elif kind == EXIT:
            offset, status, signal = struct.unpack(">QHH", rest)
            self._advance(offset, 1)
            self.status, self.signal = status, signal

    def _advance(self, offset, units):
        assert self.status is None, "output came after the exit"
        assert offset == self.received
        self.received += units
        if self.acknowledges:
            self.acknowledge()

    def until(self, condition):
        """Receives until the condition holds."""
        while not condition():
            assert not self.ended, f"the stream ended: {self.error}, {self.stdout[-2000:]}"
            self.receive()

    def expect(self, data):
        self.until(lambda: data in self.stdout)

    def wait(self):
        """Receives up to a close frame or a cut, and returns the status if one came."""
        self.until(lambda: self.ended)
        return self.status
