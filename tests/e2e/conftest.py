"""Fixtures. Prefer `cluster`; take `new_cluster` to change settings or to stop an agent."""

import contextlib
import functools
import os

import pytest

from harness import Cluster, Etcd, find_nomad, sanitizers
from harness.drivers import DRIVERS, HOSTED_EXEC, RAW_EXEC, HostView, hosting
from harness.programs import NOMAD_VERSION, NOMAD_VERSIONS, choose_nomad

LOG_LINES_SHOWN = 60
CLUSTERS = pytest.StashKey[list]()


def pytest_generate_tests(metafunc):
    """A test that may use Nomad runs on each version; on the newer one only in the full suite,
    unless it is marked `each_nomad`.
    """
    if not {"nomad", "cli"} & set(metafunc.fixturenames):
        return
    is_quick = metafunc.definition.get_closest_marker("each_nomad")
    metafunc.parametrize("nomad_version", indirect=True, scope="module", argvalues=[
        pytest.param(each, marks=[] if is_quick or each == NOMAD_VERSION else [pytest.mark.full])
        for each in NOMAD_VERSIONS])


def pytest_collection_modifyitems(items):
    """No driver can tell one CLI from the other, so Nomad's runs on one driver only."""
    def is_needed(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        driver = params.get("driver", RAW_EXEC)
        uses_nomad = "nomad" in item.fixturenames or "nomad" in str(params.get("cli"))
        if not uses_nomad and params.get("nomad_version", NOMAD_VERSION) != NOMAD_VERSION:
            return False
        if item.path.name.startswith("test_plugin_"):  # these start their own plugins
            return driver in DRIVERS
        return params.get("cli") != "nomad" or driver == RAW_EXEC

    items[:] = filter(is_needed, items)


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


@pytest.fixture(scope="module")
def nomad(nomad_version):
    """The path of the real Nomad."""
    if not find_nomad():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs Nomad {nomad_version}, on PATH or in NOMAD_BINARY")
    return find_nomad()


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as started:
        yield started


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster(tls=True, acl=True) as cluster:
        yield cluster.start(node_settings=hosting(cluster))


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
def cluster(watch_cluster, shared_cluster):
    """A server and a node, with TLS and ACLs, that this worker's tests use one after another.

    Give things unique() names. Jobs sent with submit() or run_job() are stopped afterwards.
    """
    earlier_jobs = list(shared_cluster.jobs)
    yield watch_cluster(shared_cluster)
    for submitted in shared_cluster.jobs:
        if submitted not in earlier_jobs:
            shared_cluster.stop_job(submitted)


@pytest.fixture(params=[
    pytest.param(each, id=each.name, marks=[pytest.mark.root] * each.needs_root
                 + [pytest.mark.full] * (each == HOSTED_EXEC))
    for each in [*DRIVERS, HOSTED_EXEC]])
def driver(request):
    """Each driver in turn. In a test that uses it, `alloc` runs on that driver."""
    return request.param


@pytest.fixture(scope="session")
def shared_alloc_on(shared_cluster):
    @functools.cache
    def run(driver):
        service = driver.job()
        alloc = shared_cluster.run_job(service)
        shared_cluster.jobs.remove(service)  # or it would end with the test that first asked
        return alloc

    return run


@pytest.fixture
def alloc(request, cluster, shared_alloc_on):
    """An allocation on `cluster` whose one task, "main", sleeps. It is shared: leave it running."""
    chosen = "driver" in request.fixturenames
    return shared_alloc_on(request.getfixturevalue("driver") if chosen else RAW_EXEC)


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
