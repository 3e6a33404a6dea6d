"""The audit log's lines about calls."""

import json

from .wait import wait_until


def call_lines(server, **wanted):
    """The `call` and `result` lines that have these fields."""
    text = (server.data_dir / "audit.log").read_text("ascii")
    lines = (json.loads(line) for line in text.split("\n")[:-1] if '"CallID"' in line)
    return [line for line in lines if wanted.items() <= line.items()]


def result_of(server, **wanted):
    """Waits for the `result` line with these fields, of which there must be one."""
    line, = wait_until(lambda: call_lines(server, Event="result", **wanted), f"a result {wanted}")
    return line
