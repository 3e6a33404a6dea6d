"""A real Nomad cluster for each file, with orch in front of it."""

import contextlib

import pytest

from harness.nomad_front import NomadFront
from harness.relay import Relay

from .users import new_user


@pytest.fixture(scope="module")
def front(request, nomad):
    """A file's LINK is text for the gateway's `remote_region` block. With HTTP = False, the gateway
    reaches only Nomad's RPC port.
    """
    link, http = getattr(request.module, "LINK", ""), getattr(request.module, "HTTP", True)
    with NomadFront(link=link, http=http) as started:
        yield started


@pytest.fixture
def gateway(front):
    yield front.gateway
    front.gateway.server.check()


@pytest.fixture
def gateway_with(shared_front, watch_cluster):
    """Makes a gateway with that text in its `remote_region` block."""
    with contextlib.ExitStack() as stack:
        def make(link):
            return watch_cluster(stack.enter_context(shared_front.new_front(link=link)))

        yield make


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
