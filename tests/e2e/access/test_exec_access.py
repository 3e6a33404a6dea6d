"""Who may exec, and what the others can learn."""

import uuid

import pytest
from websocket import WebSocketBadStatusException

from harness import JsonExec, job
from harness.execs import command

EXEC = "alloc-exec", "alloc-node-exec"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Protocol": "orch.exec.v1",
}
OUTSIDERS = {
    "no token": lambda cluster: "",
    "unknown token": lambda cluster: str(uuid.uuid4()),
    "other namespace": lambda cluster: cluster.token(
        "read-job", *EXEC, namespace=cluster.namespace()),
    "denied": lambda cluster: cluster.token("deny", *EXEC),
}
INSIDERS = {
    "reader": lambda cluster: cluster.token(rules='namespace "default" { policy = "read" }'),
    "only alloc-exec": lambda cluster: cluster.token("read-job", "alloc-exec"),
    "only alloc-node-exec": lambda cluster: cluster.token("read-job", "alloc-node-exec"),
}


def json_answer(cluster, token, alloc_id, argv=("true",), **query):
    with JsonExec(cluster.api.with_token(token), alloc_id, argv, **query) as caller:
        return caller.wait(), caller.close_code, caller.close_reason.replace(alloc_id, "ID")


def cli_answer(cluster, token, target, *flags):
    result = cluster.orch.run("alloc", "exec", *flags, target, "true", token=token)
    return result.returncode, result.stdout, result.stderr.replace(target, "TARGET")


def test_the_two_exec_capabilities_are_enough(cluster, alloc):
    token = cluster.token(*EXEC)
    assert cli_answer(cluster, token, alloc["ID"][:8]) == (0, "", "")
    assert cli_answer(cluster, token, alloc["JobID"], "-job") == (0, "", "")
    assert json_answer(cluster, token, alloc["ID"]) == (0, 1000, "")


def test_nomads_cli_needs_read_job_as_well(cluster, nomad, alloc):
    token = cluster.token("read-job", *EXEC)
    assert cluster.nomad.output(*command(alloc, "echo", "in"), token=token) == "in\n"


@pytest.mark.parametrize("who", [*OUTSIDERS, *INSIDERS])
def test_a_caller_without_both_capabilities_runs_nothing(cluster, alloc, tmp_path, who):
    token = (OUTSIDERS | INSIDERS)[who](cluster)
    argv = ["touch", str(tmp_path / "ran")]
    result = cluster.orch.run(*command(alloc, *argv), token=token)
    exit_code, _, reason = json_answer(cluster, token, alloc["ID"], argv)
    assert (result.returncode, exit_code) == (255, None)
    if who in INSIDERS:
        assert "Permission denied" in result.stderr
        assert reason.startswith("Permission denied: ") and "needs alloc-" in reason
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("who", OUTSIDERS)
def test_an_outsider_cannot_tell_a_real_allocation_from_a_missing_one(cluster, alloc, who):
    token, real, missing = OUTSIDERS[who](cluster), alloc["ID"], str(uuid.uuid4())
    for query in {}, {"task": "absent"}, {"task": ""}, {"namespace": "*"}:
        assert (json_answer(cluster, token, real, **query)
                == json_answer(cluster, token, missing, **query))
    for flags, one, other in [
        ([], real, missing),
        ([], real[:8], missing[:8]),
        (["-namespace", "*"], real[:8], missing[:8]),
        (["-task", "absent"], real, missing),
        (["-job"], alloc["JobID"], "no-such-job"),
    ]:
        assert cli_answer(cluster, token, one, *flags) == cli_answer(cluster, token, other, *flags)


def test_rights_are_judged_in_the_allocations_namespace_not_the_one_named(cluster, alloc):
    own = cluster.namespace()
    token, real, missing = cluster.token(*EXEC, namespace=own), alloc["ID"], str(uuid.uuid4())
    answer = json_answer(cluster, token, real, namespace=own)
    assert answer[0] is None
    assert answer == json_answer(cluster, token, missing, namespace=own)
    answer = cli_answer(cluster, token, real, "-namespace", own)
    assert answer[0] == 255
    assert answer == cli_answer(cluster, token, missing, "-namespace", own)


def test_a_deleted_token_starts_nothing_more(cluster, alloc):
    policy = cluster.policy('namespace "*" { capabilities = ["alloc-exec", "alloc-node-exec"] }')
    token = cluster.create_token(policy)
    assert cli_answer(cluster, token["SecretID"], alloc["ID"])[0] == 0
    cluster.api.delete(f"/v1/acl/token/{token['AccessorID']}")
    assert cli_answer(cluster, token["SecretID"], alloc["ID"])[0] == 255


def test_no_token_reaches_a_log(cluster, alloc):
    tokens = cluster.token(*EXEC), cluster.token("read-job")
    for token in tokens:
        assert token not in cli_answer(cluster, token, alloc["ID"])[2]
        assert token not in json_answer(cluster, token, alloc["ID"])[2]
        assert not any(token in agent.log() for agent in cluster.agents)


def test_the_handshake_carries_the_token(cluster, alloc):
    anonymous = cluster.api.with_token("")
    with JsonExec(anonymous, alloc["ID"], ["echo", "in"], ws_handshake="true") as caller:
        caller.send({"version": 1, "auth_token": cluster.token(*EXEC)})
        assert (caller.wait(), caller.stdout) == (0, b"in\n")


def test_the_handshake_replaces_the_headers_token_even_when_empty(cluster, alloc):
    with JsonExec(cluster.api, alloc["ID"], ["true"], ws_handshake="true") as caller:
        caller.send({"version": 1, "auth_token": ""})
        assert (caller.wait(), caller.close_reason) == (None, "Permission denied")


def test_a_node_can_refuse_all_execs(new_cluster):
    cluster = new_cluster().start(node_settings="client { disable_remote_exec = true }")
    alloc = cluster.run_job(job())
    status, _, message = cli_answer(cluster, "", alloc["ID"])
    exit_code, _, reason = json_answer(cluster, "", alloc["ID"])
    assert (status, exit_code) == (255, None)
    assert "disabled" in message and "disabled" in reason


def upgrade_statuses(cluster, **headers):
    """The HTTP statuses that the two dialects' upgrades get, as a set."""
    own = cluster.api.request("GET", "/v1/exec", headers=UPGRADE | {
        name.title(): value for name, value in headers.items()})
    try:
        JsonExec(cluster.api, str(uuid.uuid4()), ["true"], upgrade=headers).drop()
    except WebSocketBadStatusException as refusal:
        return {own.status, refusal.status_code}
    return {own.status, 101}


@pytest.mark.parametrize("origin", [
    "https://other.example", "null", "https://127.0.0.1:1", "https://127.0.0.1:{port}.example",
])
def test_a_foreign_origin_is_refused(cluster, origin):
    assert upgrade_statuses(cluster, origin=origin.format(port=cluster.api.port)) == {403}


def test_the_servers_own_origin_is_accepted(cluster):
    assert upgrade_statuses(cluster, origin=cluster.api.url) == {101}


def test_allowed_origins_admits_exactly_those_listed(new_cluster):
    cluster = new_cluster().start(
        nodes=0, server_settings='allowed_origins = ["https://ops.example"]')
    assert upgrade_statuses(cluster, origin="https://ops.example") == {101}
    assert upgrade_statuses(cluster, origin="https://ops.example.other.example") == {403}
    assert upgrade_statuses(cluster, origin="http://ops.example") == {403}


def test_without_acls_an_unknown_host_is_refused(new_cluster):
    cluster = new_cluster().start(nodes=0)
    rebound = f"other.example:{cluster.api.port}"
    assert upgrade_statuses(cluster, host=rebound, origin=f"http://{rebound}") == {403}
    assert upgrade_statuses(cluster, host=f"localhost:{cluster.api.port}") == {101}


def test_with_acls_any_host_is_accepted(cluster):
    assert upgrade_statuses(cluster, host="proxy.example") == {101}


def test_plain_http_refuses_an_unknown_host_while_callers_need_no_token(new_cluster):
    cluster = new_cluster(acl=True)
    cluster.add_server()
    assert upgrade_statuses(cluster, host="other.example") == {403}
    cluster.bootstrap()
    assert upgrade_statuses(cluster, host="other.example") == {101}
    cluster.api.put("/v1/acl/policy/anonymous", {"Rules": 'node { policy = "read" }'})
    assert upgrade_statuses(cluster, host="other.example") == {403}
