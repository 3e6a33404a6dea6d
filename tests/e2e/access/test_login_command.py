"""`orch login` and `orch logout`, against orch and through a gateway to Nomad."""

import contextlib
import http.server
import json
import stat
import threading
import urllib.error
import urllib.request

import pytest

from harness import TIMEOUT, Port, job, unique, wait_until
from harness.drivers import DOCKER
from harness.execs import command, read_line, script
from harness.oidc import Provider, Signer
from harness.relay import Relay
from harness.sessions import orch_rules

pytestmark = pytest.mark.own_token

RULES = orch_rules("alloc-exec", "alloc-node-exec")


@pytest.fixture
def named_tokens(backend, nomad_version):
    if backend.is_nomad and nomad_version == "1.6.3":
        pytest.skip("this Nomad has no TokenNameFormat")


@pytest.fixture(scope="module")
def provider():
    with Provider(has_claims_in_id_token=True) as started:
        yield started


@pytest.fixture(scope="module")
def signer():
    with Signer() as started:
        yield started


class User:
    """Has a home and no token. Their browser only notes the address that it is given."""

    def __init__(self, orch, home):
        self.orch, self.home = orch.with_token(""), home
        self.visited = home / "visited"
        browser = home / "browser"
        browser.write_text(f'#!/bin/sh\necho "$2" > {self.visited}\n')
        browser.chmod(0o700)
        self.env = {"HOME": str(home), "BROWSER": f"{browser} --new-tab"}

    def run(self, *args, env=None, **options):
        return self.orch.run(*args, env={**self.env, **(env or {})}, **options)

    def spawn(self, *args, env=None):
        return self.orch.spawn(*args, env={**self.env, **(env or {})})

    def files(self):
        return sorted(self.home.glob(".local/state/orch/logins/*"))

    def saved(self):
        path, = self.files()
        return json.loads(path.read_text())

    def auth_url(self):
        text = wait_until(lambda: self.visited.exists() and self.visited.read_text(), "a browser")
        self.visited.unlink()
        return text.strip()


@contextlib.contextmanager
def method_in(cluster, method, rules=RULES):
    cluster.admin_api.put("/v1/acl/auth-method", method)
    cluster.admin_api.put("/v1/acl/binding-rule", {
        "AuthMethod": method["Name"], "BindType": "policy", "BindName": cluster.policy(rules)})
    try:
        yield method["Name"]
    finally:
        cluster.admin_api.delete(f"/v1/acl/auth-method/{method['Name']}")


@pytest.fixture
def callback():
    with contextlib.closing(Port()) as port:
        yield f"localhost:{port.number}"


@pytest.fixture
def sso(cluster, provider, callback):
    method = provider.method("provider", f"http://{callback}/oidc/callback",
                             TokenNameFormat="${value.email}")
    with method_in(cluster, method) as name:
        yield name


@pytest.fixture
def ci(cluster, signer):
    with method_in(cluster, signer.method(unique("ci"), TokenNameFormat="${value.sub}")) as name:
        yield name


def log_in(user, signer, method, *flags, **options):
    result = user.run("login", "-method", method, "-login-token", signer.sign(), *flags, **options)
    assert result.returncode == 0, result.stderr
    return result


def finish(login):
    login.wait(TIMEOUT)
    return login.returncode, login.stdout.read().decode(), login.stderr.read().decode()


def status_of(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            return page.status
    except urllib.error.HTTPError as reply:
        return reply.code


@pytest.mark.each_backend
@pytest.mark.quick
def test_after_a_login_in_the_browser_the_next_command_just_works(
        cluster, alloc, provider, sso, callback, backend, named_tokens, tmp_path):
    user = User(cluster.orch, tmp_path)
    assert "run orch login" in user.run("job", "status").stderr
    with user.spawn("login", "-method", sso, "-oidc-callback-addr", callback) as login:
        url = user.auth_url()
        assert status_of(f"http://{callback}/oidc/callback?code=x&state=forged") == 400
        assert status_of(f"http://{callback}/favicon.ico") == 404
        assert "You are signed in" in provider.call_back(url, "alice")
        status, said, warned = finish(login)
    saved = user.saved()
    assert (status, url in warned, "warning" in warned) == (0, True, False)
    assert f"as alice@example.com, until {saved['ExpirationTime'][:19]}" in said
    assert saved["SecretID"] not in said + warned
    path, = user.files()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]

    assert user.run(*command(alloc, "echo", "in")).stdout == "in\n"
    wait_until(lambda: "alice@example.com" in user.run("session", "list").stdout, "the session")
    session, = json.loads(user.run("session", "list", "-json").stdout)
    assert session["Person"] in user.run("session", "status", session["ID"]).stdout

    result = user.run("logout")
    assert (result.returncode, user.files()) == (0, [])
    forgotten = cluster.api.with_token(saved["SecretID"])
    is_valid = forgotten.request("GET", "/v1/acl/token/self").status == 200
    assert is_valid == ("was not deleted" in result.stderr) == backend.is_nomad
    assert "Not signed in" in user.run("logout").stdout


@pytest.mark.each_backend
def test_pasting_works_without_a_browser_and_checks_the_state(
        cluster, provider, sso, callback, named_tokens, tmp_path):
    user = User(cluster.orch, tmp_path)
    words = "login", "-method", sso, "-oidc-callback-addr", callback
    with user.spawn(*words) as first:
        first_url = user.auth_url()
        with user.spawn(*words, env={"BROWSER": str(tmp_path / "none")}) as second:
            assert "cannot call back" in read_line(second.stderr)
            assert read_line(second.stderr) == "To sign in, go to:"
            second_url = read_line(second.stderr) + read_line(second.stderr).strip()
            back = provider.sign_in(second_url, "bob")
            first.stdin.write(f"{back}\n{first_url}\nstray\n".encode())
            first.stdin.write(provider.sign_in(first_url, "alice").encode())
            first.stdin.close()
            second.stdin.write(f" {back}\r\n".encode())
            assert "bob@example.com" in finish(second)[1]
        status, said, warned = finish(first)
    assert (status, "alice@example.com" in said) == (0, True), warned
    assert "its state differs" in warned and "has no code" in warned
    assert user.run("acl", "token", "self").returncode == 0


def test_a_login_that_is_refused_or_left_ends_and_keeps_nothing(
        cluster, provider, sso, ci, callback, tmp_path):
    user = User(cluster.orch, tmp_path)
    words = "login", "-method", sso, "-oidc-callback-addr"
    with user.spawn(*words, callback) as login:
        assert status_of(provider.sign_in(user.auth_url(), None)) == 403
        assert "the provider refused: access_denied" in finish(login)[2]
    for args, cause in [
            ((*words, callback, "-timeout", "100ms"), "not finished in time"),
            ((*words, "0.0.0.0:0"), "must be on loopback"),
            (("login", "-method", "none"), f"{sso} (OIDC)"),
            (("login", "-method", ci), "needs -login-token"),
            (("login", "-method", sso, "-login-token", "x"), "takes no -login-token"),
            (("login", "-method", ci, "-login-token", "-"), "holds no JWT"),
            (("login", "-method", ci, "-login-token", "a.b.c"), "orch: ")]:
        result = user.run(*args)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
    assert "nowhere to keep" in user.run("login", env={"HOME": None}).stderr
    assert user.files() == []


@pytest.mark.each_backend
def test_a_job_signs_in_with_a_jwt_and_a_flag_or_variable_wins(
        cluster, signer, ci, backend, named_tokens, tmp_path):
    user = User(cluster.orch, tmp_path)
    (tmp_path / "jwt").write_text(signer.sign() + "\n")
    words = "login", "-method", ci, "-login-token"
    result = user.run(*words, f"@{tmp_path}/jwt")
    assert "as ci, until" in result.stdout
    assert ("no person" in result.stderr) == backend.is_nomad
    result = user.run(*words, "-", input=signer.sign(), env={"NOMAD_TOKEN": "stale"})
    assert (result.returncode, "NOMAD_TOKEN is set" in result.stderr) == (0, True)
    token = json.loads(log_in(user, signer, ci, "-json").stdout)
    assert token["SecretID"] == user.saved()["SecretID"]

    def name_in_use(*flags, **options):
        shown = user.run("acl", "token", "self", "-json", *flags, **options).stdout
        return json.loads(shown)["Name"]

    other = cluster.create_token(cluster.policy(RULES), Name="other")["SecretID"]
    assert [name_in_use(), name_in_use("-token", other), name_in_use(env={"ORCH_TOKEN": other}),
            name_in_use(env={"NOMAD_TOKEN": other})] == ["ci", "other", "other", "other"]
    log_in(user, signer, ci, env={"XDG_STATE_HOME": str(tmp_path / "xdg")})
    assert len(list(tmp_path.glob("xdg/orch/logins/*"))) == 1

    user.files()[0].chmod(0o640)
    result = user.run("job", "status")
    assert (result.returncode, "yours alone" in result.stderr) == (1, True)


@pytest.mark.each_backend
def test_a_dead_token_says_to_log_in_again(cluster, alloc, signer, ci, tmp_path):
    user = User(cluster.orch, tmp_path)
    log_in(user, signer, ci)
    assert "orch login" not in user.run("acl", "token", "list").stderr
    with user.spawn(*script(alloc, "echo up; exec sleep 600")) as caller, \
            user.spawn("job", "exec", alloc["JobID"], "sh", "-c", "echo up; sleep 600") as fleet:
        assert read_line(caller.stdout) == "up" and read_line(fleet.stdout).endswith("up")
        cluster.admin_api.delete(f"/v1/acl/token/{user.saved()['AccessorID']}")
        for each in caller, fleet:
            assert "no longer valid; run orch login" in finish(each)[2]
    for words in (("job", "status"), ("session", "list"), command(alloc, "true"),
                  ("session", "attach", "0000"), ("alloc", "logs", alloc["ID"]),
                  ("alloc", "cp", f"{alloc['ID']}:x", tmp_path),
                  ("alloc", "port-forward", alloc["ID"], "0:80")):
        result = user.run(*words)
        assert result.returncode and "run orch login" in result.stderr, (words, result.stderr)
    expired = {**user.saved(), "ExpirationTime": "2020-01-01T00:00:00Z"}
    user.files()[0].write_text(json.dumps(expired))
    assert user.run("job", "status").stderr == "orch: your login has expired; run orch login\n"
    result = user.run("logout")
    assert (result.returncode, result.stderr, user.files()) == (0, "", [])


@pytest.mark.in_nomad(DOCKER)
def test_a_faulty_policy_is_named_at_login_and_in_the_list(cluster, signer, tmp_path):
    rules = 'namespace "default" {\n capabilities = ["read-job"]\n orch_job = ["web"]\n}'
    with method_in(cluster, signer.method(unique("ci")), rules) as name:
        user = User(cluster.orch, tmp_path)
        assert "orch_job" in log_in(user, signer, name).stderr
        assert "orch_job" in user.run("session", "list").stderr


@contextlib.contextmanager
def web_server(answer):
    """Yields its address, and the token of each request so far."""
    tokens = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            tokens.append(self.headers["X-Nomad-Token"])
            status, headers, value = answer(self.path)
            body = json.dumps(value).encode()
            self.send_response(status)
            for header in {**headers, "Content-Length": len(body)}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", tokens
        server.shutdown()


def test_the_token_goes_to_no_other_address_and_only_web_pages_are_opened(
        cluster, callback, tmp_path):
    answers = {
        "/v1/acl/auth-methods": [{"Name": "ci", "Type": "JWT"}, {"Name": "sso", "Type": "OIDC"}],
        "/v1/acl/login": {"AccessorID": "a", "SecretID": "secret"},
        "/v1/acl/oidc/auth-url": {"AuthURL": f"file://{tmp_path}/program?state=x"}}
    user = User(cluster.orch, tmp_path)
    with web_server(lambda path: (200, {}, [])) as (other, sent_to_other), \
            web_server(lambda path: (200, {}, answers[path]) if path in answers
                       else (307, {"Location": other + path}, "")) as (agent, sent_to_agent):
        assert user.run("login", "-address", agent, "-login-token", "x").returncode == 0
        assert user.run("job", "status", "-address", agent).returncode == 0
        assert (sent_to_agent[-1], set(sent_to_other)) == ("secret", {None})
        user.run("job", "status", "-address", other)
        user.run("job", "status", "-address", f"{agent}/neighbour")
        assert (set(sent_to_other), sent_to_agent[-1]) == ({None}, None)
        result = user.run("login", "-address", agent, "-oidc-callback-addr", callback)
        assert (sent_to_agent[-1], "no web address" in result.stderr) == (None, True)
    result = user.run("logout", "-address", agent)
    assert (result.returncode, "was not deleted" in result.stderr, user.files()) == (0, True, [])


@pytest.mark.full
def test_a_session_resumes_only_at_the_address_of_the_login(new_cluster, etcd, signer, tmp_path):
    cluster = new_cluster(acl=True)
    for _ in range(2):
        cluster.add_server(etcd.settings("/login/") + 'sessions { resume_grace = "3s" }')
    cluster.bootstrap()
    cluster.add_node()
    alloc, user = cluster.run_job(job()), User(cluster.orch, tmp_path)
    with method_in(cluster, signer.method("ci")), Relay(cluster.api.port) as relay:
        user.env["ORCH_ADDR"] = f"http://{relay.address}"
        log_in(user, signer, "ci")
        words = script(alloc, "echo up; read line; echo $line")
        with user.spawn(*words) as saved, \
                user.spawn(*words, env={"ORCH_TOKEN": user.saved()["SecretID"]}) as given:
            assert read_line(saved.stdout) == read_line(given.stdout) == "up"
            with relay.down():
                for each in saved, given:
                    each.stdin.write(b"moved\n")
                assert read_line(given.stdout) == "moved"
                assert finish(saved)[:2] == (255, "")
