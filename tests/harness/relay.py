"""A caller's network, which a test can cut, freeze or slow down."""

import contextlib
import itertools
import socket
import threading
import time

SLOW_READ_BYTES = 2048


class Relay:
    """A context manager that passes connections to its `port` on to another port of loopback.

    `bytes_per_second`, if it is set, limits each direction of each connection.
    """

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.bytes_per_second, self.passed_bytes = None, 0
        self._connections, self._unheard = [], []
        self._open = threading.Event()
        self._open.set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()  # so that no socket is closed while another thread cuts it
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """Breaks every connection, and drops what is on its way. New ones are still taken."""
        with self._lock:
            for end in itertools.chain(*self._connections):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def down(self):
        """Breaks every connection, and leaves new ones unanswered meanwhile."""
        self._open.clear()
        self.cut()
        try:
            yield
        finally:
            self._open.set()

    @contextlib.contextmanager
    def frozen(self):
        """Every connection stays open and falls silent. What was sent arrives afterwards."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    @contextlib.contextmanager
    def one_way(self, to_target=False):
        """Drops what the target sends, or is sent, on its present connections, and breaks them
        afterwards.
        """
        self._unheard = [near if to_target else far for near, far in self._connections]
        try:
            yield
        finally:
            self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._pass_on(self._listener.accept()[0])

    def _pass_on(self, near):
        self._open.wait()
        try:
            ends = near, socket.create_connection(self._target)
        except OSError:
            near.close()
            return
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._lock:
            self._connections.append(ends)
        threading.Thread(target=self._serve, args=ends, daemon=True).start()

    def _serve(self, near, far):
        back = threading.Thread(target=self._copy, args=(far, near), daemon=True)
        back.start()
        self._copy(near, far)
        back.join()
        with self._lock, near, far:
            self._connections.remove((near, far))

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(SLOW_READ_BYTES if self.bytes_per_second else 262144):
                self._flowing.wait()
                if rate := self.bytes_per_second:
                    time.sleep(len(data) / rate)
                self.passed_bytes += len(data)
                if source not in self._unheard:
                    sink.sendall(data)
        self._flowing.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
