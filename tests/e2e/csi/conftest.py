"""One cluster for all, with a plugin on another gRPC stack that notes every call out of order."""

import pytest

from harness import Cluster
from harness.csi import Storage

from .helpers import node_id

DEBUG = 'log_level = "debug"'


@pytest.fixture(scope="package")
def shared_storage():
    """Two nodes, each in a zone of its own. The first has the lower ID."""
    with Cluster(tls=True, acl=True) as cluster:
        cluster.start(nodes=2, server_settings=DEBUG, node_settings=DEBUG)
        cluster.nodes.sort(key=lambda node: node_id(cluster, node))
        storage = Storage(cluster)
        for node in cluster.nodes:
            storage.add(node, zone=node.name)
        yield storage


@pytest.fixture
def storage(shared_storage, watch_cluster):
    cluster = watch_cluster(shared_storage.cluster)
    shared_storage.wait_until_healthy()
    yield shared_storage
    for submitted in cluster.jobs:
        if submitted not in shared_storage.jobs:
            cluster.stop_job(submitted)
    assert shared_storage.take_violations() == []


@pytest.fixture
def site(storage):
    return storage.cluster
