"""A session is its person's, whichever of their tokens they bring."""

import json

import pytest

from harness import job, unique
from harness.drivers import DOCKER
from harness.execs import command, wait_for_end
from harness.oidc import Provider, Signer
from harness.sessions import EXEC, audit_lines, open_session, orch_rules, wait_for_state

pytestmark = [pytest.mark.each_backend, pytest.mark.own_token]


@pytest.fixture(autouse=True)
def needs_token_names(backend, nomad_version):
    if backend.is_nomad and nomad_version == "1.6.3":
        pytest.skip("Nomad 1.6 has no TokenNameFormat")


def bind(cluster, method):
    cluster.admin_api.put("/v1/acl/auth-method", method)
    cluster.admin_api.put("/v1/acl/binding-rule", {
        "AuthMethod": method["Name"], "BindType": "policy",
        "BindName": cluster.policy(orch_rules(*EXEC, "access-request"))})


@pytest.fixture
def log_in(cluster):
    """Makes a token for that user, by a JWT method that is made on first use."""
    made = []
    with Signer() as signer:
        def make(user, method="people", **fields):
            if method not in made:
                made.append(method)
                fields.setdefault("TokenNameFormat", "${value.email}")
                bind(cluster, signer.method(method, **fields))
            return signer.log_in(cluster.api.with_token(""), method, sub=user,
                                 email=f"{user}@example.com", email_verified=True)

        yield make
    for method in made:
        cluster.admin_api.delete(f"/v1/acl/auth-method/{method}")


def describe(cluster, token):
    return cluster.api.with_token(token["SecretID"]).get("/v1/access/self")


@pytest.mark.quick
def test_person_takes_their_terminal_back_with_another_token(cluster, alloc, log_in):
    user = unique("ada")
    first, second, other = log_in(user), log_in(user), log_in("eve")
    namesake = cluster.create_token(*first["Policies"], Name=first["Name"])
    with open_session(cluster, alloc, first["SecretID"]) as session:
        for stranger in other, namesake:
            refusal = cluster.orch.run("session", "attach", session.id, token=stranger["SecretID"])
            assert "there is no session" in refusal.stderr
        with cluster.orch.terminal("session", "attach", session.id,
                                   token=second["SecretID"]) as back:
            session.caller.wait()
            cluster.admin_api.delete(f"/v1/acl/token/{first['AccessorID']}")
            back.type("again\n")
            back.expect("got again")
            cluster.admin_api.delete(f"/v1/acl/token/{second['AccessorID']}")
            assert (back.wait(), b"deleted" in back.output) == (255, True)
    record = wait_for_state(cluster.api, session.id, "ended")
    assert record["PersonName"] == f"{user}@example.com"
    assert record["AccessorID"] == second["AccessorID"]
    assert audit_lines(cluster.server, session.id, "start")[0]["Person"] == record["Person"] != ""
    cast = cluster.orch.output("session", "export", session.id, token=log_in(user)["SecretID"])
    assert "got again" in cast


def test_terminal_waits_for_the_next_login_when_a_token_expires(cluster, alloc, host, log_in):
    token = log_in("ada", "brief", MaxTokenTTL="3s")["SecretID"]
    with open_session(cluster, alloc, token) as session:
        assert "orch login" in session.last_words()
        guest = cluster.orch.run("session", "attach", session.id)
        assert "waits for its owner" in guest.stderr
        token = log_in("ada", "brief")["SecretID"]
        with cluster.orch.terminal("session", "attach", session.id, token=token) as back:
            back.type("again\n")
            back.expect("got again")
    host.wait_for_end(session.pid)


@pytest.mark.orch_only
def test_terminal_ends_if_no_login_follows_and_limits_are_the_persons(new_cluster):
    cluster = new_cluster(acl=True).start(
        server_settings='sessions {\n resume_grace = "1s"\n max_per_token = 1\n}')
    alloc = cluster.run_job(job())
    with Signer() as signer:
        bind(cluster, signer.method("brief", MaxTokenTTL="3s"))
        first, second = (signer.log_in(cluster.api, "brief")["SecretID"] for _ in range(2))
    with open_session(cluster, alloc, first) as session:
        assert "of this person" in cluster.orch.run(*command(alloc, "true"), token=second).stderr
        wait_for_end(session.pid)


@pytest.mark.in_nomad(DOCKER)
@pytest.mark.quick
def test_in_nomad_a_person_needs_a_listed_method_with_a_claim(cluster, log_in):
    assert describe(cluster, log_in("ada"))["Person"] == "people:ada@example.com"
    with Signer() as signer:
        cluster.admin_api.put("/v1/acl/auth-method/people",
                              signer.method("people", TokenNameFormat="${value.email}"))
        past_gateway = signer.log_in(cluster.admin_api, "people", email="ada@example.com")
    for token, cause in ((log_in("ada", unique("unlisted")), "person_methods"),
                         (past_gateway, "person_methods"),
                         (log_in("ada", "nameless", TokenNameFormat=""), "TokenNameFormat"),
                         (log_in("ada", "constant", TokenNameFormat="staff"), "TokenNameFormat")):
        described = describe(cluster, token)
        assert (described["Person"], cause in described["WhyNoPerson"]) == ("", True)


@pytest.mark.in_nomad(DOCKER)
def test_in_nomad_a_person_from_a_real_provider_outlasts_the_gateway(cluster):
    with Provider() as provider:
        bind(cluster, provider.method("provider", TokenNameFormat="${value.email}"))
        token = provider.log_in(cluster.api.with_token(""), "provider", "alice")
    cluster.server.restart()
    assert describe(cluster, token)["Person"] == "provider:alice@example.com"
    stored = b"".join(path.read_bytes() for path in cluster.server.data_dir.glob("server/*"))
    assert json.dumps(token["Person"]).encode() in stored
    assert token["SecretID"].encode() not in stored
