"""Runs each measure on each system in turn, and prints Markdown tables."""

import argparse
import collections
import contextlib
import os
import re
import statistics
import sys

from harness import find_nomad
from harness.drivers import DOCKER, EXEC, RAW_EXEC
from harness.programs import NOMAD_VERSION

from .measures import FRONT_MEASURES, MEASURES
from .systems import BASELINE, SYSTEMS, in_front_of_nomad

DRIVERS = {driver.name: driver for driver in (RAW_EXEC, EXEC, DOCKER)}
SIZES = [
    ("rounds", 5, "turns that each system gets"),
    ("execs", 20, "runs of `true` in a round"),
    ("keys", 1000, "keystrokes, or API reads, in a round"),
    ("mib", 128, "MiB sent each way in a round"),
    ("terminals", 100, "terminals open at once"),
]


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures each system through its own CLI, TLS, a server with ACLs, mutual TLS "
        "and a separate node. `./dev bench scale` loads one server instead.")
    for name, default, meaning in SIZES:
        parser.add_argument(
            f"--{name}", type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    parser.add_argument(
        "table", nargs="?", choices=("alone", "nomad"),
        help="measure just orch on its own nodes, or just orch in front of Nomad")
    parser.add_argument("--only", choices=SYSTEMS, action="append",
                        help="measure just this system, for the first table")
    parser.add_argument("--driver", choices=DRIVERS, default=RAW_EXEC.name,
                        help="that of the task in front of Nomad (%(default)s)")
    parser.add_argument(
        "--rows", default="", metavar="REGEX", help="measure just the rows whose label matches")
    parser.add_argument("--chart", metavar="FILE.svg", help="also draw the main rows")
    options = parser.parse_args()

    def chosen(measures):
        return [measure for measure in measures
                if any(re.search(options.rows, row.label) for row in measure.rows)]

    options.measures = chosen(MEASURES) if options.table != "nomad" else []
    options.front_measures = (
        chosen(FRONT_MEASURES) if options.table != "alone" and not options.only else [])
    if not options.measures and not options.front_measures:
        parser.error(f"no row has a label that matches {options.rows!r}")
    return options


def collect(systems, measures, options):
    """Samples by measure and system. Taking turns spreads the machine's noise over all of them."""
    samples = collections.defaultdict(list)
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for measure in measures:
            if measure.repeats or number == 0:
                for name, system in systems.items():
                    if name in (measure.systems or systems):
                        samples[measure, name] += measure.sample(system, options)
    return samples


def summarise(names, measures, samples):
    """The figures by row and system."""
    return {row: {name: row.summarise(taken) for name in names if (taken := samples[measure, name])}
            for measure in measures for row in measure.rows}


def advantage(row, own, other):
    """How many times better orch is; under 1 is worse."""
    if None in (own, other) or min(own, other) <= 0:
        return ""
    return f" ({own / other if row.more_is_better else other / own:.2f}x)"


def tabulate(title, names, figures):
    yield [title, *names]
    for row, by_system in figures.items():
        def cell(name):
            ratio = advantage(row, by_system.get("orch"), by_system[name]) * (name != "orch")
            return f"{by_system[name]:.1f}{ratio}"

        yield [f"{row.label} ({row.unit})",
               *(cell(name) if name in by_system else "" for name in names)]


def print_table(lines):
    first, *others = [max(map(len, column)) for column in zip(*lines)]
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    for label, *cells in [lines[0], rule, *lines[1:]]:
        print("|", " | ".join([label.ljust(first), *map(str.rjust, cells, others)]), "|")


def compare(title, systems, measures, options):
    """Prints a table, and returns its figures."""
    figures = summarise(systems, measures, collect(systems, measures, options))
    print_table(list(tabulate(title, systems, figures)))
    print()
    return figures


def compare_alone(names, options):
    with contextlib.ExitStack() as stack:
        systems = {name: stack.enter_context(SYSTEMS[name]()) for name in names}
        figures = compare("", systems, options.measures, options)
    if options.chart:
        from . import chart  # matplotlib is slow to load, and only this needs it
        chart.draw({row: each for row, each in figures.items()
                    if len(each) == len(names) and row.summarise is statistics.median},
                   options.chart)


def main():
    options = parse_options()
    names = [name for name in SYSTEMS if name in (options.only or SYSTEMS)]
    if BASELINE in names and not find_nomad():
        sys.exit(f"Nomad {NOMAD_VERSION} is not on PATH or in NOMAD_BINARY; try --only orch")
    if options.measures:
        compare_alone(names, options)
    if options.front_measures:
        with in_front_of_nomad(DRIVERS[options.driver]) as systems:
            compare(f"in front of Nomad, {options.driver}", systems, options.front_measures,
                    options)
    print(f"On {len(os.sched_getaffinity(0))} cores, over loopback; Nomad is {NOMAD_VERSION}.",
          "In brackets is how many times better orch does.")


if __name__ == "__main__":
    main()
