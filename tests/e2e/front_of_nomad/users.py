"""Users of a Nomad cluster, and what a gateway knows of them."""

import dataclasses
import json

from harness import ORCH, Cli, unique, wait_until
from harness.sessions import rules

EXEC_RIGHTS = ("read-job", "alloc-exec", "alloc-node-exec")
TOO_DEEP = 'namespace "other" {\npolicy = "read"\n' + "note {\n" * 40 + "}\n" * 41
CAT = "echo $$; exec cat"


def new_user(front, capabilities=EXEC_RIGHTS, is_probed=False):
    """A token of Nomad's, with a policy of its own; to be probed, also an unreadable one."""
    policies = [rules(*capabilities), *[TOO_DEEP] * is_probed]
    return front.nomad.create_token(*map(front.nomad.policy, policies), Name=unique("user"))


def cut_rights(front, user, *left):
    name = next(name for name in user["Policies"]
                if front.nomad.api.get(f"/v1/acl/policy/{name}")["Rules"] != TOO_DEEP)
    front.nomad.api.put(f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules(*left)})


def orch_as(gateway, user, relay=None):
    api = dataclasses.replace(gateway.api, port=relay.port) if relay else gateway.api
    return Cli(ORCH, api.with_token(user["SecretID"]))


def session_of(cluster, user, state="running", **query):
    def find():
        return next((each for each in cluster.api.get("/v1/sessions", **query)
                     if (each["AccessorID"], each["State"]) == (user["AccessorID"], state)), None)

    return wait_until(find, f"a {state} session")


def audit_of(cluster, user, last):
    """The lines that name the user, once the last one is that event."""
    def find():
        text = (cluster.server.data_dir / "audit.log").read_text()
        assert user["SecretID"] not in text
        lines = [json.loads(line) for line in text.split("\n")[:-1]
                 if user["AccessorID"] in line and '"recording-hash"' not in line]
        return lines if lines and lines[-1]["Event"] == last else None

    return wait_until(find, f"the audit line of the {last}")
