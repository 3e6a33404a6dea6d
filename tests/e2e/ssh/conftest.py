import pytest

from harness import unique
from harness.ssh import OpenSsh


@pytest.fixture
def reason():
    """That of the sessions which `openssh` starts."""
    return unique("reason")


@pytest.fixture
def openssh(cluster, tmp_path_factory, reason):
    return OpenSsh(cluster.orch, tmp_path_factory.mktemp("ssh"), "-reason", reason)


@pytest.fixture
def ssh(openssh):
    return openssh.ssh


@pytest.fixture
def sessions(cluster, reason):
    """Lists the sessions that `openssh` has started."""
    return lambda: [each for each in cluster.api.get("/v1/sessions") if each["Reason"] == reason]
