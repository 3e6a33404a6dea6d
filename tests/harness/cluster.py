"""Agents of one region in a private directory, and what an operator does with them."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from . import processes, sanitizers
from .agent import OrchAgent
from .certificates import Authority
from .cli import Cli
from .jobs import unique
from .programs import ORCH, find_nomad
from .wait import wait_until


def _remove(directory):
    # The cgroups of a supervisor that was killed wait for an agent that will not come.
    for container in [*directory.glob("*/data/client/**/runc/task"),
                      *directory.glob("*/data/alloc/.orch-*/runc/task")]:
        subprocess.run(["runc", "--root", container.parent, "delete", "-f", "task"], check=True)
    # Run as root, Nomad leaves a tmpfs on each task's secrets.
    for mount in reversed(psutil.disk_partitions(all=True)):
        if Path(mount.mountpoint).is_relative_to(directory):
            subprocess.run(["umount", "--lazy", mount.mountpoint], check=True)
    shutil.rmtree(directory)


def is_healthy(server):
    response = server.api.request("GET", "/v1/agent/health")
    return response.status == 200 and response.json()["server"]["message"] == "ok"


class Cluster:
    """A context manager that leaves no process or file behind.

    `tls` is True, or an Authority to share. `kind` is OrchAgent or NomadAgent. Settings are HCL
    text, merged over the harness's own.
    """

    def __init__(self, tls=False, acl=False, region="global", kind=OrchAgent):
        self.acl, self.region, self.kind = acl, region, kind
        self.agents, self.servers, self.nodes = [], [], []
        self.jobs = []  # those that submit() has sent and stop_job() has not stopped
        self.management_token = ""
        self.directory = Path(tempfile.mkdtemp(prefix="orch-")).resolve()
        self.directory.chmod(0o755)  # tasks may run as another user
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(sanitizers.check_reports)
        self._cleanup.callback(_remove, self.directory)
        self._cleanup.callback(processes.kill_all_in, self.directory)
        self.authority = Authority(self.directory / "tls", kind.program()) if tls is True else tls

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def start(self, nodes=1, server_settings="", node_settings=""):
        """The usual shape: one server and separate nodes."""
        self.add_server(server_settings)
        if self.acl:
            self.bootstrap()
        for _ in range(nodes):
            self.add_node(node_settings)
        return self

    def add_agent(self, name, *settings, role="server", **options):
        """An agent that is not started yet, and is neither server nor node unless `settings` say
        so. `role` picks its certificate; `options` are those of Agent.
        """
        ca_file = self.authority.ca_file if self.authority else None
        agent = self.kind(self.directory / name, ca_file, **options)
        agent.settings += [self._base_settings(agent, role), *filter(None, settings)]
        self.agents.append(agent)
        self._cleanup.callback(agent.close)
        return agent

    def add_server(self, settings="", name=None, start=True, **options):
        """With start=False its ports are known, and start_server() does the rest."""
        name = name or f"server{len(self.servers) + 1}"
        server = self.add_agent(name, "server { enabled = true }\n", settings, **options)
        self.servers.append(server)
        return self.start_server(server) if start else server

    def start_server(self, server):
        server.start()
        wait_until(lambda: server.api.request("GET", "/v1/status/leader").body.strip() != b'""'
                   and is_healthy(server), "a leader")
        if not issubclass(self.kind, OrchAgent):  # an earlier node is refused, and waits long
            wait_until(lambda: "initialized keyring" in server.log(), "Nomad's keyring")
        return server

    def add_node(self, settings="", name=None, wait=True, servers=None, **options):
        """`servers` are those that it is told of; by default, all."""
        name = name or f"node{len(self.nodes) + 1}"
        own = f"""
            client {{
              enabled = true
              servers = {json.dumps([server.rpc.address for server in servers or self.servers])}
            }}
            plugin "raw_exec" {{
              config {{ enabled = true }}
            }}
        """
        node = self.add_agent(name, own, settings, role="client", **options)
        self.nodes.append(node.start())
        if wait:
            self.wait_for_node(node)
        return node

    def _base_settings(self, agent, role):
        settings = f"""
            name      = "{agent.name}"
            region    = "{self.region}"
            data_dir  = "{agent.data_dir}"
            bind_addr = "127.0.0.1"
            ports {{
              http = {agent.http.number}
              rpc  = {agent.rpc.number}
            }}
            acl {{ enabled = {json.dumps(self.acl)} }}
        """
        if not self.authority:
            return settings
        certificate, key = self.authority.issue(role, self.region)
        return settings + f"""
            tls {{
              http = true
              rpc  = true
              verify_server_hostname = true
              ca_file   = "{self.authority.ca_file}"
              cert_file = "{certificate}"
              key_file  = "{key}"
            }}
        """

    def as_remote_region(self, servers=None, http=True):
        """The settings with which another region's server reaches these, or all, of this one.
        `http` may list addresses in place of Nomad's own. Stand-ins in `servers` have only RPC.
        """
        if http is True:
            http = [] if servers else [server.http.address for server in self.servers]
        # Never the default, which is a port that the tests do not own.
        http = ("" if self.kind is OrchAgent else
                f"http_servers = {json.dumps(http)}" if http else "http = false")
        return f"""
            remote_region "{self.region}" {{
              servers = {json.dumps([server.rpc.address for server in servers or self.servers])}
              {http}
              kind    = "{'orch' if self.kind is OrchAgent else 'nomad'}"
            }}
        """

    def holder(self, node):
        """The server that a node is connected to, once that is exactly one."""
        def find():
            links = psutil.Process(node.pid).connections()
            ports = {link.raddr.port for link in links if link.status == psutil.CONN_ESTABLISHED}
            found = [server for server in self.servers if server.rpc.number in ports]
            return found[0] if len(found) == 1 else None

        return wait_until(find, f"{node.name} to be linked to one server")

    @property
    def server(self):
        return self.servers[0]

    @property
    def node(self):
        return self.nodes[0]

    @property
    def api(self):
        """That of the first server that runs, with the management token."""
        return self.api_of(next((each for each in self.servers if each.process), self.server))

    @property
    def admin_api(self):
        """The one that takes changes to jobs, namespaces and ACLs."""
        return self.api

    def api_of(self, server):
        return server.api.with_token(self.management_token)

    def orch_at(self, server):
        return Cli(ORCH, self.api_of(server))

    @property
    def orch(self):
        return Cli(ORCH, self.api)

    @property
    def nomad(self):
        """Nomad's CLI. A test that uses it must ask for the `nomad` fixture."""
        return Cli(find_nomad(), self.api, "NOMAD")

    def bootstrap(self):
        self.management_token = self.api.put("/v1/acl/bootstrap")["SecretID"]

    def policy(self, rules):
        """Stores a policy and returns its name."""
        name = unique("policy")
        self.admin_api.put(f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
        return name

    def create_token(self, *policies, **fields):
        """Returns the whole record of a new client token."""
        token = {"Type": "client", "Policies": list(policies), **fields}
        return self.admin_api.put("/v1/acl/token", token)

    def token(self, *capabilities, namespace="default", rules=""):
        """The secret of a new token with these capabilities in one namespace, or these rules."""
        if capabilities:
            rules += f'\nnamespace "{namespace}" {{ capabilities = {json.dumps(capabilities)} }}\n'
        return self.create_token(self.policy(rules))["SecretID"]

    def namespace(self):
        """Creates a namespace and returns its name."""
        name = unique("namespace")
        self.admin_api.put(f"/v1/namespace/{name}", {"Name": name})
        return name

    def wait_for_node(self, node, status="ready"):
        """Returns the node's entry in the list, once it has that status."""
        def find():
            nodes = self.admin_api.get("/v1/nodes")
            return next((n for n in nodes if (n["Name"], n["Status"]) == (node.name, status)), None)

        return wait_until(find, f"{node.name} to be {status}")

    def submit(self, job):
        reply = self.admin_api.put("/v1/jobs", {"Job": job}, namespace=job["Namespace"])
        if job not in self.jobs:
            self.jobs.append(job)
        return reply

    def allocs(self, job):
        path = f"/v1/job/{job['ID']}/allocations"
        return self.admin_api.get(path, namespace=job["Namespace"])

    def wait_for_allocs(self, job, count=1, status="running"):
        """Returns the job's allocations in that status, once there are so many. "running" means
        that all of an allocation's tasks are.
        """
        def has_status(alloc):
            tasks = (alloc.get("TaskStates") or {}).values()
            starting = status == "running" and any(task["State"] == "pending" for task in tasks)
            return alloc["ClientStatus"] == status and not starting

        def find():
            found = list(filter(has_status, self.allocs(job)))
            return found if len(found) == count else None

        return wait_until(find, f"{count} {status} allocations of {job['ID']}")

    def run_job(self, job):
        """Submits a job of one allocation, and returns that once it runs."""
        self.submit(job)
        return self.wait_for_allocs(job)[0]

    def stop_job(self, job):
        """Does not wait for its tasks to end."""
        self.jobs = [other for other in self.jobs if other is not job]
        return self.admin_api.request("DELETE", f"/v1/job/{job['ID']}", namespace=job["Namespace"])
