"""orch's own commands, other than agent, alloc exec and tls."""

import json
import re

import pytest

from harness import ORCH, ROOT, Cli, Port, job, task, unique
from harness.rollouts import QUICK

offline = Cli(ORCH)


def fields(text):
    return dict(re.findall(r"^(\S.*?) += (.*)$", text, re.MULTILINE))


def failure(cli, *args, **options):
    """The stderr of a run that must fail."""
    result = cli.run(*args, **options)
    assert result.returncode == 1, result
    return result.stderr


def test_every_command_has_help_and_the_manual_has_its_flags():
    manual = (ROOT / "docs/cli.md").read_text()
    commands = re.findall(r"^  ([a-z-]+(?: [a-z-]+)*)", offline.output("-h"), re.MULTILINE)
    assert {"alloc exec", "acl token create", "version"} <= set(commands)
    for command in commands:
        usage = offline.output(*command.split(), "-h")
        assert usage.startswith(f"Usage: orch {command}")
        flags = re.findall(r"^  (-[a-z-]+)", usage, re.MULTILINE)
        if command.split()[-1] in ("list", "status", "info", "self"):
            assert "-json" in flags
        if command != "agent":  # its flags stand for settings
            assert [flag for flag in flags if not re.search(f"`{flag}[` ]", manual)] == []


def test_version_has_three_spellings_and_json():
    version = offline.json("version", "-json")["Version"]
    for spelling in "version", "-v", "--version":
        assert offline.output(spelling) == f"orch v{version}\n"


@pytest.mark.parametrize(("line", "advice"), [
    ("", "Usage: orch COMMAND"),
    ("acl token", "Usage: orch acl token COMMAND"),
    ("job stauts", 'did you mean "job status"'),
    ("exec", 'did you mean "alloc exec"'),
    ("job status -jsno", "did you mean -json"),
    ("job status web -json", "put -json before the arguments"),
    ("-token=hunter2 job status", "put -token after the command's name"),
    ("job status -address", "-address needs a value"),
    ("job status -address=ftp://me:hunter2@localhost", "must be like"),
    ("job run", "expected FILE"),
    ("job run /no/such.hcl", "/no/such.hcl"),
    ("acl token create", "give a -policy"),
    ("acl token create -policy p -ttl soon", "-ttl"),
])
def test_a_mistake_gets_advice_that_quotes_no_secret(line, advice):
    stderr = failure(offline, *line.split())
    assert advice in stderr
    assert "hunter2" not in stderr


def test_lost_output_is_a_failure():
    with open("/dev/full", "wb") as full:
        assert "No space left" in failure(offline, "version", stdout=full)


def test_a_flag_counts_before_orchs_variable_and_that_before_nomads(cluster):
    orch, good = cluster.orch, cluster.management_token
    assert "ORCH_TOKEN" in failure(orch, "node", "status", token="")
    assert orch.output("node", "status", token="", env={"NOMAD_TOKEN": good})
    assert orch.output("node", "status", env={"NOMAD_TOKEN": "wrong"})
    assert orch.output("node", "status", "--token", good, token="wrong")


def test_a_failed_connection_says_what_to_change(cluster):
    port = Port()
    stderr = failure(offline, "node", "status", f"-address=http://{port.address}")
    port.close()
    assert port.address in stderr
    assert "-ca-cert" in failure(cluster.orch, "node", "status", env={"ORCH_CACERT": None})
    assert "https://" in failure(
        cluster.orch, "node", "status", f"-address=http://{cluster.server.http.address}")


def test_a_job_is_run_shown_stopped_and_purged(cluster):
    orch, spec = cluster.orch, job(Namespace=cluster.namespace(), Update=QUICK)
    name, within = spec["ID"], f"-namespace={spec['Namespace']}"
    assert orch.output("job", "status", within) == "No jobs\n"
    assert orch.json("job", "status", "-json", within) == []
    assert ": running\n" in orch.output("job", "run", "-", input=json.dumps(spec))
    assert name in orch.output("job", "status", "-namespace=*")
    assert fields(orch.output("job", "status", within, name[:-1]))["Status"] == "running"

    assert "whole ID or -yes" in failure(orch, "job", "stop", within, name[:-1])
    orch.output("job", "stop", within, name)
    shown = orch.json("job", "status", "-json", within, name)
    assert [alloc["ClientStatus"] for alloc in shown["Allocations"]] == ["complete"]
    orch.output("job", "stop", within, "-purge", "-yes", name[:-1])
    assert "no job matches" in failure(orch, "job", "status", within, name)


@pytest.mark.parametrize(("changes", "status", "cause"), [
    ({"Datacenters": ["nowhere"]}, 2, "could not be placed"),
    ({}, 1, "/no/such/program"),
])
def test_job_run_says_why_a_job_does_not_start(cluster, changes, status, cause):
    spec = job(task(command=["/no/such/program"]), **changes)
    cluster.jobs.append(spec)
    result = cluster.orch.run("job", "run", "-", input=json.dumps(spec))
    assert (result.returncode, cause in result.stderr) == (status, True), result
    assert cluster.orch.output("job", "run", "-detach", "-", input=json.dumps(spec))


@pytest.mark.parametrize(("noun", "key", "detail"), [
    ("alloc", "ID", 'Task "main" is running'),
    ("node", "NodeID", "raw_exec = healthy"),
])
def test_status_lists_and_shows_by_prefix(cluster, alloc, noun, key, detail):
    orch, whole = cluster.orch, alloc[key]
    assert f"\n{whole[:8]} " in orch.output(noun, "status")
    assert whole in orch.output(noun, "status", "-verbose")
    assert whole in [entry["ID"] for entry in orch.json(noun, "status", "-json")]
    assert detail in orch.output(noun, "status", whole[:7])
    assert orch.json(noun, "status", "-json", whole[:9])["ID"] == whole
    assert 'matches "zz"' in failure(orch, noun, "status", "zz")


def test_a_namespace_is_applied_shown_as_text_and_deleted(cluster):
    orch, name, description = cluster.orch, unique("namespace"), "café %s & <b>"
    orch.output("namespace", "apply", "-description", description, name)
    orch.output("namespace", "apply", name)
    assert orch.json("namespace", "status", "-json", name)["Description"] == description
    assert name in [entry["Name"] for entry in orch.json("namespace", "list", "-json")]
    for shown in orch.output("namespace", "list"), orch.output("namespace", "status", name):
        assert description in shown
    orch.output("namespace", "delete", name)
    assert "not found" in failure(orch, "namespace", "status", name)


def test_acls_are_bootstrapped_and_managed(new_cluster):
    cluster = new_cluster(acl=True)
    cluster.add_server()
    orch = cluster.orch.with_token(fields(cluster.orch.output("acl", "bootstrap"))["Secret ID"])
    assert "already done" in failure(orch, "acl", "bootstrap")

    rules = 'node {\r\n\tpolicy = "read"\r\n}\r\n'
    orch.output("acl", "policy", "apply", "nodes", "-", input="\ufeff" + rules)
    assert orch.json("acl", "policy", "info", "-json", "nodes")["Rules"] == rules
    assert orch.output("acl", "policy", "info", "nodes").endswith(rules.replace("\r", ""))
    assert [entry["Name"] for entry in orch.json("acl", "policy", "list", "-json")] == ["nodes"]

    token = orch.json("acl", "token", "create", "-json", "-name=al", "-policy=nodes", "-ttl=8h")
    accessor, user = token["AccessorID"], orch.with_token(token["SecretID"])
    assert user.output("node", "status") == "No nodes\n"
    assert user.json("acl", "token", "self", "-json")["AccessorID"] == accessor
    assert fields(orch.output("acl", "token", "info", accessor))["Expiry Time"]
    assert accessor in [entry["AccessorID"] for entry in orch.json("acl", "token", "list", "-json")]

    failure(orch, "acl", "policy", "delete", "mistyped")
    orch.output("acl", "policy", "delete", "nodes")
    assert "Permission denied" in failure(user, "node", "status")
    assert 'no policy "nodes"' in orch.run("acl", "token", "create", "-policy=nodes").stderr
    orch.output("acl", "token", "delete", accessor)
    failure(user, "acl", "token", "self")
    failure(orch, "acl", "token", "delete", accessor)
