"""Fixtures. Prefer `cluster`; take `new_cluster` to change settings or to stop an agent."""

import contextlib
import functools
import os
import signal

import pytest

from harness import Cluster, Etcd, docker, find_nomad, sanitizers
from harness.backends import NOMAD_BACKENDS, ORCH_BACKENDS, Backend
from harness.drivers import DOCKER, DRIVERS, EXEC, HOSTED_EXEC, RAW_EXEC, HostView, hosting
from harness.nomad_front import REGION, Gateway, front_with_all_drivers
from harness.programs import NOMAD_VERSION, NOMAD_VERSIONS, choose_nomad

LOG_LINES_SHOWN = 60
CLUSTERS = pytest.StashKey[list]()

# A shell's background job ignores SIGINT, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
for ignored in signal.SIGHUP, signal.SIGQUIT:
    if signal.getsignal(ignored) == signal.SIG_IGN:
        signal.signal(ignored, lambda *_: None)


def names_itself(metafunc, argument):
    return any(argument in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))


def backends_of(metafunc):
    """A test that asks for `driver` runs on each of orch's, and one that is marked `each_backend`
    on Nomad's too. One that is marked `in_nomad` runs only on those of Nomad's that it names.
    """
    names, marker = set(metafunc.fixturenames), metafunc.definition.get_closest_marker
    if chosen := marker("in_nomad"):
        return [Backend(each, is_nomad=True) for each in chosen.args]
    backends = ORCH_BACKENDS if "driver" in names and not names_itself(metafunc, "driver") else []
    if marker("each_backend") and not marker("orch_only"):
        assert "new_cluster" not in names, f"{metafunc.definition.name}: take new_backend"
        if names & {"cluster", "new_backend"}:
            return (backends or [Backend()]) + NOMAD_BACKENDS
    return backends


def pytest_generate_tests(metafunc):
    backends = backends_of(metafunc)
    if {"nomad", "cli"} & set(metafunc.fixturenames) or any(each.is_nomad for each in backends):
        metafunc.parametrize("nomad_version", NOMAD_VERSIONS, indirect=True, scope="module")
    if backends:
        metafunc.parametrize("backend", indirect=True, argvalues=[
            pytest.param(each, id=each.name, marks=[pytest.mark.root] * each.driver.needs_root)
            for each in backends])


class Case:
    """What one collected test runs on."""

    def __init__(self, item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        self.item, self.backend = item, params.get("backend", Backend())
        self.version = params.get("nomad_version", NOMAD_VERSION)
        self.uses_nomads_cli = "nomad" in str(params.get("cli"))
        self.has = item.get_closest_marker

    def is_needed(self):
        uses_nomad = (self.backend.is_nomad or self.uses_nomads_cli
                      or "nomad" in self.item.fixturenames)
        if not uses_nomad and self.version != NOMAD_VERSION:
            return False
        if self.backend.is_nomad:
            return self.is_needed_in_nomad()
        if self.item.path.name.startswith("test_plugin_"):  # these start their own plugins
            return self.backend.driver in DRIVERS
        # No driver of orch's can tell one CLI from the other, so Nomad's runs on one only.
        return not self.uses_nomads_cli or self.backend.driver == RAW_EXEC

    def is_needed_in_nomad(self):
        """The same shim runs under each driver and version, so only a `promise` takes all."""
        driver = self.backend.driver
        if self.has("in_nomad") and driver not in self.has("in_nomad").args:  # a parameter's mark
            return False
        if self.has("promise"):
            return True
        if self.version != (NOMAD_VERSIONS[0] if driver == RAW_EXEC else NOMAD_VERSIONS[-1]):
            return False
        if self.has("in_nomad"):
            return True
        if self.uses_nomads_cli:
            return driver == DOCKER
        return driver != EXEC or "driver" in self.item.fixturenames

    def is_quick(self):
        """Whether it is in the part of the matrix that runs by default."""
        if not self.backend.is_nomad:
            return self.backend.driver != HOSTED_EXEC and (
                self.version == NOMAD_VERSION or self.has("each_nomad"))
        driver = self.has("in_nomad").args[0] if self.has("in_nomad") else DOCKER
        return ((self.has("promise") or self.has("quick"))
                and (self.backend.driver, self.version) == (driver, NOMAD_VERSIONS[-1]))


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(items):
    cases = [case for case in map(Case, items) if case.is_needed()]
    for case in cases:
        if not case.is_quick():
            case.item.add_marker(pytest.mark.full)
    items[:] = [case.item for case in cases]
    yield
    # Each worker starts the Nomads that its tests need, and the first tests go out in long runs.
    items.sort(key=lambda item: (0, Case(item).version) if Case(item).backend.is_nomad else (1,))


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed and report.when != "teardown":
        for cluster in item.stash.get(CLUSTERS, []):
            for agent in cluster.agents:
                tail = agent.log().splitlines()[-LOG_LINES_SHOWN:]
                report.sections.append((f"log of {agent.name}", "\n".join(tail)))


@pytest.fixture(autouse=True)
def no_sanitizer_reports():
    yield
    sanitizers.check_reports()


@pytest.fixture(scope="module", autouse=True)
def nomad_version(request):
    version = getattr(request, "param", NOMAD_VERSION)
    choose_nomad(version)
    return version


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="module")
def nomad(nomad_version):
    """The path of the real Nomad."""
    require(find_nomad(), f"Nomad {nomad_version}, on PATH or in NOMAD_BINARY")
    return find_nomad()


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as started:
        yield started


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster(tls=True, acl=True) as cluster:
        yield cluster.start(node_settings=hosting(cluster))


@pytest.fixture(scope="session")
def shared_fronts():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda version: stack.enter_context(front_with_all_drivers(version)))


@pytest.fixture
def shared_front(nomad, nomad_version, backend, shared_fronts, watch_cluster):
    """The NomadFront that this worker's tests use one after another, with all drivers."""
    if backend.driver.needs_root:
        require(docker.is_available(), "the packages that `./dev setup` unpacks")
    front = shared_fronts(nomad_version)
    watch_cluster(front.nomad)
    return front


@pytest.fixture
def watch_cluster(request):
    """Takes up a shared cluster: its agents run, must not crash, and show their logs on failure."""
    with contextlib.ExitStack() as checks:
        def watch(cluster):
            request.node.stash.setdefault(CLUSTERS, []).append(cluster)
            for agent in cluster.agents:
                if not agent.process:  # it crashed, and the test that saw it has failed
                    agent.start()
                checks.callback(agent.check)
            return cluster

        yield watch


@pytest.fixture
def backend(request):
    """What `cluster` is, and the driver that `alloc` runs on. See backends_of()."""
    return getattr(request, "param", Backend())


@pytest.fixture
def driver(backend):
    """Each driver in turn. In a test that uses it, `alloc` runs on that driver."""
    return backend.driver


@contextlib.contextmanager
def stopping_new_jobs(cluster):
    earlier_jobs = list(cluster.jobs)
    yield cluster
    for submitted in cluster.jobs:
        if submitted not in earlier_jobs:
            cluster.stop_job(submitted)


@pytest.fixture
def cluster(request, watch_cluster, backend):
    """A server and a node, with TLS and ACLs, that this worker's tests use one after another. On a
    back end in Nomad it is a Gateway.

    Give things unique() names. Jobs sent with submit() or run_job() are stopped afterwards.
    """
    if not backend.is_nomad:
        shared = request.getfixturevalue("shared_cluster")
    elif request.node.get_closest_marker("own_token"):
        shared = request.getfixturevalue("shared_front").gateway_with_own_token
    elif backend.driver == RAW_EXEC and not request.node.get_closest_marker("in_nomad"):
        shared = request.getfixturevalue("shared_front").gateway_with_sanitized_shim
    else:
        shared = request.getfixturevalue("shared_front").gateway
    with stopping_new_jobs(watch_cluster(shared)):
        yield shared


@pytest.fixture(scope="session")
def shared_allocs():
    @functools.cache
    def run(cluster, driver):
        service = driver.job()
        alloc = cluster.run_job(service)
        cluster.jobs.remove(service)  # or it would end with the test that first asked
        return alloc

    return run


@pytest.fixture
def shared_alloc_on(cluster, shared_allocs):
    return functools.partial(shared_allocs, cluster)


@pytest.fixture
def alloc(backend, shared_alloc_on):
    """An allocation on `cluster` whose one task, "main", sleeps. It is shared: leave it running."""
    return shared_alloc_on(backend.driver)


@pytest.fixture
def host(alloc):
    """The host's view of `alloc`."""
    return HostView(alloc)


@pytest.fixture
def new_cluster(request):
    """Makes clusters for this test alone: new_cluster(tls=True, acl=True).start(nodes=2)."""
    with contextlib.ExitStack() as stack:
        def make(**options):
            cluster = stack.enter_context(Cluster(**options))
            request.node.stash.setdefault(CLUSTERS, []).append(cluster)
            return cluster

        yield make


@pytest.fixture
def new_backend(request, backend):
    """Makes a started cluster like `cluster`, whose server is this test's alone and has these
    settings. The options, those of Agent, are for the orch agent that is nearest to the tasks.
    """
    with contextlib.ExitStack() as stack:
        def make(settings="", **options):
            if backend.is_nomad:
                front = request.getfixturevalue("shared_front")
                cluster = stack.enter_context(Gateway(front.nomad, region=REGION))
                stack.enter_context(stopping_new_jobs(cluster))
            else:
                cluster = stack.enter_context(Cluster(tls=True, acl=True))
            request.node.stash.setdefault(CLUSTERS, []).append(cluster)
            if backend.is_nomad:
                cluster.add_server(front.link_settings() + settings, **options)
            else:
                cluster.start(0, settings).add_node(hosting(cluster), **options)
            return cluster

        yield make


@pytest.fixture
def new_granting_backend(new_backend, cluster, backend, tmp_path):
    """Like new_backend. A gateway has a token, and this text in its `remote_region` block."""
    def make(link=""):
        if not backend.is_nomad:
            return new_backend()
        path = tmp_path / "gateway.token"
        path.write_text(cluster.token(*backend.exec_rights))
        return new_backend(f'remote_region "{REGION}" {{\n token_file = "{path}"\n{link}\n}}')

    return make


@pytest.fixture(params=["orch", "nomad"])
def cli(request, cluster):
    """Each product's CLI in turn, aimed at `cluster`."""
    if request.param == "nomad":
        request.getfixturevalue("nomad")
    return getattr(cluster, request.param)


@pytest.fixture
def graceless(request):
    """The flags with which `cli` asks for no grace time."""
    return ("-resume=false",) if request.node.callspec.params["cli"] == "orch" else ()
