"""Lends the Python harness to harness.mjs: a JSON request on each line, and a reply to each.

A request calls, or reads, a dotted `name` of an `object`. What is not JSON travels as
{"handle": n}. Context managers are entered, and left when the input ends.
"""

import contextlib
import json
import operator
import signal
import sys
import traceback

import deployments
import harness
from harness.nomad_front import NomadFront
from harness.oidc import Provider, Signer
from harness.relay import Relay


class Bridge:
    """The object with handle 0."""

    deployments, harness, NomadFront, Relay = deployments, harness, NomadFront, Relay
    Provider, Signer = Provider, Signer

    def __init__(self, stack):
        self._stack = stack
        self._objects = [self]

    def enter(self, manager):
        return self._stack.enter_context(manager)

    def _encode(self, value):
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        self._objects.append(value)
        return {"handle": len(self._objects) - 1}

    def _decode(self, value):
        return self._objects[value["handle"]] if value.keys() == {"handle"} else value

    def answer(self, line):
        request = json.loads(line, object_hook=self._decode)
        try:
            found = operator.attrgetter(request["name"])(request["object"])
            value = found(*request["args"], **request["keywords"]) if callable(found) else found
            return json.dumps({"value": value}, default=self._encode)
        except Exception:
            return json.dumps({"error": traceback.format_exc()})


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        bridge = Bridge(stack)
        for line in sys.stdin:
            print(bridge.answer(line), flush=True)


if __name__ == "__main__":
    main()
