"""The HTTP API: jobs' versions, blocking queries, paging and errors."""

import http.client
import json
import select
import urllib.parse
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import group, job, task, unique, wait_until


def unplaced(**fields):
    """A job for which there is no node."""
    return job(Datacenters=["nowhere"], **fields)


def read(cluster, spec, part=""):
    return cluster.api.get(f"/v1/job/{spec['ID']}{part}", namespace=spec["Namespace"])


class Query:
    """A blocking query that has been sent. It waits far longer than a test does."""

    def __init__(self, api, path, **query):
        query.update(index=api.request("GET", path, **query).index, wait="5m")
        self.index = query["index"]
        self._socket = api.connect()
        self._connection = http.client.HTTPConnection("127.0.0.1", api.port)
        self._connection.sock = self._socket
        self._connection.request(
            "GET", f"{path}?{urllib.parse.urlencode(query)}", headers={"X-Nomad-Token": api.token})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._connection.close()

    def is_answered(self):
        return bool(select.select([self._socket], [], [], 0)[0])

    def reply(self):
        return self._connection.getresponse()


def test_status_needs_no_token(cluster):
    anonymous = cluster.api.with_token("")
    assert anonymous.get("/v1/status/leader") == cluster.server.rpc.address
    assert anonymous.get("/v1/regions") == ["global"]
    assert anonymous.get("/v1/agent/health")["server"]["ok"]


def test_a_node_shows_neither_an_address_nor_its_secret(cluster):
    stub, = cluster.api.get("/v1/nodes")
    node = cluster.api.get(f"/v1/node/{stub['ID']}")
    assert (node["Name"], node["Status"], node["HTTPAddr"]) == (cluster.node.name, "ready", "")
    assert "Secret" not in json.dumps([stub, node])


def test_only_a_change_makes_a_new_version(cluster):
    spec = unplaced()
    first, again = cluster.submit(spec), cluster.submit(spec)
    assert first["EvalID"] != again["EvalID"]
    assert again["JobModifyIndex"] == first["JobModifyIndex"] == first["Index"] < again["Index"]
    assert read(cluster, spec)["Version"] == 0
    spec["Meta"] = {"changed": "yes"}
    cluster.submit(spec)
    assert read(cluster, spec)["Version"] == 1


def test_changes_at_the_same_time_each_get_a_version(cluster):
    spec = unplaced()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: cluster.submit({**spec, "Meta": {"n": str(i)}}), range(6)))
    assert read(cluster, spec)["Version"] == 5


def test_a_stopped_job_dies_and_runs_again_when_submitted_unchanged(cluster):
    spec = job()
    first = cluster.run_job(spec)
    assert read(cluster, spec)["Status"] == "running"
    cluster.stop_job(spec)
    wait_until(lambda: read(cluster, spec)["Status"] == "dead", "the job to die")
    assert cluster.run_job(spec)["ID"] != first["ID"]
    counts = read(cluster, spec, "/summary")["Summary"]["group"]
    assert (counts["Running"], counts["Complete"], counts["Queued"]) == (1, 1, 0)


def test_a_finished_batch_job_is_dead(cluster):
    spec = job(task(command=["true"]), Type="batch")
    cluster.submit(spec)
    cluster.wait_for_allocs(spec, status="complete")
    wait_until(lambda: read(cluster, spec)["Status"] == "dead", "the job to die")


def test_a_job_with_no_node_is_pending_and_its_evaluation_says_why(cluster):
    spec = unplaced(TaskGroups=[group(Count=3)])
    path = f"/v1/evaluation/{cluster.submit(spec)['EvalID']}"
    wait_until(lambda: cluster.api.get(path)["Status"] == "complete", "the evaluation")
    assert list(cluster.api.get(path)["FailedTGAllocs"]) == ["group"]
    assert read(cluster, spec)["Status"] == "pending"
    assert read(cluster, spec, "/summary")["Summary"]["group"]["Queued"] == 3


def test_a_job_that_follows_a_purged_one_leaves_its_allocations_their_own_spec(cluster):
    spec = job(task(name="old"))
    old = cluster.run_job(spec)
    with cluster.node.frozen():
        cluster.api.delete(f"/v1/job/{spec['ID']}", purge="true")
        assert cluster.api.request("GET", f"/v1/job/{spec['ID']}").status == 404
        cluster.submit(job(task(name="new"), name=spec["ID"]))
        kept = cluster.api.get(f"/v1/allocation/{old['ID']}")["Job"]
        assert kept["TaskGroups"][0]["Tasks"][0]["Name"] == "old"
        assert old["ID"] not in [each["ID"] for each in cluster.allocs(spec)]
        everything = cluster.api.get(f"/v1/job/{spec['ID']}/allocations", all="true")
        assert old["ID"] in [each["ID"] for each in everything]


def test_a_job_id_may_hold_what_a_url_must_escape(cluster):
    name = unique("größe%2F?#")
    cluster.api.put("/v1/jobs", {"Job": unplaced(name=name)})
    path = "/v1/job/" + urllib.parse.quote(name, safe="")
    assert cluster.api.get(path)["ID"] == name
    assert [each["ID"] for each in cluster.api.get("/v1/jobs", prefix=name)] == [name]
    cluster.api.delete(path, purge="true")


def test_a_list_holds_one_namespace_or_with_a_star_all(cluster):
    name, spaces = unique("job"), sorted([cluster.namespace(), cluster.namespace()])
    for namespace in spaces:
        cluster.submit(unplaced(name=name, Namespace=namespace))
        cluster.submit(unplaced(Namespace=namespace))
    for namespace, expected in (spaces[0], spaces[:1]), ("*", spaces), ("absent", []):
        listed = cluster.api.get("/v1/jobs", prefix=name, namespace=namespace)
        assert [each["Namespace"] for each in listed] == expected


def test_a_namespace_is_deleted_only_once_its_jobs_are_dead(cluster):
    spec = unplaced(Namespace=cluster.namespace())
    path = f"/v1/namespace/{spec['Namespace']}"
    cluster.submit(spec)
    assert "non-terminal jobs" in cluster.api.request("DELETE", path).text
    cluster.stop_job(spec)
    cluster.api.delete(path)
    assert "nonexistent namespace" in cluster.api.request("PUT", "/v1/jobs", {"Job": spec}).text


def test_a_namespace_stays_while_a_purged_job_still_runs(cluster):
    script = "trap '' INT; touch up; until [ -e go ]; do sleep 0.02; done"
    spec = job(task(command=("sh", "-c", script), KillTimeout=60 * 10**9),
               Namespace=cluster.namespace())
    folder = cluster.nodes[0].data_dir / "alloc" / cluster.run_job(spec)["ID"] / "main"
    wait_until((folder / "up").exists, "the task to ignore its signal")
    cluster.api.delete(f"/v1/job/{spec['ID']}", namespace=spec["Namespace"], purge="true")
    path = f"/v1/namespace/{spec['Namespace']}"
    refusal = cluster.api.request("DELETE", path)
    (folder / "go").touch()
    assert "non-terminal jobs" in refusal.text
    wait_until(lambda: cluster.api.request("DELETE", path).status == 200, "the deletion")


def test_of_a_registration_and_its_namespaces_deletion_only_one_succeeds(new_cluster):
    cluster = new_cluster().start(nodes=0)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(40):
            spec = unplaced(Namespace=cluster.namespace())
            path = f"/v1/namespace/{spec['Namespace']}"
            calls = [pool.submit(cluster.api.request, "PUT", "/v1/jobs", {"Job": spec}),
                     pool.submit(cluster.api.request, "DELETE", path)]
            assert sorted(call.result().status for call in calls) == [200, 400]


def test_a_job_at_the_size_limit_can_be_stored_and_stopped(cluster):
    def sized(kib):
        return unplaced(Meta={f"k{i}": "x" * (10 * 1024) for i in range(kib // 10)})

    largest = sized(740)
    cluster.submit(largest)
    assert cluster.stop_job(largest).status == 200
    refusal = cluster.api.request("PUT", "/v1/jobs", {"Job": sized(760)})
    assert "the job is larger than the limit" in refusal.text


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_hold_every_entry_once_and_in_order(cluster, reverse):
    namespace, names = cluster.namespace(), [f"job-{i}" for i in range(5)]
    for name in names:
        cluster.submit(unplaced(name=name, Namespace=namespace))
    pages, token = [], ""
    while token is not None and len(pages) < len(names):
        page = cluster.api.request("GET", "/v1/jobs", namespace=namespace, per_page=2,
                                   next_token=token, reverse=json.dumps(reverse))
        pages.append([each["ID"] for each in page.json()])
        token = page.headers["X-Nomad-NextToken"]
    names.sort(reverse=reverse)
    assert pages == [names[:2], names[2:4], names[4:]]


def test_a_blocking_query_wakes_for_its_own_change_only(new_cluster):
    cluster = new_cluster().start(nodes=0)  # without TLS, only a reply makes a socket readable
    path = f"/v1/namespace/{cluster.namespace()}"
    with Query(cluster.api, path) as query:
        cluster.submit(unplaced())
        assert not query.is_answered()
        cluster.api.put(path, {"Description": "changed"})
        reply = query.reply()
        assert json.load(reply)["Description"] == "changed"
        assert int(reply.headers["X-Nomad-Index"]) > query.index


def test_a_blocking_query_wakes_for_a_creation_and_a_deletion(cluster):
    name = unique("namespace")
    for method, body, expected in ("PUT", {}, [name]), ("DELETE", None, []):
        with Query(cluster.api, "/v1/namespaces", prefix=name) as query:
            cluster.api.request(method, f"/v1/namespace/{name}", body)
            assert [each["Name"] for each in json.load(query.reply())] == expected


def test_a_blocking_query_that_times_out_is_a_normal_reply(cluster):
    reply = cluster.api.request("GET", "/v1/namespace/default", index=2**40, wait="50ms")
    assert (reply.status, reply.json()["Name"]) == (200, "default")
    assert reply.index < 2**40


def test_a_blocking_query_ends_when_its_token_is_deleted(cluster):
    namespace = cluster.namespace()
    token = cluster.create_token(cluster.policy('namespace "*" { policy = "read" }'))
    with Query(cluster.api.with_token(token["SecretID"]), f"/v1/namespace/{namespace}") as query:
        cluster.api.delete(f"/v1/acl/token/{token['AccessorID']}")
        assert query.reply().status == 403


def test_a_server_stops_cleanly_with_blocking_queries_open_or_abandoned(new_cluster):
    cluster = new_cluster().start(nodes=0)
    with Query(cluster.api, "/v1/nodes"):
        with Query(cluster.api, "/v1/jobs"):
            cluster.api.get("/v1/regions")
        cluster.submit(unplaced())
        cluster.server.stop()


@pytest.mark.parametrize("path, text", [
    ("/v1/allocation/", "alloc not found"),
    ("/v1/job/", "job not found"),
    ("/v1/node/", "node not found"),
    ("/v1/evaluation/", "eval not found"),
    ("/v1/namespace/", "Namespace not found"),
    ("/v1/acl/policy/", "ACL policy not found"),
    ("/v1/acl/token/", "ACL token not found"),
])
def test_a_missing_object_gets_nomads_text(cluster, path, text):
    response = cluster.api.request("GET", path + str(uuid.uuid4()))
    assert (response.status, response.text) == (404, text)


@pytest.mark.parametrize("method, path, body, status, cause", [
    ("GET", "/v1/absent", None, 404, ""),
    ("DELETE", "/v1/jobs", None, 405, "Invalid method"),
    ("GET", "/v1/jobs?index=x", None, 400, "Invalid index"),
    ("GET", "/v1/jobs?index=1&wait=1", None, 400, "Invalid wait time"),
    ("GET", "/v1/jobs?per_page=-1", None, 400, "per_page"),
    ("GET", "/v1/jobs?filter=Stop", None, 400, "filter: expected =="),
    ("GET", "/v1/jobs?region=absent", None, 500, "No path to region"),
    ("PUT", "/v1/jobs", b"{", 400, "JSON"),
    ("PUT", "/v1/jobs", {}, 400, "Job must be specified"),
    ("PUT", "/v1/jobs", {"Job": []}, 400, "object"),
    ("PUT", "/v1/jobs", {"Job": job(TaskGroups=[])}, 400, "group"),
    ("PUT", "/v1/jobs", {"Job": job(Region="west")}, 400, 'region "west"'),
    ("PUT", "/v1/job/other", {"Job": job()}, 400, "does not match"),
    ("PUT", "/v1/namespace", {"Name": "a/b"}, 400, "name"),
    ("PUT", "/v1/namespace/a", {"Capabilities": {"DisabledTaskDrivers": ["raw_exec"]}}, 400,
     "Capabilities is not supported"),
    ("DELETE", "/v1/namespace/default", None, 400, "default namespace"),
])
def test_a_bad_request_is_told_its_fault(cluster, method, path, body, status, cause):
    response = cluster.api.request(method, path, body)
    assert response.status == status and cause in response.text


def test_evaluations_are_listed_by_job_and_by_status(cluster):
    wanted, other = unplaced(), unplaced()
    cluster.submit(wanted)
    cluster.submit(other)

    def jobs(**query):
        return {each["JobID"] for each in cluster.api.get("/v1/evaluations", **query)}

    assert jobs() >= {wanted["ID"], other["ID"]}
    wait_until(lambda: jobs(job=wanted["ID"], status="complete") == {wanted["ID"]},
               "the evaluation to complete")
    assert jobs(job=wanted["ID"], status="pending") == set()
    assert jobs(job=wanted["ID"][:-1]) == set()


def test_a_filter_narrows_any_list_before_it_is_paged(cluster):
    names = sorted(cluster.namespace() for _ in range(3))
    wanted = f'Name == "{names[0]}" or Name matches "^{names[2]}$"'
    first = cluster.api.request("GET", "/v1/namespaces", filter=wanted, per_page=1)
    rest = cluster.api.get("/v1/namespaces", filter=wanted,
                           next_token=first.headers["X-Nomad-NextToken"])
    assert [each["Name"] for each in json.loads(first.body) + rest] == [names[0], names[2]]
    assert len(cluster.api.get("/v1/node/pools", filter="Name == all")) == 1
    assert cluster.api.get("/v1/nodes", filter="Status != ready") == []
    assert cluster.api.request("GET", "/v1/nodes", filter="Nope == 1").status == 400


@pytest.mark.full
def test_a_long_list_comes_whole_and_blocks_on_all_of_its_pages(new_cluster):
    cluster = new_cluster().start(0)
    names = [f"n{number:03}" for number in range(50)]
    for name in names:  # more than one page's bytes
        cluster.api.put(f"/v1/namespace/{name}", {"Name": name, "Meta": padding(name)})
    whole = cluster.api.request("GET", "/v1/namespaces", prefix="n")
    assert whole.headers["Transfer-Encoding"] == "chunked"
    assert "X-Nomad-NextToken" not in whole.headers
    assert [each["Name"] for each in whole.json()] == names
    with cluster.api.connect() as old, old.makefile("rb") as reply:
        old.sendall(b"GET /v1/namespaces?prefix=n HTTP/1.0\r\n\r\n")
        assert json.loads(reply.read().partition(b"\r\n\r\n")[2]) == whole.json()

    unchanged = cluster.api.request("GET", "/v1/namespaces", index=whole.index, wait="100ms")
    assert unchanged.index == whole.index
    cluster.api.put(f"/v1/namespace/{names[-1]}", {"Name": names[-1], "Description": "last"})
    changed = cluster.api.request("GET", "/v1/namespaces", index=whole.index)
    assert changed.json()[-1]["Description"] == "last"


def padding(name):
    return {f"{name}-{number}": "x" * 1000 for number in range(50)}
