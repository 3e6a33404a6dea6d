"""A client for an agent's HTTP API."""

import dataclasses
import http.client
import json
import socket
import ssl
import urllib.parse
from pathlib import Path

from .wait import TIMEOUT


@dataclasses.dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def index(self):
        return int(self.headers["X-Nomad-Index"])

    def json(self):
        return json.loads(self.body) if self.body else None


class ApiError(Exception):
    def __init__(self, request, response):
        super().__init__(f"{request}: {response.status} {response.text}")
        self.status = response.status
        self.text = response.text


@dataclasses.dataclass
class Api:
    """request() returns any Response. get(), put() and delete() return the JSON of a 200, and
    raise ApiError otherwise. Further keywords become the query: get("/v1/jobs", prefix="a").
    """

    port: int
    ca_file: Path | None = None
    token: str = ""

    @property
    def url(self):
        return f"{'https' if self.ca_file else 'http'}://127.0.0.1:{self.port}"

    def with_token(self, token):
        return dataclasses.replace(self, token=token)

    def connect(self, timeout=TIMEOUT):
        """A socket to the agent, with TLS if it has that."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not self.ca_file:
            return connection
        context = ssl.create_default_context(cafile=self.ca_file)
        return context.wrap_socket(connection, server_hostname="localhost")

    def request(self, method, path, body=None, headers=None, timeout=TIMEOUT, **query):
        """A body that is not bytes is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        if query:
            path += "?" + urllib.parse.urlencode(query)
        token = {"X-Nomad-Token": self.token} if self.token else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = self.connect(timeout)
        try:
            connection.request(method, path, body, {**token, **(headers or {})})
            reply = connection.getresponse()
            return Response(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def get(self, path, **query):
        return self._call("GET", path, None, query)

    def put(self, path, body=None, **query):
        return self._call("PUT", path, body, query)

    def delete(self, path, **query):
        return self._call("DELETE", path, None, query)

    def _call(self, method, path, body, query):
        response = self.request(method, path, body, **query)
        if response.status != 200:
            raise ApiError(f"{method} {path}", response)
        return response.json()
