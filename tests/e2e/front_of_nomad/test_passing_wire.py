"""What a gateway sends to Nomad's HTTP port, and does with any answer. That port is a stand-in."""

import contextlib
import hashlib
import http.client
import os
import queue
import threading
import time
import urllib.parse

import psutil
import pytest

from harness import TIMEOUT, Cluster, NomadAgent, wait_until
from harness.execs import MIB
from harness.network import Network
from harness.nomad_front import REGION, Gateway
from harness.programs import environment

from .stand_in import StandIn, asking, echo

CHUNKED = {"Transfer-Encoding": "chunked"}
ALLOC = "/v1/client/allocation/11111111-2222-3333-4444-555555555555"
WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
             "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="}
# AddressSanitizer would keep what is freed.
NO_QUARANTINE = ":quarantine_size_mb=1"


@pytest.fixture(scope="module")
def real(nomad):
    """It only says whose a token is."""
    with Cluster(acl=True, region=REGION, kind=NomadAgent) as cluster:
        yield cluster.start(nodes=0)


@pytest.fixture(scope="module")
def pair(real):
    with StandIn() as stand_in, Gateway(real, region=REGION) as gateway:
        gateway.add_server(
            real.as_remote_region(http=[stand_in.url])
            + f'remote_region "{REGION}" {{ http_max_conns_per_client = 20 }}',
            env={"ASAN_OPTIONS": environment()["ASAN_OPTIONS"] + NO_QUARANTINE})
        yield stand_in, gateway


@pytest.fixture
def stand_in(pair):
    pair[0].reset()
    return pair[0]


@pytest.fixture
def gateway(pair, watch_cluster):
    return watch_cluster(pair[1])


@pytest.mark.parametrize("method", ["GET", "PUT", "POST", "PATCH", "DELETE"])
def test_a_future_route_passes_as_it_came(gateway, stand_in, method):
    stand_in.serve = lambda each: each.answer(
        b"".join(each.pieces()), 418, {"X-New": "out", "Content-Type": "a/b"})
    target = "/v1/future/a%20b%3Fc?x=%2F&x=+&flag"
    response = gateway.api.request(method, target, b"\0\xff", {"X-New": "in"})
    assert (response.status, response.body) == (418, b"\0\xff")
    assert (response.headers["X-New"], response.headers["Content-Type"]) == ("out", "a/b")
    seen = stand_in.next()
    assert (seen.command, seen.path, seen.headers["X-New"]) == (method, target, "in")
    assert seen.headers["X-Nomad-Token"] == gateway.api.token


def test_head_claims_no_false_length_and_keeps_the_connection(gateway, stand_in):
    stand_in.serve = lambda each: each.answer(b"four")
    with asking(gateway.api, "/v1/future", "HEAD") as connection:
        response = connection.getresponse()
        assert (response.read(), response.headers["Content-Length"] or "4") == (b"", "4")
        connection.request("GET", "/v1/future")
        assert connection.getresponse().read() == b"four"


def test_hop_by_hop_headers_stop_and_one_token_passes(gateway, stand_in):
    hops = {"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=1", "Upgrade": "h2c",
            "TE": "trailers", "Proxy-Authorization": "Basic eA=="}
    stand_in.serve = lambda each: each.answer(headers={**hops, "Access-Control-Allow-Origin": "*"})
    response = gateway.api.request("GET", "/v1/x", headers={**hops, "Authorization": "Bearer x"})
    seen = stand_in.next().headers
    assert [name for name in (*hops, "Authorization") if name in seen] == []
    assert not any(name in response.headers for name in (*hops, "Access-Control-Allow-Origin"))
    gateway.api.with_token("").request("GET", "/v1/future",
                                       headers={"Authorization": f"Bearer {gateway.api.token}"})
    assert stand_in.next().headers["X-Nomad-Token"] == gateway.api.token


@pytest.mark.parametrize("given, sent", [
    ("/v1//a/./b/../%63", "/v1/a/c"), ("/v1/job/a%2Fb/", "/v1/job/a/b/"),
    ("/v1/a/%2565xec", "/v1/a/%2565xec"), ("/v1/a%0D%0AX:y", "/v1/a%0D%0AX%3Ay"),
    ("/v1/a%00", 400), ("/v1/a%zz", 400), ("/v1/../debug/pprof/", 404),
    ("/v1/acl/bootstrap", 403), ("/v1/acl//%62ootstrap/", 403), ("/ui/../v1/acl/bootstrap", 403)])
def test_a_path_is_cleaned_once_and_judged_as_it_is_sent(gateway, stand_in, given, sent):
    response = gateway.api.request("PUT", given)
    assert (response.status if stand_in.seen.empty() else stand_in.next().path) == sent


@pytest.mark.parametrize("path", ["/v1/future", f"{ALLOC}/exec/", f"{ALLOC}/%2565xec", "/ui/x"])
def test_an_upgrade_that_is_no_session_is_refused(gateway, stand_in, path):
    for region in REGION, "joined":
        assert gateway.api.request("GET", path, headers=WEBSOCKET, region=region).status == 403
    assert stand_in.seen.empty()


def test_nomad_cannot_upgrade_unasked(gateway, stand_in):
    stand_in.serve = lambda each: each.begin(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
    assert "does not pass a gateway" in gateway.api.request("GET", "/v1/future").text


@pytest.mark.full
def test_nomad_finds_the_way_to_a_region_that_it_is_joined_with(real, stand_in, new_cluster):
    """Only logs and signals would otherwise stay with orch."""
    joined = new_cluster(region="joined", kind=NomadAgent).start(nodes=0)
    joined.api.put("/v1/agent/join", address=real.server.serf.address)
    own = new_cluster(region=REGION).start(0, real.as_remote_region(http=[stand_in.url]))
    wait_until(lambda: own.api.request("GET", "/v1/jobs", region="joined").status == 200)
    for method, path in ("PUT", f"{ALLOC}/signal"), ("GET", "/v1/client/fs/logs/a"):
        stand_in.reset()
        own.api.request(method, path, region="joined")
        assert stand_in.next().path == f"{path}?region=joined"


@pytest.mark.parametrize("headers", [
    {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "x.example"}])
def test_another_sites_page_reaches_nothing(gateway, stand_in, headers):
    for method in "GET", "POST":
        assert gateway.api.request(method, "/v1/future", headers=headers).status == 403
    assert stand_in.seen.empty()


def test_a_link_may_lead_to_nomads_pages_which_talk_only_to_the_gateway(gateway, stand_in):
    stand_in.serve = lambda each: each.answer(headers={"Content-Security-Policy": "connect-src *"})
    response = gateway.api.request("GET", "/ui/jobs", headers={"Sec-Fetch-Site": "cross-site"})
    assert response.headers["Content-Security-Policy"] == "connect-src *, connect-src 'self'"
    assert b"orch" in gateway.api.request("GET", "/ui/").body
    assert stand_in.seen.qsize() == 1


def peak_kib(agent):
    words = open(f"/proc/{agent.pid}/status").read().split()
    return int(words[words.index("VmHWM:") + 1])


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_passes_each_way_in_flat_memory(gateway, stand_in, is_chunked):
    """Each reader starts late, so that the gateway has to hold the sender back."""
    piece, count = os.urandom(MIB), 64
    framing = CHUNKED if is_chunked else {"Content-Length": str(count * MIB)}

    def digest(pieces):
        counts = []

        def has_stalled():
            counts.append(psutil.Process(gateway.server.pid).io_counters().read_chars)
            return len(counts) > 5 and counts[-1] == counts[-3]

        wait_until(has_stalled)
        total = hashlib.sha1()
        for each in pieces:
            total.update(each)
        return total.hexdigest()

    def serve(exchange):
        exchange.begin(200, {**framing, "X-Digest": digest(exchange.pieces())})
        for _ in range(count):
            (exchange.send_chunk if is_chunked else exchange.wfile.write)(piece)
        exchange.wfile.write(b"0\r\n\r\n" * is_chunked)

    stand_in.serve, before = serve, peak_kib(gateway.server)
    with asking(gateway.api, "/v1/future", "PUT", iter([piece] * count),
                {} if is_chunked else framing) as connection:
        response = connection.getresponse()
        received = digest(iter(lambda: response.read(MIB), b""))
    assert received == response.headers["X-Digest"] == hashlib.sha1(piece * count).hexdigest()
    assert peak_kib(gateway.server) - before < 24 * 1024


def test_a_refusal_arrives_while_the_body_is_still_being_sent(gateway, stand_in):
    stand_in.serve = lambda each: (each.answer(b"no", 403), list(each.pieces()))
    with asking(gateway.api, "/v1/future", "PUT", bytes(MIB),
                {"Content-Length": str(100 * MIB)}) as connection:
        response = connection.getresponse()
        assert (response.status, response.read()) == (403, b"no")


@pytest.mark.parametrize("stage", ["sending", "waiting", "streaming"])
def test_a_caller_who_leaves_frees_nomads_end(gateway, stand_in, stage):
    dropped = queue.Queue()

    def serve(exchange):
        list(exchange.pieces())
        if stage == "streaming":
            exchange.begin(200, CHUNKED)
            exchange.send_chunk(b"first")
        dropped.put(exchange.is_dropped())

    stand_in.serve = serve
    length = {"Content-Length": str(MIB + (stage == "sending"))}
    with asking(gateway.api, "/v1/future", "PUT", bytes(MIB), length) as connection:
        stand_in.next()
        if stage == "streaming":
            assert connection.getresponse().read(5) == b"first"
    assert dropped.get(timeout=TIMEOUT)


def test_an_answer_that_is_cut_never_looks_whole(gateway, stand_in):
    def serve(exchange):
        exchange.begin(200, CHUNKED)
        exchange.send_chunk(b"half")
        exchange.close_connection = True

    stand_in.serve = serve
    with pytest.raises(http.client.IncompleteRead):
        gateway.api.request("GET", "/v1/future")


@pytest.mark.parametrize("method, sendings", [("GET", 2), ("PUT", 1)])
def test_only_a_read_is_sent_again_when_its_connection_closes(gateway, stand_in, method, sendings):
    def hang_up(exchange):
        stand_in.serve, exchange.close_connection = echo, True

    gateway.api.get("/v1/future")
    stand_in.reset()
    stand_in.serve = hang_up
    response = gateway.api.request(method, "/v1/future")
    assert (stand_in.seen.qsize(), response.status == 200) == (sendings, method == "GET")


def test_calls_in_a_row_share_a_connection(gateway, stand_in):
    for _ in range(3):
        gateway.api.put("/v1/future", {})
    assert len({stand_in.next().client_address for _ in range(3)}) == 1


def test_streams_are_shared_out_by_caller_and_leave_room_for_short_calls(real, gateway, stand_in):
    def open_stream(api):
        return stack.enter_context(asking(api, "/v1/event/stream")).getresponse()

    stand_in.serve = lambda each: (
        (each.begin(200, CHUNKED), each.is_dropped()) if "stream" in each.path else echo(each))
    greedy, other = (gateway.api.with_token(real.token("read-job")) for _ in range(2))
    with contextlib.ExitStack() as stack:
        responses = [open_stream(greedy) for _ in range(4)]
        assert [each.status for each in responses] == [200, 200, 200, 429]
        assert b"http_max_conns_per_client" in responses[-1].read()
        assert open_stream(other).status == 200
        assert greedy.request("GET", "/v1/future").status == 200
    with contextlib.ExitStack() as stack:
        wait_until(lambda: open_stream(greedy).status == 200)


def test_short_calls_over_a_callers_share_wait_and_hold_up_nobody_else(real, gateway, stand_in):
    go_on = threading.Event()
    stand_in.serve = lambda each: ("slow" not in each.path or go_on.wait(TIMEOUT), echo(each))
    greedy = gateway.api.with_token(real.token("read-job"))
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(asking(greedy, "/v1/slow")) for _ in range(10)]
        stand_in.next(), stand_in.next()
        gateway.api.get("/v1/future")
        assert (stand_in.next().path, stand_in.seen.empty()) == ("/v1/future", True)
        go_on.set()
        assert {each.getresponse().status for each in waiting} == {200}


@pytest.mark.full
def test_a_blocking_query_is_asked_in_slices_until_its_time_is_over(gateway, stand_in):
    def serve(exchange):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(exchange.path).query)
        time.sleep(int(query["wait"][0].removesuffix("ms")) / 1000)
        exchange.answer(b"old", headers={"X-Nomad-Index": 7})

    stand_in.serve, began = serve, time.monotonic()
    response = gateway.api.request("GET", "/v1/future", index=7, wait="5s")
    assert (response.body, response.index, stand_in.seen.qsize() > 1) == (b"old", 7, True)
    assert 5 <= time.monotonic() - began < 8


def test_a_gateway_never_passes_a_call_to_itself(real, new_cluster):
    own = new_cluster(region=REGION).add_server(start=False)
    own.settings.append(real.as_remote_region(http=[own.http.address]))
    api = own.start().api.with_token(real.management_token)
    for path in "/v1/vars", "/v1/agent/health":
        wait_until(lambda: "that is orch's address" in api.request("GET", path).text)
        assert api.request("GET", path).status == 503
    assert api.get("/v1/jobs") == []


@pytest.mark.root
@pytest.mark.full
def test_by_default_it_is_port_4646_of_the_rpc_hosts_and_a_501_names_the_setting(nomad):
    with Network(), Cluster(kind=NomadAgent) as real, Cluster() as own:
        own.add_server(flags=["-nomad", real.start(nodes=0).server.rpc.address])
        response = own.api.request("GET", "/v1/vars")
        assert (response.status, "http_servers" in response.text) == (501, True)
        assert own.api.get("/v1/jobs") == []
        with StandIn(4646):
            assert own.api.put("/v1/future", {"a": 1}) == {"a": 1}


def test_a_reply_that_is_cut_does_not_look_whole_over_http_1_0(gateway, stand_in):
    def serve(exchange):
        exchange.begin(200, {"Content-Length": 100})
        exchange.wfile.write(b"start")
        seen.wait(TIMEOUT)
        exchange.close_connection = True

    stand_in.serve, seen = serve, threading.Event()
    with gateway.api.connect() as connection, pytest.raises(ConnectionResetError):
        connection.sendall(b"GET /v1/future HTTP/1.0\r\n\r\n")
        while connection.recv(1000):
            seen.set()


def test_a_call_that_cannot_be_sliced_blocks_only_briefly(gateway, stand_in):
    assert gateway.api.request("GET", "/v1/namespaces", index=2**63).status == 200
    assert stand_in.next().path == f"/v1/namespaces?wait=4000ms&index={2**63}"
