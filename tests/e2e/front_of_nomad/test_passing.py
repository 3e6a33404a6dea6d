"""What orch does not serve itself passes to Nomad's HTTP API."""

import concurrent.futures
import gzip
import http.client
import json

import pytest

from harness import TIMEOUT, unique


def test_a_route_that_orch_lacks_is_answered_as_nomad_answers_it(front, gateway):
    path = f"/v1/var/{unique('path')}"
    items = {"big": "x" * 15000}
    assert gateway.api.put(path, {"Items": items})["Items"] == items
    direct, passed = front.nomad.api.request("GET", path), gateway.api.request("GET", path)
    assert (passed.status, passed.body, passed.index) == (200, direct.body, direct.index)
    assert gateway.api.with_token("").request("GET", path).status == 403


def test_a_snapshot_passes_both_ways(gateway, tmp_path):
    gateway.nomad.output("operator", "snapshot", "save", tmp_path / "snapshot")
    assert "Restored" in gateway.nomad.output("operator", "snapshot", "restore", tmp_path / "snapshot")


@pytest.mark.parametrize("query", [{}, {"pretty": ""}])
def test_a_nodes_address_stays_blank(front, gateway, alloc, query):
    path, headers = f"/v1/node/{alloc['NodeID']}", {"Accept-Encoding": "gzip"}
    direct = json.loads(gzip.decompress(front.nomad.api.request("GET", path, headers=headers).body))
    passed = gateway.api.request("GET", path.replace("/node", "//x/../%6eode"), headers=headers, **query)
    assert direct["HTTPAddr"] and (passed.json()["ID"], passed.json()["HTTPAddr"]) == (direct["ID"], "")


def test_500_blocking_queries_all_see_a_change_and_hold_up_no_job(gateway):
    path = f"/v1/var/{unique('path')}"
    index = gateway.api.put(path, {"Items": {"key": "old"}})["ModifyIndex"]
    connections = [http.client.HTTPConnection("127.0.0.1", gateway.api.port, TIMEOUT)
                   for _ in range(500)]
    for each in connections:
        each.request("GET", f"{path}?index={index}", headers={"X-Nomad-Token": gateway.api.token})
    assert gateway.api.put("/v1/jobs/parse", {"JobHCL": 'job "a" {\n}'})["ID"] == "a"
    gateway.api.put(path, {"Items": {"key": "new"}})
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda each: json.load(each.getresponse())["Items"]["key"], connections,
                        timeout=TIMEOUT)
        assert set(seen) == {"new"}
    for each in connections:
        each.close()
