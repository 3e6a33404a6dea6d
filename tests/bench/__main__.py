"""Runs each measure on each system in turn, and prints a Markdown table."""

import argparse
import collections
import contextlib
import os
import sys

from harness import find_nomad
from harness.programs import NOMAD_VERSION

from .measures import MEASURES
from .systems import BASELINE, SYSTEMS

SIZES = [
    ("rounds", 5, "turns that each system gets"),
    ("execs", 20, "runs of `true` in a round"),
    ("keys", 1000, "keystrokes in a round"),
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
        "and a separate node.")
    for name, default, meaning in SIZES:
        parser.add_argument(
            f"--{name}", type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    parser.add_argument("--only", choices=SYSTEMS, action="append", help="measure just this system")
    parser.add_argument(
        "--rows", default="", metavar="TEXT", help="measure just the rows with TEXT in their label")
    options = parser.parse_args()
    options.measures = [
        measure for measure in MEASURES if any(options.rows in row.label for row in measure.rows)]
    if not options.measures:
        parser.error(f"no row has {options.rows!r} in its label")
    return options


def collect(systems, options):
    """Samples by measure and system. Taking turns spreads the machine's noise over all of them."""
    samples = collections.defaultdict(list)
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for measure in options.measures:
            if measure.repeats or number == 0:
                for name, system in systems.items():
                    if measure.in_baseline or name != BASELINE:
                        samples[measure, name] += measure.sample(system, options)
    return samples


def advantage(row, own, baseline):
    """How many times better than the baseline; under 1 is worse."""
    if None in (own, baseline) or min(own, baseline) <= 0:
        return "-"
    return f"{own / baseline if row.more_is_better else baseline / own:.2f}x"


def tabulate(names, measures, samples):
    compared = [name for name in names if name != BASELINE and BASELINE in names]
    yield ["", *names, *(f"{name}'s advantage" for name in compared)]
    for measure in measures:
        for row in measure.rows:
            figures = {name: row.summarise(taken) if (taken := samples[measure, name]) else None
                       for name in names}
            yield [
                f"{row.label} ({row.unit})",
                *("-" if figure is None else f"{figure:.1f}" for figure in figures.values()),
                *(advantage(row, figures[name], figures[BASELINE]) for name in compared),
            ]


def print_table(lines):
    first, *others = [max(map(len, column)) for column in zip(*lines)]
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    for label, *cells in [lines[0], rule, *lines[1:]]:
        print("|", " | ".join([label.ljust(first), *map(str.rjust, cells, others)]), "|")


def main():
    options = parse_options()
    names = [name for name in SYSTEMS if name in (options.only or SYSTEMS)]
    if BASELINE in names and not find_nomad():
        sys.exit(f"Nomad {NOMAD_VERSION} is not on PATH or in NOMAD_BINARY; try --only orch")
    with contextlib.ExitStack() as stack:
        samples = collect({name: stack.enter_context(SYSTEMS[name]()) for name in names}, options)
    print_table(list(tabulate(names, options.measures, samples)))
    print(f"\nOn {len(os.sched_getaffinity(0))} cores, over loopback; Nomad is {NOMAD_VERSION}.")


if __name__ == "__main__":
    main()
