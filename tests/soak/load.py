"""The kinds of work, each of which one thread repeats, and the records that they must leave."""

import collections
import concurrent.futures
import contextlib
import hashlib
import random
import shutil
import string
import threading

from harness import ApiError, unique
from harness.drivers import DOCKER
from harness.execs import KIB, MIB, script

from .callers import run_on_pipes, run_on_terminal
from .verdict import Attempt, Outcome
from .world import CALL_ERRORS, persist

NOTHING_WRITTEN = 429, 503


class Load:
    def __init__(self, world, history, report, seed):
        self.world, self.history, self.report = world, history, report
        # With the mean pause between two runs, in seconds.
        self.kinds = {
            "command": (self._command, 1), "echo": (self._echo, 1), "upload": (self._upload, 2),
            "download": (self._download, 2), "terminal": (self._terminal, 1),
            "copy": (self._copy, 6), "job": (self._job, 6), "write": (self._write, 0.4)}
        self._randoms = {kind: random.Random(f"{seed} {kind}") for kind in self.kinds}
        self._hurry = threading.Event()
        self._commands_run = set()
        # Each policy's description, or None if it must not exist. In doubt, there is no entry.
        self._policies = {region: {} for region in world.regions}

    def warm_up(self):
        """Has each node start its home, and does each kind of work once."""
        for task in {task.node: task for task in self.world.tasks}.values():
            orch = self.world.orch(self.world.routes(task.region)[0])
            assert run_on_pipes(orch, script(task.alloc, "true")) == Outcome(0, b"", b"")
        self._hurry.set()
        with concurrent.futures.ThreadPoolExecutor(len(self.kinds)) as pool:
            list(pool.map(self._work, self.kinds))

    @contextlib.contextmanager
    def running(self):
        self._hurry.clear()
        with concurrent.futures.ThreadPoolExecutor(len(self.kinds)) as pool:
            pool.map(self._repeat, self.kinds)
            try:
                yield
            finally:
                self._hurry.set()

    def _work(self, kind):
        with self.report.checking(kind):
            self.kinds[kind][0](self._randoms[kind])

    def _repeat(self, kind):
        while not self._hurry.is_set():
            self._work(kind)
            self._hurry.wait(self._randoms[kind].uniform(0, 2 * self.kinds[kind][1]))

    def _pace(self, step):
        return lambda: MIB if self._hurry.is_set() else step

    def _aim(self, kind, rng):
        task = rng.choice(self.world.tasks)
        route = rng.choice(self.world.routes(task.region))
        return task, self.world.orch(route), Attempt(self, kind, route, task.node.name)

    def _noise(self, rng):
        return self.world.noise[rng.randrange(len(self.world.noise)):]

    def _command(self, rng):
        task, orch, attempt = self._aim("command", rng)
        name, status = unique("run"), rng.randrange(255)
        text = f"echo {name} | tee -a local/runs; echo {status} >&2; exit {status}"
        expected = Outcome(status, f"{name}\n".encode(), f"{status}\n".encode())
        if attempt.judge_stream(run_on_pipes(orch, script(task.alloc, text)), expected):
            self._commands_run.add(name)

    def _pipe(self, rng, aim, text, data, output):
        task, orch, attempt = aim
        status, step = rng.randrange(255), self._pace(rng.choice([16, 32, 256]) * KIB)
        args = script(task.alloc, f"echo started; {text}; exit {status}")
        attempt.judge_stream(run_on_pipes(orch, args, data, step),
                             Outcome(status, b"started\n" + output, b""), len(data))

    def _echo(self, rng):
        data = self._noise(rng)
        self._pipe(rng, self._aim("echo", rng), "cat", data, data)

    def _upload(self, rng):
        data = self._noise(rng)
        digest = f"{hashlib.sha256(data).hexdigest()}  -\n".encode()
        self._pipe(rng, self._aim("upload", rng), "sha256sum", data, digest)

    def _download(self, rng):
        data = self._noise(rng)
        self._pipe(rng, self._aim("download", rng), f"tail -c {len(data)} local/noise", b"", data)

    def _terminal(self, rng):
        task, orch, attempt = self._aim("terminal", rng)
        keys = "".join(rng.choices(string.ascii_lowercase, k=rng.randrange(1, 400))).encode()
        status = rng.randrange(255)
        upper = "| tr a-z A-Z" if task.driver is DOCKER else "conv=ucase"  # busybox's dd has none
        text = (f"stty raw -echo; printf READY; dd bs=1 count={len(keys)} status=none {upper}; "
                f"exit {status}")
        outcome = run_on_terminal(orch, script(task.alloc, text), keys, self._pace(1))
        attempt.judge_stream(outcome, Outcome(status, b"READY" + keys.upper(), b""))

    def _copy(self, rng):
        task, orch, attempt = self._aim("copy", rng)
        name = unique("tree")
        files = {f"file{number}": self._noise(rng)[:MIB >> 4 * number] for number in range(4)}
        here, there = task.region.directory / name, task.local / name
        paths = [(here, str(here)), (there, f"{task.alloc['ID']}:local/{name}")]
        (source, source_word), (target, target_word) = rng.sample(paths, 2)
        source.mkdir()
        for file, data in files.items():
            (source / file).write_bytes(data)
        outcome = run_on_pipes(orch, ("alloc", "cp", source_word, target_word))
        arrived = {path.name: path.read_bytes() for path in target.glob("file*")}
        for folder in source, target:
            shutil.rmtree(folder, ignore_errors=True)
        assert arrived.items() <= files.items(), f"{attempt}: a file arrived with wrong bytes"
        if outcome.status == 0:
            assert arrived == files, f"{attempt}: status 0 with only {list(arrived)}"
            attempt.succeeded(sum(map(len, files.values())))
        else:
            assert outcome.status == 1 and outcome.stderr, f"{attempt}: {outcome}"
            attempt.failed(outcome.stderr)

    def _job(self, rng):
        def call(*request, **options):
            return persist(lambda: route.call(*request), f"{request[:2]}", **options)

        def wait_for(wanted):
            return call("get", f"/v1/job/{job['ID']}/allocations",
                        accept=lambda allocs: wanted({each["ClientStatus"] for each in allocs}))

        route = rng.choice(self.world.routes(rng.choice(self.world.regions)))
        driver, attempt = rng.choice(self.world.drivers), Attempt(self, "job", route)
        job = driver.job(command=("sh", "-c", "setsid sleep infinity & exec sleep infinity"))
        if driver.needs_root and rng.random() < 0.5:
            job["TaskGroups"][0]["Networks"] = [{"Mode": "none"}]
        call("put", "/v1/jobs", {"Job": job})
        try:
            allocs = wait_for(lambda states: "running" in states)
        finally:
            call("delete", f"/v1/job/{job['ID']}")
        assert len(allocs) == 1, f"{attempt}: {job['ID']} was placed twice: {allocs}"
        wait_for(lambda states: states <= {"complete"})
        attempt.succeeded()

    def _write(self, rng):
        region, name = rng.choice(self.world.regions), unique("soak")
        policy = {"Name": name, "Description": unique("text"), "Rules": 'node { policy = "read" }'}
        if self._change_policy(rng, region, name, policy) and rng.random() < 0.5:
            self._change_policy(rng, region, name, None)

    def _change_policy(self, rng, region, name, policy):
        route, known = rng.choice(self.world.routes(region)), self._policies[region]
        attempt, before = Attempt(self, "write", route), known.pop(name, None)
        try:
            route.call("put" if policy else "delete", f"/v1/acl/policy/{name}", policy)
        except CALL_ERRORS as error:
            if isinstance(error, ApiError):
                assert error.status == 429 or error.status >= 500, f"{attempt}: {error}"
                if error.status in NOTHING_WRITTEN:
                    known[name] = before
            attempt.failed(repr(error))
            return False
        known[name] = policy and policy["Description"]
        attempt.succeeded()
        return True

    def check_writes(self):
        """Every server has each write that was acknowledged, and none that was refused."""
        for region, known in self._policies.items():
            for server in region.servers:
                api = region.api_of(server)
                # Its view has caught up once it has made a write of its own.
                persist(lambda: api.put("/v1/namespace/last", {
                    "Name": "last", "Description": server.name}), "a last write")
                found = {each["Name"]: each["Description"] for each in api.get("/v1/acl/policies")}
                wrong = {name: (text, found.get(name))
                         for name, text in known.items() if found.get(name) != text}
                assert not wrong, f"{server.name} differs (written, found): {wrong}"
        total = sum(map(len, self._policies.values()))
        self.report.findings.append(f"writes: {total} policies as acknowledged, on every server")

    def check_commands(self):
        runs = collections.Counter()
        for task in self.world.tasks:
            if (task.local / "runs").exists():
                runs.update((task.local / "runs").read_text().split())
        assert not (twice := [name for name in runs if runs[name] > 1]), f"ran twice: {twice}"
        assert not (never := self._commands_run - set(runs)), f"never ran: {never}"
        self.report.findings.append(f"commands: {len(runs)} ran, none twice")
