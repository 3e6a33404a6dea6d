"""Reads, calls and execs through a gateway that reaches only Nomad's RPC port."""

import concurrent.futures
import os

import pytest

from harness import JsonExec, NomadAgent, job, task, wait_until
from harness.execs import MIB, command, script
from harness.native_exec import NativeExec, start_frame
from harness.nomad_front import REGION

HTTP = False
IN_REGION = {"ORCH_REGION": REGION, "NOMAD_REGION": REGION}
UNKNOWN_ID = "11111111-2222-3333-4444-555555555555"


@pytest.fixture(params=["gateway-orch", "gateway-nomad", "neighbour-orch", "neighbour-nomad"])
def cli(request, front):
    """Each CLI at each kind of front. Give it env=IN_REGION."""
    cluster, program = request.param.split("-")
    return getattr(getattr(front, cluster), program)


def without_empty(value):
    """Nomad's HTTP API leaves out some empty members."""
    if isinstance(value, list):
        return [without_empty(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    members = {key: without_empty(member) for key, member in value.items()}
    return {key: member for key, member in members.items()
            if member and member != "0001-01-01T00:00:00Z"}


@pytest.mark.parametrize("path", [
    "jobs", "job/{JobID}", "job/{JobID}/summary", "job/{JobID}/allocations",
    "job/{JobID}/evaluations", "job/{JobID}/deployment", "allocations", "allocation/{ID}",
    "evaluations", "evaluation/{EvalID}", "evaluation/{EvalID}/allocations", "nodes",
    "node/{NodeID}", "node/{NodeID}/allocations", "namespaces", "namespace/default",
    "acl/token/self", "status/leader", "client/allocation/{ID}/checks",
    "jobs?meta=true", "jobs?stale", "allocations?resources=true", "allocations?task_states=false",
    "nodes?os=true", "nodes?resources=true", "evaluations?job=absent", "evaluations?status=failed",
    "evaluations?job={JobID}&status=complete", "evaluation/{EvalID}?related=true"])
def test_read_equals_nomads_own_answer(front, gateway, alloc, path):
    path = "/v1/" + path.format(**alloc)

    def both():
        ours, theirs = gateway.api.get(path), front.nomad.api.get(path)
        if isinstance(theirs, dict) and "HTTPAddr" in theirs:
            theirs["HTTPAddr"] = ""
        return without_empty(ours), without_empty(theirs)

    def agree():  # the cluster may change between two reads
        ours, theirs = both()
        return ours == theirs

    try:
        wait_until(agree, timeout=3)
    except TimeoutError:
        ours, theirs = both()
        assert ours == theirs


def test_identities_and_node_address_stay_behind(gateway, alloc):
    for path in f"/v1/allocation/{alloc['ID']}", f"/v1/node/{alloc['NodeID']}/allocations":
        text = gateway.api.request("GET", path).text
        assert alloc["ID"] in text and "SignedIdentities" not in text
    node = gateway.api.get(f"/v1/node/{alloc['NodeID']}")
    assert (node["HTTPAddr"], node["SecretID"]) == ("", "")


def test_status_commands_work(cli, alloc):
    for words, expected in [
            (("job", "status", alloc["JobID"]), alloc["ID"][:8]),
            (("alloc", "status", alloc["ID"][:7]), alloc["JobID"]),
            (("node", "status", alloc["NodeID"][:5]), "node1"),
            (("acl", "token", "self"), "management")]:
        assert expected in cli.output(*words, env=IN_REGION)


@pytest.mark.parametrize("method, path, token, status, text", [
    ("GET", "/v1/jobs", "", 403, "Permission denied"),
    ("GET", "/v1/nodes", "", 403, "Permission denied"),
    ("GET", "/v1/nodes", UNKNOWN_ID, 403, "Permission denied"),
    ("GET", "/v1/acl/token/self", "", 404, "ACL token not found"),
    ("GET", "/v1/job/absent", None, 404, "job not found"),
    ("GET", f"/v1/allocation/{UNKNOWN_ID}", None, 404, "alloc not found"),
    ("DELETE", "/v1/job/absent", None, 501, "http_servers"),
    ("GET", "/v1/acl/tokens", None, 501, "http_servers"),
    ("GET", "/v1/deployments", None, 501, "http_servers")])
def test_refusal_names_its_cause(gateway, method, path, token, status, text):
    api = gateway.api if token is None else gateway.api.with_token(token)
    response = api.request(method, path)
    assert (response.status, text in response.text) == (status, True), response.text


@pytest.mark.parametrize("length", [1, 7, 8, 9, 10, 36])
def test_prefix_of_any_length_matches_exactly(gateway, alloc, length):
    prefix = alloc["ID"][:length]
    found = [entry["ID"] for entry in gateway.api.get("/v1/allocations", prefix=prefix)]
    assert alloc["ID"] in found and all(each.startswith(prefix) for each in found)
    assert gateway.api.get("/v1/allocations", prefix=prefix[:-1] + "z") == []


def test_blocking_query_wakes_and_lists_page(front, gateway):
    index = gateway.api.request("GET", "/v1/namespaces").index
    assert gateway.api.request("GET", "/v1/namespaces", index=index, wait="20ms").index == index
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.api.get, "/v1/namespaces", index=index)
        namespace = front.nomad.namespace()
        assert namespace in [entry["Name"] for entry in waiting.result()]
    for name in "ab":
        front.nomad.submit(job(name=name, Namespace=namespace, Datacenters=["nowhere"]))
    first = gateway.api.request("GET", "/v1/jobs", namespace=namespace, per_page=1)
    second = gateway.api.get(
        "/v1/jobs", namespace=namespace, next_token=first.headers["X-Nomad-NextToken"])
    assert [entry["ID"] for entry in first.json() + second] == ["a", "b"]


def test_allocation_calls_reach_the_task(front, gateway):
    trap = "cd $NOMAD_TASK_DIR; trap 'touch got' USR1; touch up; while :; do sleep .1; done"
    submitted = job(task(command=("sh", "-c", trap)), task("other"))
    alloc = front.nomad.run_job(submitted)
    base = f"/v1/client/allocation/{alloc['ID']}"
    local = front.nomad.node.data_dir / "alloc" / alloc["ID"] / "main/local"
    assert "one of: " in gateway.orch.run(*command(alloc, "true")).stderr

    wait_until((local / "up").exists)
    gateway.nomad.output("alloc", "signal", "-s", "SIGUSR1", "-task", "main", alloc["ID"])
    wait_until((local / "got").exists)
    assert "ResourceUsage" in gateway.api.get(f"{base}/stats")
    assert gateway.api.with_token("").request("PUT", f"{base}/restart", {}).status == 403
    assert gateway.api.request("PUT", f"{base}/restart", {"TaskName": 1}).status == 400
    (local / "up").unlink()
    gateway.nomad.output("alloc", "restart", "-task", "main", alloc["ID"])
    wait_until((local / "up").exists)

    front.nomad.api.delete(f"/v1/job/{submitted['ID']}")
    front.nomad.wait_for_allocs(submitted, status="complete")
    assert "is complete" in gateway.orch.run(*command(alloc, "true")).stderr
    wait_until(lambda: gateway.api.request("GET", f"{base}/gc").status == 200)
    wait_until(lambda: not local.exists())
    assert gateway.api.get("/v1/client/stats", node_id=alloc["NodeID"])["Memory"]["Total"] > 0
    assert gateway.api.request("GET", "/v1/client/gc", node_id=alloc["NodeID"]).status == 200


@pytest.mark.parametrize("program", ["orch", "nomad"])
def test_exec_reaches_nomad_as_a_remote_region(front, alloc, program):
    cli, data = getattr(front.neighbour, program), os.urandom(3 * MIB)
    result = cli.run(
        *script(alloc, "cat; echo late >&2; exit 7"), input=data, text=False, env=IN_REGION)
    assert (result.returncode, result.stderr) == (7, b"late\n")
    assert result.stdout == data
    with cli.terminal(*command(alloc, "stty", "size"), size=(31, 97), env=IN_REGION) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"31 97\r\n")


@pytest.mark.parametrize("capabilities", [(), ("read-job",), ("read-job", "alloc-exec")])
def test_denial_by_nomad_reaches_both_dialects(front, gateway, alloc, capabilities):
    api = gateway.api.with_token(front.nomad.token(*capabilities) if capabilities else "")
    with NativeExec(api) as native:
        native.send(start_frame(alloc, "true"))
        assert (native.wait(), native.error[0]) == (None, 403)
    assert native.error[1].startswith("Permission denied")
    assert ("needs alloc-" in native.error[1]) == bool(capabilities)
    with JsonExec(api, alloc["ID"], ["true"]) as caller:
        assert caller.wait() is None and native.error[1].startswith(caller.close_reason)


def test_abandoned_calls_leave_the_link_to_nomad_up(gateway, alloc):
    with JsonExec(gateway.api, alloc["ID"], ["cat"]) as bystander:
        bystander.write(b"before")
        bystander.expect(b"before")
        for _ in range(10):
            with NativeExec(gateway.api) as native:
                native.send(start_frame(alloc, "cat"))
                native.until(lambda: native.session_id)
            with gateway.api.connect() as connection:
                connection.sendall(b"GET /v1/jobs?index=99999 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        bystander.close_stdin()
        assert bystander.wait() == 0


def test_times_of_a_draining_node_are_text(front, gateway):
    node = front.nomad.add_node('datacenter = "spare"')
    path = "/v1/node/" + front.nomad.wait_for_node(node)["ID"]
    front.nomad.api.put(f"{path}/drain", {"DrainSpec": {"Deadline": 10**12}})
    wait_until(lambda: front.nomad.api.get(path)["LastDrain"]["Status"] == "complete")
    assert gateway.api.get(path)["LastDrain"] == front.nomad.api.get(path)["LastDrain"]


@pytest.mark.full
def test_short_form_reaches_a_plain_nomad_and_reports_its_loss(nomad, new_cluster):
    real = new_cluster(region=REGION, kind=NomadAgent).start()
    alloc = real.run_job(job(Meta={"orch_shim": "false"}))
    own = new_cluster(region=REGION)
    own.add_server(f'remote_region "{REGION}" {{ http = false }}',
                   flags=["-nomad", real.server.rpc.address])
    with JsonExec(own.api, alloc["ID"], ["cat"]) as caller:
        caller.write(b"plain")
        caller.expect(b"plain")
        real.server.kill()
        assert caller.wait() is None
        assert "without an exit status" in caller.close_reason
    assert own.api.request("GET", "/v1/jobs").status == 503


@pytest.mark.parametrize("path, name", [
    ("allocations", "resources"), ("nodes", "os"), ("jobs", "meta"), ("acl/tokens", "global")])
def test_orch_region_refuses_a_parameter_that_it_lacks(cluster, path, name):
    response = cluster.api.request("GET", f"/v1/{path}?{name}=true")
    assert (response.status, name in response.text) == (400, True)
    assert cluster.api.request("GET", f"/v1/{path}?{name}=false&stale").status == 200
