"""A server with one real node, and the simulated nodes and callers around it."""

import asyncio
import contextlib
import itertools
import ssl
import tempfile
import time
from pathlib import Path

import psutil

from harness import Cluster, group, job, unique

from .caller import Caller
from .keys import authority_with
from .node import DATACENTER, PROMPT, Node

CONNECTING_CALLERS = 64  # more would keep this process from answering its nodes' pings
TIMEOUT = 300
TOKENS = 50  # one alone gets only its share of the descriptors
NO_SESSION_LIMITS = "sessions { max_per_token = 0, max_per_node = 0 }"


class Fleet:
    """`alloc` runs on the real node."""

    def __init__(self, cluster, curve):
        self.cluster, self._curve = cluster, curve
        self.alloc = cluster.run_job(job())
        self._tokens = itertools.cycle(
            [cluster.token("read-job", "alloc-exec", "alloc-node-exec") for _ in range(TOKENS)])
        self.nodes, self.callers = [], []
        self._tasks, self._failures = [], []
        self._turns = asyncio.Semaphore(CONNECTING_CALLERS)
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: self._failures.append(
                context.get("exception") or RuntimeError(context["message"])))

    @property
    def api(self):
        """With the next of the tokens that may exec and no more."""
        return self.cluster.api.with_token(next(self._tokens))

    def _start(self, actors):
        def note_failure(task):
            if not task.cancelled():
                self._failures.append(task.exception())

        for actor in actors:
            self._tasks.append(asyncio.create_task(actor.run()))
            self._tasks[-1].add_done_callback(note_failure)

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def until(self, condition, what):
        deadline = time.monotonic() + TIMEOUT
        while not self._failures and not condition():
            self.cluster.server.check()
            assert time.monotonic() < deadline, f"timed out waiting for {what}"
            await asyncio.sleep(0.05)
        if self._failures:
            raise self._failures[0]

    async def until_settled(self):
        await self.until(lambda: all(node.is_settled for node in self.nodes), "the nodes to link")

    def _tls(self):
        """Checking the server would slow this process alone. And given a CA, Python would send it
        along with a node's certificate, which no node does.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_ecdh_curve(self._curve)
        return context

    async def add_nodes(self, count):
        cluster, context = self.cluster, self._tls()
        context.load_cert_chain(*cluster.authority.issue("client", cluster.region))
        real = cluster.api.get(f"/v1/node/{self.alloc['NodeID']}")
        self.nodes = [Node(f"simulated{number}", real, cluster.server.rpc.number, context)
                      for number in range(count)]
        self._start(self.nodes)
        await self.until_settled()

    def alloc_count(self):
        return sum(len(node.allocs) for node in self.nodes)

    async def grow_to(self, total):
        """Gives each node its share in one job, which is far quicker than many spread over all."""
        for number, node in enumerate(self.nodes):
            if count := len(range(number, total, len(self.nodes))) - len(node.allocs):
                here = {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node.name}
                await asyncio.to_thread(self.cluster.submit, job(
                    Datacenters=[DATACENTER], Constraints=[here], TaskGroups=[group(Count=count)]))
        await self.until(lambda: self.alloc_count() == total, f"{total} allocations")
        await self.until_settled()

    async def open_sessions(self, count):
        context = self._tls()
        layers = itertools.zip_longest(*(node.allocs for node in self.nodes))
        allocs = itertools.cycle(filter(None, itertools.chain.from_iterable(layers)))
        self.callers = [Caller(self.api, context, self._turns, next(allocs)) for _ in range(count)]
        self._start(self.callers)
        await self.until(lambda: all(each.output == PROMPT for each in self.callers), "the prompts")

    def let_all_callers_connect_at_once(self):
        for _ in self.callers:
            self._turns.release()

    async def type_everywhere(self, key):
        for caller in self.callers:
            caller.type(key)
        await self.until(lambda: all(each.output.endswith(key) for each in self.callers), "echoes")

    @property
    def _server(self):
        return psutil.Process(self.cluster.server.pid)

    def memory_kib(self):
        return self._server.memory_info().rss / 1024

    def cpu_seconds(self):
        return sum(self._server.cpu_times()[:2])

    async def revision(self):
        """Takes a write of its own."""
        name = unique("namespace")
        reply = await asyncio.to_thread(
            self.cluster.api.request, "PUT", f"/v1/namespace/{name}", {"Name": name})
        return reply.index


@contextlib.asynccontextmanager
async def start_fleet(curve, key):
    with tempfile.TemporaryDirectory() as folder, \
            Cluster(tls=authority_with(key, Path(folder)), acl=True) as cluster:
        fleet = Fleet(cluster.start(server_settings=NO_SESSION_LIMITS), curve)
        try:
            yield fleet
        finally:
            await fleet.stop()
