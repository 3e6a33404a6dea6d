"""The ways to an agent: proxies, passwords, sockets and redirects, beside Nomad's CLI."""

import contextlib
import http.server
import os
import shutil
import ssl
import threading

import pytest

from harness import ORCH, TIMEOUT, Authority, Cli, Port, proxies
from harness.proxies import HIDDEN_HOST, PASSWORD, USER
from harness.relay import Relay

CREDENTIALS = f"{USER}:{PASSWORD}"
SECRETS = {"ORCH_TOKEN": "the-token", "ORCH_HTTP_AUTH": CREDENTIALS}


@pytest.fixture(scope="module")
def forward(shared_cluster, tmp_path_factory):
    """The address of a proxy of each scheme."""
    directory = tmp_path_factory.mktemp("proxies")
    files = shared_cluster.authority.issue("server")
    with proxies.http_proxy(directory) as plain, proxies.socks_proxy(directory) as socks, \
            proxies.tls_in_front_of(plain, *files) as secure:
        yield {"http": plain, "https": secure, "socks5": socks}


@pytest.fixture(scope="module")
def front(shared_cluster, tmp_path_factory):
    """nginx, which wants a password, in front of the agent: its address and its socket."""
    directory = tmp_path_factory.mktemp("nginx")
    (directory / "users").write_text(f"{USER}:{{PLAIN}}{PASSWORD}\n")
    with proxies.nginx(directory, f"""
            auth_basic orch; auth_basic_user_file {directory}/users;
            location / {{ proxy_pass {shared_cluster.api.url}; }}
            location ~ ^/old(/.*) {{ return 308 $1$is_args$args; }}""") as address:
        yield address, directory / "socket"


def hidden(url):
    return url.replace("127.0.0.1", HIDDEN_HOST)


def works(cli, alloc, env):
    """Calls, a streamed answer, and a session that carries more than any buffer."""
    data = os.urandom(1 << 20)
    assert alloc["ID"][:8] in cli.output("alloc", "status", alloc["ID"], env=env)
    assert cli.output("alloc", "logs", alloc["ID"], env=env) == ""
    assert cli.output("alloc", "exec", alloc["ID"], "cat", input=data, text=False, env=env) == data


def refusal(cli, env, *words):
    result = cli.run(*(words or ("job", "status")), env=env)
    assert result.returncode and PASSWORD not in result.stderr and "wr0ng" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
@pytest.mark.full
def test_everything_goes_through_the_proxy(cluster, alloc, forward, front, scheme):
    proxy = f"{scheme}://{CREDENTIALS}@{forward[scheme]}"
    works(cluster.orch, alloc, {"ORCH_ADDR": hidden(cluster.api.url), "HTTPS_PROXY": proxy})
    works(cluster.orch, alloc,
          {"ORCH_ADDR": hidden(f"http://{CREDENTIALS}@{front[0]}"), "http_proxy": proxy})


@pytest.mark.full
def test_the_same_variables_serve_both_command_lines(
        cluster, alloc, cli, forward, front, tmp_path):
    (tmp_path / "inner").mkdir()
    shutil.copy(cluster.api.ca_file, tmp_path / "inner/any-name")
    secure, plain = hidden(cluster.api.url), f"http://{front[0]}"
    for env in (
        {"NOMAD_ADDR": secure, "https_proxy": f"{CREDENTIALS}@{forward['http']}"},
        {"NOMAD_ADDR": secure, "HTTPS_PROXY": f"socks5://{CREDENTIALS}@{forward['socks5']}"},
        {"NOMAD_ADDR": hidden(plain), "NOMAD_HTTP_AUTH": CREDENTIALS,
         "HTTP_PROXY": f"http://{CREDENTIALS}@{forward['http']}"},
        {"NOMAD_ADDR": f"http://{CREDENTIALS}@{front[0]}/ui/jobs?a#b", "NOMAD_HTTP_AUTH": "x:y"},
        {"NOMAD_ADDR": cluster.api.url, "NOMAD_CACERT": None, "ORCH_CACERT": None,
         "NOMAD_CAPATH": str(tmp_path), "HTTPS_PROXY": "127.0.0.1:1"},
    ):
        works(cli, alloc, {"ORCH_ADDR": None, **env})


def test_a_session_resumes_through_the_proxy(cluster, alloc, forward):
    with Relay(int(forward["http"].split(":")[1])) as relay, cluster.orch.spawn(
            "alloc", "exec", alloc["ID"], "cat", env={
                "ORCH_ADDR": hidden(cluster.api.url),
                "HTTPS_PROXY": f"{CREDENTIALS}@{relay.address}"}) as session:
        session.stdin.write(b"before\n")
        assert session.stdout.readline() == b"before\n"
        relay.cut()
        assert session.communicate(b"after\n", TIMEOUT)[0] == b"after\n"
        assert session.returncode == 0


def test_errors_name_the_proxy_and_the_cause(cluster, forward):
    with contextlib.closing(Port()) as closed:
        agent, nobody = hidden(cluster.api.url), hidden(f"https://{closed.address}")
        for address, scheme, credentials, proxy, cause in (
            (agent, "http", "", forward["http"], "wants a user name and password"),
            (agent, "http", "ada:wr0ng@", forward["http"], "refuses the user name or password"),
            (agent, "socks5", "", forward["socks5"], "wants a user name and password"),
            (agent, "socks5", "ada:wr0ng@", forward["socks5"], "refuses the user name or password"),
            (agent, "http", f"{CREDENTIALS}@", closed.address, "Connection refused"),
            (nobody, "http", f"{CREDENTIALS}@", forward["http"], "cannot reach the server"),
            (nobody, "socks5", f"{CREDENTIALS}@", forward["socks5"], "connection refused"),
            (f"http://{HIDDEN_HOST}", "http", "", forward["http"], "wants a user name"),
        ):
            url = f"{scheme}://{credentials}{proxy}"
            said = refusal(
                cluster.orch, {"ORCH_ADDR": address, "HTTPS_PROXY": url, "HTTP_PROXY": url})
            assert f"the proxy {scheme}://{proxy} (HTTP" in said and cause in said
    assert "HTTPS_PROXY must be like" in refusal(
        cluster.orch, {"ORCH_ADDR": agent, "HTTPS_PROXY": "http://wr0ng:1/2@127.0.0.1:1"})
    assert "mismatch" in refusal(cluster.orch, {
        "ORCH_ADDR": agent, "HTTPS_PROXY": f"{CREDENTIALS}@{forward['http']}",
        "ORCH_TLS_SERVER_NAME": "another"})


def test_a_password_a_socket_and_a_redirect_in_front_of_the_agent(cluster, alloc, front):
    address, socket = front
    for url in f"http://{address}/old", f"unix://{socket}":
        works(cluster.orch, alloc, {"ORCH_ADDR": url, "NOMAD_HTTP_AUTH": CREDENTIALS})
    write = "namespace", "apply", "default"
    cluster.orch.output(*write, env={"ORCH_ADDR": f"http://{CREDENTIALS}@{address}/old"})
    assert "ORCH_HTTP_AUTH" in refusal(cluster.orch, {"ORCH_ADDR": f"http://{address}"})
    assert "is wrong" in refusal(cluster.orch, {"ORCH_ADDR": f"http://ada:wr0ng@{address}"})
    assert f"connect to {socket}x" in refusal(cluster.orch, {"ORCH_ADDR": f"unix://{socket}x"})


def test_a_folder_of_authorities(cluster, tmp_path):
    env = {"ORCH_CACERT": None, "ORCH_CAPATH": str(tmp_path)}
    (tmp_path / "README").write_text("no certificate")
    assert "holds no certificate" in refusal(cluster.orch, env)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/any-name").symlink_to(cluster.api.ca_file)
    cluster.orch.output("job", "status", env=env)


@contextlib.contextmanager
def site(answer, context=None):
    """Yields its URL and the requests that it gets. answer(path) gives a status and a Location."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.certificate = context and self.connection.getpeercert()
            seen.append(self)
            status, location = answer(self.path.split("?")[0])
            self.wfile.write(
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLocation: /no\r\n\r\n"
                f"HTTP/1.1 {status} X\r\nLocation: {location}\r\nContent-Length: 2\r\n\r\n[]"
                .encode())

        do_PUT = do_DELETE = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def secrets_in(request):
    return [bool(each) for each in (
        request.headers["X-Nomad-Token"], request.headers["Authorization"], request.certificate)]


def test_no_secret_follows_a_redirect_to_another_origin_or_back(tmp_path):
    authority = Authority(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.ca_file)
    context.load_cert_chain(*authority.issue("server"))
    context.verify_mode = ssl.CERT_OPTIONAL
    certificate, key = authority.issue("cli")

    def at_agent(path):
        return {"/moved": (307, other), "/back": (200, "")}.get(path, (307, "/moved"))

    with site(at_agent, context) as (agent, to_agent), \
            site(lambda path: (302, f"{agent}/back"), context) as (other, to_other):
        orch, env = Cli(ORCH), {**SECRETS, "ORCH_ADDR": agent, "ORCH_CACERT": authority.ca_file,
                                "ORCH_CLIENT_CERT": certificate, "ORCH_CLIENT_KEY": key}
        orch.output("job", "status", env=env)
        assert [secrets_in(each) for each in to_agent + to_other] == (
            [[True] * 3] * 2 + [[False] * 3] * 2)
        assert "body does not follow" in refusal(orch, env, "acl", "token", "create", "-policy=p")
        assert "session does not follow" in refusal(orch, env, "alloc", "exec", "abcd1234", "id")
        assert all(not each.body and not each.headers["Upgrade"] for each in to_other)


def test_redirects_are_bounded_and_never_turn_a_write_into_a_read():
    with site(lambda path: (301, "again")) as (agent, seen):
        env = {"ORCH_ADDR": agent}
        assert "only a read follows" in refusal(Cli(ORCH), env, "system", "gc")
        assert [each.command for each in seen] == ["PUT"]
        assert "more than 10 times" in refusal(Cli(ORCH), env)


def test_a_saved_token_follows_no_redirect_to_a_neighbour(tmp_path):
    moves = {"/a/v1/jobs": "all", "/a/v1/all": "/a/v1/%2e%2e/%2e%2e/b/v1/jobs"}
    with site(lambda path: (307, moves[path]) if path in moves else (403, "")) as (agent, seen):
        saved = tmp_path / f"orch/logins/http_127.0.0.1_{agent.split(':')[2]}%2Fa.json"
        saved.parent.mkdir(parents=True)
        saved.touch(0o600)
        saved.write_text('{"Format": 1, "SecretID": "saved"}')
        said = refusal(Cli(ORCH), {"ORCH_ADDR": f"{agent}/a", "XDG_STATE_HOME": tmp_path})
        assert "no token or password follows" in said
        assert [each.headers["X-Nomad-Token"] for each in seen] == ["saved", "saved", None]
