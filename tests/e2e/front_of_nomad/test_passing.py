"""What orch does not serve itself passes to the HTTP API of a real Nomad."""

import contextlib
import gzip
import http.client
import json
import urllib.parse

import pytest
import websocket

from harness import JsonExec, job, task, unique, wait_until

from .stand_in import asking
from .users import new_user, session_of

JOB = """
    job "%s" {
      type = "batch"
      group "g" {
        task "t" {
          driver = "raw_exec"
          config { command = "true" }
        }
      }
    }
"""


def test_a_route_that_orch_lacks_is_answered_as_nomad_answers_it(front, gateway):
    path = f"/v1/var/{unique('path')}"
    items = {"big": "x" * 15000}
    assert gateway.api.put(path, {"Items": items})["Items"] == items
    direct, passed = front.nomad.api.request("GET", path), gateway.api.request("GET", path)
    assert (passed.status, passed.body, passed.index) == (200, direct.body, direct.index)
    for token in "", "unknown":
        assert gateway.api.with_token(token).request("GET", path).status == 403
    assert front.neighbour.api.get(path, region=gateway.region)["Items"] == items


def test_nomads_own_answer_is_preferred_to_one_made_from_rpc(front, gateway, alloc):
    query = {"filter": f'ID == "{alloc["JobID"]}"'}
    direct, passed = (api.request("GET", "/v1/jobs", **query)
                      for api in (front.nomad.api, gateway.api))
    assert (len(passed.json()), passed.body) == (1, direct.body)


def test_members_are_nomads_unless_gateways_are_asked_for(front, gateway):
    def port(**query):
        return gateway.api.get("/v1/agent/members", **query)["Members"][0]["Port"]

    assert port() == front.nomad.server.serf.number
    assert port(gateways="true") == gateway.server.rpc.number


def test_events_arrive_as_they_happen(front, gateway):
    with asking(gateway.api, "/v1/event/stream?topic=Job") as connection:
        lines = connection.getresponse()
        submitted = job(Datacenters=["nowhere"])
        front.nomad.submit(submitted)
        assert any(submitted["ID"].encode() in line for line in lines)


@pytest.mark.full
def test_a_stream_ends_with_its_token(front, gateway):
    """Nomad itself would go on with this one."""
    user = front.nomad.create_token(front.nomad.policy('agent { policy = "read" }'))
    with asking(gateway.api.with_token(user["SecretID"]),
                "/v1/agent/monitor?log_level=debug") as connection:
        stream = connection.getresponse()
        assert stream.status == 200 and stream.read(1)
        front.nomad.api.delete(f"/v1/acl/token/{user['AccessorID']}")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()


@pytest.mark.parametrize("query", [{}, {"pretty": ""}])
def test_a_nodes_address_stays_blank(front, gateway, alloc, query):
    path, headers = f"/v1/node/{alloc['NodeID']}", {"Accept-Encoding": "gzip"}
    direct = json.loads(gzip.decompress(front.nomad.api.request("GET", path, headers=headers).body))
    odd_path = path.replace("/node", "//x/../%6eode")
    passed = gateway.api.request("GET", odd_path, headers=headers, **query).json()
    assert direct["HTTPAddr"] and (passed["ID"], passed["HTTPAddr"]) == (direct["ID"], "")


@pytest.mark.parametrize("path", [
    "/v1/client/allocation/{ID}/%65xec", "/v1/client//allocation/{ID}/x/../exec",
    "/v1/client/allocation%2F{ID}%2Fexec", "/ui/../v1/client/allocation/{ID}/exec"])
def test_exec_is_a_session_however_it_is_spelled(front, gateway, alloc, path):
    user = new_user(front)
    query = urllib.parse.urlencode({"command": '["cat"]', "task": "main"})
    with contextlib.closing(websocket.create_connection(
            f"ws://127.0.0.1:{gateway.api.port}{path.format(**alloc)}?{query}",
            socket=gateway.api.connect(), header={"X-Nomad-Token": user["SecretID"]})) as caller:
        assert session_of(gateway, user)["AllocID"] == alloc["ID"]
        caller.send('{"stdin": {"close": true}}')


def test_exec_for_a_region_that_orch_does_not_know_is_refused(gateway, alloc):
    with JsonExec(gateway.api, alloc["ID"], ["true"], region="joined") as caller:
        assert (caller.wait(), caller.close_reason) == (None, "No path to region")


def test_the_gateways_certificate_opens_nothing(front, gateway):
    nobody = gateway.api.with_token("")
    assert "never passes" in gateway.api.request("PUT", "/v1/acl/bootstrap").text
    gossip = front.nomad.server.serf.address
    assert nobody.request("PUT", "/v1/agent/join", address=gossip).status == 403
    for path in "/v1/agent/self", "/v1/operator/snapshot", "/v1/agent/pprof/cmdline":
        assert nobody.request("GET", path).status == 403


def test_no_browser_runs_a_tasks_file(front, gateway):
    page = "<html><script>alert(1)</script>"
    own = front.nomad.run_job(job(task(command=("sh", "-c", f"echo '{page}'; exec sleep 600"))))
    file = {"path": "alloc/logs/main.stdout.0"}
    for route, query in [("cat", file), ("readat", {**file, "offset": 0, "limit": 99}),
                         ("logs", {"task": "main", "type": "stdout", "plain": "true"})]:
        def read():
            response = gateway.api.request(
                "GET", f"/v1/client/fs/{route}/{own['ID']}?{urllib.parse.urlencode(query)}")
            return page in response.text and response.headers

        headers = wait_until(read)
        assert headers.get_content_type() in ("text/plain", "application/octet-stream")
        assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.full
def test_500_blocking_queries_hold_up_no_job_and_all_see_a_change(gateway):
    path = f"/v1/var/{unique('path')}"
    index = gateway.api.put(path, {"Items": {"key": "old"}})["ModifyIndex"]
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(asking(gateway.api, f"{path}?index={index}"))
                   for _ in range(500)]
        assert '"complete"' in gateway.nomad.output("job", "run", "-", input=JOB % unique("job"))
        gateway.api.put(path, {"Items": {"key": "new"}})
        assert {json.load(each.getresponse())["Items"]["key"] for each in waiting} == {"new"}
