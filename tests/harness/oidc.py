"""Identity providers on loopback, for orch and for Nomad.

    with Provider() as provider:                    # npm's oidc-provider
        api.put("/v1/acl/auth-method", provider.method("sso"))
        token = provider.log_in(api, "sso", "alice")

    with Signer() as signer:                        # what a CI system is to a JWT method
        api.put("/v1/acl/auth-method", signer.method("ci"))
        api.put("/v1/acl/login", {"AuthMethodName": "ci", "LoginToken": signer.sign(sub="job")})

Binding rules see `value.sub`, `value.email` and `list.groups`. In a browser, the provider's form
has a field "User" and the buttons "Sign in" and "Cancel"; it then remembers the user by a cookie.
"""

import collections
import http.server
import json
import shutil
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from .ports import Port
from .programs import ROOT, environment
from .wait import TIMEOUT

CLI_REDIRECT = "http://localhost:4649/oidc/callback"
AUDIENCE = "orch"
MAPPINGS = {"ClaimMappings": {"sub": "sub", "email": "email"},
            "ListClaimMappings": {"groups": "groups"}}


def query_of(url):
    return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(url).query))


def _method(name, kind, config, fields):
    return {"Name": name, "Type": kind, "TokenLocality": "local", "MaxTokenTTL": "1h",
            "Config": config, **fields}


def _opener(*handlers):
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), *handlers)


class _StayAt(urllib.request.HTTPRedirectHandler):
    def __init__(self, origin):
        self._origin = origin

    def redirect_request(self, request, file, code, message, headers, url):
        if not url.startswith(f"{self._origin}/"):
            return None
        return super().redirect_request(request, file, code, message, headers, url)


class Provider:
    """Has alice and bob in the group "developers", carol in "leads" and dave in "auditors".

    Email and groups come only from the userinfo endpoint, unless `has_claims_in_id_token`.
    Nomad 1.6.3 cannot sign in where the provider `requires_pkce`.
    """

    def __init__(self, requires_pkce=False, has_claims_in_id_token=False,
                 client_authentication="client_secret_basic"):
        self._port = Port()
        self.issuer = f"http://{self._port.address}"
        self.client_id = AUDIENCE
        self.client_secret = "" if client_authentication == "none" else f"{uuid.uuid4()}+/ :%"
        self.accounts = {}
        self._key_ids = ["key-1"]
        self._redirects = [CLI_REDIRECT]
        self._process = None
        self._settings = {
            "issuer": self.issuer, "port": self._port.number, "accounts": self.accounts,
            "keyIds": self._key_ids, "requiresPkce": requires_pkce,
            "hasClaimsInIdToken": has_claims_in_id_token,
            "client": {"client_id": self.client_id, "client_secret": self.client_secret or None,
                       "redirect_uris": self._redirects,
                       "token_endpoint_auth_method": client_authentication},
        }
        if not self.client_secret:
            del self._settings["client"]["client_secret"]
        for user, group in (("alice", "developers"), ("bob", "developers"), ("carol", "leads"),
                            ("dave", "auditors")):
            self.set_account(user, [group])

    def __enter__(self):
        subprocess.run([ROOT / "web/install.sh"], check=True, stdout=subprocess.DEVNULL)
        self._log = tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(
            [shutil.which("node"), Path(__file__).with_name("oidc_provider.mjs")], text=True,
            env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self._configure()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()
        self._log.close()
        self._port.close()

    def _configure(self):
        if not self._process:
            return
        print(json.dumps(self._settings), file=self._process.stdin, flush=True)
        if "ready\n" not in iter(self._process.stdout.readline, ""):
            self._log.seek(0)
            raise RuntimeError(f"the provider has ended: {self._log.read()}")

    def set_account(self, user, groups=(), **claims):
        """Its sub is "id-USER" and its verified email USER@example.com, unless `claims` differ."""
        self.accounts[user] = {"sub": f"id-{user}", "email": f"{user}@example.com",
                               "email_verified": True, "groups": list(groups), **claims}
        self._configure()

    def rotate_keys(self, keeps_old=False):
        """Signs with a new key from now on."""
        self._key_ids[:] = [str(uuid.uuid4()), *(self._key_ids if keeps_old else ())]
        self._configure()

    def method_config(self, *redirects, **config):
        """An auth method's Config. It and the provider allow `redirects` and the CLI's default."""
        self._redirects += set(redirects) - set(self._redirects)
        self._configure()
        return {"OIDCDiscoveryURL": self.issuer, "OIDCClientID": self.client_id,
                "OIDCClientSecret": self.client_secret, "OIDCScopes": ["email", "groups"],
                "BoundAudiences": [self.client_id],
                "AllowedRedirectURIs": [CLI_REDIRECT, *redirects], **MAPPINGS, **config}

    def method(self, name, *redirects, config=None, **fields):
        """A whole auth method, with `fields` such as TokenNameFormat or Default."""
        return _method(name, "OIDC", self.method_config(*redirects, **(config or {})), fields)

    def sign_in(self, auth_url, user):
        """Fills in the form, or cancels it if `user` is None. Returns the redirect's URL."""
        browser = _opener(urllib.request.HTTPCookieProcessor(), _StayAt(self.issuer))
        form = urllib.parse.urlencode({"login": user} if user else {"cancel": 1}).encode()
        try:
            with browser.open(auth_url, timeout=TIMEOUT) as page:
                browser.open(page.url, form, timeout=TIMEOUT).close()
        except urllib.error.HTTPError as reply:
            with reply:
                assert reply.code in (302, 303), reply.read()
                return reply.headers["Location"]
        raise AssertionError(f"the provider does not know {user}")

    def call_back(self, auth_url, user):
        """Like sign_in(), and goes on to the waiting CLI. Returns the page that it shows."""
        with _opener().open(self.sign_in(auth_url, user), timeout=TIMEOUT) as page:
            return page.read().decode()

    def authorize(self, api, method, user, redirect=CLI_REDIRECT):
        """Does all but the last call of a login, and returns the body for that."""
        request = {"AuthMethodName": method, "RedirectURI": redirect,
                   "ClientNonce": str(uuid.uuid4())}
        auth_url = api.put("/v1/acl/oidc/auth-url", request)["AuthURL"]
        back = query_of(self.sign_in(auth_url, user))
        assert "code" in back, back
        return {**request, "State": back["state"], "Code": back["code"], "Iss": back["iss"]}

    def log_in(self, api, method, user, redirect=CLI_REDIRECT):
        """The new token."""
        return api.put("/v1/acl/oidc/complete-auth", self.authorize(api, method, user, redirect))


class Signer:
    """Signs JWTs, and serves its keys and a discovery document; over HTTPS with `tls_context`.

    `pages` maps a path to JSON, or to a function of the request that gives (status, headers, JSON).
    `hits` counts the requests for each.
    """

    def __init__(self, algorithm="ES256", tls_context=None):
        signer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                signer.hits[self.path] += 1
                page = signer.pages.get(self.path)
                status, headers, value = page(self) if callable(page) else (200, {}, page)
                body = json.dumps(value).encode()
                self.send_response(status if page else 404)
                for header in {"Content-Type": "application/json", "Content-Length": len(body),
                               **headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a caller may leave early
        if tls_context:
            self._server.socket = tls_context.wrap_socket(self._server.socket, server_side=True)
        self.algorithm = algorithm
        self.issuer = f"{'https' if tls_context else 'http'}://127.0.0.1:{self._server.server_port}"
        self.jwks_url = f"{self.issuer}/keys"
        self.hits = collections.Counter()
        self.pages = {
            "/keys": {"keys": []},
            "/.well-known/openid-configuration": {
                "issuer": self.issuer, "jwks_uri": self.jwks_url,
                "authorization_endpoint": f"{self.issuer}/auth",
                "token_endpoint": f"{self.issuer}/token",
                "id_token_signing_alg_values_supported": [algorithm]},
        }
        self.rotate_keys()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def rotate_keys(self, keeps_old=False):
        """Signs with a new key from now on."""
        curve = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1,
                 "ES512": ec.SECP521R1}.get(self.algorithm)
        self._key = (ec.generate_private_key(curve()) if curve
                     else rsa.generate_private_key(65537, 2048))
        self._key_id = str(uuid.uuid4())
        public = self._key.public_key()
        numbers = public.public_numbers()
        size = (public.key_size + 7) // 8

        def encode(number, length=size):
            return jwt.utils.base64url_encode(number.to_bytes(length, "big")).decode()

        jwk = ({"kty": "EC", "crv": f"P-{public.key_size}", "x": encode(numbers.x),
                "y": encode(numbers.y)} if curve
               else {"kty": "RSA", "n": encode(numbers.n), "e": encode(numbers.e, 3)})
        old = self.pages["/keys"]["keys"] if keeps_old else []
        self.pages["/keys"] = {"keys": [{**jwk, "kid": self._key_id, "use": "sig"}, *old]}
        self.public_pem = public.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()

    def sign(self, headers=None, **claims):
        """A JWT that is good for ten minutes. A claim that is None is left out."""
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": AUDIENCE, "sub": "ci", "iat": now, "exp": now + 600,
                  **claims}
        return jwt.encode({name: value for name, value in claims.items() if value is not None},
                          self._key, self.algorithm, {"kid": self._key_id, **(headers or {})})

    def method_config(self, keys="static", **config):
        """An auth method's Config, whose `keys` are "static", "jwks" or "discovery"."""
        source = {"static": {"JWTValidationPubKeys": [self.public_pem]},
                  "jwks": {"JWKSURL": self.jwks_url},
                  "discovery": {"OIDCDiscoveryURL": self.issuer}}[keys]
        return {**source, "BoundIssuer": [self.issuer], "BoundAudiences": [AUDIENCE],
                "SigningAlgs": [self.algorithm], **MAPPINGS, **config}

    def method(self, name, keys="static", config=None, **fields):
        """A whole auth method, with `fields` such as TokenNameFormat or Default."""
        return _method(name, "JWT", self.method_config(keys, **(config or {})), fields)

    def log_in(self, api, method, **claims):
        """The new token."""
        request = {"AuthMethodName": method, "LoginToken": self.sign(**claims)}
        return api.put("/v1/acl/login", request)
