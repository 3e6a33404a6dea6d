"""A network namespace in which a test may drop packets. It needs root."""

import contextlib
import ctypes
import os
import subprocess

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def network_of(pid):
    """Meanwhile this thread makes its sockets in the network namespace of that process."""
    own, other = "/proc/thread-self/ns/net", f"/proc/{pid}/ns/net"
    if os.readlink(own) == os.readlink(other):
        yield
        return
    with open(own) as home, open(other) as away:
        _check(LIBC.setns(away.fileno(), CLONE_NEWNET))
        try:
            yield
        finally:
            _check(LIBC.setns(home.fileno(), CLONE_NEWNET))


class Network:
    """A context manager. Meanwhile this thread, and all that it starts, has only a new loopback."""

    def __enter__(self):
        self._home = open("/proc/thread-self/ns/net")
        _check(LIBC.unshare(CLONE_NEWNET))
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return self

    def __exit__(self, *exception):
        with self._home:
            _check(LIBC.setns(self._home.fileno(), CLONE_NEWNET))

    @contextlib.contextmanager
    def dropping(self, *ports):
        """Loses every packet to or from these ports, on arrival, so that no sender is told."""
        numbers = ", ".join(str(port.number) for port in ports)
        subprocess.run(["nft", "-f", "-"], check=True, text=True, input=f"""
            table inet outage {{
              chain input {{
                type filter hook input priority 0
                tcp dport {{ {numbers} }} drop
                tcp sport {{ {numbers} }} drop
              }}
            }}
        """)
        try:
            yield
        finally:
            subprocess.run(["nft", "delete", "table", "inet", "outage"], check=True)
