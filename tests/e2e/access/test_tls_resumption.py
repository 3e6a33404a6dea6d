"""What a TLS ticket outlasts, and what it does not."""

import socket
import ssl
import time

import pytest

from harness import TIMEOUT, Authority, wait_until

DEMAND_CERTIFICATES = "tls { verify_https_client = true }"


def visit(server, context, session=None):
    """Whether the connection was resumed, and its session. None if it is refused."""
    try:
        with socket.create_connection(("127.0.0.1", server.http.number), TIMEOUT) as plain, \
                context.wrap_socket(plain, server_hostname="localhost", session=session) as link:
            link.sendall(b"GET /v1/status/leader HTTP/1.1\r\nHost: localhost\r\n\r\n")
            if link.recv(4096).startswith(b"HTTP/1.1 200"):
                return link.session_reused, link.session
    except (ssl.SSLError, ConnectionError):
        pass
    return None


@pytest.fixture
def strict(new_cluster):
    cluster = new_cluster(tls=True)
    cluster.add_server(DEMAND_CERTIFICATES, start=False).start()
    return cluster


def test_a_ticket_outlasts_a_restart_but_not_its_authority(strict, tmp_path):
    server, authority = strict.server, strict.authority
    context = authority.context(authority.issue("cli"))
    _, session = visit(server, context)
    server.restart()
    assert visit(server, context, session)[0]
    server.settings.append(f'tls {{ ca_file = "{Authority(tmp_path).ca_file}" }}')
    server.settings.append("tls { rpc = false }\ninsecure = true")
    server.restart()
    assert visit(server, context, session) is None


def test_a_ticket_from_before_certificates_were_demanded_lets_nobody_in(new_cluster):
    cluster = new_cluster(tls=True).start(nodes=0)
    context = cluster.authority.context()
    _, session = visit(cluster.server, context)
    assert visit(cluster.server, context, session)[0]
    cluster.server.settings.append(DEMAND_CERTIFICATES)
    cluster.server.restart()
    assert visit(cluster.server, context, session) is None


def test_no_chain_of_tickets_outlasts_the_callers_certificate(strict):
    end = int(time.time()) + 3
    context = strict.authority.context(strict.authority.issue_until(end, "cli"))
    visits = [visit(strict.server, context)]

    def is_refused():
        visits.append(visit(strict.server, context, visits[-1][1]))
        return not visits[-1]

    wait_until(is_refused, "the ticket to be refused")
    assert time.time() >= end and visits[1][0]


def test_tls_1_2_gets_no_ticket(strict):
    context = strict.authority.context(strict.authority.issue("cli"))
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    _, session = visit(strict.server, context)
    assert not session.has_ticket and not visit(strict.server, context, session)[0]
