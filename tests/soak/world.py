"""Three regions, with a relay on every link of orch's. East has three servers on etcd, and west one
on SQLite. North is Nomad with Docker, behind two gateways on the same etcd."""

import concurrent.futures
import dataclasses
import http.client
import os
import random
import time
import types

from harness import ORCH, Agent, ApiError, Cli, Cluster, Etcd, docker, sanitizers, wait_until
from harness.drivers import DOCKER, DRIVERS, Driver
from harness.execs import MIB
from harness.nomad import NomadCluster
from harness.programs import NOMAD_VERSIONS, find_nomad
from harness.relay import Relay
from harness.sessions import EXEC

PATIENCE = 120  # seconds for anything to finish, through several faults on a busy machine
CALL_ERRORS = ApiError, OSError, http.client.HTTPException

# No node counts as down, since its tasks would move from under the load. Finished work is soon
# forgotten, so that memory has no reason to grow.
SERVER_SETTINGS = """
    server {
      heartbeat_grace  = "10m"
      job_gc_threshold = "2m"
    }
    sessions { history_count = 200 }
"""


@dataclasses.dataclass
class Task:
    """One that runs throughout. Its file local/noise holds World.noise."""

    region: Cluster
    node: Agent
    driver: Driver
    alloc: dict

    @property
    def local(self):
        return self.node.data_dir / "alloc" / self.alloc["ID"] / "main/local"


@dataclasses.dataclass
class Route:
    """A way into a region, through a server of that or of the other one."""

    entry: Cluster
    relay: Relay
    region: Cluster

    def api(self, token=None):
        return dataclasses.replace(
            self.region.api, port=self.relay.port, token=token or self.region.management_token)

    def call(self, method, path, body=None):
        return getattr(self.api(), method)(path, *filter(None, [body]), region=self.region.region)


class World:
    def __init__(self, stack):
        """`stack` is the ExitStack that takes it all down again."""
        self._stack = stack
        self.drivers = [each for each in DRIVERS if os.geteuid() == 0 or not each.needs_root]
        self.noise = random.Random(0).randbytes(8 * MIB)
        self.etcd = stack.enter_context(Etcd(members=3))
        self.relays = {}  # by what they lead to, such as "east-server1 rpc"
        self.east = stack.enter_context(Cluster(tls=True, acl=True, region="east"))
        self.west = stack.enter_context(Cluster(tls=self.east.authority, acl=True, region="west"))
        self.regions = [self.east, self.west]  # those that orch runs
        self.nomad = self.north = None  # Nomad's agents, and the gateways
        if docker.is_available() and find_nomad(NOMAD_VERSIONS[-1]):
            self.nomad = stack.enter_context(
                NomadCluster(NOMAD_VERSIONS[-1], [DOCKER], tls=True, acl=True, region="north"))
            self.north = stack.enter_context(Cluster(tls=True, region="north"))
        self.clusters = list(filter(None, [*self.regions, self.north]))  # of orch's agents
        self.tasks, self._exec_tokens = [], {}

    def start(self):
        endpoints = [f"http://{self._relay(f'etcd {member.name}', member.ports[0]).address}"
                     for member in self.etcd.members]
        for _ in range(3):
            self._add_server(self.east, self.etcd.settings(endpoints=endpoints))
        self._add_server(self.west, "")
        self._start_region(self.east, self.west, nodes=2)
        self._start_region(self.west, self.east, nodes=1)
        for region in self.regions:
            self._start_tasks(region)
        if self.north:
            self._start_north(self.etcd.settings("north/", endpoints))
        self.wait_until_well()

    def _relay(self, name, port):
        self.relays[name] = self._stack.enter_context(Relay(port.number))
        return self.relays[name]

    @staticmethod
    def _environment():
        # ASan holds 256 MiB of freed memory by default, which would hide as much growth.
        return {"ASAN_OPTIONS": sanitizers.environment()["ASAN_OPTIONS"] + ":quarantine_size_mb=8"}

    def _add_server(self, region, store):
        name = f"{region.region}-server{len(region.servers) + 1}"
        server = region.add_server(
            SERVER_SETTINGS + store, name, start=False, env=self._environment())
        http, rpc = self._relay(f"{name} http", server.http), self._relay(f"{name} rpc", server.rpc)
        server.settings.append(
            f'advertise {{\n http = "{http.address}"\n rpc = "{rpc.address}"\n}}\n')

    def _behind_relays(self, region):
        return [types.SimpleNamespace(rpc=self.relays[f"{each.name} rpc"])
                for each in region.servers]

    def _start_region(self, region, other, nodes):
        for server in region.servers:
            server.settings.append(other.as_remote_region(self._behind_relays(other)))
            region.start_server(server)
        region.bootstrap()
        self._exec_tokens[region] = region.token(*EXEC)
        for number in range(nodes):
            region.add_node(name=f"{region.region}-node{number + 1}", env=self._environment(),
                            servers=self._behind_relays(region))

    def _start_tasks(self, region):
        jobs = [{**driver.job(command=("sleep", "infinity")), "Type": "system"}
                for driver in self.drivers]
        for job in jobs:
            region.submit(job)
        nodes = {node.name: node for node in region.nodes}
        for driver, job in zip(self.drivers, jobs):
            for alloc in region.wait_for_allocs(job, len(nodes)):
                task = Task(region, nodes[alloc["NodeName"]], driver, alloc)
                (task.local / "noise").write_bytes(self.noise)
                self.tasks.append(task)
        self.tasks.sort(key=lambda task: task.node.name)

    def _start_north(self, store):
        nomad, north = self.nomad.start(), self.north
        north.management_token = nomad.management_token
        self._exec_tokens[north] = nomad.token("read-job", "alloc-exec")
        token_file = north.directory / "token"
        token_file.write_text(nomad.token("read-job", "alloc-exec"))
        certificate, key = nomad.authority.issue("client", "north")
        relay = self._relay("north-nomad rpc", nomad.server.rpc)
        # Only one has a token of its own, so that sessions are taken over in both ways.
        for own_token in "", token_file:
            self._add_server(north, store + nomad.as_remote_region(
                [types.SimpleNamespace(rpc=relay)]) + f"""
                remote_region "north" {{
                  ca_file    = "{nomad.authority.ca_file}"
                  cert_file  = "{certificate}"
                  key_file   = "{key}"
                  token_file = "{own_token}"
                  shim       = "required"
                }}
            """)
            north.start_server(north.servers[-1])
        for _ in range(2):
            alloc = nomad.run_job(DOCKER.job(command=("sleep", "infinity")))
            self.tasks.append(Task(north, nomad.node, DOCKER, alloc))
            (self.tasks[-1].local / "noise").write_bytes(self.noise)

    @property
    def agents(self):
        """Only orch's."""
        return [agent for cluster in self.clusters for agent in cluster.agents]

    def routes(self, region):
        return [Route(entry, self.relays[f"{server.name} http"], region)
                for entry in (self.regions if region in self.regions else [region])
                for server in entry.servers]

    def orch(self, route):
        """With a token that may only exec, and the option that it needs to find its region."""
        cli = Cli(ORCH, route.api(self._exec_tokens[route.region]))
        return cli, {"env": {"ORCH_REGION": route.region.region}}

    def wait_until_well(self):
        """Until every server takes a write for each of orch's regions, and reaches every node."""
        def wait_for(route, *call):
            persist(lambda: route.call(*call), f"{call[1]} through port {route.relay.port}")

        calls = [(route, "put", "/v1/namespace/probe", {"Name": "probe"})
                 for region in self.regions for route in self.routes(region)]
        calls += [(route, "get", f"/v1/client/allocation/{task.alloc['ID']}/stats")
                  for task in {task.node: task for task in self.tasks}.values()
                  for route in self.routes(task.region)]
        if self.north:  # its health shows that a gateway reaches etcd
            calls += [(route, "get", "/v1/agent/health") for route in self.routes(self.north)]
        with concurrent.futures.ThreadPoolExecutor(len(calls)) as pool:
            for waiting in [pool.submit(wait_for, *call) for call in calls]:
                waiting.result()


def persist(call, what, accept=lambda reply: True):
    """Repeats an API call until it succeeds with an acceptable reply, and returns that."""
    def attempt():
        nonlocal last
        try:
            last = call()
        except CALL_ERRORS as error:
            last = error
        else:
            if accept(last):
                return True
        time.sleep(0.3)

    last = None
    try:
        wait_until(attempt, what, PATIENCE)
    except TimeoutError as error:
        raise AssertionError(f"{error}; the last answer: {str(last)[:2000]}") from None
    return last
