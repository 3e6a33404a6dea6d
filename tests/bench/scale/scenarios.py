"""What is measured. Each scenario gets a new fleet, and yields pairs of label and figure."""

import asyncio
import statistics
import time

from . import witness
from .forwards import echoes, forwarded_connections
from .search import search

STORM_TIMEOUT = 150


async def _at_rest(fleet, options, state):
    revision, began, cpu = await fleet.revision(), time.monotonic(), fleet.cpu_seconds()
    await asyncio.sleep(options.rest)
    cpu, seconds = fleet.cpu_seconds() - cpu, time.monotonic() - began
    writes = await fleet.revision() - revision - 1
    return [(f"{state}: idle CPU (% of a core)", 100 * cpu / seconds),
            (f"{state}: store writes at rest (1/s)", writes / seconds),
            (f"{state}: memory (MiB)", fleet.memory_kib() / 1024)]


async def _until_resumed(fleet, starts):
    await fleet.until(
        lambda: all(caller.starts > before for caller, before in zip(fleet.callers, starts)),
        "the sessions to resume")


async def _reconnect(fleet):
    label = f"{len(fleet.nodes):,} links cut at once"
    starts = [caller.starts for caller in fleet.callers]
    async with witness.typing(fleet) as delays:
        began, cpu = time.monotonic(), fleet.cpu_seconds()
        for node in fleet.nodes:
            node.drop_link()
        await fleet.until_settled()
        yield f"{label}: all nodes back (s)", time.monotonic() - began
        await _until_resumed(fleet, starts)
        yield f"{label}: all their sessions resumed (s)", time.monotonic() - began
        yield f"{label}: server CPU for both (s)", fleet.cpu_seconds() - cpu
    yield f"{label}: keystroke on another node, median (ms)", 1000 * statistics.median(delays)
    yield f"{label}: keystroke on another node, worst (ms)", 1000 * max(delays)
    await fleet.type_everywhere(b"b")


async def sessions(fleet, options):
    memory = fleet.memory_kib()
    await fleet.add_nodes(options.nodes)
    yield "memory for each linked node (KiB)", (fleet.memory_kib() - memory) / options.nodes
    for row in await _at_rest(fleet, options, f"{options.nodes:,} nodes"):
        yield row
    await fleet.grow_to(options.allocs[0])
    memory = fleet.memory_kib()
    await fleet.open_sessions(options.sessions)
    yield "memory for each open terminal (KiB)", (fleet.memory_kib() - memory) / options.sessions
    await asyncio.sleep(3 * options.rest)  # each reports its byte counts a minute after its prompt
    state = f"{options.nodes:,} nodes, {options.sessions:,} terminals"
    for row in await _at_rest(fleet, options, state):
        yield row
    assert all(caller.starts == 1 for caller in fleet.callers), "a session was cut at rest"
    async for row in _reconnect(fleet):
        yield row


async def _restart(fleet):
    """The seconds until the server is ready, and until all nodes are back."""
    server = fleet.cluster.server
    await asyncio.to_thread(server.stop)
    await fleet.until(lambda: not any(node.is_settled for node in fleet.nodes), "the links to end")
    began = time.monotonic()
    await asyncio.to_thread(fleet.cluster.start_server, server)
    ready = time.monotonic() - began
    await fleet.until_settled()
    back = time.monotonic() - began
    await asyncio.to_thread(fleet.cluster.holder, fleet.cluster.node)
    return ready, back


async def allocations(fleet, options):
    await fleet.add_nodes(options.nodes)
    memory = {}
    for count in options.allocs:
        label = f"{count:,} allocations"
        await fleet.grow_to(count)
        delays = await witness.exec_seconds(fleet, options.execs)
        yield f"{label}: run `true`, median (ms)", 1000 * statistics.median(delays)
        ready, back = await _restart(fleet)
        yield f"{label}: server start-up (s)", ready
        yield f"{label}: start-up until all nodes are back (s)", back
        memory[count] = fleet.memory_kib()
        yield f"{label}: memory after that (MiB)", memory[count] / 1024
    if (fewest := min(memory)) < (most := max(memory)):
        yield "memory for each allocation (KiB)", (memory[most] - memory[fewest]) / (most - fewest)
    wakes = [node.wakes for node in fleet.nodes]
    await fleet.grow_to(fleet.alloc_count() + 1)
    yield "nodes woken by one more allocation", sum(
        node.wakes > before for node, before in zip(fleet.nodes, wakes))


async def storm(fleet, options):
    """Nodes, terminals and forwarded connections all come back at once, with nothing to pace them
    but their own pauses.
    """
    async def seconds_until(awaitable):
        await awaitable
        return time.monotonic() - began

    async def all_forwarded():
        answers = await asyncio.wait_for(asyncio.gather(*map(echoes, connections)), STORM_TIMEOUT)
        assert all(answers), f"{answers.count(False)} forwarded connections were lost"

    server = fleet.cluster.server
    await fleet.add_nodes(options.nodes)
    await fleet.grow_to(options.nodes)
    await fleet.open_sessions(options.storm)
    fleet.let_all_callers_connect_at_once()
    async with forwarded_connections(fleet, options.forwards, options.storm) as connections:
        starts = [caller.starts for caller in fleet.callers]
        await asyncio.to_thread(server.stop)
        await fleet.until(lambda: not any(node.is_settled for node in fleet.nodes), "no links")
        began = time.monotonic()
        await asyncio.to_thread(server.start)
        nodes, terminals, forwarded = await asyncio.gather(*map(seconds_until, [
            fleet.until_settled(), _until_resumed(fleet, starts), all_forwarded()]))
        cpu = fleet.cpu_seconds()
    await fleet.type_everywhere(b"b")
    yield f"restart: {options.nodes:,} nodes back (s)", nodes
    yield f"restart: {options.storm:,} terminals back (s)", terminals
    yield f"restart: {options.storm:,} forwarded connections back (s)", forwarded
    yield "restart: server CPU for all (s)", cpu


SCENARIOS = {"sessions": sessions, "allocations": allocations, "storm": storm, "search": search}
