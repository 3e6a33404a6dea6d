"""Who may call each row of the endpoint table. A new row needs a line in expectations()."""

import contextlib
import dataclasses
import itertools
import ssl
import struct

import pytest

from harness import job, task, unique, wait_until
from harness.callers import HttpCaller, RpcCaller, endpoint_table
from harness.csi import Storage, capability, pinned
from harness.native_exec import frame
from harness.oidc import CLI_REDIRECT, Signer
from harness.sessions import rules

from .grantees import MARK, Grantees, new_id, start_terminal
from .team import Team

EVERYTHING = (
    "list-jobs", "read-job", "submit-job", "read-logs", "read-fs", "alloc-exec", "alloc-node-exec",
    "alloc-exec-as", "alloc-port-forward", "alloc-lifecycle", "session-read", "session-join",
    "session-kill", "csi-list-volume", "csi-read-volume", "csi-mount-volume", "csi-write-volume",
    "csi-register-plugin", "host-volume-write", "access-request", "access-approve")
READS_CLUSTER = 'node { policy = "read" }\nplugin { policy = "read" }\n'

# The statuses for rows that go by the token, whatever the certificate. The columns are:
#   1. no token;
#   2. a token with EVERYTHING in another namespace;
#   3. the same with READS_CLUSTER too;
#   4. that token, naming its own namespace in the request;
#   5. that token, naming "*".
OPEN = FILTERED = 200, 200, 200, 200, 200
SPENT = 400, 400, 400, 400, 400
DENIED = 403, 403, 403, 403, 403
HIDDEN = 404, 404, 404, 404, 404
HIDDEN_FROM_TOKENS = 403, 404, 404, 404, 404
BY_NAMESPACE = 403, 403, 403, 404, 404
LIST_BY_NAMESPACE = 403, 403, 403, 200, 200
ANY_TOKEN = 403, 200, 200, 200, 200
BY_CLUSTER_READ = 403, 403, 200, 200, 200

# The links that are served by rows that go by the certificate, whatever the token.
MAY_REGISTER = {"node", "registered node", "server"}
REGISTERED = {"registered node"}
OWN_SERVERS = {"server"}
ANY_SERVER = {"server", "foreign server"}

CERTIFICATES = {"cli": ("cli", "global"), "node": ("client", "global"),
                "server": ("server", "global"), "foreign server": ("server", "far")}
FIRST_ENTRY = frame(15, struct.pack(">QQH", 0, 0, 1) + b"x")


def played_node():
    return {"SecretID": new_id(), "Node": {
        "ID": new_id(), "Name": unique("played"), "Datacenter": "played", "NodePool": "default",
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}}}}


@dataclasses.dataclass
class Expected:
    """`args` is a dict, or a function that makes new objects for a call that uses them up.
    `shows_mark` is for answers that name volumes of every namespace. `to_management` is the
    status that a management token gets, or a certificate that the rule admits.
    """

    rule: tuple | set
    args: object = dataclasses.field(default_factory=dict)
    frames: tuple = ()
    shows_mark: bool = False
    to_management: int = 200

    def __post_init__(self):
        self._current = None

    def arguments(self):
        self._current = self._current or (self.args() if callable(self.args) else self.args)
        return {"Namespace": MARK, **self._current}

    def used(self):
        self._current = None


class World:
    """One of each kind of object, in the namespace MARK."""

    def __init__(self, cluster, stack):
        self.cluster, self.api, self.stack = cluster, cluster.api, stack
        self.api.put("/v1/namespace", {"Name": MARK})
        self.node_id = cluster.wait_for_node(cluster.node)["ID"]
        self.storage = Storage(cluster)
        plugin = {**self.storage.job(cluster.node), "Namespace": MARK}
        cluster.submit(plugin)
        self.job = self.new_job(task(command=("sh", "-c", f"echo {MARK}; exec sleep 3600"),
                                     Actions=[{"Name": MARK, "Command": "true"}]))
        self.alloc = cluster.run_job(self.job)
        self.restarted = cluster.run_job(self.new_job())
        self.session_id = self.new_session()
        self.played = played_node()
        self.registered = self.dial(RpcCaller, "node")
        self.registered.call("Node.Register", **self.played)
        waiting = job(Namespace=MARK, Datacenters=["played"])
        cluster.submit(waiting)
        self.played_alloc_id = cluster.wait_for_allocs(waiting, status="pending")[0]["ID"]
        self.storage.wait_until_healthy(1, 1)
        other = cluster.namespace()
        stranger = rules(*EVERYTHING, namespace=other)
        reader = cluster.token(rules=stranger + READS_CLUSTER)
        self.users = [("", MARK), (cluster.token(rules=stranger), MARK), (reader, MARK),
                      (reader, other), (reader, "*")]

    def dial(self, kind, role=None):
        authority = self.cluster.authority
        tls = authority.context(role and authority.issue(*CERTIFICATES[role]))
        return self.stack.enter_context(kind(self.cluster.server, tls))

    def new_job(self, *tasks):
        return job(*tasks, name=unique(MARK), Namespace=MARK, Constraints=pinned(self.cluster.node))

    def new_session(self):
        return start_terminal(self.api, self.alloc, self.stack)

    def finished_alloc(self):
        batch = {**self.new_job(task(command=("true",))), "Type": "batch"}
        self.cluster.submit(batch)
        return {"AllocID": self.cluster.wait_for_allocs(batch, status="complete")[0]["ID"]}

    def unknown_alloc(self):
        alloc_id = new_id()
        self.registered.call("Node.UpdateAlloc", Alloc=[{"ID": alloc_id, "Namespace": MARK}])
        return {"NodeID": self.played["Node"]["ID"], "AllocID": alloc_id}

    def unplaced_job(self):
        unplaced = {**self.new_job(), "Datacenters": ["nowhere"]}
        self.cluster.submit(unplaced)
        return {"JobID": unplaced["ID"], "Job": unplaced}

    def periodic_job(self):
        parent = {**self.new_job(), "Type": "batch", "Datacenters": ["nowhere"],
                  "Periodic": {"Spec": "0 0 30 2 *"}}
        self.cluster.submit(parent)
        return {"JobID": parent["ID"]}

    def evaluation(self):
        return {"EvalID": self.cluster.submit({**self.new_job(), "Datacenters": ["x"]})["EvalID"]}

    def changed_job(self):
        unplaced = self.unplaced_job()
        self.cluster.submit({**unplaced["Job"], "Priority": 1})
        return {"JobID": unplaced["JobID"], "JobVersion": 0}

    def pool(self):
        name = unique(MARK)
        self.api.put("/v1/node/pools", {"Name": name})
        return {"Name": name, "Definition": {"Name": name}}

    def host_spec(self, **fields):
        return {"Volume": {"Name": unique(MARK), "Namespace": MARK, "NodeID": self.node_id,
                           **fields}}

    def host_path_spec(self):
        path = self.cluster.directory / "allowed" / unique("path")
        path.mkdir()
        return self.host_spec(HostPath=str(path))

    def host_volume(self):
        made = self.api.put("/v1/volume/host/create", self.host_spec(PluginID="mkdir"))
        return {"VolumeID": made["Volume"]["ID"]}

    def csi_spec(self, **fields):
        spec = self.storage.spec(ID=unique(MARK), Namespace=MARK, **fields)
        return {"VolumeID": spec["ID"], "Volumes": [spec]}

    def csi_volume(self):
        made = self.storage.create(ID=unique(MARK), Namespace=MARK)
        return {"VolumeID": made["ID"], "NodeID": self.node_id}

    def plugin_call(self):
        storage = self.storage
        volume = storage.spec(ExternalID=storage.provision())
        claim = {"Namespace": "default", "VolumeID": volume["ID"], "AllocID": new_id(),
                 "NodeID": self.node_id, "PluginID": storage.id,
                 "ExternalNodeID": self.cluster.node.name, **capability()}
        snapshot = {"ID": "snapshot", "Name": unique("snapshot"), "PluginID": storage.id,
                    "ExternalSourceVolumeID": volume["ExternalID"]}
        return {"PluginID": storage.id, "Volume": volume, "Claim": claim, "Snapshot": snapshot}


def expectations(world):
    cluster, row = world.cluster, Expected
    alloc, node = {"AllocID": world.alloc["ID"]}, {"NodeID": world.node_id}
    of_job, evaluation = {"JobID": world.job["ID"]}, world.evaluation
    session, plugin = {"SessionID": world.session_id}, {"PluginID": world.storage.id}
    host_volume, csi_volume, pool = world.host_volume(), world.csi_volume(), world.pool()
    policy = {"Name": MARK, "Policy": {"Name": MARK, "Rules": rules("read-job", namespace=MARK)}}
    world.api.put(f"/v1/acl/policy/{MARK}", policy["Policy"])
    accessor = {"AccessorID": cluster.create_token(MARK)["AccessorID"]}

    deployment = {"DeploymentID": world.api.get(
        f"/v1/job/{world.job['ID']}/deployment", namespace=MARK)["ID"]}
    unplaced = world.unplaced_job()

    def role():
        made = world.api.put("/v1/acl/role", {"Name": unique(MARK), "Policies": [{"Name": MARK}]})
        return {"RoleID": made["ID"], "Name": made["Name"], "Definition": made}

    def auth_method():  # anyone may see its name
        made = world.api.put("/v1/acl/auth-method", {
            "Name": unique("method"), "Type": "JWT", "TokenLocality": "local", "MaxTokenTTL": "1h",
            "Config": {"JWTValidationPubKeys": [MARK]}})
        return {"Name": made["Name"], "Definition": made}

    def binding_rule():
        made = world.api.put("/v1/acl/binding-rule", {
            "AuthMethod": auth_method()["Name"], "BindType": "policy", "BindName": MARK})
        return {"BindingRuleID": made["ID"], "BindingRule": made}

    signer = world.stack.enter_context(Signer())
    client = {"OIDCClientID": "orch", "AllowedRedirectURIs": [CLI_REDIRECT]}
    world.api.put("/v1/acl/auth-method", signer.method("by-oidc", "discovery", client, Type="OIDC"))
    world.api.put("/v1/acl/auth-method", signer.method("by-jwt"))
    world.api.put("/v1/acl/binding-rule", {
        "AuthMethod": "by-jwt", "BindType": "policy", "BindName": cluster.policy(READS_CLUSTER)})

    asker = world.stack.enter_context(Team(cluster)).person("access-request", namespace=MARK)

    def access_request():
        return {"AccessRequestID": asker.ask(world.job["ID"], MARK)["ID"]}

    def snapshot():
        wanted = {"Name": unique("snapshot"), "SourceVolumeID": csi_volume["VolumeID"]}
        return {"Snapshots": [wanted]}

    def made_snapshot():
        made = world.api.put("/v1/volumes/snapshot", snapshot(), namespace=MARK)
        return {**plugin, "SnapshotID": made["Snapshots"][0]["ID"]}

    return {
        "ACL.Bootstrap": row(SPENT),
        "ACL.DeleteAuthMethod": row(DENIED, auth_method),
        "ACL.DeleteBindingRule": row(DENIED, binding_rule),
        "ACL.DeleteRole": row(DENIED, role),
        "ACL.DeletePolicy": row(DENIED, lambda: {"Name": cluster.policy(READS_CLUSTER)}),
        "ACL.DeleteToken": row(
            DENIED, lambda: {"AccessorID": cluster.create_token(MARK)["AccessorID"]}),
        "ACL.GetAuthMethod": row(DENIED, auth_method),
        "ACL.GetBindingRule": row(DENIED, binding_rule),
        "ACL.GetPolicy": row(DENIED, policy),
        "ACL.GetRoleByID": row(DENIED, role),
        "ACL.GetRoleByName": row(DENIED, role),
        "ACL.GetToken": row(DENIED, accessor),
        "ACL.ListAuthMethods": row(OPEN),
        "ACL.ListBindingRules": row(DENIED),
        "ACL.ListPolicies": row(FILTERED),
        "ACL.ListRoles": row(FILTERED),
        "ACL.ListTokens": row(DENIED),
        "ACL.Login": row(OPEN, {"AuthMethodName": "by-jwt", "LoginToken": signer.sign()}),
        "ACL.OIDCAuthURL": row(
            OPEN, {"AuthMethodName": "by-oidc", "RedirectURI": CLI_REDIRECT, "ClientNonce": "n"}),
        "ACL.OIDCCompleteAuth": row(SPENT),
        "ACL.ResolveToken": row(ANY_TOKEN),
        "ACL.UpsertAuthMethod": row(DENIED, auth_method),
        "ACL.UpsertBindingRule": row(DENIED, binding_rule),
        "ACL.UpsertPolicy": row(DENIED, policy),
        "ACL.UpsertRole": row(DENIED, role),
        "ACL.UpsertToken": row(
            DENIED, {**accessor, "Token": {**accessor, "Type": "client", "Policies": [MARK]}}),
        "ACL.WatchGlobalTokens": row(ANY_SERVER),
        **{f"AccessRequest.{name}": row(HIDDEN_FROM_TOKENS, access_request)
           for name in ("Approve", "Deny", "Revoke")},
        "AccessRequest.Get": row(HIDDEN, access_request),
        "AccessRequest.Create": row(
            DENIED, {**of_job, "Duration": "1h", "Reason": MARK}, to_management=403),
        "AccessRequest.List": row(FILTERED),
        "Access.Self": row(OPEN),
        "Agent.Health": row(OPEN),
        "Agent.Metrics": row(OPEN),
        "Alloc.GetAlloc": row(BY_NAMESPACE, alloc),
        "Alloc.GetAllocs": row(REGISTERED, {"AllocIDs": [world.played_alloc_id]}),
        "Alloc.List": row(LIST_BY_NAMESPACE),
        "Alloc.Stop": row(BY_NAMESPACE, world.finished_alloc),
        "CSIPlugin.Get": row(BY_CLUSTER_READ, plugin),
        "CSIPlugin.List": row(BY_CLUSTER_READ),
        "CSIVolume.Create": row(DENIED, world.csi_spec),
        "CSIVolume.CreateSnapshot": row(BY_NAMESPACE, snapshot),
        "CSIVolume.Delete": row(BY_NAMESPACE, world.csi_volume),
        "CSIVolume.DeleteSnapshot": row(DENIED, made_snapshot),
        "CSIVolume.Deregister": row(BY_NAMESPACE, world.csi_volume),
        "CSIVolume.Get": row(BY_NAMESPACE, csi_volume),
        "Companion.Register": row(MAY_REGISTER, {"NodeID": new_id()}, to_management=400),
        "CSIVolume.GetClaims": row(REGISTERED, {"AllocID": world.played_alloc_id}),
        "CSIVolume.List": row(LIST_BY_NAMESPACE),
        "CSIVolume.ListExternal": row(LIST_BY_NAMESPACE, plugin),
        "CSIVolume.ListSnapshots": row(LIST_BY_NAMESPACE, plugin),
        "CSIVolume.Register": row(
            DENIED, lambda: world.csi_spec(ExternalID=world.storage.provision())),
        "CSIVolume.Unpublish": row(BY_NAMESPACE, csi_volume),
        "ClientAllocations.Checks": row(BY_NAMESPACE, alloc),
        "ClientAllocations.GarbageCollect": row(BY_NAMESPACE, world.finished_alloc),
        "ClientAllocations.GarbageCollectAll": row(DENIED, node),
        "ClientAllocations.Restart": row(BY_NAMESPACE, {"AllocID": world.restarted["ID"]}),
        "ClientAllocations.Signal": row(BY_NAMESPACE, {**alloc, "Signal": "SIGCONT"}),
        "ClientAllocations.Stats": row(BY_NAMESPACE, alloc),
        **{f"ClientCSI.{name}": row(OWN_SERVERS, world.plugin_call) for name in (
            "ControllerAttachVolume", "ControllerCreateSnapshot", "ControllerCreateVolume",
            "ControllerDeleteSnapshot", "ControllerDeleteVolume", "ControllerDetachVolume",
            "ControllerListSnapshots", "ControllerListVolumes", "ControllerValidateVolume",
            "NodeDetachVolume")},
        "ClientStats.Stats": row(BY_CLUSTER_READ, node),
        "Deployment.Allocations": row(BY_NAMESPACE, deployment),
        "Deployment.GetDeployment": row(BY_NAMESPACE, deployment),
        "Deployment.List": row(LIST_BY_NAMESPACE),
        "Eval.Allocations": row(BY_NAMESPACE, evaluation),
        "Eval.GetEval": row(BY_NAMESPACE, evaluation),
        "Eval.List": row(LIST_BY_NAMESPACE),
        "Exec.Action": row(BY_NAMESPACE, {**alloc, **of_job, "Action": MARK}),
        "Exec.Attach": row(HIDDEN, {**session, "Mode": "watch"}),
        "Exec.Journal": row(
            REGISTERED, {"Session": {"ID": new_id(), "AllocID": world.played_alloc_id}},
            frames=(FIRST_ENTRY,)),
        "Exec.Start": row(BY_NAMESPACE, {**alloc, "Cmd": ["true"]}),
        **{f"Files.{name}": row(BY_NAMESPACE, {**alloc, "Path": "alloc"})
           for name in ("List", "Stat")},
        **{f"Files.{name}": row(
            BY_NAMESPACE, {**alloc, "Path": "alloc/logs/main.stdout.0", "Follow": False})
           for name in ("Read", "Stream")},
        "HostVolume.Create": row(DENIED, lambda: world.host_spec(PluginID="mkdir")),
        "HostVolume.Delete": row(BY_NAMESPACE, world.host_volume),
        "HostVolume.Get": row(BY_NAMESPACE, host_volume),
        "HostVolume.List": row(LIST_BY_NAMESPACE),
        "HostVolume.Register": row(DENIED, world.host_path_spec),
        "Job.Allocations": row(LIST_BY_NAMESPACE, of_job),
        "Job.Deployments": row(LIST_BY_NAMESPACE, of_job),
        "Job.Deregister": row(BY_NAMESPACE, world.unplaced_job),
        "Job.Evaluations": row(LIST_BY_NAMESPACE, of_job),
        "Job.GetActions": row(BY_NAMESPACE, of_job),
        "Job.GetJob": row(BY_NAMESPACE, of_job),
        "Job.GetJobVersions": row(BY_NAMESPACE, of_job),
        "Job.LatestDeployment": row(LIST_BY_NAMESPACE, of_job),
        "Job.List": row(LIST_BY_NAMESPACE),
        "Job.Plan": row(DENIED, unplaced),
        "Job.Register": row(DENIED, world.unplaced_job),
        "Job.Revert": row(BY_NAMESPACE, world.changed_job),
        "Job.Scale": row(BY_NAMESPACE, {**of_job, "Count": 1, "Target": {"Group": "group"}}),
        "Job.ScaleStatus": row(BY_NAMESPACE, of_job),
        "Job.Summary": row(BY_NAMESPACE, of_job),
        "Job.Validate": row(DENIED, unplaced),
        "Logs.Read": row(BY_NAMESPACE, {**alloc, "Task": "main", "LogType": "stdout"}),
        "Namespace.DeleteNamespace": row(DENIED, lambda: {"Name": cluster.namespace()}),
        "Namespace.GetNamespace": row(DENIED, {"Name": MARK}),
        "Namespace.ListNamespaces": row(FILTERED),
        "Namespace.UpsertNamespace": row(DENIED, {"Name": MARK, "Definition": {"Name": MARK}}),
        "Node.GetAllocs": row(BY_CLUSTER_READ, node),
        "Node.GetClientAllocs": row(REGISTERED),
        "Node.GetNode": row(BY_CLUSTER_READ, node, shows_mark=True),
        "Node.GetServers": row(REGISTERED),
        "Node.List": row(BY_CLUSTER_READ),
        "Node.PurgeUnknownAlloc": row(DENIED, world.unknown_alloc),
        "Node.Register": row(MAY_REGISTER, played_node),
        "Node.Update": row(REGISTERED, world.played),
        "Node.UpdateAlloc": row(
            REGISTERED, {"Alloc": [{"ID": world.played_alloc_id, "ClientStatus": "running"}]}),
        "Node.UpdateDrain": row(DENIED, node),
        "Node.UpdateEligibility": row(DENIED, {**node, "Eligibility": "eligible"}),
        "NodePool.DeleteNodePool": row(DENIED, world.pool),
        "NodePool.GetNodePool": row(DENIED, pool),
        "NodePool.List": row(FILTERED),
        "NodePool.ListNodes": row(DENIED, pool),
        "NodePool.UpsertNodePool": row(DENIED, pool),
        "Operator.GetSnapshot": row(DENIED),
        "Periodic.Force": row(BY_NAMESPACE, world.periodic_job()),
        "Region.List": row(OPEN),
        "Session.GetSession": row(HIDDEN, session),
        "Session.IsKept": row(OWN_SERVERS, session),
        "Session.Kill": row(HIDDEN, lambda: {"SessionID": world.new_session()}),
        "Session.List": row(FILTERED),  # Exec.Journal leaves one that no token owns
        "Session.ReadExcerpt": row(OWN_SERVERS, {"Recording": f"{world.session_id}.1"}),
        "Session.Recording": row(HIDDEN, session),
        "Session.Search": row(FILTERED, {"Text": "cat"}),
        "Session.SearchIndex": row(OWN_SERVERS, {"Text": "cat"}),
        "Session.Transcript": row(HIDDEN, session),
        "Status.HasNodeConn": row(OWN_SERVERS, node),
        "Status.Leader": row(OPEN),
        "Status.Members": row(BY_CLUSTER_READ),
        "Status.Peers": row(OPEN),
        "Status.Ping": row(OPEN),
        "System.GarbageCollect": row(DENIED),
    }


class Walk:
    """Gathers every answer that is not the expected one."""

    def __init__(self, world):
        self.world, self.faults = world, []
        self.table, self.expected = endpoint_table(), expectations(world)
        self.management = world.cluster.management_token

    def ending_with(self, method):
        return sorted(self.table, key=lambda row: row["method"] == method)

    def check(self, who, caller, row, way, token, status, **overrides):
        expected = self.expected[row["method"]]
        args = {**expected.arguments(), **overrides}
        answer = caller.ask(row, way, token, args, expected.frames)
        # An error may repeat the name that it was given.
        leaks = (answer[0] == 200 and MARK in answer[1] and token != self.management
                 and isinstance(expected.rule, tuple) and not expected.shows_mark)
        if answer[0] != status or leaks:
            self.faults.append(f"{way} by {who}: {answer[0]} for {status}: {answer[1][:300]}")

    def by_token(self, role, caller, columns=(1, 3)):
        for row in self.table:
            rule = self.expected[row["method"]].rule
            for way in caller.ways(row) if isinstance(rule, tuple) else ():
                for column in columns:
                    token, namespace = self.world.users[column - 1]
                    self.check(f"{role}, column {column}", caller, row, way, token,
                               rule[column - 1], Namespace=namespace)

    def by_grantee(self, grantees, callers, is_thorough):
        """In a row that grantees.py does not name, each gets what a twin without orch's own rights
        does. Any right shows its namespace, and "parse-job" does nothing else.
        """
        self.faults += grantees.walk(self.table, callers, is_thorough)
        twins = {}
        for who in grantees.all:
            if who.is_broad != is_thorough:
                right = "deny" if who.is_denied else "read-job" if who.reads_job else "parse-job"
                twins.setdefault(right, []).append(who)
        for right, chosen in twins.items():
            twin = self.world.cluster.token(right, namespace=MARK)
            for row, caller in itertools.product(self.table, callers):
                expected = self.expected[row["method"]]
                if row["method"] in grantees.methods or not isinstance(expected.rule, tuple):
                    continue
                for way in caller.ways(row):
                    status, text = caller.ask(row, way, twin, expected.arguments())
                    for who in chosen:
                        answer = caller.ask(row, way, who.token, expected.arguments())
                        if (answer[0], MARK in answer[1]) != (status, MARK in text):
                            self.faults.append(f"{way} by {who.name}: {answer} for {status}"[:400])

    def with_management(self, caller):
        """Shows that the arguments are good, and that no refused call has used its object up."""
        for row in self.ending_with("System.GarbageCollect"):  # it takes the objects of others
            expected = self.expected[row["method"]]
            for way in caller.ways(row) if isinstance(expected.rule, tuple) else ():
                status = 400 if expected.rule is SPENT else expected.to_management
                self.check("management", caller, row, way, self.management, status)
                expected.used()

    def by_certificate(self, links):
        for row in self.ending_with("Node.Register"):  # it makes a node of each link
            expected, method = self.expected[row["method"]], row["method"]
            if isinstance(expected.rule, tuple):
                continue
            assert not row["routes"], f"{method} has a route, but no role is known over HTTP"
            for role, link in links.items():
                if role not in expected.rule:
                    for token in "", self.world.users[2][0], self.management:
                        self.check(role, link, row, method, token, 403)
                    continue
                own = self.world.played if (method, role) == ("Node.Register", *REGISTERED) else {}
                self.check(role, link, row, method, "", expected.to_management, **own)
                expected.used()

    def gets_no_answer(self, kind, role):
        """The connection ends before any row is looked up, so one row stands for all."""
        row = next(row for row in self.table if row["method"] == "Status.Leader")
        with pytest.raises((ConnectionError, ssl.SSLError)):
            caller = self.world.dial(kind, role)
            caller.ask(row, caller.ways(row)[0], self.management, {"Namespace": MARK})


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster(tls=True, acl=True)
    (cluster.directory / "allowed").mkdir()
    return cluster.start(
        server_settings='server { authoritative_region = "global" }',
        node_settings=f'client {{ allowed_volume_paths = ["{cluster.directory}/allowed"] }}')


@pytest.mark.full
def test_each_of_orchs_rights_opens_only_its_own_rows(cluster):
    with contextlib.ExitStack() as stack:
        world = World(cluster, stack)
        walk = Walk(world)
        callers = world.dial(HttpCaller), world.dial(RpcCaller, "foreign server")
        walk.by_grantee(Grantees(cluster, world.alloc, stack), callers, is_thorough=True)
        assert not walk.faults, "\n".join(walk.faults)


def test_every_row_serves_only_those_whom_it_should(cluster):
    with contextlib.ExitStack() as stack:
        world = World(cluster, stack)
        walk = Walk(world)
        assert sorted(row["method"] for row in walk.table) == sorted(walk.expected)

        links = {role: world.dial(RpcCaller, role) for role in CERTIFICATES if role != "cli"}
        links["registered node"] = world.registered
        browser = world.dial(HttpCaller)
        walk.by_token("no certificate", browser, range(1, 6))
        for role, link in links.items():
            walk.by_token(role, link, range(1, 6) if role == "server" else (1, 3))
        for role in None, "cli":
            walk.gets_no_answer(RpcCaller, role)
        with contextlib.ExitStack() as briefly:
            walk.by_grantee(Grantees(cluster, world.alloc, briefly),
                            (browser, links["foreign server"]), is_thorough=False)
        walk.with_management(browser)
        walk.with_management(links["foreign server"])
        walk.by_certificate(links)
        for expected in walk.expected.values():
            if isinstance(expected.rule, tuple):
                expected.arguments()  # while the harness can still reach the server
        assert not walk.faults, "\n".join(walk.faults)

        # Only so does the HTTP port ask for a certificate.
        cluster.server.settings.append("tls { verify_https_client = true }\n")
        cluster.server.restart()
        callers = {role: world.dial(HttpCaller, role) for role in CERTIFICATES}
        stats = next(row for row in walk.table if row["method"] == "ClientStats.Stats")
        wait_until(lambda: callers["cli"].ask(stats, stats["routes"][0], walk.management,
                                              walk.expected[stats["method"]].arguments())[0] == 200)
        walk.gets_no_answer(HttpCaller, None)
        for role, caller in callers.items():
            walk.by_token(role, caller)
        assert not walk.faults, "\n".join(walk.faults)
