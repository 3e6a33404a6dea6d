"""What a run counted, and what it found wrong."""

import collections
import contextlib
import sys
import threading
import time
import traceback

# Of each kind of work. A run on an idle machine does several times as much.
SECONDS_PER_SUCCESS = 60
PROBLEMS_SHOWN = 20


class Report:
    def __init__(self):
        self.work = collections.defaultdict(collections.Counter)
        self.faults = collections.Counter()
        self.findings, self.problems = [], []
        self._lock = threading.Lock()

    def note(self, text):
        """With the time in UTC, as in the agents' logs."""
        sys.stderr.write(f"{time.strftime('%T', time.gmtime())} {text}\n")

    def count(self, kind, **amounts):
        with self._lock:
            self.work[kind].update(amounts)

    @contextlib.contextmanager
    def checking(self, what):
        """Makes a problem of a failure, and goes on."""
        try:
            yield
        except Exception as error:
            is_verdict = isinstance(error, (AssertionError, TimeoutError)) and str(error)
            self.problems.append(f"{what}: {error if is_verdict else traceback.format_exc()}")
            self.note(f"PROBLEM: {self.problems[-1]}")

    def check_enough(self, kinds, seconds):
        least = max(1, int(seconds // SECONDS_PER_SUCCESS))
        for kind in kinds:
            done, failed = self.work[kind]["right"], self.work[kind]["excused"]
            assert done >= least, f"{kind}: {done} succeeded, of at least {least}"
            assert failed <= max(done, 20), f"{kind}: {failed} failed, and only {done} succeeded"

    def summary(self):
        lines = [f"{'work':<10}{'right':>8}{'in a fault':>12}{'across regions':>16}"
                 f"{'in Nomad':>10}{'MiB':>8}{'failed as allowed':>19}"]
        for kind, counts in sorted(self.work.items()):
            lines.append(
                f"{kind:<10}{counts['right']:>8}{counts['in_fault']:>12}{counts['across']:>16}"
                f"{counts['in_nomad']:>10}{counts['bytes'] / 2**20:>8.0f}{counts['excused']:>19}")
        faults = ", ".join(f"{kind} {count}" for kind, count in sorted(self.faults.items()))
        lines += [f"faults: {self.faults.total()} ({faults})", *self.findings]
        lines += [f"PROBLEM: {each}" for each in self.problems[:PROBLEMS_SHOWN]]
        lines.append(f"FAILED: {len(self.problems)} problems" if self.problems else "passed")
        return "\n".join(lines)
