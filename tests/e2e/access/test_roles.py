"""ACL roles, auth methods and binding rules as records. Signing in has tests of its own."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import unique, wait_until
from harness.audit import result_of
from harness.oidc import Signer
from harness.sessions import EXEC, open_session, rules

READ = 'namespace "default" { policy = "read" }'
DENY = 'namespace "default" { policy = "deny" }'
SECRET = "the-client-secret"
CONFIG = {"OIDCDiscoveryURL": "http://127.0.0.1:1", "OIDCClientID": "orch",
          "OIDCClientSecret": SECRET, "BoundAudiences": ["orch"], "ExpirationLeeway": "1m0s",
          "ListClaimMappings": {"/realm/groups": "groups"}}


def links(*names):
    return [{"Name": name} for name in names]


def new_role(cluster, *policies):
    return cluster.api.put("/v1/acl/role", {"Name": unique("role"), "Policies": links(*policies)})


def method_body(**fields):
    return {"Name": unique("sso"), "Type": "OIDC", "TokenLocality": "local", "MaxTokenTTL": "1h",
            "Config": CONFIG, **fields}


def status(cluster, token, path):
    return cluster.api.with_token(token["SecretID"]).request("GET", path).status


def is_stored(cluster, *texts):
    """Whether one record holds all of them."""
    records = cluster.api.get("/v1/operator/snapshot")["State"]["Records"]
    return any(all(text in record["Value"] for text in texts) for record in records)


@pytest.mark.each_nomad
@pytest.mark.each_backend
def test_the_commands_of_roles(cluster, cli):
    first, second, name = cluster.policy(READ), cluster.policy(READ), unique("role")
    role = cli.json("acl", "role", "create", "-name", name, "-policy", first, "-json")
    assert role["CreateIndex"] == role["ModifyIndex"] > 0
    merged = cli.json("acl", "role", "update", "-policy", second, "-description", "for ops",
                      "-json", role["ID"])
    assert (merged["Name"], merged["Policies"]) == (name, links(first, second))
    assert merged["CreateIndex"] == role["CreateIndex"] < merged["ModifyIndex"]
    for words in ["list"], ["info", role["ID"]], ["info", "-by-name", name]:
        shown = cli.output("acl", "role", *words)
        assert all(text in shown for text in (role["ID"], name, second, "for ops"))

    token = cli.json("acl", "token", "create", "-role-name", name, "-role-id", role["ID"], "-json")
    assert [link["ID"] for link in token["Roles"]] == [role["ID"]]
    renamed = cli.json("acl", "role", "update", "-no-merge", "-name", f"new-{name}", "-policy",
                       second, "-json", role["ID"])
    assert (renamed["Description"], renamed["Policies"]) == ("", links(second))
    cli.output("acl", "token", "update", "-name", "kept", token["AccessorID"])
    assert f"new-{name}" in cli.output("acl", "token", "self", token=token["SecretID"])

    cli.output("acl", "role", "delete", role["ID"])
    assert "ACL role not found" in cli.run("acl", "role", "info", role["ID"]).stderr


@pytest.mark.each_nomad
@pytest.mark.each_backend
def test_the_commands_of_methods_and_rules(cluster, cli, tmp_path):
    name, file = unique("sso"), tmp_path / "sso.json"
    file.write_text(json.dumps(CONFIG))
    cli.output("acl", "auth-method", "create", "-name", name, "-type", "oidc", "-max-token-ttl",
               "1h", "-token-locality", "local", "-config", f"@{file}")
    cli.output("acl", "auth-method", "update", "-max-token-ttl", "2h", name)
    method = cluster.api.get(f"/v1/acl/auth-method/{name}")
    assert (method["Type"], method["MaxTokenTTL"]) == ("OIDC", "2h0m0s")
    assert {**method["Config"], "OIDCClientSecret": SECRET}.items() >= CONFIG.items()
    assert "/realm/groups" in cli.output("acl", "auth-method", "info", name)
    assert name in cli.output("acl", "auth-method", "list", token="")

    def create_rule(*flags):
        return cli.json("acl", "binding-rule", "create", "-auth-method", name, "-json", *flags)

    selector = '"ops" in list.groups'
    rule = create_rule("-bind-type", "role", "-bind-name", "ops", "-selector", selector)
    changed = cli.json("acl", "binding-rule", "update", "-bind-name", "${value.team}", "-json",
                       rule["ID"])
    assert (changed["Selector"], changed["BindName"]) == (selector, "${value.team}")
    assert "in list.groups" in cli.output("acl", "binding-rule", "info", rule["ID"])
    other = create_rule("-bind-type", "management")
    cli.output("acl", "binding-rule", "delete", other["ID"])
    listed = cli.output("acl", "binding-rule", "list")
    assert rule["ID"] in listed and other["ID"] not in listed
    cli.output("acl", "auth-method", "delete", name)
    assert cluster.api.request("GET", f"/v1/acl/auth-method/{name}").status == 404


def test_a_token_has_and_reads_just_what_its_roles_hold(cluster):
    read, deny = cluster.policy(READ), cluster.policy(DENY)
    role, other = new_role(cluster, read), new_role(cluster, deny)
    token = cluster.create_token(Roles=links(role["Name"]))
    own = "/v1/jobs", f"/v1/acl/role/{role['ID']}", f"/v1/acl/policy/{read}"
    assert {status(cluster, token, path) for path in own} == {200}
    for path in (f"role/{other['ID']}", f"role/name/{other['Name']}", "role/name/absent",
                 f"policy/{deny}"):
        assert status(cluster, token, f"/v1/acl/{path}") == 403
    assert cluster.api.with_token(token["SecretID"]).get("/v1/acl/roles") == [role]
    assert status(cluster, cluster.create_token(read, Roles=[other]), "/v1/jobs") == 403

    cluster.api.delete(f"/v1/acl/role/{role['ID']}")
    cluster.api.put("/v1/acl/role", {**role, "ID": ""})  # a namesake is another role
    assert {status(cluster, token, path) for path in own} == {403}
    assert cluster.api.get(f"/v1/acl/token/{token['AccessorID']}")["Roles"] == []


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_change_of_a_role_ends_sessions(cluster, alloc, method):
    role = new_role(cluster, cluster.policy(rules("read-job", *EXEC)))
    changed = {**role, "Policies": links(cluster.policy(READ))}
    with open_session(cluster, alloc, cluster.create_token(Roles=[role])["SecretID"]) as session:
        cluster.api.request(method, f"/v1/acl/role/{role['ID']}",
                            changed if method == "PUT" else None)
        changed_at = time.monotonic()
        assert "access was lost" in session.last_words()
        assert time.monotonic() - changed_at < 2


def test_only_a_login_makes_a_person_and_only_such_a_token_deletes_itself(cluster):
    api, name, role = cluster.api, unique("ci"), new_role(cluster, cluster.policy(READ))
    with Signer() as signer:
        api.put("/v1/acl/auth-method", signer.method(name))
        api.put("/v1/acl/binding-rule",
                {"AuthMethod": name, "BindType": "role", "BindName": role["Name"]})
        ada, twin = (signer.log_in(api.with_token(""), name, sub="ada") for _ in range(2))
    api.delete(f"/v1/acl/auth-method/{name}")
    assert is_stored(cluster, ada["AccessorID"], '"roles:')
    forged = {"Person": f"{name}:eve", "PersonName": "eve"}
    changed = api.put(f"/v1/acl/token/{ada['AccessorID']}", {**ada, **forged})
    assert (changed["Person"], changed["PersonName"]) == (f"{name}:ada", "ada")
    plain = cluster.create_token(Roles=[role], **forged)
    assert (plain["Person"], plain["PersonName"]) == ("", "")

    def delete(caller, target):
        path = f"/v1/acl/token/{target['AccessorID']}"
        return api.with_token(caller["SecretID"]).request("DELETE", path).status

    assert [delete(plain, plain), delete(ada, twin), delete(ada, ada)] == [403, 403, 200]
    assert [status(cluster, token, "/v1/jobs") for token in (ada, twin)] == [403, 200]


def test_faulty_records_are_refused_with_their_fault(cluster):
    policy, absent = cluster.policy(READ), str(uuid.uuid4())
    taken = new_role(cluster, policy)
    role = {"Name": unique("role"), "Policies": links(policy)}
    sso = cluster.api.put("/v1/acl/auth-method", method_body())["Name"]
    rule = {"AuthMethod": sso, "BindType": "role", "BindName": "ops"}
    rule_id = cluster.api.put("/v1/acl/binding-rule", rule)["ID"]

    def config(**changes):
        return method_body(Config={**CONFIG, **changes})

    for route, body, fault in [
        ("role", {**role, "Name": "a/b"}, "invalid name 'a/b'"),
        ("role", {**role, "Name": taken["Name"]}, "already exists"),
        ("role", {**role, "Policies": []}, "at least one policy"),
        ("role", {**role, "Policies": links("absent")}, "cannot find policy absent"),
        ("role", {**role, "Policies": links(f"{policy}@east")}, "a policy's name"),
        (f"role/{absent}", role, "cannot find role"),
        (f"role/{absent}", taken, "ACL role ID does not match request path"),
        ("token", {"Type": "client", "Roles": links("absent")}, "cannot find role absent"),
        ("token", {"Type": "management", "Roles": [taken]}, "policies or roles"),
        ("auth-method", method_body(Name="a:b"), "invalid name"),
        ("auth-method", method_body(Type="LDAP"), "invalid token type 'LDAP'"),
        ("auth-method", method_body(TokenLocality=""), "invalid token locality"),
        ("auth-method", method_body(MaxTokenTTL=-1), "invalid MaxTokenTTL value '-1ns'"),
        ("auth-method", method_body(TokenNameFormat="${lower(x)}"), "invalid TokenNameFormat"),
        ("auth-method", method_body(Config=None), "missing auth method Config"),
        ("auth-method", method_body(Type="JWT", Config={}), "JWT auth method requires"),
        ("auth-method", [], "must be an object"),
        ("auth-method", config(OIDCClientID=""), "missing OIDCClientID"),
        ("auth-method", config(SigningAlgs=["HS256"]), '"HS256" is not supported'),
        ("auth-method", config(oidcclientassertion={}), "OIDCClientAssertion is not supported"),
        ("auth-method", config(VerboseLogging=True), "VerboseLogging is not supported"),
        ("auth-method", config(BoundIssuer="one"), "BoundIssuer: must be a list"),
        ("auth-method", config(ClockSkewLeeway="25h"), "ClockSkewLeeway is over a day"),
        ("auth-method", config(JWKSCACert="x" * 2**18), "at most 262144 bytes"),
        ("binding-rule", {**rule, "AuthMethod": "absent"}, "ACL auth method absent not found"),
        ("binding-rule", {**rule, "BindType": "group"}, 'unsupported bind type: "group"'),
        ("binding-rule", {**rule, "BindName": ""}, "bind name is missing"),
        ("binding-rule", {**rule, "BindName": "${value.team"}, "bind name is invalid"),
        ("binding-rule", {**rule, "BindType": "management"}, "bind name should be empty"),
        ("binding-rule", {**rule, "Selector": "ops in"}, "selector is invalid"),
        (f"binding-rule/{absent}", rule, "cannot find binding rule"),
        (f"binding-rule/{rule_id}", {**rule, "AuthMethod": "x"}, "cannot update auth method"),
    ]:
        response = cluster.api.request("PUT", f"/v1/acl/{route}", body)
        assert response.status == 400 and fault in response.text, (fault, response.text)
    cluster.api.delete(f"/v1/acl/auth-method/{sso}")


def test_changes_are_audited_and_the_client_secret_is_only_stored(cluster):
    api, role = cluster.api, new_role(cluster, cluster.policy(READ))
    name = api.put("/v1/acl/auth-method", method_body())["Name"]
    path = f"/v1/acl/auth-method/{name}"
    rule = api.put("/v1/acl/binding-rule", {"AuthMethod": name, "BindType": "management"})
    shown = [api.put(path, api.get(path)), api.get(path), api.get("/v1/acl/auth-methods")]
    assert SECRET not in json.dumps(shown) and is_stored(cluster, name, SECRET)
    api.delete(f"/v1/acl/binding-rule/{rule['ID']}")
    api.delete(f"/v1/acl/role/{role['ID']}")
    api.delete(path)
    for method, fields in [
        ("UpsertRole", {"Name": role["Name"], "RoleID": role["ID"]}),
        ("DeleteRole", {"RoleID": role["ID"]}),
        ("UpsertBindingRule", {"AuthMethod": name, "BindingRuleID": rule["ID"]}),
        ("DeleteBindingRule", {"BindingRuleID": rule["ID"]}),
        ("DeleteAuthMethod", {"Name": name}),
    ]:
        result_of(cluster.server, Method=f"ACL.{method}", Outcome="ok", **fields)
    assert SECRET not in (cluster.server.data_dir / "audit.log").read_text() + cluster.server.log()


def test_a_config_is_read_as_editors_save_it_or_its_fault_is_named(cluster, tmp_path):
    name = cluster.api.put("/v1/acl/auth-method", method_body())["Name"]
    text = json.dumps({**CONFIG, "OIDCClientID": "é"}, indent=2, ensure_ascii=False)
    file = tmp_path / "sso.json"

    def update(content, source=f"@{file}"):
        file.write_bytes(content)
        return cluster.orch.run("acl", "auth-method", "update", "-config", source, name,
                                input=content)

    for source in f"@{file}", "-":
        saved = text.replace("é", f"é {source}").replace("\n", "\r\n").encode("utf-8-sig")
        assert update(saved, source).returncode == 0
        stored = cluster.api.get(f"/v1/acl/auth-method/{name}")["Config"]
        assert stored["OIDCClientID"] == f"é {source}"
    for result, fault in [
        (update(text.encode("utf-16")), "sso.json: not UTF-8"),
        (update(text.replace(f'{SECRET}"', SECRET).encode()), "sso.json: line 4"),
        (update(text.replace("BoundAudiences", "BoundAudience").encode()), '"BoundAudiences"?'),
        (update(text.replace("OIDCClientID", "OIDCClientSecret").encode()), "there twice"),
        (update(b"", str(file)), "@FILE"),
    ]:
        assert result.returncode and fault in result.stderr and SECRET not in result.stderr
    cluster.api.delete(f"/v1/acl/auth-method/{name}")


@pytest.mark.full
def test_two_servers_keep_names_unique_and_no_rule_outlives_its_method(new_cluster, etcd):
    cluster, prefix = new_cluster(acl=True), f"/{unique('roles')}/"
    cluster.start(0, etcd.settings(prefix)).add_server(etcd.settings(prefix))
    apis, policy = [cluster.api_of(server) for server in cluster.servers], cluster.policy(READ)

    def race(route, bodies):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda i, body: apis[i % 2].request(
                "PUT", f"/v1/acl/{route}", body).status, range(len(bodies)), bodies)).count(200)

    assert race("role", [{"Name": "ops", "Policies": links(policy)}] * 8) == 1
    assert race("auth-method", [method_body(Default=True) for _ in range(8)]) == 1
    [method] = wait_until(lambda: cluster.api.get("/v1/acl/auth-methods"))
    rule = {"AuthMethod": method["Name"], "BindType": "management"}
    assert race("binding-rule", [rule] * 124) == 120
    cluster.api.delete(f"/v1/acl/auth-method/{method['Name']}")
    assert not is_stored(cluster, "BindType")

    elder = {"Format": 1, "Record": {"ID": "old", "Name": "elder", "Protocol": 4}}
    etcd.members[0].ctl("put", f"{prefix}member/old", json.dumps(elder))
    for route, body in [("role", {"Name": "ops", "Policies": links(policy)}),
                        ("token", {"Type": "client", "Roles": links("ops")}),
                        ("policy/new", {"Rules": 'namespace "a" { orch_jobs = [] }'}),
                        ("auth-method", method_body())]:
        wait_until(lambda: "server elder is too old" in cluster.api.request(
            "PUT", f"/v1/acl/{route}", body).text, f"the refusal of a {route}")
