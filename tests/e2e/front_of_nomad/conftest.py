"""A real Nomad cluster for each file, with orch in front of it."""

import pytest

from harness.nomad_front import NomadFront


@pytest.fixture(scope="module")
def front(nomad):
    with NomadFront() as started:
        yield started


@pytest.fixture
def gateway(front):
    yield front.gateway
    front.gateway.server.check()


@pytest.fixture
def alloc(front):
    return front.alloc
