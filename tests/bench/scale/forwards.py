"""Real `orch alloc port-forward` processes, and connections through them to an echo server."""

import asyncio
import contextlib
import itertools
import re
import sys

from harness import group, job, task

ECHO_SERVER = """
import asyncio, os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.data_received = transport.write
loop = asyncio.new_event_loop()
port = int(os.environ["NOMAD_PORT_echo"])
loop.run_until_complete(loop.create_server(Echo, "127.0.0.1", port, backlog=4096))
print("listening", flush=True)
loop.run_forever()
"""
OPENING_AT_ONCE = 50


async def echoes(connection):
    """Waits until a byte has gone there and back. False if the connection has ended."""
    reader, writer = connection
    writer.write(b"x")
    with contextlib.suppress(ConnectionError):
        return await reader.read(1) == b"x"
    return False


@contextlib.asynccontextmanager
async def forwarded_connections(fleet, processes, count):
    """Yields that many pairs of reader and writer, spread over the processes."""
    cluster, opening = fleet.cluster, asyncio.Semaphore(OPENING_AT_ONCE)
    alloc = await asyncio.to_thread(cluster.run_job, job(Datacenters=["dc1"], TaskGroups=[group(
        task(command=(sys.executable, "-c", ECHO_SERVER)),
        Networks=[{"DynamicPorts": [{"Label": "echo"}]}])]))
    await fleet.until(lambda: cluster.orch.output("alloc", "logs", alloc["ID"]), "the echo server")
    token = cluster.token("read-job", "alloc-port-forward", "alloc-node-exec")

    def start_forward():
        process = stack.enter_context(cluster.orch.spawn(
            "alloc", "port-forward", alloc["ID"], "echo", token=token, stderr=None))
        return int(re.search(rb"127.0.0.1:(\d+)", process.stdout.readline())[1])

    async def connect(port):
        async with opening:
            connection = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(connection[1].close)
            assert await echoes(connection), "a connection was not forwarded"
            return connection

    with contextlib.ExitStack() as stack:
        ports = [await asyncio.to_thread(start_forward) for _ in range(processes)]
        yield await asyncio.gather(*map(connect, itertools.islice(itertools.cycle(ports), count)))
