"""Nomad's own command line against orch."""

import re

import pytest

from harness import unique, wait_until

JOB = """
job "{name}" {{
  type        = "{kind}"
  datacenters = ["{datacenter}"]
  update {{
    min_healthy_time = "100ms"
  }}
  group "web" {{
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "sleep"
        args    = ["3600"]
      }}
    }}
  }}
}}
"""


@pytest.fixture
def cli(cluster, nomad):
    return cluster.nomad


@pytest.fixture
def job_file(cluster, tmp_path):
    """Writes a job, and returns its name and path."""
    def write(kind="service", datacenter="*"):
        name = unique("job")
        cluster.jobs.append({"ID": name, "Namespace": "default"})
        path = tmp_path / f"{name}.nomad"
        path.write_text(JOB.format(name=name, kind=kind, datacenter=datacenter))
        return name, path

    return write


def fields(output):
    """The `Name = value` lines. Of two with one name, the first."""
    return dict(reversed(re.findall(r"^(\S.*?) += (.*)$", output, re.MULTILINE)))


@pytest.mark.parametrize("kind", ["service", "batch", "system"])
@pytest.mark.full
def test_a_job_is_run_shown_and_stopped(cluster, cli, job_file, kind):
    name, path = job_file(kind)
    output = cli.output("job", "run", path)
    alloc, = cluster.wait_for_allocs({"ID": name, "Namespace": "default"})
    assert f'Allocation "{alloc["ID"][:8]}" created' in output
    assert re.search(rf"^{name} +{kind} +50 +running", cli.output("job", "status"), re.MULTILINE)

    status = cli.output("job", "status", "-verbose", "-evals", name)
    assert (fields(status)["Type"], fields(status)["Status"]) == (kind, "running")
    assert re.search(r"^web +0 +0 +1 +0 +0 +0", status, re.MULTILINE)
    assert alloc["ID"] in status and alloc["EvalID"] in status

    assert 'finished with status "complete"' in cli.output("job", "stop", name)
    wait_until(lambda: fields(cli.output("job", "status", name))["Status"] == "dead (stopped)")
    cli.output("job", "stop", "-purge", name)
    assert "No job(s) with prefix" in cli.run("job", "status", name).stderr


def test_a_job_that_cannot_be_placed_ends_the_run_with_status_2(cli, job_file):
    name, path = job_file(datacenter="nowhere")
    result = cli.run("job", "run", path)
    assert result.returncode == 2
    assert 'Task Group "web" (failed to place 1 allocation)' in result.stdout
    assert fields(cli.output("job", "status", name))["Status"] == "pending"


def test_check_index_refuses_to_overwrite_a_newer_job(cluster, cli, job_file):
    name, path = job_file()
    cli.output("job", "run", "-detach", "-check-index", "0", path)
    result = cli.run("job", "run", "-detach", "-check-index", "0", path)
    assert result.returncode == 1 and "Job not updated" in result.stderr
    index = cluster.api.get(f"/v1/job/{name}")["JobModifyIndex"]
    cli.output("job", "run", "-detach", "-check-index", str(index), path)


@pytest.mark.parametrize("flags", [[], ["-short"], ["-verbose"]])
def test_alloc_status_shows_the_allocation_and_its_task(cli, alloc, flags):
    output = cli.output("alloc", "status", *flags, alloc["ID"][:8])
    assert (fields(output)["ID"], fields(output)["Name"]) == (alloc["ID"], alloc["Name"])
    assert re.search(r"main.*running", output)


def test_exec_finds_its_target_by_prefix_or_by_job(cli, alloc):
    for target in [alloc["ID"][:7]], ["-job", alloc["JobID"]]:
        output = cli.output("alloc", "exec", *target, "printenv", "NOMAD_ALLOC_ID")
        assert output == alloc["ID"] + "\n"


@pytest.mark.parametrize("flags", [[], ["-verbose"]])
def test_node_status_shows_the_node_and_its_allocations(cluster, cli, alloc, flags):
    assert re.search(rf"{cluster.node.name} .*eligible +ready",
                     cli.output("node", "status", *flags))
    output = cli.output("node", "status", *flags, alloc["NodeID"][:8])
    assert (fields(output)["Name"], fields(output)["Status"]) == (cluster.node.name, "ready")
    assert "raw_exec" in output and alloc["ID"][:8] in output
    assert "()" not in output  # Nomad's CLI, for a disk that it cannot find


def test_a_namespace_is_made_shown_used_and_deleted(cli, job_file):
    namespace, (name, path) = unique("namespace"), job_file(datacenter="nowhere")
    cli.output("namespace", "apply", "-description", "for tests", namespace)
    assert namespace in cli.output("namespace", "list")
    assert fields(cli.output("namespace", "status", namespace))["Description"] == "for tests"
    cli.output("job", "run", "-detach", "-namespace", namespace, path)
    assert name in cli.output("job", "status", "-namespace", "*")
    assert name not in cli.output("job", "status")
    cli.output("job", "stop", "-namespace", namespace, name)
    cli.output("namespace", "delete", namespace)
    assert namespace not in cli.output("namespace", "list")


@pytest.mark.full
def test_acls_are_bootstrapped_and_managed(new_cluster, nomad):
    cluster = new_cluster(acl=True)
    cluster.add_server()
    cluster.management_token = fields(cluster.nomad.output("acl", "bootstrap"))["Secret ID"]
    cli, rules = cluster.nomad, 'namespace "default" { policy = "read" }'

    cli.output("acl", "policy", "apply", "-description", "Readers", "read", "-", input=rules)
    assert "Readers" in cli.output("acl", "policy", "list")
    assert rules in cli.output("acl", "policy", "info", "read")

    token = fields(cli.output("acl", "token", "create", "-policy", "read", "-ttl", "1h"))
    accessor, holder = token["Accessor ID"], cli.with_token(token["Secret ID"])
    cli.output("acl", "token", "update", "-name", "Ada", accessor)
    assert accessor in cli.output("acl", "token", "list")
    for shown in (cli.output("acl", "token", "info", accessor),
                  holder.output("acl", "token", "self")):
        assert (fields(shown)["Name"], fields(shown)["Expiry Time"]) == (
            "Ada", token["Expiry Time"])
    assert "No running jobs" in holder.output("job", "status")
    assert "Permission denied" in holder.run("node", "status").stderr

    cli.output("acl", "policy", "delete", "read")
    assert "Permission denied" in holder.run("job", "status").stderr
    cli.output("acl", "token", "delete", accessor)
    assert accessor not in cli.output("acl", "token", "list")
