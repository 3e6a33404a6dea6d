"""Tokens, policies, and what a caller without rights can learn."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import job, unique, wait_until

READ = 'namespace "default" { policy = "read" }'
DENIED = 403, "Permission denied"


def answer(cluster, token, path, method="GET", body=None, **query):
    response = cluster.api.with_token(token).request(method, path, body, **query)
    return response.status, response.text


def may_list_jobs(cluster, token):
    return answer(cluster, token, "/v1/jobs")[0] == 200


def test_one_of_many_bootstraps_wins_and_a_restart_allows_no_more(new_cluster):
    cluster = new_cluster(acl=True)
    server = cluster.add_server()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: server.api.request("PUT", "/v1/acl/bootstrap"), range(8)))
    assert sorted(reply.status for reply in replies) == [200] + [400] * 7
    secret = next(reply.json()["SecretID"] for reply in replies if reply.status == 200)
    server.kill()
    server.start()
    status, text = answer(cluster, "", "/v1/acl/bootstrap", "PUT")
    assert status == 400 and text.startswith("ACL bootstrap already done")
    assert [t["Type"] for t in server.api.with_token(secret).get("/v1/acl/tokens")] == [
        "management"]


def test_bootstrap_takes_a_chosen_secret_if_it_is_a_uuid(new_cluster):
    api, secret = new_cluster(acl=True).add_server().api, str(uuid.uuid4())
    assert api.request("PUT", "/v1/acl/bootstrap", {"BootstrapSecret": "easy"}).status == 400
    assert api.put("/v1/acl/bootstrap", {"BootstrapSecret": secret})["SecretID"] == secret
    assert api.with_token(secret).get("/v1/acl/token/self")["Type"] == "management"


def test_without_acls_everything_is_allowed_but_managing_them(new_cluster):
    cluster = new_cluster().start(nodes=0)
    assert may_list_jobs(cluster, "") and may_list_jobs(cluster, "anything")
    assert answer(cluster, "", "/v1/acl/bootstrap", "PUT") == (400, "ACL support disabled")
    assert answer(cluster, "", "/v1/acl/tokens") == (400, "ACL support disabled")


def test_the_anonymous_policy_applies_only_to_callers_without_a_token(new_cluster):
    cluster = new_cluster(acl=True).start(nodes=0)
    assert answer(cluster, "", "/v1/jobs") == DENIED
    cluster.api.put("/v1/acl/policy/anonymous", {"Rules": READ})
    assert may_list_jobs(cluster, "")
    assert not may_list_jobs(cluster, str(uuid.uuid4()))
    assert not may_list_jobs(cluster, cluster.token("read-logs"))
    cluster.api.delete("/v1/acl/policy/anonymous")
    assert not may_list_jobs(cluster, "")


def test_a_secret_is_shown_once_and_never_stored(cluster):
    token = cluster.create_token(cluster.policy(READ))
    secret, path = token["SecretID"], f"/v1/acl/token/{token['AccessorID']}"
    for shown in (cluster.api.get(path), cluster.api.get("/v1/acl/tokens"),
                  cluster.api.put(path, token),
                  cluster.api.with_token(secret).get("/v1/acl/token/self")):
        assert token["AccessorID"] in json.dumps(shown)
        assert "Secret" not in json.dumps(shown)
    stored = b"".join(f.read_bytes() for f in cluster.server.data_dir.rglob("*") if f.is_file())
    assert token["AccessorID"].encode() in stored
    assert secret.encode() not in stored


def test_a_token_may_come_as_a_bearer_but_not_in_the_query(cluster):
    anonymous, secret = cluster.api.with_token(""), cluster.token("list-jobs")
    bearer = {"Authorization": f"bEaReR {secret}"}
    assert anonymous.request("GET", "/v1/jobs", headers=bearer).status == 200
    assert anonymous.request("GET", "/v1/jobs", token=secret).status == 403


def test_rights_follow_each_change_to_a_policy_or_token(cluster):
    name = unique("policy")
    token = cluster.create_token(name)
    secret, path = token["SecretID"], f"/v1/acl/token/{token['AccessorID']}"
    deny = cluster.policy('namespace "default" { policy = "deny" }')
    policy = f"/v1/acl/policy/{name}"
    assert not may_list_jobs(cluster, secret)
    for method, target, body, allowed in [
        ("PUT", policy, {"Rules": READ}, True),
        ("PUT", policy, {"Rules": 'node { policy = "read" }'}, False),
        ("PUT", policy, {"Rules": READ}, True),
        ("PUT", path, {"Policies": [name, deny]}, False),
        ("DELETE", f"/v1/acl/policy/{deny}", None, True),
        ("DELETE", path, None, False),
    ]:
        assert cluster.api.request(method, target, body).status == 200
        assert may_list_jobs(cluster, secret) == allowed


@pytest.mark.full
def test_rights_stay_right_when_policies_outgrow_the_cache(cluster):
    padding = "# " + "x" * 900_000 + "\n"
    tokens = [cluster.token(rules=padding + f'namespace "n{i}" {{ policy = "read" }}')
              for i in range(6)]
    for _ in range(2):
        for i, token in enumerate(tokens):
            assert answer(cluster, token, "/v1/jobs", namespace=f"n{i}")[0] == 200
            assert answer(cluster, token, "/v1/jobs", namespace=f"n{i + 1}") == DENIED


def test_an_expired_token_is_refused(cluster):
    policy = cluster.policy(READ)
    lasting = cluster.create_token(policy, ExpirationTTL="1h")
    brief = cluster.create_token(policy, ExpirationTTL="200ms")
    assert lasting["ExpirationTTL"] == "1h0m0s"
    wait_until(lambda: answer(cluster, brief["SecretID"], "/v1/jobs") == DENIED, "expiry")
    assert may_list_jobs(cluster, lasting["SecretID"])


def test_only_management_tokens_manage(cluster):
    policy = cluster.policy('namespace "*" { policy = "write" }\noperator { policy = "write" }')
    token = cluster.create_token(policy)
    own = f"/v1/acl/token/{token['AccessorID']}"
    for request in [
        ("/v1/acl/tokens", "GET"),
        ("/v1/acl/token", "PUT", {"Type": "management"}),
        (own, "PUT", {"Type": "management"}),
        (own, "DELETE"),
        (f"/v1/acl/policy/{policy}", "PUT", {"Rules": READ}),
        (f"/v1/acl/policy/{policy}", "DELETE"),
        ("/v1/namespace", "PUT", {"Name": "mine"}),
        (f"/v1/namespace/{cluster.namespace()}", "DELETE"),
    ]:
        assert answer(cluster, token["SecretID"], *request) == DENIED, request
    manager = cluster.create_token(Type="management")
    assert answer(cluster, manager["SecretID"], own, "DELETE") == (200, "")


def test_a_client_token_reads_only_itself_its_policies_and_its_namespaces(cluster):
    namespace = cluster.namespace()
    policy = cluster.policy(f'namespace "{namespace}" {{ capabilities = ["read-logs"] }}')
    token, other = cluster.create_token(policy), cluster.create_token(cluster.policy(READ))
    api = cluster.api.with_token(token["SecretID"])
    assert [each["Name"] for each in api.get("/v1/acl/policies")] == [policy]
    assert [each["Name"] for each in api.get("/v1/namespaces")] == [namespace]
    for path, own, foreign in [
        ("/v1/acl/token/", token["AccessorID"], other["AccessorID"]),
        ("/v1/acl/policy/", policy, other["Policies"][0]),
        ("/v1/namespace/", namespace, "default"),
    ]:
        assert answer(cluster, api.token, path + own)[0] == 200
        assert answer(cluster, api.token, path + foreign) == DENIED
        assert answer(cluster, api.token, path + str(uuid.uuid4())) == DENIED


@pytest.mark.parametrize("body, cause", [
    ({"Rules": 'namespace "a" {\n  policy = "fly"\n}'}, 'bad:2:3: "fly" is not a namespace policy'),
    ({"Rules": ""}, "no rules"),
    ({"Rules": 1}, "Rules: must be a string"),
    ({"Rules": READ, "Name": "other"}, "does not match"),
    ({"Rules": READ, "JobACL": {"JobID": "web"}}, "JobACL"),
])
def test_a_faulty_policy_is_refused_with_its_cause(cluster, body, cause):
    response = cluster.api.request("PUT", "/v1/acl/policy/bad", body)
    assert response.status == 400 and cause in response.text
    assert cluster.api.request("GET", "/v1/acl/policy/bad").status == 404


def test_a_job_is_authorised_in_the_namespace_that_it_names(cluster):
    own = cluster.namespace()
    token = cluster.token("submit-job", namespace=own)
    for namespace in "default", "absent":
        body = {"Job": job(Namespace=namespace)}
        assert answer(cluster, token, "/v1/jobs", "PUT", body, namespace=own) == DENIED
    body = {"Job": job(Namespace=own, Datacenters=["nowhere"])}
    assert answer(cluster, token, "/v1/jobs", "PUT", body, namespace="default")[0] == 200


@pytest.fixture
def outsider(cluster):
    """An Api that may do everything in one namespace of its own, and the name of that."""
    own = cluster.namespace()
    rules = f'namespace "{own}" {{ policy = "write" }}'
    return cluster.api.with_token(cluster.token(rules=rules)), own


def observable(response):
    headers = response.headers
    return response.status, response.text, headers["X-Nomad-Index"], headers["X-Nomad-NextToken"]


@pytest.mark.parametrize("method, path, key", [
    ("GET", "/v1/allocation/{}", "ID"),
    ("GET", "/v1/evaluation/{}", "EvalID"),
    ("GET", "/v1/evaluation/{}/allocations", "EvalID"),
    ("GET", "/v1/node/{}", "NodeID"),
    ("GET", "/v1/node/{}/allocations", "NodeID"),
    ("GET", "/v1/job/{}", "JobID"),
    ("GET", "/v1/job/{}/summary", "JobID"),
    ("GET", "/v1/job/{}/allocations", "JobID"),
    ("GET", "/v1/job/{}/evaluations", "JobID"),
    ("DELETE", "/v1/job/{}", "JobID"),
    ("GET", "/v1/allocations?prefix={}", "ID"),
    ("GET", "/v1/evaluations?prefix={}", "EvalID"),
    ("GET", "/v1/jobs?prefix={}", "JobID"),
])
def test_an_outsider_cannot_tell_what_exists(cluster, outsider, method, path, key):
    api, own = outsider
    alloc = cluster.run_job(job())  # newer than the token, so that it could raise the index
    for namespace in "default", own, "*":
        def ask(name):
            target = f"{path.format(name)}{'&' if '?' in path else '?'}namespace={namespace}"
            return observable(api.request(method, target))

        # Other writes may move the index between two requests; only a lasting difference tells.
        wait_until(lambda: ask(alloc[key]) == ask(uuid.uuid4()), "equal answers", timeout=5)


@pytest.mark.parametrize("path", ["/v1/allocations", "/v1/evaluations", "/v1/jobs"])
def test_paging_names_nothing_that_is_hidden(cluster, alloc, outsider, path):
    api, own = outsider
    cluster.run_job(job(Namespace=own))
    page = api.request("GET", path, namespace="*", per_page=1)
    assert [each["Namespace"] for each in page.json()] == [own]
    assert "X-Nomad-NextToken" not in page.headers


def test_a_nodes_allocations_are_those_that_the_caller_may_read(cluster, alloc):
    path, node = f"/v1/node/{alloc['NodeID']}/allocations", 'node { policy = "read" }'
    assert cluster.api.with_token(cluster.token(rules=node)).get(path) == []
    reader = cluster.api.with_token(cluster.token("read-job", rules=node))
    assert alloc["ID"] in [each["ID"] for each in reader.get(path)]


def test_list_jobs_shows_nothing_of_a_jobs_tasks(cluster, alloc):
    token = cluster.token("list-jobs")
    text = answer(cluster, token, "/v1/jobs")[1]
    assert alloc["JobID"] in text and "sleep" not in text
    assert answer(cluster, token, f"/v1/job/{alloc['JobID']}") == DENIED
