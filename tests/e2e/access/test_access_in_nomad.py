"""Every row of the endpoint table, through a gateway whose own token may do anything in Nomad.

A row that is in neither grantees.py nor GATEWAYS_OWN must give no more than Nomad gives the caller.
"""

import collections
import contextlib

import pytest

from harness import job, task, unique
from harness.callers import HttpCaller, RpcCaller, endpoint_table
from harness.drivers import RAW_EXEC
from harness.sessions import rules

from .grantees import LOGIN_METHOD, MARK, Grantee, Grantees, new_id

pytestmark = [pytest.mark.in_nomad(RAW_EXEC), pytest.mark.promise]

# They tell of the gateway or of the caller, and so of nothing in MARK.
GATEWAYS_OWN = {"Access.Self", "Agent.Health", "Agent.Metrics", "Region.List", "Status.Ping"}
# The gateway refuses what Nomad would leave to whoever has its certificate.
NEVER_PASSED = {"ACL.Bootstrap"}


class World:
    """Objects in Nomad, and arguments that aim any row at them. An ID that it lacks is made up."""

    def __init__(self, nomad, stack, is_old):
        self.api = nomad.api
        self.api.put(f"/v1/namespace/{MARK}", {"Name": MARK})
        actions = {} if is_old else {"Actions": [{"Name": MARK, "Command": "true"}]}
        self.job = job(task(command=("sh", "-c", f"echo {MARK}; exec sleep 3600"), **actions),
                       name=unique(MARK), Namespace=MARK)
        self.alloc = nomad.run_job(self.job)
        stack.callback(nomad.stop_job, self.job)
        self.api.put(f"/v1/acl/policy/{MARK}", {"Name": MARK, "Rules": rules("list-jobs")})
        self.api.put("/v1/node/pools", {"Name": MARK})
        role = self.api.put("/v1/acl/role", {"Name": unique(MARK), "Policies": [{"Name": MARK}]})
        token = nomad.create_token(MARK, Name=MARK)
        volume = {"ID": MARK, "Name": MARK, "Namespace": MARK, "PluginID": "absent"}
        self.args = {
            "Namespace": MARK, "Name": MARK, "JobID": self.job["ID"], "AllocID": self.alloc["ID"],
            "NodeID": self.alloc["NodeID"], "EvalID": self.alloc["EvalID"], "RoleID": role["ID"],
            "AccessorID": token["AccessorID"], "Token": token, "Job": self.job,
            "Policy": {"Name": MARK, "Rules": rules("submit-job")}, "Definition": {"Name": MARK},
            "Volume": volume, "Volumes": [volume], "BindingRule": {"AuthMethod": LOGIN_METHOD},
            "Signal": "SIGCONT", "Task": "main", "LogType": "stdout", "Follow": False,
            "Path": "alloc/logs/main.stdout.0"}
        self.args = collections.defaultdict(new_id, self.args)

    def state(self):
        """It differs after a change to any of them."""
        indexes = [self.api.request("GET", f"/v1/{path}").index for path in (
            "acl/tokens", "acl/policies", "acl/roles", "acl/auth-methods", "acl/binding-rules",
            "namespaces", "node/pools")]
        main = self.api.get(f"/v1/allocation/{self.alloc['ID']}")["TaskStates"]["main"]
        stored = self.api.get(f"/v1/job/{self.job['ID']}", namespace=MARK)
        return indexes, main["Events"], stored["JobModifyIndex"]


def faults_against_nomad(row, token, args, direct, callers):
    """Over HTTP the status must be Nomad's, except that it denies a log with 500. RPC has fewer
    rows, so it may refuse more.
    """
    nomads = {way: direct.ask(row, way, token, args) for way in direct.ways(row)
              if row["method"] not in GATEWAYS_OWN}
    served = [text for status, text in nomads.values() if status == 200]
    for caller in callers:
        for way in caller.ways(row):
            status, text = caller.ask(row, way, token, args)
            if row["method"] in GATEWAYS_OWN:
                is_right = status == 200
            elif way in nomads and row["method"] not in NEVER_PASSED:
                is_right = status == nomads[way][0] or (status, text) == (403, nomads[way][1])
            else:
                is_right = status != 200 or served
            if not is_right or (status == 200 and MARK in text and MARK not in "".join(served)):
                yield f"{way}: {status} {text[:200]}; Nomad: {str(nomads)[:300]}"


@pytest.fixture
def gateway(shared_front, tmp_path):
    (tmp_path / "token").write_text(shared_front.nomad.management_token)
    link = f'token_file = "{tmp_path}/token"\nperson_methods = ["{LOGIN_METHOD}"]'
    with shared_front.new_front(link=link, tls=True) as started:
        yield started
        started.server.check()


@pytest.mark.parametrize("is_thorough", [
    pytest.param(False, id="brief"), pytest.param(True, id="thorough", marks=pytest.mark.full)])
def test_gateways_token_adds_only_what_is_granted(gateway, nomad_version, is_thorough):
    nomad, table, is_old = gateway.behind, endpoint_table(), nomad_version == "1.6.3"
    if is_old and is_thorough:
        pytest.skip("once is enough: the gateway judges these callers itself")
    with contextlib.ExitStack() as stack:
        world = World(nomad, stack, is_old)
        grantees = Grantees(gateway, world.alloc, stack, is_in_nomad=True, is_old=is_old)

        def dial(kind, cluster, *certificate):
            files = cluster.authority.issue(*certificate) if certificate else None
            return stack.enter_context(kind(cluster.server, cluster.authority.context(files)))

        direct = dial(HttpCaller, nomad)
        callers = dial(HttpCaller, gateway), dial(RpcCaller, gateway, "server", "far")
        reader = nomad.token(rules=rules("list-jobs", "read-job", "read-logs", "read-fs",
                                         namespace=MARK) + 'node { policy = "read" }')
        others = [Grantee(name, token, set(), False, True) for name, token in (
            ("no token", ""), ("a reader", reader))]
        before = world.state()
        faults = grantees.walk(table, callers, is_thorough)
        for who in grantees.all + others:
            for row in table if who.is_broad != is_thorough else ():
                if row["method"] not in grantees.methods:
                    faults += (f"{who.name}: {fault}" for fault in faults_against_nomad(
                        row, who.token, world.args, direct, callers))
        assert not faults, "\n".join(faults)
        assert world.state() == before
