"""A stand-in for Nomad's HTTP port, which shows what a gateway sends and answers as a test says."""

import contextlib
import http.client
import http.server
import queue
import select
import threading

from harness import TIMEOUT


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._serve

    def _serve(self):
        if self.path.startswith("/v1/status/leader"):
            return self.answer(b'"127.0.0.1:1"')
        self.server.seen.put(self)
        self.server.serve(self)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass

    def pieces(self):
        """Of the request's body, in either framing."""
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read(min(left, 2**20))):
            left -= len(piece)
            yield piece

    def begin(self, status=200, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def answer(self, body=b"", status=200, headers=None):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def is_dropped(self, timeout=TIMEOUT):
        """Waits for the gateway to close this connection."""
        self.close_connection = True
        return bool(select.select([self.connection], [], [], timeout)[0])


def echo(exchange):
    exchange.answer(b"".join(exchange.pieces()))


class StandIn(http.server.ThreadingHTTPServer):
    """A context manager. Each request but a probe is put in `seen`, and given to `serve`."""

    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.seen, self.serve = queue.Queue(), echo

    def next(self):
        return self.seen.get(timeout=TIMEOUT)


@contextlib.contextmanager
def asking(api, path, method="GET", body=None, headers=None):
    """Yields a connection whose request has been sent, and closes it at the end."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", api.port)) as connection:
        connection.sock = api.connect()
        connection.request(method, path, body, {"X-Nomad-Token": api.token, **(headers or {})})
        yield connection
