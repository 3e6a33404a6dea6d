"""A node's link to its server: yamux and the calls on it, as in rpc/peer.c."""

import itertools

import msgpack

from harness.rpc import ACK, DATA, FIN, HEADER, PING, SYN, UNARY, WINDOW, RpcError

from .wire import Wire, take_frames

RST = 8
STREAMING = b"\x05"
FIRST_WINDOW = 256 * 1024
FRAME_WINDOW = 16 * 1024 * 1024
TICK = 2
SILENT_TICKS = 4


class Stream:
    """Reads `count` msgpack values for on_values, then frames for on_frame. What is sent must fit
    yamux's first window.
    """

    def __init__(self, link, number, count, on_values, skip=0):
        self.link, self.number = link, number
        self.on_frame = None
        self._count, self._on_values, self._skip = count, on_values, skip
        self._unpacker, self._values = msgpack.Unpacker(read_size=1024), []
        self._unparsed = bytearray()
        self._owed = 0

    def write(self, data):
        self.link.send(DATA, 0, self.number, len(data), data)

    def widen(self):
        self.link.send(WINDOW, 0, self.number, FRAME_WINDOW - FIRST_WINDOW)

    def close(self):
        if self.link.streams.pop(self.number, None):
            self.link.send(WINDOW, FIN, self.number, 0)

    def receive(self, data):
        self._owed += len(data)
        if self._owed >= FIRST_WINDOW // 2:
            self.link.send(WINDOW, 0, self.number, self._owed)
            self._owed = 0
        if self._unpacker:
            self._unpacker.feed(data[self._skip:])
            self._skip = 0
            self._values += itertools.islice(self._unpacker, self._count - len(self._values))
            if len(self._values) < self._count:
                return
            data, self._unpacker = self._unpacker.read_bytes(len(data)), None
            self._on_values(self, *self._values)
        self._unparsed += data
        for kind, rest in take_frames(self._unparsed):
            self.on_frame(kind, rest)


class Link(Wire):
    """on_stream gets the stream, header and arguments of each streaming call from the server."""

    def __init__(self, on_stream):
        super().__init__()
        self.streams = {}
        self._on_stream = on_stream
        self._numbers = itertools.count(1, 2)
        self._heard, self._silent_ticks = False, 0

    def keep_alive(self):
        self.every(TICK, self._tick)

    def _tick(self):
        self._silent_ticks = 0 if self._heard else self._silent_ticks + 1
        self._heard = False
        if self._silent_ticks >= SILENT_TICKS:
            self.close()
        elif self._silent_ticks:
            self.send(PING, SYN, 0, 0)

    def send(self, kind, flags, number, length, payload=b""):
        self.write(HEADER.pack(0, kind, flags, number, length) + payload)

    def on_data(self):
        self._heard = True
        while len(self.unread) >= HEADER.size:
            _, kind, flags, number, length = HEADER.unpack_from(self.unread)
            end = HEADER.size + (length if kind == DATA else 0)
            if len(self.unread) < end:
                return
            payload = bytes(self.unread[HEADER.size:end])
            del self.unread[:end]
            if kind != PING:
                self._on_stream_frame(flags, number, payload)
            elif flags & SYN:
                self.send(PING, ACK, 0, length)

    def _on_stream_frame(self, flags, number, payload):
        if flags & SYN:
            self.streams[number] = Stream(self, number, 2, self._on_stream, len(STREAMING))
            self.send(WINDOW, ACK, number, 0)
        if stream := self.streams.get(number):
            if payload:
                stream.receive(payload)
            if flags & (FIN | RST):
                stream.close()

    def _open(self, request, count, on_values):
        number = next(self._numbers)
        stream = self.streams[number] = Stream(self, number, count, on_values)
        self.send(WINDOW, SYN, number, 0)
        stream.write(request)
        return stream

    def open_stream(self, method, on_frame, **args):
        def on_answer(stream, header):
            if header["Error"]:
                raise RpcError(f"{method}: {header['Error']}")

        request = STREAMING + msgpack.packb({"Method": method}) + msgpack.packb(args)
        stream = self._open(request, 1, on_answer)
        stream.on_frame = on_frame
        stream.widen()
        return stream

    async def call(self, method, **args):
        answer = self.loop.create_future()
        request = UNARY + msgpack.packb({"ServiceMethod": method, "Seq": 1}) + msgpack.packb(args)
        stream = self._open(request, 2, lambda _, *values: answer.set_result(values))
        header, reply = await self.unless_closed(answer)
        stream.close()
        if header["Error"]:
            raise RpcError(f"{method}: {header['Error']}")
        return reply
