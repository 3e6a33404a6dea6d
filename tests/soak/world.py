"""Two regions, with a relay on every link. East has three servers on etcd, west one on SQLite."""

import concurrent.futures
import dataclasses
import http.client
import os
import random
import time
import types

from harness import ORCH, Agent, ApiError, Cli, Cluster, Etcd, sanitizers, wait_until
from harness.drivers import DRIVERS, Driver
from harness.execs import MIB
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
        self.regions = [self.east, self.west]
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

    @property
    def agents(self):
        return [agent for region in self.regions for agent in region.agents]

    def routes(self, region):
        return [Route(entry, self.relays[f"{server.name} http"], region)
                for entry in self.regions for server in entry.servers]

    def orch(self, route):
        """With a token that may only exec, and the option that it needs to find its region."""
        cli = Cli(ORCH, route.api(self._exec_tokens[route.region]))
        return cli, {"env": {"ORCH_REGION": route.region.region}}

    def wait_until_well(self):
        """Until every server takes a write for both regions, and reaches every node."""
        def wait_for(route, *call):
            persist(lambda: route.call(*call), f"{call[1]} through port {route.relay.port}")

        calls = [(route, "put", "/v1/namespace/probe", {"Name": "probe"})
                 for region in self.regions for route in self.routes(region)]
        calls += [(route, "get", f"/v1/client/allocation/{task.alloc['ID']}/stats")
                  for task in {task.node: task for task in self.tasks}.values()
                  for route in self.routes(task.region)]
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
