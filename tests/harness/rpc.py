"""Calls over a yamux link, as a node makes them. Import it by name: it needs msgpack."""

import contextlib
import io
import itertools
import queue
import socket
import ssl
import struct
import threading

import msgpack

from .wait import TIMEOUT

HEADER = struct.Struct(">BBHII")  # version, type, flags, stream, length
DATA, WINDOW, PING = range(3)
SYN, ACK, FIN, RST = 1, 2, 4, 8
UNARY, TLS, STREAMING, MULTIPLEX = b"\x01", b"\x04", b"\x05", b"\x06"
FRAME = struct.Struct(">BI")  # type, length


class RpcError(Exception):
    pass


class _Cipher(io.RawIOBase):
    """TLS on a socket. Unlike an SSLSocket, it lets one thread read while another writes."""

    def __init__(self, connection, context):
        self._connection, self._lock = connection, threading.Lock()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname="localhost")
        self._drive(self._tls.do_handshake)

    def _drive(self, operation, *args):
        while True:
            with self._lock, contextlib.suppress(ssl.SSLWantReadError):
                try:
                    return operation(*args)
                finally:
                    if self._outgoing.pending:
                        self._connection.sendall(self._outgoing.read())
            if not (records := self._connection.recv(65536)):
                raise ConnectionResetError("the link was closed")
            with self._lock:
                self._incoming.write(records)

    def readable(self):
        return True

    def readinto(self, room):
        return self._drive(self._tls.read, len(room), room)

    def sendall(self, data):
        self._drive(self._tls.write, data)


class RpcLink:
    """A context manager. `tls` is an SSLContext. Arguments must fit yamux's first window."""

    def __init__(self, agent, tls=None):
        self._socket = self._out = socket.create_connection(("127.0.0.1", agent.rpc.number))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket.settimeout(TIMEOUT)
            self._socket.sendall(TLS)
            self._out = _Cipher(self._socket, tls)
            self._socket.settimeout(None)
        self._incoming = io.BufferedReader(self._out) if tls else self._socket.makefile("rb")
        self._has_ended = False
        with contextlib.suppress(ConnectionError):  # the first call will tell
            self._out.sendall(MULTIPLEX)
        self._stream_ids = itertools.count(1, 2)
        self._inboxes = {}
        self._sending = threading.Lock()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._socket.close()

    def _send(self, kind, flags, stream, length, payload=b""):
        with self._sending:
            self._out.sendall(HEADER.pack(0, kind, flags, stream, length) + payload)

    def _read(self):
        with contextlib.suppress(OSError), self._incoming as incoming:
            while header := incoming.read(HEADER.size):
                _, kind, flags, stream, length = HEADER.unpack(header)
                if kind == PING and flags & SYN:
                    self._send(PING, ACK, 0, length)
                elif flags & SYN:  # it answers no calls
                    incoming.read(length if kind == DATA else 0)
                    self._inboxes[stream] = queue.Queue()
                    self._send(WINDOW, RST, stream, 0)
                elif kind == DATA:
                    self._inboxes[stream].put(incoming.read(length))
                    self._send(WINDOW, 0, stream, length)
        self._has_ended = True
        for inbox in list(self._inboxes.values()):
            inbox.put(None)

    @contextlib.contextmanager
    def _open(self, request):
        """Yields a function that returns the next bytes of a new stream."""
        stream = next(self._stream_ids)
        inbox = self._inboxes[stream] = queue.Queue()
        if self._has_ended:
            inbox.put(None)

        def receive():
            if (data := inbox.get(timeout=TIMEOUT)) is None:
                raise ConnectionResetError("the link was closed")
            return data

        self._send(DATA, SYN, stream, len(request), request)
        yield receive
        self._send(WINDOW, FIN, stream, 0)

    def call(self, method, **args):
        request = UNARY + msgpack.packb({"ServiceMethod": method, "Seq": 1}) + msgpack.packb(args)
        unpacker, values = msgpack.Unpacker(unicode_errors="surrogateescape"), []
        with self._open(request) as receive:
            while len(values) < 2:
                unpacker.feed(receive())
                values += unpacker
        header, reply = values
        if header["Error"]:
            raise RpcError(header["Error"])
        return reply

    def first_frame(self, method, *frames, **args):
        """Makes a streaming call, sends the frames, and returns the type and the rest of the first
        one that comes back.
        """
        request = STREAMING + msgpack.packb({"Method": method}) + msgpack.packb(args)
        accepted, data = msgpack.packb({"Error": ""}), b""
        start = len(accepted) + FRAME.size
        with self._open(request + b"".join(frames)) as receive:
            while len(data) < start:
                data += receive()
            assert data.startswith(accepted), data
            kind, length = FRAME.unpack_from(data, len(accepted))
            while len(data) < start + length:
                data += receive()
        return kind, data[start:start + length]


def call_with_certificate(cluster, files, method, **args):
    """The error of a unary call on the RPC port."""
    with RpcLink(cluster.server, cluster.authority.context(files)) as link:
        try:
            link.call(method, **args)
        except RpcError as error:
            return str(error)
    return ""
