"""A day's work with python-nomad, through a gateway."""

import json

import pytest

from harness import job, task, unique, wait_until

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("nomad", reason="needs python-nomad, from PyPI")


def test_a_days_work(library, gateway):
    def client(token):
        session = library.requests.Session()
        session.trust_env = False
        return library.Nomad(address=gateway.api.url, token=token, timeout=30, session=session)

    admin, name = client(gateway.api.token), unique("name")
    admin.acl.create_policy(name, {"Name": name, "Rules": """
        namespace "default" {
          policy = "write"
          variables {
            path "*" { capabilities = ["write", "read", "destroy"] }
          }
        }
        node { policy = "read" }
    """})
    token = admin.acl.create_token({"Type": "client", "Policies": [name]})
    user = client(token["SecretID"])

    user.variable.create_variable(name, {"Items": {"key": "value"}})
    assert user.variable.get_variable(name)["Items"] == {"key": "value"}
    assert user.jobs.parse(f'job "{name}" {{}}')["ID"] == name
    submitted = {"Job": job(task(command=("sh", "-c", "echo up; exec sleep 600")), name=name)}
    assert user.job.plan_job(name, submitted, diff=True)["Diff"]["Type"] == "Added"
    user.job.register_job(name, submitted)
    (alloc,) = wait_until(lambda: [each["ID"] for each in user.job.get_allocations(name)
                                   if each["ClientStatus"] == "running"])
    assert name in user.jobs and len(user.job.get_versions(name)["Versions"]) == 1

    def log():
        return user.client.stream_logs.stream(alloc, "main", "stdout", plain=True)

    wait_until(lambda: log() == "up\n")
    assert "main" in [each["Name"] for each in user.client.ls.list_files(alloc)]
    assert user.client.cat.read_file(alloc, "alloc/logs/main.stdout.0") == "up\n"
    assert "ResourceUsage" in json.dumps(user.client.allocation.read_allocation_stats(alloc))
    user.client.allocation.signal_allocation(alloc, "SIGCONT")
    user.client.allocation.restart_allocation(alloc)
    wait_until(lambda: log() == "up\nup\n")
    assert user.node.get_node(user.allocation.get_allocation(alloc)["NodeID"])["HTTPAddr"] == ""

    user.allocation.stop_allocation(alloc)
    user.job.deregister_job(name, purge=True)
    user.variable.delete_variable(name)
    assert name not in user.jobs
    admin.acl.delete_token(token["AccessorID"])
    with pytest.raises(library.api.exceptions.URLNotAuthorizedNomadException):
        user.jobs.get_jobs()
