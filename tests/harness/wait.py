"""Waiting for a condition, in place of sleeping."""

import os
import time

# Only a failing test waits this long, so it allows for sanitizers on a loaded machine.
TIMEOUT = int(os.environ.get("ORCH_TEST_TIMEOUT", 30))


def wait_until(condition, what="a condition", timeout=TIMEOUT):
    """Calls condition() until its result is true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return result
