"""Callers of any row of the endpoint table, over either port. Import it by name: it needs msgpack.

A row is an entry of endpoint_table(). Every call returns an HTTP status and the answer as text.
"""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import urllib.parse

import msgpack

from .native_exec import ERROR, START, NativeExec, frame
from .programs import ORCH, environment
from .rpc import RpcError, RpcLink
from .wait import TIMEOUT

BARE_ERRORS = {"Permission denied": 403, "Unknown allocation": 404}  # sent with no status


def endpoint_table():
    program = ORCH.parent / "tests/unit/gateway/print_endpoints"
    return json.loads(subprocess.check_output([program], env=environment(), timeout=TIMEOUT))


class RpcCaller(RpcLink):
    def ways(self, row):
        return [row["method"]]

    def ask(self, row, way, token, args, frames=()):
        if row["is_stream"]:
            kind, rest = self.first_frame(way, *frames, **args, AuthToken=token)
            if kind == ERROR:
                return int.from_bytes(rest[:2], "big"), rest[2:].decode()
            return 200, str(rest)
        try:
            return 200, str(self.call(way, **args, AuthToken=token))
        except RpcError as error:
            if coded := re.fullmatch(r"RPC Error:: (\d+),(.*)", str(error), re.DOTALL):
                return int(coded[1]), coded[2]
            bare = (status for text, status in BARE_ERRORS.items() if str(error).startswith(text))
            return next(bare, 500), str(error)


class HttpCaller(contextlib.AbstractContextManager):
    """Keeps one connection for all but streams. `tls` is an SSLContext."""

    token = ""  # NativeExec takes this for an Api, and the start frame has the token

    def __init__(self, agent, tls):
        self.port, self._tls = agent.http.number, tls
        self._kept = http.client.HTTPConnection("127.0.0.1", self.port)

    def __exit__(self, *exception):
        self._kept.close()

    def connect(self):
        connection = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(connection, server_hostname="localhost")

    def ways(self, row):
        return row["routes"]

    def ask(self, row, way, token, args, frames=()):
        verb, path = way.format_map(args).split()
        if row["is_stream"] and not row["is_download"]:
            with NativeExec(self, path=path) as caller:
                caller.send(frame(START, msgpack.packb({**args, "AuthToken": token})))
                caller.until(lambda: caller.error or caller.session_id)
                return caller.error or (200, caller.session_id)
        path += "&" if "?" in path else "?"
        names = {"Task": "task", "LogType": "type", "Path": "path", "Follow": "follow"}
        query = {names[key]: args[key] for key in names if key in args and row["is_download"]}
        if path in ("/v1/client/stats?", "/v1/client/gc?"):  # Nomad does not look in the body
            query["node_id"] = args["NodeID"]
        if path == "/v1/sessions/search?":
            query["text"] = args["Text"]
        path += urllib.parse.urlencode({"namespace": args["Namespace"], **query})
        body = json.dumps(args[row["body_key"]] if row["body_key"] else args).encode()
        if not self._kept.sock:
            self._kept.sock = self.connect()
        self._kept.request(verb, path, body, {"X-Nomad-Token": token})
        reply = self._kept.getresponse()
        text = reply.read().decode()
        if row["is_download"]:
            self._kept.close()
        return reply.status, text
