"""TLS connections, and the exec frames on them. asyncio's own TLS takes 256 KiB for each."""

import asyncio
import random
import socket
import ssl

from harness.native_exec import HEADER

READ_BYTES = 16 * 1024  # a whole TLS record, so that none is left half read


class Redial:
    """One client's pauses and timeouts, as in net/dial.c, and its TLS session."""

    def __init__(self):
        self.session = None
        self.succeed()

    def succeed(self):
        self._failures = 0

    async def pause(self):
        self._failures += 1
        await asyncio.sleep(random.uniform(0, min(0.1 * 2 ** max(self._failures - 2, 0), 4)))

    def timeout(self):
        return asyncio.timeout(min(4 * 2 ** max(self._failures - 1, 0), 30))


def take_frames(unparsed):
    """Removes the whole frames from a bytearray, and yields the type and rest of each."""
    while len(unparsed) >= HEADER.size:
        kind, length = HEADER.unpack_from(unparsed)
        end = HEADER.size + length
        if len(unparsed) < end:
            return
        rest = bytes(unparsed[HEADER.size:end])
        del unparsed[:end]
        yield kind, rest


class Wire:
    """A subclass takes what it can from `unread` in on_data(). `closed` is a future."""

    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.closed = self.loop.create_future()
        self.unread = bytearray()
        self._unsent = bytearray()
        self._socket = socket.socket()
        self._fd = self._socket.fileno()
        self._timer = None

    @property
    def session(self):
        """To resume with, once something has been read."""
        return self._socket.session

    async def dial(self, port, context, session, marker=b""):
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await self.loop.sock_connect(self._socket, ("127.0.0.1", port))
        self._socket.send(marker)
        self._socket = context.wrap_socket(
            self._socket, server_hostname="localhost", do_handshake_on_connect=False,
            session=session)
        while True:
            try:
                self._socket.do_handshake()
                break
            except ssl.SSLWantReadError:
                readable = asyncio.Event()
                self.loop.add_reader(self._fd, readable.set)
                await readable.wait()
        self.loop.add_reader(self._fd, self._read)

    def every(self, seconds, tick):
        def fire():
            self.every(seconds, tick)
            tick()

        self._timer = self.loop.call_later(seconds, fire)

    def _read(self):
        try:
            data = self._socket.recv(READ_BYTES)
        except ssl.SSLWantReadError:
            return
        except OSError:
            data = b""
        if data:
            self.unread += data
            self.on_data()
        else:
            self.close()

    def write(self, data):
        if not self._unsent:
            self.loop.call_soon(self._flush)
        self._unsent += data

    def _flush(self):
        if self.closed.done():
            return
        try:
            while self._unsent:
                del self._unsent[:self._socket.send(self._unsent)]
        except ssl.SSLWantWriteError:
            self.loop.call_later(0.001, self._flush)
        except OSError:
            self.close()

    def close(self):
        if self._socket.fileno() < 0:
            return
        if self._timer:
            self._timer.cancel()
        self.loop.remove_reader(self._fd)
        self._socket.close()
        if not self.closed.done():
            self.closed.set_result(None)

    async def unless_closed(self, future):
        await asyncio.wait([future, self.closed], return_when=asyncio.FIRST_COMPLETED)
        if not future.done():
            raise ConnectionError("the connection was closed")
        return future.result()
