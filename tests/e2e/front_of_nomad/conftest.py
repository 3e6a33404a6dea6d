"""A real Nomad cluster for each file, with orch in front of it."""

import pytest

from harness.nomad_front import NomadFront
from harness.relay import Relay

from .users import new_user


@pytest.fixture(scope="module")
def front(request, nomad):
    """A file's LINK is text for the gateway's `remote_region` block."""
    with NomadFront(link=getattr(request.module, "LINK", "")) as started:
        yield started


@pytest.fixture
def gateway(front):
    yield front.gateway
    front.gateway.server.check()


@pytest.fixture
def alloc(front):
    return front.alloc


@pytest.fixture
def owner(front):
    return new_user(front)


@pytest.fixture
def relay(gateway):
    with Relay(gateway.api.port) as started:
        yield started
