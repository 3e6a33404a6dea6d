"""Whether a piece of work went right, or failed in a way that the manual allows."""

import dataclasses
import os
import time


@dataclasses.dataclass
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes


class Attempt:
    """One piece of work, from now until its verdict. `node` names the node that it needs."""

    def __init__(self, load, kind, route, node=None):
        self._history, self._report = load.history, load.report
        self._kind, self._route, self._node = kind, route, node
        self._is_in_nomad = route.region is load.world.north
        self._start = time.monotonic()

    def _faults(self):
        return self._history.since(self._start, {self._route.entry, self._route.region})

    def succeeded(self, size=0):
        self._report.count(self._kind, right=1, bytes=size, in_fault=int(bool(self._faults())),
                           across=int(self._route.entry is not self._route.region),
                           in_nomad=int(self._is_in_nomad))

    def failed(self, cause, had_started=False):
        """Any fault on the way may keep work from starting. A session that has started must
        outlast them all."""
        assert not had_started, f"{self}: was cut: {cause}"
        assert self._faults(), f"{self}: failed with no excuse: {cause}"
        self._report.count(self._kind, excused=1)
        self._report.note(f"  allowed: {self._kind} {self}: {cause}")

    def judge_stream(self, outcome, expected, size=0):
        """Returns whether it succeeded. Even one that failed may have given only right bytes."""
        if not expected.stdout.startswith(outcome.stdout):
            offset = len(os.path.commonprefix([expected.stdout, outcome.stdout]))
            raise AssertionError(
                f"{self}: wrong bytes at {offset}: {outcome.stdout[offset:offset + 80]}")
        if outcome.status == 255:
            assert outcome.stderr.removeprefix(expected.stderr), f"{self}: 255 without a cause"
            self.failed(outcome.stderr, had_started=bool(outcome.stdout))
            return False
        assert outcome == expected, (
            f"{self}: status {outcome.status} for {expected.status}, {len(outcome.stdout)} bytes "
            f"of {len(expected.stdout)}, stderr {outcome.stderr}")
        self.succeeded(size + len(outcome.stdout))
        return True

    def __str__(self):
        return (f"from {self._route.entry.region} to {self._node or self._route.region.region}, "
                f"begun {time.monotonic() - self._start:.1f} s ago")
