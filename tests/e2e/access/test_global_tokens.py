"""Tokens of the authoritative region in another one; expired tokens; the bootstrap reset."""

import contextlib
import re
import uuid

import pytest

from harness import Cluster, job, wait_until
from harness.oidc import Signer
from harness.rpc import RpcError, RpcLink

READ = 'namespace "default" { policy = "read" }'
EXEC = 'namespace "default" { capabilities = ["read-job", "alloc-exec", "alloc-node-exec"] }'
NODES = 'node { policy = "read" }'
AUTHORITY = 'server { authoritative_region = "east" }\n'


def remote(cluster):
    return f'remote_region "{cluster.region}" {{ servers = ["{cluster.server.rpc.address}"] }}\n'


@contextlib.contextmanager
def two_regions(tls=False, nodes=0):
    with Cluster(tls=tls, acl=True, region="east") as east:
        with Cluster(tls=east.authority, acl=True, region="west") as west:
            east.start(0, AUTHORITY)
            yield east, west.start(nodes, AUTHORITY + remote(east))


@pytest.fixture(scope="module")
def regions():
    with two_regions(tls=True, nodes=1) as both:
        yield both


def status(cluster, token, path="/v1/acl/token/self"):
    return cluster.api.with_token(token["SecretID"]).request("GET", path).status


def arrive(cluster, token):
    wait_until(lambda: status(cluster, token) == 200, "the token's copy")
    return token


def policy_names(cluster):
    return {policy["Name"] for policy in cluster.api.get("/v1/acl/policies")}


def test_global_token_runs_a_command_in_another_region_and_a_local_one_does_not(regions):
    east, west = regions
    policy, alloc = east.policy(EXEC), west.run_job(job())
    local = east.create_token(policy)
    token = arrive(west, east.orch.json("acl", "token", "create", "-global", "-policy", policy,
                                        "-json"))
    command = "alloc", "exec", alloc["ID"], "echo", "hi"
    assert west.orch.output(*command, token=token["SecretID"]) == "hi\n"
    assert status(west, local) == 403
    copy = west.api.get(f"/v1/acl/token/{token['AccessorID']}")
    assert (copy["Origin"], copy["Policies"]) == ("east", [f"{policy}@east"])


def test_policies_of_one_name_stay_apart(regions):
    east, west = regions
    name, only_in_west = east.policy(READ), west.policy(NODES)
    west.api.put(f"/v1/acl/policy/{name}", {"Rules": NODES})
    local = west.create_token(name)
    token = arrive(west, east.create_token(name, only_in_west, Global=True))
    assert [status(west, token, path) for path in ("/v1/jobs", "/v1/nodes")] == [200, 403]
    assert [status(west, local, path) for path in ("/v1/jobs", "/v1/nodes")] == [403, 200]
    assert west.api.get(f"/v1/acl/policy/{name}")["Rules"] == NODES
    borrower = {"Type": "client", "Policies": [f"{name}@east"]}
    assert west.api.request("PUT", "/v1/acl/token", borrower).status == 400


def test_changes_and_deletions_follow(regions):
    east, west = regions
    first, second = east.policy(READ), east.policy(READ)
    token = arrive(west, east.create_token(first, Global=True))
    path = f"/v1/acl/token/{token['AccessorID']}"

    def wait_for_rights(*expected):
        wait_until(lambda: (status(west, token, "/v1/jobs"),
                            status(west, token, "/v1/nodes")) == expected, f"rights {expected}")

    east.api.put(f"/v1/acl/policy/{first}", {"Rules": NODES})
    wait_for_rights(403, 200)
    east.api.put(path, {"Type": "client", "Policies": [first, second], "Global": True})
    wait_for_rights(200, 200)
    east.api.delete(f"/v1/acl/policy/{first}")
    wait_for_rights(200, 403)
    east.api.delete(path)
    wait_until(lambda: status(west, token) == 403, "the deletion")
    assert not {f"{first}@east", f"{second}@east"} & policy_names(west)


def test_a_copy_holds_the_policies_of_its_roles(regions):
    east, west = regions
    role = east.api.put("/v1/acl/role", {"Name": "ops", "Policies": [{"Name": east.policy(READ)}]})
    token = arrive(west, east.create_token(Roles=[role], Global=True))
    assert status(west, token, "/v1/jobs") == 200
    east.api.put("/v1/acl/role", {**role, "Policies": [{"Name": east.policy(NODES)}]})
    wait_until(lambda: status(west, token, "/v1/nodes") == 200, "the role's change")
    assert status(west, token, "/v1/jobs") == 403
    east.api.delete(f"/v1/acl/role/{role['ID']}")
    wait_until(lambda: status(west, token, "/v1/nodes") == 403, "the role's deletion")


def test_a_copied_person_is_not_the_person_of_a_local_method(regions):
    east, west = regions
    with Signer() as signer:
        method = signer.method("ci", TokenLocality="global")
        assert "use -region east" in west.api.request("PUT", "/v1/acl/auth-method", method).text
        east.api.put("/v1/acl/auth-method", method)
        east.api.put("/v1/acl/binding-rule",
                     {"AuthMethod": "ci", "BindType": "policy", "BindName": east.policy(READ)})
        token = arrive(west, signer.log_in(east.api, "ci", sub="repo:web"))
    copy = west.api.get(f"/v1/acl/token/{token['AccessorID']}")
    assert (token["Person"], copy["Person"]) == ("ci:repo:web", "ci@east:repo:web")


def test_only_the_authoritative_region_writes_global_tokens(regions):
    east, west = regions
    policy = east.policy(READ)
    token = arrive(west, east.create_token(policy, Global=True))
    body = {"Type": "management", "Global": True}
    for method, path in [("PUT", "token"), ("PUT", f"token/{token['AccessorID']}"),
                         ("DELETE", f"token/{token['AccessorID']}"),
                         ("DELETE", f"policy/{policy}@east")]:
        refusal = west.api.request(method, f"/v1/acl/{path}", body if method == "PUT" else None)
        assert refusal.status == 400 and "use -region east" in refusal.text
    forged = west.api.request("PUT", f"/v1/acl/policy/{policy}@east", {"Rules": NODES})
    assert forged.status == 400
    through_west = west.api.with_token(east.management_token)
    arrive(west, through_west.put("/v1/acl/token", body, region="east"))


def test_only_the_authoritative_bootstrap_token_is_global(regions):
    east, west = regions
    arrive(west, {"SecretID": east.management_token})
    assert west.api.get("/v1/acl/token/self")["Global"] is False
    assert status(east, {"SecretID": west.management_token}) == 403


@pytest.mark.full
def test_copies_outlast_an_outage_catch_up_and_go_with_the_setting():
    with two_regions() as (east, west):
        policy = east.policy(READ)
        kept, revoked = (arrive(west, east.create_token(policy, Global=True)) for _ in range(2))
        east.server.stop()
        west.server.restart()
        wait_until(lambda: "cannot follow" in west.server.log(), "a warning")
        assert status(west, kept, "/v1/jobs") == 200
        east.server.start()
        east.api.delete(f"/v1/acl/token/{revoked['AccessorID']}")
        wait_until(lambda: status(west, revoked) == 403, "the deletion")

        west.server.stop()
        large = [east.policy(f"# {'x' * 700_000}\n{READ}") for _ in range(3)]
        many = [east.create_token(*large, Global=True) for _ in range(150)]
        west.server.start()
        wait_until(lambda: len(west.api.get("/v1/acl/tokens")) == len(many) + 3, "all copies")
        assert status(west, many[0], "/v1/jobs") == 200

        west.server.settings.pop()
        west.server.restart()
        wait_until(lambda: not policy_names(west), "the copies to go")
        assert len(west.api.get("/v1/acl/tokens")) == 1


def test_the_watch_shows_only_global_tokens_and_their_policies(new_cluster):
    east = new_cluster(acl=True, region="east").start(0, AUTHORITY)
    named = east.policy(READ)
    token, local = east.create_token(named, Global=True), east.create_token(east.policy(NODES))
    with RpcLink(east.server) as link:
        reply = link.call("ACL.WatchGlobalTokens")
        for method in "ACL.ListTokens", "Operator.GetSnapshot":
            with pytest.raises(RpcError, match="Permission denied"):
                link.call(method)
    assert reply["Policies"] == {named: READ}
    assert token["AccessorID"] in str(reply)
    assert token["SecretID"] not in str(reply) and local["AccessorID"] not in str(reply)


def test_expired_tokens_are_collected(new_cluster):
    cluster = new_cluster(acl=True).start(0, 'server { job_gc_threshold = "100ms" }')
    lasting = cluster.create_token("any", ExpirationTTL="1h")
    cluster.create_token("any", ExpirationTTL="100ms")
    wait_until(lambda: len(cluster.api.get("/v1/acl/tokens")) == 2, "the collection")
    assert status(cluster, lasting) == 200


def test_the_reset_file_allows_one_more_bootstrap(new_cluster):
    cluster = new_cluster(acl=True).start(0)
    reset = cluster.server.data_dir / "server/acl-bootstrap-reset"
    secret = str(uuid.uuid4())

    def bootstrap():
        return cluster.server.api.request("PUT", "/v1/acl/bootstrap", {"BootstrapSecret": secret})

    for _ in range(2):
        index = int(re.search(r"already done \(reset index: (\d+)\)", bootstrap().text)[1])
        reset.write_text("nonsense")
        assert bootstrap().status == 400
        reset.write_text(str(index + 1))
        assert "Invalid bootstrap reset index" in bootstrap().text
        reset.write_text(f"\ufeff{index}\r\n")
        assert status(cluster, bootstrap().json()) == 200
        assert not reset.exists()
        assert len(cluster.api.get("/v1/acl/tokens")) == 2
