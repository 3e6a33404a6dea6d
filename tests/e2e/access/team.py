"""People who sign in with JWTs, their access requests, and the chat room that hears of those."""

import contextlib
import dataclasses
import http.server
import json
import threading

from harness import ORCH, TIMEOUT, Api, Cli, unique, wait_until
from harness.oidc import Signer

REQUESTS = "/v1/access/requests"


@dataclasses.dataclass
class Person:
    name: str
    token: dict
    api: Api

    @property
    def orch(self):
        return Cli(ORCH, self.api)

    def try_to_ask(self, job_id="web", namespace="default", **fields):
        body = {"JobID": job_id, "Duration": "1h", "Reason": "ticket 4711", **fields}
        return self.api.request("PUT", REQUESTS, body, namespace=namespace)

    def ask(self, *args, **fields):
        response = self.try_to_ask(*args, **fields)
        assert response.status == 200, response.text
        return response.json()


def path_of(request):
    return f"/v1/access/request/{request['ID']}"


def try_step(api, verb, request, **body):
    return api.request("PUT", f"{path_of(request)}/{verb}", body)


def take_step(api, verb, request, **body):
    return api.put(f"{path_of(request)}/{verb}", body)


def steps_in_log(request, *servers):
    """The audit lines of the request's steps, oldest first."""
    lines = [json.loads(line) for server in servers
             for line in (server.data_dir / "audit.log").read_text().split("\n")[:-1]
             if request["ID"] in line and '"Event":"access-' in line]
    return sorted(lines, key=lambda line: line["Time"])


def wait_for_steps(request, events, *servers):
    wait_until(lambda: len(steps_in_log(request, *servers)) >= len(events), f"lines of {events}")
    lines = steps_in_log(request, *servers)
    assert [line["Event"] for line in lines] == [f"access-{event}" for event in events]
    return lines


def new_methods():
    return unique("sso"), unique("other")


class Team(contextlib.AbstractContextManager):
    """Gives a cluster two auth methods. A gateway must list both in `person_methods`."""

    def __init__(self, cluster, methods=None):
        self.cluster, self.methods = cluster, methods or new_methods()

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self._signer = self._stack.enter_context(Signer())
            for name in self.methods:
                self._add_method(name)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _add_method(self, name):
        api = self.cluster.admin_api
        claims = {"ClaimMappings": {"email": "email", "policy": "policy"}}
        api.put("/v1/acl/auth-method",
                self._signer.method(name, config=claims, TokenNameFormat="${value.email}"))
        api.put("/v1/acl/binding-rule",
                {"AuthMethod": name, "BindType": "policy", "BindName": "${value.policy}"})
        api.put("/v1/acl/binding-rule", {"AuthMethod": name, "BindType": "management",
                                         "Selector": '"admins" in list.groups'})

    def policy(self, *rights, jobs=None, commands=None, namespace="default"):
        return self.cluster.policy(f"""
            namespace "{namespace}" {{
              capabilities      = ["read-job"]
              orch_capabilities = {json.dumps(rights)}
              {f"orch_jobs = {json.dumps(jobs)}" if jobs else ""}
              {f"allow_exec = {json.dumps(commands)}" if commands else ""}
            }}
        """)

    def person(self, *rights, name=None, method=0, is_admin=False, claims=None, api=None,
               **scope):
        """Signs a new person in, or with `name` one who may have a token already."""
        name = name or f"{unique('user')}@example.com"
        claims = {"sub": f"id-{name}", "email": name, "email_verified": True,
                  "policy": self.policy(*rights, **scope), "groups": ["admins"] * is_admin,
                  **(claims or {})}
        api = api or self.cluster.api
        token = self._signer.log_in(api.with_token(""), self.methods[method], **claims)
        return Person(name, token, api.with_token(token["SecretID"]))


class ChatRoom(contextlib.AbstractContextManager):
    """Answers with each of `statuses` and then with 200, but only while `is_awake` is set."""

    def __init__(self):
        room = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                room.is_awake.wait(TIMEOUT)
                status = room.statuses.pop(0) if room.statuses else 200
                room.posts.append((self.path, self.headers["Content-Type"], status, message))
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a server may stop while it posts
        self.posts, self.statuses, self.is_awake = [], [], threading.Event()
        self.is_awake.set()
        self.path = f"/hooks/{unique('secret')}"
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.path}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.is_awake.set()
        self._server.shutdown()
        self._server.server_close()

    def wait_for(self, request, count):
        """The request's messages that were accepted, once there are so many."""
        def find():
            found = [message for _, _, status, message in self.posts
                     if status == 200 and message["Request"]["ID"] == request["ID"]]
            return found if len(found) >= count else None

        return wait_until(find, f"{count} messages")
