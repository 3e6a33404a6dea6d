"""Real proxies on loopback. Each is a context manager that yields its address."""

import contextlib
import socket
import subprocess

from .ports import Port
from .programs import environment
from .wait import wait_until

# Only the forward proxies can look this name up, so there is no other way to it.
HIDDEN_HOST = "server.global.nomad"
USER, PASSWORD = "ada", "open-sesame"


@contextlib.contextmanager
def _serving(port, argv, env=None):
    def listens():
        assert process.poll() is None, f"{argv[0]} has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port.number)) == 0

    with contextlib.closing(port), subprocess.Popen(
            argv, env=environment(env), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(listens, argv[0])
            yield port.address
        finally:
            process.terminate() if argv[0] == "nginx" else process.kill()


def _knowing_hidden_host(directory):
    (directory / "hosts").write_text(f"127.0.0.1 {HIDDEN_HOST}\n")
    return {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTS": str(directory / "hosts")}


def http_proxy(directory):
    port, settings = Port(), directory / "tinyproxy.conf"
    settings.write_text(f"Listen 127.0.0.1\nPort {port.number}\nBasicAuth {USER} {PASSWORD}\n")
    return _serving(port, ["tinyproxy", "-d", "-c", settings], _knowing_hidden_host(directory))


def socks_proxy(directory):
    port = Port()
    argv = ["microsocks", "-i", "127.0.0.1", "-p", str(port.number), "-u", USER, "-P", PASSWORD]
    return _serving(port, argv, _knowing_hidden_host(directory))


def tls_in_front_of(address, certificate, key):
    port = Port()
    listen = f"OPENSSL-LISTEN:{port.number},bind=127.0.0.1,reuseaddr,fork,verify=0"
    return _serving(port, ["socat", f"{listen},cert={certificate},key={key}", f"TCP:{address}"])


def nginx(directory, settings):
    """One server with these settings, which also listens on `directory`/socket."""
    port = Port()
    folders = "".join(f"{kind}_temp_path {directory}/temporary;"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {directory}/pid; events {{}}
        http {{
            access_log off; {folders}
            proxy_http_version 1.1; proxy_buffering off;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
            server {{ listen unix:{directory}/socket; listen {port.address}; {settings} }}
        }}""")
    return _serving(port, ["nginx", "-e", "stderr", "-c", directory / "nginx.conf"])
