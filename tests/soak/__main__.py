"""Runs the load and the faults, then the checks, and prints a summary."""

import argparse
import contextlib
import random
import signal
import sys
import tempfile
from pathlib import Path

from . import faults
from .leftovers import Leftovers
from .load import Load
from .report import Report
from .world import World


def parse_options():
    parser = argparse.ArgumentParser(
        prog="./dev soak",
        description="Runs a mixed load on two regions of orch and one of Nomad, while it kills "
        "servers, gateways, nodes and members of etcd and cuts and freezes links. Checks every "
        "result, and that nothing is left over.")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), metavar="N",
                        help="decides the faults and the work, but not their timing (random)")
    parser.add_argument("--seconds", type=int, default=1200, metavar="N",
                        help="how long the faults go on (1200)")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    return options


def soak(world, report, options):
    world.start()
    if not world.north:
        report.findings.append("Nomad's region was left out: it needs root, Docker and Nomad")
    history = faults.History()
    load = Load(world, history, report, options.seed)
    load.warm_up()
    leftovers = Leftovers(world, report)
    report.note("the load begins")
    with load.running():
        faults.inflict(world, history, report, random.Random(options.seed), options.seconds)
    report.note("the load has ended")
    checks = {
        "too little work": lambda: report.check_enough(load.kinds, options.seconds),
        "writes": load.check_writes,
        "commands": load.check_commands,
        "sessions": leftovers.check_sessions,
        "processes": leftovers.check_processes,
        "processes in Docker": leftovers.check_containers,
        "descriptors": leftovers.check_descriptors,
        "memory": leftovers.check_memory,
        "after the last task": leftovers.check_after_last_task,
    }
    for name, check in checks.items():
        with report.checking(name):
            check()


def keep_logs(world, report):
    folder = Path(tempfile.mkdtemp(prefix="orch-soak-logs-"))
    for agent in world.agents:
        (folder / f"{agent.name}.log").write_text(agent.log())
    report.findings.append(f"the agents' logs are in {folder}")


def main():
    options, report = parse_options(), Report()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    print(f"soak: seed {options.seed}, {options.seconds} s", flush=True)
    # Leaving a cluster stops its agents, and fails on any sanitizer's report.
    with report.checking("stopping"), contextlib.ExitStack() as stack:
        world = World(stack)
        with report.checking("the run broke off"):
            soak(world, report, options)
        if report.problems:
            keep_logs(world, report)
    print(report.summary())
    return bool(report.problems)


if __name__ == "__main__":
    sys.exit(main())
