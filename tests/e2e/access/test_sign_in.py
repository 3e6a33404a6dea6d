"""OIDC and JWT logins at orch's own servers."""

import concurrent.futures
import contextlib
import hmac
import json
import re
import socket
import ssl
import threading
import time

import pytest
from jwt.utils import base64url_encode

from harness import TIMEOUT, ApiError, Cluster, Port, faketime, unique, wait_until
from harness.audit import call_lines, result_of
from harness.oidc import CLI_REDIRECT, Provider, Signer, query_of

AUTH_URL, COMPLETE, LOGIN = "/v1/acl/oidc/auth-url", "/v1/acl/oidc/complete-auth", "/v1/acl/login"
DISCOVERY = "/.well-known/openid-configuration"
READ = 'namespace "default" { policy = "read" }'


@pytest.fixture(scope="module")
def provider():
    with Provider(requires_pkce=True) as started:
        yield started


@pytest.fixture
def signer():
    with Signer() as started:
        yield started


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(tls=True, acl=True) as started:
        yield started.start(nodes=0)


@pytest.fixture
def server(own_cluster, watch_cluster):
    return Server(watch_cluster(own_cluster))


class Server:
    """`api` has no token."""

    def __init__(self, cluster):
        self.cluster, self.admin, self.api = cluster, cluster.api, cluster.api.with_token("")

    def add(self, source, *args, selector="", **options):
        """A new method of a Provider or Signer, whose logins may read. Returns its name."""
        name = unique("method")
        self.admin.put("/v1/acl/auth-method", source.method(name, *args, **options))
        self.bind(name, "policy", self.cluster.policy(READ), selector)
        return name

    def bind(self, method, kind, name="", selector=""):
        self.admin.put("/v1/acl/binding-rule", {
            "AuthMethod": method, "BindType": kind, "BindName": name, "Selector": selector})

    def send(self, method, jwt):
        return self.api.put(LOGIN, {"AuthMethodName": method, "LoginToken": jwt})

    def works(self, token):
        return self.api.with_token(token["SecretID"]).request("GET", "/v1/jobs").status == 200


@contextlib.contextmanager
def refused(status, words):
    with pytest.raises(ApiError, match=re.escape(words)) as raised:
        yield
    assert raised.value.status == status


def encode(part):
    return base64url_encode(part if isinstance(part, bytes) else json.dumps(part).encode()).decode()


class Impostor:
    """A provider that answers as a test tells it to, which the real one cannot be made to do."""

    def __init__(self, signer):
        self.signer = signer
        signer.pages[DISCOVERY]["userinfo_endpoint"] = f"{signer.issuer}/me"

    def method(self, name, config=None):
        settings = {"OIDCClientID": "orch", "OIDCClientSecret": "hush",
                    "AllowedRedirectURIs": [CLI_REDIRECT], **(config or {})}
        return self.signer.method(name, "discovery", settings, Type="OIDC")

    def log_in(self, api, method, user_info=None, token_page=None, **claims):
        request = {"AuthMethodName": method, "RedirectURI": CLI_REDIRECT, "ClientNonce": "n"}
        asked = query_of(api.put(AUTH_URL, request)["AuthURL"])
        self.signer.pages["/me"] = user_info or {"sub": "ci"}
        id_token = self.signer.sign(**{"nonce": asked["nonce"], **claims})
        self.signer.pages["/token"] = token_page or {"access_token": "a", "id_token": id_token}
        return api.put(COMPLETE, {**request, "State": asked["state"], "Code": "c"})


# What a login gives.

def test_login_gives_a_token_of_the_person_and_is_audited(server, provider):
    method = server.add(provider, selector='"developers" in list.groups', MaxTokenTTL="2h",
                        TokenLocality="global", TokenNameFormat="sso-${value.email}")
    role = server.admin.put("/v1/acl/role", {
        "Name": f"{method}-id-alice", "Policies": [{"Name": server.cluster.policy(READ)}]})
    server.bind(method, "role", method + "-${value.sub}")
    server.bind(method, "role", "no-such-role")
    request = provider.authorize(server.api, method, "alice")
    token = server.api.put(COMPLETE, request)

    person = {"Person": f"{method}:id-alice", "PersonName": "alice@example.com"}
    assert {**person, "Name": "sso-alice@example.com", "Type": "client", "Global": True,
            "ExpirationTTL": "2h0m0s", "Roles": [{"ID": role["ID"], "Name": role["Name"]}],
            }.items() <= token.items()
    stored = server.api.with_token(token["SecretID"]).get("/v1/acl/token/self")
    assert {**stored, "SecretID": token["SecretID"]} == token
    assert server.works(token)

    agent = server.cluster.server
    result_of(agent, Method="ACL.OIDCCompleteAuth", AuthMethod=method, Outcome="ok",
              TargetAccessorID=token["AccessorID"], **person)
    with refused(403, "invalid_grant"):
        server.api.put(COMPLETE, request)
    result_of(agent, AuthMethod=method, Outcome="denied")
    written = json.dumps(call_lines(agent)) + agent.log()
    for secret in request["Code"], request["State"], token["SecretID"], provider.client_secret:
        assert secret not in written

    with refused(400, "no role or policy bindings matched"):
        provider.log_in(server.api, method, "dave")


def test_only_a_verified_email_names_a_person(server, signer):
    method = server.add(signer)
    for claims, name in (({"email_verified": True}, "a@b"), ({"email_verified": "true"}, "a@b"),
                         ({"email_verified": False}, "ci"), ({}, "ci"),
                         ({"email_verified": True, "email": "a\x1b@b"}, "ci")):
        token = signer.log_in(server.api, method, **{"email": "a@b", **claims})
        assert (token["Person"], token["PersonName"]) == (f"{method}:ci", name)
    token = signer.log_in(server.api, method, sub=None, email="a@b", email_verified=True)
    assert (token["Person"], token["PersonName"], token["Name"]) == ("", "", f"JWT-{method}")

    server.api.with_token(token["SecretID"]).delete(f"/v1/acl/token/{token['AccessorID']}")
    named = server.add(signer, TokenNameFormat="${value.email}")
    assert signer.log_in(server.api, named, email="a@b")["PersonName"] == "a@b (ci)"

    impostor = Impostor(signer)
    token = impostor.log_in(server.api, server.add(impostor), {"sub": "ci", "email": "boss@b"},
                            email="a@b", email_verified=True)
    assert token["PersonName"] == "ci"


def test_rule_can_bind_management(server, signer):
    method = server.add(signer)
    server.bind(method, "management", selector='value.sub == "root"')
    assert signer.log_in(server.api, method, sub="root")["Type"] == "management"
    assert signer.log_in(server.api, method)["Type"] == "client"


@pytest.mark.each_nomad
@pytest.mark.full
def test_nomad_login(server, provider, signer, nomad, tmp_path):
    cli = server.cluster.nomad.with_token("")
    method = server.add(signer, "jwks")
    token = cli.json("login", "-json", "-method", method, "-login-token", signer.sign())
    assert server.works(token)
    expired = cli.run("login", "-method", method, "-login-token", signer.sign(exp=1))
    assert expired.returncode and "it has expired" in expired.stderr

    browser, opened = tmp_path / "xdg-open", tmp_path / "url"
    browser.write_text(f'#!/bin/sh\nprintf %s "$1" >{opened}.new; mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    with contextlib.closing(Port()) as port:
        method = server.add(provider, f"http://{port.address}/oidc/callback")
        with cli.spawn("login", "-json", "-method", method, "-oidc-callback-addr", port.address,
                       env={"PATH": f"{tmp_path}:/usr/bin:/bin"}) as login:
            wait_until(opened.exists, "the browser")
            provider.call_back(opened.read_text(), "bob")
            output, errors = login.communicate(timeout=TIMEOUT)
    assert login.returncode == 0, errors
    assert server.works(json.loads(output))


@pytest.mark.full
@pytest.mark.parametrize("way", ["none", "client_secret_post"])
def test_client_authenticates_as_its_provider_wants(server, way):
    with Provider(True, has_claims_in_id_token=True, client_authentication=way) as provider:
        method = server.add(provider, selector='"leads" in list.groups',
                            config={"OIDCDisableUserInfo": True})
        assert server.works(provider.log_in(server.api, method, "carol"))


# The code flow.

def test_redirect_must_be_on_the_list(server, provider):
    method = server.add(provider, "https://orch.example/ui/")

    def begin(redirect):
        request = {"AuthMethodName": method, "RedirectURI": redirect, "ClientNonce": "n"}
        return query_of(server.api.put(AUTH_URL, request)["AuthURL"])

    for good in "https://orch.example/ui/", "http://localhost:1/oidc/callback":
        assert begin(good)["redirect_uri"] == good
    for bad in ("https://orch.example/ui/x", "https://orch.example:1/ui/", f"{CLI_REDIRECT}?x",
                "http://localhost:1@evil.example/oidc/callback", "http://orch.example/ui/"):
        with refused(400, "AllowedRedirectURIs"):
            begin(bad)


def test_state_and_code_serve_only_their_own_login(server, provider):
    method, other = server.add(provider, "https://orch.example/ui/"), server.add(provider)
    request = provider.authorize(server.api, method, "alice")
    flipped = request["State"][:-1] + ("1" if request["State"].endswith("0") else "0")
    page = server.admin.request("GET", "/v1/acl/policies", per_page=1).headers["X-Nomad-NextToken"]
    for change in ({"ClientNonce": "x"}, {"AuthMethodName": other}, {"State": flipped},
                   {"State": page}, {"State": "x"}, {"RedirectURI": "https://orch.example/ui/"}):
        with refused(403, "the state is not"):
            server.api.put(COMPLETE, {**request, **change})
    with refused(403, "another issuer"):
        server.api.put(COMPLETE, {**request, "Iss": "https://other.example"})
    for missing in request.keys() - {"Iss"}:
        with refused(400, f"missing {missing}"):
            server.api.put(COMPLETE, {**request, missing: ""})
    with refused(403, "invalid_grant"):  # by PKCE
        stolen = provider.authorize(server.api, method, "carol")["Code"]
        server.api.put(COMPLETE, {**request, "Code": stolen})
    assert server.api.put(COMPLETE, {**request, "Iss": ""})["Person"] == f"{method}:id-alice"


def test_method_must_exist_and_be_of_the_kind(server, provider, signer):
    with refused(400, 'auth-method "nothing" not found'):
        signer.log_in(server.api, "nothing")
    with refused(400, "unsupported auth-method type: OIDC"):
        signer.log_in(server.api, server.add(provider))
    with refused(400, "unsupported auth-method type: JWT"):
        provider.log_in(server.api, server.add(signer), "alice")
    with refused(502, "401 invalid_client"):
        provider.log_in(server.api, server.add(provider, config={"OIDCClientSecret": "x"}), "alice")


def test_id_token_and_user_info_are_checked(server, signer):
    impostor = Impostor(signer)
    method = server.add(impostor)
    assert server.works(impostor.log_in(server.api, method))
    for claims, words in (({"nonce": "other"}, "nonce"), ({"azp": "other"}, "(azp)"),
                          ({"iss": "other"}, "(iss)"), ({"exp": 1}, "expired"),
                          ({"user_info": {"sub": "other"}}, "not the ID token's"),
                          ({"token_page": {"access_token": "a"}}, "not a signed JWT")):
        with refused(403, words):
            impostor.log_in(server.api, method, **claims)
    with refused(502, "fetch the user info: the provider answered 500"):
        impostor.log_in(server.api, method, lambda _: (500, {}, {"sub": "ci"}))

    signer.hits.clear()
    impostor.log_in(server.api, server.add(impostor, {"OIDCDisableUserInfo": True}))
    assert signer.hits["/token"] and not signer.hits["/me"]


def test_secret_follows_no_redirect(server, signer):
    impostor = Impostor(signer)
    with refused(502, "answered 307"):
        impostor.log_in(server.api, server.add(impostor),
                        token_page=lambda _: (307, {"Location": f"{signer.issuer}/else"}, {}))
    assert signer.hits["/token"] == 1 and not signer.hits["/else"]


@pytest.mark.parametrize("member, value", [
    ("issuer", "https://other.example"), ("authorization_endpoint", "javascript:alert(1)"),
    ("jwks_uri", "file:///dev/null"), ("token_endpoint", None)])
def test_discovery_is_checked(server, signer, member, value):
    impostor = Impostor(signer)
    signer.pages[DISCOVERY][member] = value
    with refused(502, f"discover the provider: its {member}"):
        impostor.log_in(server.api, server.add(impostor))


def test_login_begins_and_ends_on_different_servers(new_cluster, etcd, provider):
    cluster = new_cluster(acl=True)
    settings = etcd.settings(f"/{cluster.directory.name}/")
    server, second = Server(cluster.start(0, settings)), cluster.add_server(settings)
    request = provider.authorize(server.api, server.add(provider), "alice")
    assert server.works(second.api.put(COMPLETE, request))


# Signatures and keys.

@pytest.mark.parametrize("algorithm", [
    pytest.param(kind + bits, marks=[pytest.mark.full] * (kind != "ES" and bits != "256"))
    for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")])
def test_each_algorithm_with_each_source_of_keys(server, algorithm):
    with Signer(algorithm) as signer:
        for keys in "static", "jwks", "discovery":
            method = server.add(signer, keys)
            assert server.works(signer.log_in(server.api, method))
            header, _, signature = signer.sign().split(".")
            with refused(403, "its signature"):
                server.send(method, f"{header}.{signer.sign(sub='x').split('.')[1]}.{signature}")


def test_forged_and_faulty_jwts_are_refused(server, signer):
    method = server.add(signer)
    header, claims, signature = signer.sign().split(".")
    with_hmac = f"{encode({'alg': 'HS256'})}.{claims}"
    mac = hmac.digest(signer.public_pem.encode(), with_hmac.encode(), "sha256")
    with Signer() as stranger:
        key, = stranger.pages["/keys"]["keys"]
        own_key = stranger.sign({"jwk": key, "jku": stranger.jwks_url}, iss=signer.issuer)
        for jwt, words in (
            (f"{encode({'alg': 'none'})}.{claims}.", "its algorithm"),
            (f"{with_hmac}.{encode(mac)}", "its algorithm"),
            (f"{encode({})}.{claims}.{signature}", "its algorithm"),
            (f"{header}.{claims}.", "its signature"),
            (f"{header}.{claims}.{encode(bytes(64))}", "its signature"),
            (own_key, "its signature"),
            (signer.sign({"crit": ["b64"]}), "(crit)"),
            (signer.sign(iss="other"), "(iss)"), (signer.sign(aud="other"), "(aud)"),
            (signer.sign(nbf=time.time() + 3600), "not valid yet"),
            (signer.sign(sub="x" * 256), "(sub)"),
            *((text, "not a signed JWT") for text in (
                "x", "..", f"{header}.{claims}", f"{header}.{claims}.{signature}.x",
                f"{encode([])}.{claims}.{signature}",
                encode(b'{"alg": "none", "alg": "ES256"}') + f".{claims}.{signature}")),
        ):
            with refused(403, words):
                server.send(method, jwt)
        assert not stranger.hits
    with refused(403, "by default RS256"):
        signer.log_in(server.api, server.add(signer, config={"SigningAlgs": None}))


def test_static_key_may_be_a_certificate_and_must_be_readable(server, signer):
    authority = server.cluster.authority.ca_file.read_text()
    method = server.add(signer, config={"JWTValidationPubKeys": [authority, signer.public_pem]})
    assert server.works(signer.log_in(server.api, method))
    with refused(400, "JWTValidationPubKeys"):
        signer.log_in(server.api, server.add(signer, config={"JWTValidationPubKeys": ["junk"]}))


def test_real_providers_new_key_is_followed(server, provider):
    method = server.add(provider)
    provider.log_in(server.api, method, "alice")
    provider.rotate_keys()
    assert server.works(provider.log_in(server.api, method, "alice"))


def test_unknown_keys_share_one_fetch_which_drops_a_withdrawn_key(server, signer):
    method = server.add(signer, "jwks")
    old = signer.sign()
    server.send(method, old)
    signer.rotate_keys()
    assert server.send(method, old) and signer.hits["/keys"] == 1

    def send_unknown(number):
        with refused(403, "its signature"):
            server.send(method, signer.sign({"kid": str(number)}))

    began = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        list(pool.map(send_unknown, range(10)))
    assert 2 <= signer.hits["/keys"] <= 2 + (time.monotonic() - began) / 2
    assert server.works(signer.log_in(server.api, method))
    with refused(403, "its signature"):
        server.send(method, old)


def test_keys_and_states_grow_old(new_cluster, signer, provider):
    cluster = new_cluster(acl=True)
    offset = cluster.directory / "faketime"
    offset.write_text("+0")
    cluster.add_server(env=faketime.environment(offset, with_monotonic=True))
    cluster.bootstrap()
    server = Server(cluster)
    method, jwt = server.add(signer, "jwks"), signer.sign(exp=time.time() + 3600)
    server.send(method, jwt)
    request = provider.authorize(server.api, server.add(provider), "alice")
    signer.pages["/keys"] = lambda _: (500, {}, {})

    offset.with_suffix(".new").write_text("+601")
    offset.with_suffix(".new").replace(offset)
    wait_until(lambda: server.cluster.api.request("GET", "/v1/agent/health").status == 200)
    with refused(502, "fetch the keys"):
        server.send(method, jwt)
    with refused(403, "took over 10 minutes"):
        server.api.put(COMPLETE, request)


# Reaching the provider.

def test_https_needs_the_methods_authority(server):
    authority = server.cluster.authority
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("server"))
    pem = authority.ca_file.read_text()
    with Signer(tls_context=context) as signer:
        for keys, config in ("jwks", {"JWKSCACert": pem}), ("discovery", {"DiscoveryCaPem": [pem]}):
            assert signer.log_in(server.api, server.add(signer, keys, config))
            with refused(503, "certificate"):
                signer.log_in(server.api, server.add(signer, keys))
        signer.pages[DISCOVERY]["jwks_uri"] = signer.jwks_url.replace("https", "http")
        with refused(502, "jwks_uri is not an https URL"):
            signer.log_in(server.api, server.add(signer, "discovery", {"DiscoveryCaPem": [pem]}))


def test_faults_of_the_provider_are_named(server, signer, tmp_path):
    (tmp_path / "keys").write_text(json.dumps(signer.pages["/keys"]))
    signer.pages |= {"/long": {"keys": ["x" * 300_000]}, "/list": [1], "/other": {"a": 1}}
    with contextlib.closing(Port()) as closed:
        for url, status, words in (
            (f"http://localhost:{closed.number}", 503, "Failed to connect"),
            (f"file://{tmp_path}/keys", 503, 'Protocol "file"'),
            (f"{signer.issuer}/none", 502, "answered 404"),
            (f"{signer.issuer}/long", 502, "longer than 262144 bytes"),
            (f"{signer.issuer}/list", 502, "not a JSON object"),
            (f"{signer.issuer}/other", 502, "not a set of up to 100 keys"),
        ):
            with refused(status, words):
                signer.log_in(server.api, server.add(signer, "jwks", {"JWKSURL": url}))


@pytest.mark.full
def test_silent_provider_times_out(server, signer):
    with socket.create_server(("127.0.0.1", 0)) as silent, refused(503, "timed out"):
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        signer.log_in(server.api, server.add(signer, "jwks", {"JWKSURL": url}))


@contextlib.contextmanager
def keys_held_back(signer):
    keys, released = signer.pages["/keys"], threading.Event()
    signer.pages["/keys"] = lambda _: released.wait(TIMEOUT) and (200, {}, keys)
    try:
        yield
    finally:
        released.set()


def test_method_that_is_deleted_meanwhile_gives_no_token(server, signer):
    method = server.add(signer, "jwks")
    with concurrent.futures.ThreadPoolExecutor() as pool, keys_held_back(signer):
        login = pool.submit(signer.log_in, server.api, method)
        wait_until(lambda: signer.hits["/keys"], "the fetch")
        server.admin.delete(f"/v1/acl/auth-method/{method}")
    with refused(409, "has changed"):
        login.result()


# Limits.

def test_logins_under_way_are_bounded_and_end_with_their_callers_or_server(new_cluster, signer):
    server = Server(new_cluster(acl=True).start(nodes=0))
    slow, quick = server.add(signer, "jwks"), server.add(signer)
    body = json.dumps({"AuthMethodName": slow, "LoginToken": signer.sign()})
    request = (f"PUT {LOGIN} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
               f"Content-Length: {len(body)}\r\n\r\n{body}")

    def status():
        return server.api.request("PUT", LOGIN, {"AuthMethodName": quick, "LoginToken": "x"}).status

    with keys_held_back(signer):
        with contextlib.ExitStack() as callers:
            for _ in range(130):
                callers.enter_context(server.api.connect()).sendall(request.encode())
            wait_until(lambda: status() == 429, "the limit")
        wait_until(lambda: status() == 403, "room")
        with server.api.connect() as last:
            last.sendall(request.encode())
            assert status() == 403 and signer.hits["/keys"] == 1
            server.cluster.server.stop()


@pytest.mark.full
def test_tokens_of_one_holder_are_bounded(server, signer):
    method = server.add(signer)
    others = signer.log_in(server.api, method, sub="other")
    tokens = [signer.log_in(server.api, method) for _ in range(100)]
    assert server.works(tokens[0])
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        tokens += pool.map(lambda _: signer.log_in(server.api, method), range(5))
    assert [server.works(each) for each in (others, tokens[4], tokens[5])] == [True, False, True]

    for _ in range(100):
        signer.log_in(server.api, method, sub=None)
    with refused(429, "already hold 100 tokens"):
        signer.log_in(server.api, method, sub=None)
