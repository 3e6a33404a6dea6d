"""Unary calls over a yamux link, as a node makes them. Import it by name: it needs msgpack."""

import contextlib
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
SYN, ACK, FIN = 1, 2, 4
UNARY, TLS, MULTIPLEX = b"\x01", b"\x04", b"\x06"


class RpcError(Exception):
    pass


class RpcLink:
    """A context manager, for a cluster without TLS. Arguments must fit yamux's first window."""

    def __init__(self, agent):
        self._socket = socket.create_connection(("127.0.0.1", agent.rpc.number))
        self._socket.sendall(MULTIPLEX)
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
            self._socket.sendall(HEADER.pack(0, kind, flags, stream, length) + payload)

    def _read(self):
        with contextlib.suppress(OSError), self._socket.makefile("rb") as incoming:
            while header := incoming.read(HEADER.size):
                _, kind, flags, stream, length = HEADER.unpack(header)
                if kind == PING and flags & SYN:
                    self._send(PING, ACK, 0, length)
                elif kind == DATA:
                    self._inboxes[stream].put(incoming.read(length))
                    self._send(WINDOW, 0, stream, length)

    def call(self, method, **args):
        stream = next(self._stream_ids)
        inbox = self._inboxes[stream] = queue.Queue()
        request = UNARY + msgpack.packb({"ServiceMethod": method, "Seq": 1}) + msgpack.packb(args)
        self._send(DATA, SYN, stream, len(request), request)
        unpacker, values = msgpack.Unpacker(unicode_errors="surrogateescape"), []
        while len(values) < 2:
            unpacker.feed(inbox.get(timeout=TIMEOUT))
            values += unpacker
        self._send(WINDOW, FIN, stream, 0)
        header, reply = values
        if header["Error"]:
            raise RpcError(header["Error"])
        return reply


def call_with_certificate(cluster, files, method, **args):
    """The error of a unary call on the RPC port."""
    context = ssl.create_default_context(cafile=cluster.authority.ca_file)
    context.load_cert_chain(*files)
    with socket.create_connection(("127.0.0.1", cluster.server.rpc.number), TIMEOUT) as plain:
        plain.sendall(TLS)
        with context.wrap_socket(plain, server_hostname="localhost") as link, \
                link.makefile("rb") as incoming:
            body = UNARY + msgpack.packb({"ServiceMethod": method, "Seq": 1}) + msgpack.packb(args)
            link.sendall(MULTIPLEX + HEADER.pack(0, DATA, SYN, 1, len(body)) + body)
            unpacker = msgpack.Unpacker()
            while not (header := next(unpacker, None)):
                _, kind, _, _, length = HEADER.unpack(incoming.read(HEADER.size))
                unpacker.feed(incoming.read(length if kind == DATA else 0))
            return header["Error"]
