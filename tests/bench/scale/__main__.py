"""Runs the scenarios, and prints a Markdown table."""

import argparse
import asyncio
import gc
import resource
import sys
import time

from .fleet import start_fleet
from .keys import KEYS
from .scenarios import SCENARIOS

SIZES = [
    ("nodes", 1000, "simulated nodes"),
    ("execs", 200, "runs of `true` at each number of allocations"),
    ("storm", 2000, "forwarded connections, and as many terminals, when the server restarts"),
    ("forwards", 20, "`orch alloc port-forward` processes that hold those connections"),
    ("recordings", 10000, "recordings to search"),
    ("recorded-mib", 1024, "their size in all"),
]
CURVES = ["prime256v1", "secp384r1"]
SPARE_DESCRIPTORS = 200
WEBSOCKET_DESCRIPTORS = 3
CALLERS_FRACTION = 0.7  # of the server's limit: three quarters, less what tokens must leave free
SESSIONS = 10000


def positive(kind):
    def number(text):
        if not kind(text) > 0:
            raise ValueError
        return kind(text)

    return number


def most_websockets(limit, nodes):
    descriptors = min(int(limit * CALLERS_FRACTION), limit - nodes - SPARE_DESCRIPTORS)
    return descriptors // WEBSOCKET_DESCRIPTORS


def parse_options():
    parser = argparse.ArgumentParser(
        prog="./dev bench scale",
        description="Measures one server, with TLS, ACLs, audit, recording and resume, under nodes "
        "and callers that one process simulates.")
    for name, default, meaning in SIZES:
        parser.add_argument(f"--{name}", type=positive(int), default=default, metavar="N",
                            help=f"{meaning} ({default})")
    parser.add_argument("--sessions", type=positive(int), metavar="N",
                        help=f"terminals open at once ({SESSIONS}, or as many as the hard limit of "
                        "open files allows)")
    parser.add_argument("--allocs", type=positive(int), nargs="+", default=[10000, 100000],
                        metavar="N", help="numbers of allocations (10000 100000)")
    parser.add_argument("--rest", type=positive(float), default=20, metavar="SECONDS",
                        help="for how long the idle server is watched (20)")
    parser.add_argument("--curve", choices=CURVES, default=CURVES[0],
                        help=f"of the key exchange, which sets a handshake's cost ({CURVES[0]})")
    parser.add_argument("--key", choices=KEYS, default="P-256",
                        help="of the certificates, which does too (P-256)")
    parser.add_argument("--only", choices=SCENARIOS, help="run just this scenario")
    options = parser.parse_args()
    options.allocs = sorted(set(options.allocs))
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = most_websockets(limit, options.nodes)
    options.sessions = options.sessions or min(SESSIONS, most)
    if max(options.sessions, options.storm + options.forwards) > most:
        parser.error(f"the hard limit of {limit} open files is too low for these sizes")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return options


async def measure(scenario, options):
    rows = []
    async with start_fleet(options.curve, options.key) as fleet:
        async for label, figure in scenario(fleet, options):
            rows.append((label, f"{figure:,.{2 if isinstance(figure, float) else 0}f}"))
            print(time.strftime("%T"), *rows[-1], file=sys.stderr)
    return rows


def main():
    options = parse_options()
    gc.disable()  # its pauses, with so many objects, would be counted as the server's
    rows = [row for name, scenario in SCENARIOS.items() if options.only in (None, name)
            for row in asyncio.run(measure(scenario, options))]
    left, right = (max(map(len, column)) for column in zip(("", "orch"), *rows))
    for label, figure in [("", "orch"), ("-" * left, "-" * (right - 1) + ":"), *rows]:
        print(f"| {label:{left}} | {figure:>{right}} |")


if __name__ == "__main__":
    main()
