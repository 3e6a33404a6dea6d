"""A relay on loopback that stands for a long way: it holds every byte back for a fixed time."""

import asyncio
import contextlib
import multiprocessing
import socket

ROUND_TRIP_MS = 50


class _End(asyncio.Protocol):
    """Needs no bound: the windows of those who use it limit what is on its way."""

    other = None

    def connection_made(self, transport):
        self.transport = transport
        self._later = asyncio.get_running_loop().call_later

    def data_received(self, data):
        self._later(ROUND_TRIP_MS / 2000, self.other.transport.write, data)

    def connection_lost(self, exception):
        self._later(ROUND_TRIP_MS / 2000, self.other.transport.close)


async def _serve(listener, port):
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        accepted, _ = await loop.sock_accept(listener)
        near, far = _End(), _End()
        near.other, far.other = far, near
        await loop.create_connection(lambda: far, "127.0.0.1", port)
        await loop.connect_accepted_socket(lambda: near, accepted)


@contextlib.contextmanager
def delayed(port):
    """Yields the address of a relay to that port. It runs in a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        relay = multiprocessing.Process(
            target=lambda: asyncio.run(_serve(listener, port)), daemon=True)
        relay.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            relay.kill()
            relay.join()
