"""Running the orch and nomad command lines."""

import contextlib
import json
import subprocess
from subprocess import PIPE

from . import sanitizers
from .programs import environment
from .terminal import Terminal
from .wait import TIMEOUT


class Cli:
    """A program, aimed at an Api if one is given.

    Every method takes the program's arguments, token= to replace the Api's ("" for none), env= for
    more variables, and the options of subprocess.Popen.
    """

    def __init__(self, program, api=None, prefix="ORCH"):
        self.program = program
        self._api = api
        self._prefix = prefix

    def with_token(self, token):
        return Cli(self.program, self._api.with_token(token), self._prefix)

    def environment(self, token=None, env=None):
        settings = {}
        if api := self._api:
            token = api.token if token is None else token
            settings = {"ADDR": api.url, "CACERT": api.ca_file, "TOKEN": token}
        ours = {f"{self._prefix}_{name}": str(value) for name, value in settings.items() if value}
        return environment({**ours, **(env or {})})

    def run(self, *args, input=b"", text=True, token=None, env=None, timeout=TIMEOUT, **options):
        """Returns a CompletedProcess whatever the status; with text=False its output is bytes."""
        options = {"stdout": PIPE, "stderr": PIPE, **options}
        if "stdin" not in options:
            options["input"] = input.encode() if isinstance(input, str) else input
        result = subprocess.run(
            [self.program, *args], env=self.environment(token, env), timeout=timeout, **options)
        sanitizers.check_output(result.stderr)
        if text:
            result.stdout = (result.stdout or b"").decode()
            result.stderr = (result.stderr or b"").decode()
        return result

    def output(self, *args, **options):
        """The stdout of a run that must succeed."""
        result = self.run(*args, **options)
        assert result.returncode == 0, f"{args}: status {result.returncode}: {result.stderr}"
        return result.stdout

    def json(self, *args, **options):
        return json.loads(self.output(*args, **options))

    @contextlib.contextmanager
    def spawn(self, *args, token=None, env=None, **options):
        """Yields a Popen with unbuffered pipes, and kills it at the end if it still runs."""
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0, **options}
        variables = self.environment(token, env)
        with subprocess.Popen([self.program, *args], env=variables, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def terminal(self, *args, token=None, env=None, **options):
        """Starts the program on a new Terminal."""
        variables = self.environment(token, {"TERM": "xterm", **(env or {})})
        return Terminal([self.program, *args], env=variables, **options)
