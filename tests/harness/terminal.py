"""A program on a pseudo-terminal, seen as its user sees it."""

import os
import re
import select
import subprocess
import termios
import time

from . import sanitizers
from .wait import TIMEOUT, wait_until


class Terminal:
    """A context manager. `output` holds all that has been read so far."""

    def __init__(self, argv, size=(24, 80), **options):
        # The slave stays open here so that its modes can be read after the program has ended.
        self._master, self._slave = os.openpty()
        self.resize(*size)
        self.initial_modes = self.modes()
        self.output = bytearray()
        self._matched = 0
        streams = {"stdin": self._slave, "stdout": self._slave, "stderr": self._slave}
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], **{**streams, **options})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)
        sanitizers.check_output(self.output)

    def fileno(self):
        return self._master

    def modes(self):
        return termios.tcgetattr(self._slave)

    def is_raw(self):
        return not self.modes()[3] & termios.ICANON

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def type(self, keys):
        os.write(self._master, keys.encode() if isinstance(keys, str) else keys)

    def read(self, limit=65536, timeout=TIMEOUT):
        """What the program has written, or b"" if nothing comes in time."""
        if not select.select([self._master], [], [], max(timeout, 0))[0]:
            return b""
        data = os.read(self._master, limit)
        self.output += data
        return data

    def expect(self, pattern, timeout=TIMEOUT):
        """Reads until the regular expression matches after the last match, and returns that."""
        expression = re.compile(pattern.encode())
        deadline = time.monotonic() + timeout
        while not (match := expression.search(bytes(self.output[self._matched:]))):
            if time.monotonic() > deadline:
                raise TimeoutError(f"no {pattern!r} in {bytes(self.output[-2000:])}")
            self.read(timeout=deadline - time.monotonic())
        self._matched += match.end()
        return match

    def wait(self, timeout=TIMEOUT):
        """Reads until the program has ended, and returns its status."""
        def has_ended():
            ended = self.process.poll() is not None
            while self.read(timeout=0) and time.monotonic() < deadline:
                pass
            return ended

        deadline = time.monotonic() + timeout
        wait_until(has_ended, "the program on the terminal to end", timeout)
        return self.process.returncode
