"""Relays on loopback that stand for a long way, and for a slow link."""

import contextlib
import multiprocessing
import queue
import socket
import threading
import time

ROUND_TRIP_MS = 50
SLOW_BITS_PER_SECOND = 1_000_000
PACKET_BYTES = 1500
SLOW_BUFFER_PACKETS = 64  # as in a modem; the kernels' buffers come on top


def _start(function, *args):
    def run():
        with contextlib.suppress(OSError):  # either end may go away
            function(*args)

    threading.Thread(target=run, daemon=True).start()


def _carry(source, sink, piece_bytes, most_pieces, due):
    """`due` gives the time at which a piece that arrives now is passed on."""
    def read():
        try:
            while piece := source.recv(piece_bytes):
                pieces.put((due(piece), piece))
        finally:
            pieces.put(None)

    pieces = queue.Queue(most_pieces)
    _start(read)
    for at, piece in iter(pieces.get, None):
        if (wait := at - time.monotonic()) > 0:
            time.sleep(wait)
        sink.sendall(piece)
    sink.shutdown(socket.SHUT_WR)


def long_way(source, sink):
    """Needs no bound: the windows of those who use it limit what is on its way."""
    _carry(source, sink, 1 << 20, 0, lambda _: time.monotonic() + ROUND_TRIP_MS / 2000)


def slow_link(source, sink):
    free_at = 0

    def due(packet):
        nonlocal free_at
        free_at = max(free_at, time.monotonic()) + len(packet) * 8 / SLOW_BITS_PER_SECOND
        return free_at

    _carry(source, sink, PACKET_BYTES, SLOW_BUFFER_PACKETS, due)


def _serve(listener, port, carry):
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, sink in ends, ends[::-1]:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start(carry, source, sink)


@contextlib.contextmanager
def relay(port, carry):
    """Yields the address of a relay to that port. It runs in a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.Process(target=_serve, args=(listener, port, carry), daemon=True)
        process.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()
