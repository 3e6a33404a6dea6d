"""What RFC 9110, 9112 and 6455 ask of the HTTP port."""

import email.utils
import http.client
import time

import pytest

HOST = "Host: localhost\r\n"
HEALTH = "/v1/agent/health"
EXEC = "/v1/exec"
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: orch.exec.v1\r\n"
VERSION, KEY = "Sec-WebSocket-Version: 13\r\n", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"


def ask(cluster, head):
    with cluster.api.connect() as connection:
        connection.sendall(f"{head}\r\n".encode())
        response = http.client.HTTPResponse(connection, method=head.split()[0])
        response.begin()
        response.read()
        return response


STATUSES = {
    "plain": (f"GET {HEALTH} HTTP/1.1\r\n{HOST}", 200),
    "space before the colon": (f"GET {HEALTH} HTTP/1.1\r\n{HOST}A : b\r\n", 400),
    "folded header": (f"GET {HEALTH} HTTP/1.1\r\n{HOST}A: b\r\n c\r\n", 400),
    "NUL in a value": (f"GET {HEALTH} HTTP/1.1\r\n{HOST}A: \0b\r\n", 400),
    "no host": (f"GET {HEALTH} HTTP/1.1\r\n", 400),
    "no host in 1.0": (f"GET {HEALTH} HTTP/1.0\r\n", 200),
    "two hosts": (f"GET {HEALTH} HTTP/1.1\r\nHost:\r\n{HOST}", 400),
    "bad host": (f"GET {HEALTH} HTTP/1.1\r\nHost: a/b\r\n", 400),
    "absolute URL": (f"GET HTTP://localhost:1{HEALTH}?a HTTP/1.1\r\n{HOST}", 200),
    "absolute URL with no path": (f"GET http://localhost HTTP/1.1\r\n{HOST}", 302),
    "absolute URL with a user": (f"GET http://a@localhost{HEALTH} HTTP/1.1\r\n{HOST}", 400),
    "two lengths": (
        f"PUT /v1/jobs HTTP/1.1\r\n{HOST}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n", 400),
    "unknown coding": (f"PUT /v1/jobs HTTP/1.1\r\n{HOST}Transfer-Encoding: gzip, chunked\r\n", 501),
    "chunks in 1.0": (f"PUT /v1/jobs HTTP/1.0\r\n{HOST}Transfer-Encoding: chunked\r\n", 400),
    "another version": (f"GET {HEALTH} HTTP/2.0\r\n{HOST}", 505),
    "upgrade": (f"GET {EXEC} HTTP/1.1\r\n{HOST}{UPGRADE}{VERSION}{KEY}", 101),
    "upgrade in 1.0": (f"GET {EXEC} HTTP/1.0\r\n{HOST}{UPGRADE}{VERSION}{KEY}", 400),
    "short key": (
        f"GET {EXEC} HTTP/1.1\r\n{HOST}{UPGRADE}{VERSION}Sec-WebSocket-Key: AAAA\r\n", 400),
}


@pytest.mark.parametrize("head, status", STATUSES.values(), ids=STATUSES)
def test_a_request_gets_the_status_that_its_head_deserves(cluster, head, status):
    assert ask(cluster, head).status == status


def test_the_host_of_an_absolute_url_is_the_one_that_is_checked(new_cluster):
    cluster = new_cluster(acl=False).start(0)
    assert ask(cluster, f"GET http://rebound.test{HEALTH} HTTP/1.1\r\n{HOST}").status == 403
    assert ask(
        cluster, f"GET http://localhost{HEALTH} HTTP/1.1\r\nHost: rebound.test\r\n").status == 200


def test_head_is_answered_as_get_is_but_with_no_body(cluster):
    with cluster.api.connect() as connection:
        connection.sendall(f"HEAD {HEALTH} HTTP/1.1\r\n{HOST}Connection: close\r\n\r\n".encode())
        with connection.makefile("rb") as stream:
            answer = stream.read().decode()
    length = ask(cluster, f"GET {HEALTH} HTTP/1.1\r\n{HOST}").headers["Content-Length"]
    assert answer.startswith("HTTP/1.1 200") and answer.endswith("\r\n\r\n")
    assert f"Content-Length: {length}\r\n" in answer


@pytest.mark.parametrize("method, path, allowed", [
    ("DELETE", HEALTH, "GET, HEAD, OPTIONS"), ("HEAD", EXEC, "GET, OPTIONS")])
def test_405_names_the_methods_and_has_a_date(cluster, method, path, allowed):
    response = ask(cluster, f"{method} {path} HTTP/1.1\r\n{HOST}")
    assert (response.status, response.headers["Allow"]) == (405, allowed)
    date = email.utils.parsedate_to_datetime(response.headers["Date"])
    assert email.utils.format_datetime(date, usegmt=True) == response.headers["Date"]
    assert abs(date.timestamp() - time.time()) < 60


def test_an_upgrade_of_another_version_is_told_the_right_one(cluster):
    response = ask(
        cluster, f"GET {EXEC} HTTP/1.1\r\n{HOST}{UPGRADE}{KEY}Sec-WebSocket-Version: 8\r\n")
    assert (response.status, response.headers["Sec-WebSocket-Version"]) == (400, "13")
