"""Loopback ports that parallel tests cannot take from each other."""

import socket


class Port:
    """A port that stays reserved until close(), whether or not a server is listening on it.

    The kernel never picks a bound port for anyone else, yet lets a server that sets SO_REUSEADDR
    listen on it. While none does, connections are refused.
    """

    def __init__(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.number = self._socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"

    def close(self):
        self._socket.close()
