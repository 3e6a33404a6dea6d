"""Nomad's JSON dialect on the wire, as SDKs and browsers speak it."""

import base64
import uuid

import pytest
from websocket import ABNF, WebSocketBadStatusException

from harness import JsonExec
from harness.execs import MIB

pytestmark = pytest.mark.each_backend


@pytest.fixture
def cat(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["cat"]) as caller:
        yield caller


def assert_echoed(cat, data):
    cat.close_stdin()
    assert (cat.wait(), cat.close_code) == (0, 1000)
    assert cat.stdout == data


@pytest.mark.parametrize("message", [
    {},
    {"unknown": [1, {"stdin": {"data": "bm8="}}]},
    {"tty_size": {"height": 30, "width": 100}},
    {"stdin": {}},
    {"stdin": None, "tty_size": None},
], ids=str)
def test_a_message_with_nothing_to_do_is_skipped(cat, message):
    cat.send(message)
    cat.write(b"after")
    assert_echoed(cat, b"after")


@pytest.mark.parametrize("text, data", [
    ('{"stdin":{"data":"aGk="}}\n', b"hi"),
    (' { "stdin" : { "close" : false , "data" : "aGk=" } } ', b"hi"),
    ('{"Stdin":{"DATA":"aGk="}}', b"hi"),
    (r'{"stdin":{"data":"\/\/8\u003d"}}', b"\xff\xff"),
])
def test_any_spelling_of_a_message_is_understood(cat, text, data):
    cat.socket.send(text)
    assert_echoed(cat, data)


def test_data_and_close_may_share_a_message(cat):
    cat.send({"stdin": {"data": "aGk=", "close": True}})
    assert (cat.wait(), cat.stdout) == (0, b"hi")


def test_a_message_may_be_binary_and_fragmented_around_a_ping(cat):
    cat.socket.send_frame(ABNF.create_frame(b'{"stdin":{"da', ABNF.OPCODE_BINARY, fin=0))
    cat.socket.ping("there?")
    pong = cat.socket.recv_frame()
    assert (pong.opcode, pong.data) == (ABNF.OPCODE_PONG, b"there?")
    cat.socket.send_frame(ABNF.create_frame(b'ta":"aGk="}}', ABNF.OPCODE_CONT))
    assert_echoed(cat, b"hi")


@pytest.mark.parametrize("opcode", [ABNF.OPCODE_PING, ABNF.OPCODE_PONG])
def test_a_flood_of_control_frames_is_refused(cat, opcode):
    cat.socket.sock.sendall(ABNF.create_frame(b"", opcode).format() * 2000)
    cat.wait()
    assert (cat.close_code, cat.close_reason) == (1008, "too many WebSocket pings and pongs")


def test_a_large_handshake_is_refused(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["true"], ws_handshake="true") as caller:
        caller.send({"version": 1, "auth_token": "x" * 70_000})
        assert caller.wait() is None and "handshake is over 65536 bytes" in caller.close_reason


def test_much_input_right_behind_the_handshake_keeps_its_order(cluster, alloc):
    pieces = [bytes([each]) * 20_000 for each in range(6)]
    with JsonExec(cluster.api, alloc["ID"], ["cat"], ws_handshake="true") as caller:
        caller.send({"version": 1, "auth_token": cluster.api.token or ""},
                    *({"stdin": {"data": base64.b64encode(each).decode()}} for each in pieces))
        assert_echoed(caller, b"".join(pieces))


def test_one_message_may_exceed_the_window(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["wc", "-c"]) as caller:
        caller.write(bytes(MIB // 2))
        caller.close_stdin()
        assert (caller.wait(), int(caller.stdout)) == (0, MIB // 2)


@pytest.mark.parametrize("text", [
    "not json", "[]", '{"stdin":{"data":"!!!!"}}', '{"stdin":{"data":"aGk"}}',
    '{"stdin":{"data":7}}',
])
def test_a_malformed_message_ends_the_exec_with_a_reason(cluster, alloc, host, text):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", "echo $$; exec sleep 600"]) as caller:
        caller.expect(b"\n")
        caller.socket.send(text)
        assert caller.wait() is None
        assert caller.close_code != 1000 and caller.close_reason
    host.wait_for_end(caller.stdout)


def test_a_terminal_merges_stderr_into_stdout(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["sh", "-c", "echo err >&2"], tty="true") as caller:
        assert (caller.wait(), caller.stdout, caller.stderr) == (0, b"err\r\n", b"")


@pytest.mark.parametrize("query, code, reason", [
    ({"task": "absent"}, 1008, "absent"),
    ({"task": "☃" * 60}, 1008, "☃"),  # too long for a close frame, and cut between characters
    ({"region": "atlantis"}, 1011, "No path to region"),
], ids=["unknown task", "long reason", "unknown region"])
def test_a_refusal_is_a_close_frame_with_its_reason(cluster, alloc, query, code, reason):
    with JsonExec(cluster.api, alloc["ID"], ["true"], **query) as caller:
        assert (caller.wait(), caller.close_code) == (None, code)
        assert reason in caller.close_reason


def test_an_unknown_allocation_is_refused_in_nomads_words(cluster):
    missing = str(uuid.uuid4())
    with JsonExec(cluster.api, missing, ["true"]) as caller:
        assert (caller.wait(), caller.close_code) == (None, 1008)
        assert caller.close_reason == f'Unknown allocation "{missing}"'


def test_a_handshake_of_another_version_is_refused(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["true"], ws_handshake="true") as caller:
        caller.send({"version": 2, "auth_token": cluster.management_token})
        assert (caller.wait(), caller.close_code) == (None, 1008)
        assert "handshake" in caller.close_reason


@pytest.mark.parametrize("argv, query", [
    ("not a list", {}), ([7], {}), (["echo", "a\0b"], {}), (["true"], {"tty": "perhaps"}),
], ids=["not a list", "not strings", "NUL", "tty"])
def test_a_malformed_request_runs_nothing(cluster, alloc, argv, query):
    try:
        with JsonExec(cluster.api, alloc["ID"], argv, **query) as caller:
            assert caller.wait() is None
            assert caller.close_reason
    except WebSocketBadStatusException as refusal:
        assert refusal.status_code == 400


def test_a_request_without_an_upgrade_is_refused(cluster, alloc):
    path = f"/v1/client/allocation/{alloc['ID']}/exec"
    assert cluster.api.request("GET", path, command='["true"]', task="main").status == 400


def test_an_unknown_subprotocol_is_ignored(cluster, alloc):
    headers = {"Sec-WebSocket-Protocol": "other.v9", "X-Nomad-Token": cluster.management_token}
    with JsonExec(cluster.api, alloc["ID"], ["echo", "hi"], upgrade={"header": headers}) as caller:
        assert "sec-websocket-protocol" not in caller.socket.getheaders()
        assert (caller.wait(), caller.stdout) == (0, b"hi\n")
