"""A caller's network, which a test can cut."""

import contextlib
import socket
import threading


class Relay:
    """A context manager that passes connections to its `port` on to another port of loopback."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._connections, self._unheard = [], []
        self._open = threading.Event()
        self._open.set()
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
        while self._connections:
            for end in self._connections.pop():
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
                end.close()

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
    def one_way(self):
        """Drops what the target sends on its present connections, and breaks them afterwards."""
        self._unheard = [far for _, far in self._connections]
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
        self._connections.append(ends)
        for pair in ends, ends[::-1]:
            pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(262144):
                if source not in self._unheard:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
