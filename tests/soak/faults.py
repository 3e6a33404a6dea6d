"""The faults that a seed draws, and the record of when each could do harm."""

import contextlib
import dataclasses
import functools
import itertools
import math
import time
import typing

# Seconds that a fault lasts. The longer ones pass the limits on silence and on etcd's leases.
HOLDS = 0, 0, 0.3, 1, 3, 6, 12
# A timer that a fault set off may still fire after everything has answered again.
AFTERMATH_SECONDS = 2


@dataclasses.dataclass
class Fault:
    kind: str
    victim: str
    regions: set  # the Clusters that it can harm
    hold: typing.Callable  # makes a context manager, within which the fault lasts


@contextlib.contextmanager
def _between(begin, end):
    begin()
    try:
        yield
    finally:
        end()


def _kill(agent):
    agent.check()  # or the kill would hide a crash
    agent.kill()


def _all_faults(world):
    def between(begin, end):
        return functools.partial(_between, begin, end)

    # These run from start to end, so that whatever they leak adds up.
    spared = world.east.server, world.east.node, world.north and world.north.server
    for region in world.clusters:
        for agent in region.agents:
            role = ("node" if agent in region.nodes else
                    "gateway" if region is world.north else "server")
            yield Fault(f"freeze {role}", agent.name, {region}, agent.frozen)
            if agent not in spared:
                for verb, end in ("kill", functools.partial(_kill, agent)), ("restart", agent.stop):
                    yield Fault(f"{verb} {role}", agent.name, {region}, between(end, agent.start))
    on_etcd = {world.east, world.north}
    for member in world.etcd.members:
        yield Fault("kill etcd", member.name, on_etcd, between(member.kill, member.start))
        yield Fault("freeze etcd", member.name, on_etcd, between(member.freeze, member.thaw))
    for name, relay in world.relays.items():
        regions = {each for each in world.clusters if name.startswith(each.region)} or on_etcd
        yield Fault("cut links", name, regions, relay.down)
        yield Fault("freeze links", name, regions, relay.frozen)


def _draw(world, rng):
    """Lists of one or two faults, without end. Every kind has its turn before any has another."""
    faults = list(_all_faults(world))
    kinds = sorted({fault.kind for fault in faults}) + ["cut links", "freeze links"] * 2
    while True:
        for kind in rng.sample(kinds, len(kinds)):
            first = rng.choice([fault for fault in faults if fault.kind == kind])
            second = rng.choice([fault for fault in faults if fault.victim != first.victim])
            yield [first, second] if rng.random() < 0.3 else [first]


@dataclasses.dataclass
class _Episode:
    faults: list
    start: float
    end: float = math.inf


class History:
    def __init__(self):
        self._episodes = []

    @contextlib.contextmanager
    def record(self, faults):
        episode = _Episode(faults, time.monotonic())
        self._episodes.append(episode)
        yield
        episode.end = time.monotonic() + AFTERMATH_SECONDS

    def since(self, start, regions):
        """The faults in these regions that could have done harm between then and now."""
        recent = itertools.takewhile(lambda each: each.end >= start, self._episodes[::-1])
        return [fault for each in recent for fault in each.faults if fault.regions & regions]


def inflict(world, history, report, rng, seconds):
    """Only on the main thread: a member of etcd dies with the thread that started it."""
    deadline = time.monotonic() + seconds
    pace = min(1, seconds / 120)  # a short run would otherwise hold a single fault
    for faults in _draw(world, rng):
        calm, hold = rng.uniform(1, 9) * pace, rng.choice(HOLDS) * pace
        time.sleep(calm)
        names = " and ".join(f"{fault.kind}: {fault.victim}" for fault in faults)
        report.note(f"{names}, for {hold:.1f} s")
        with history.record(faults):
            with contextlib.ExitStack() as held:
                for fault in faults:
                    held.enter_context(fault.hold())
                    report.faults[fault.kind] += 1
                time.sleep(hold)
            for agent in world.agents:
                agent.check()
            world.wait_until_well()
        if time.monotonic() > deadline:
            return
