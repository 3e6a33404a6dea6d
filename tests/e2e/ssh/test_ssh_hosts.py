"""`orch ssh config`, and what a host name means."""

import shutil

import pytest

from harness import ORCH, Cli, group, job, task, unique
from harness.sessions import orch_rules
from harness.ssh import OpenSsh, host_of

WHERE = "echo $NOMAD_ALLOC_ID $NOMAD_TASK_NAME"


def test_settings_keep_their_flags_whatever_they_hold(cluster, alloc, tmp_path):
    awkward = tmp_path / "it's 100% a \\ $dir"
    awkward.mkdir()
    shutil.copy(cluster.api.ca_file, awkward / "ca.pem")
    config = tmp_path / "config"
    config.write_text("Host *\n  StrictHostKeyChecking yes" + Cli(ORCH).output(
        "ssh", "config", "-address", cluster.api.url, "-ca-cert", "ca.pem", "-suffix", "prod",
        cwd=awkward))
    result = Cli("ssh").run("-F", config, f"{alloc['JobID']}.prod", "echo in",
                            env={"ORCH_TOKEN": cluster.api.token})
    assert (result.returncode, result.stdout, result.stderr) == (0, "in\n", "")


@pytest.mark.parametrize("flag", [
    "-token=hush", "-address=https://me:hush@example", "-reason=hush\nHost *", "-suffix=* hush"])
def test_settings_take_no_secret_and_no_second_line(flag):
    result = Cli(ORCH).run("ssh", "config", flag)
    assert (result.returncode, result.stdout) == (1, "") and "hush" not in result.stderr


def test_name_gives_job_group_task_namespace_and_region(ssh, cluster):
    name, namespace = unique("Web.v2"), cluster.namespace()
    service = job(name=name, Namespace=namespace, TaskGroups=[
        group(task("one"), task("two"), name="pair"), group(task("two"), name="single")])
    cluster.submit(service)
    pair, = (each for each in cluster.wait_for_allocs(service, 2) if each["TaskGroup"] == "pair")
    start = f"{name.replace('-', '%2D')}+namespace={namespace}+region={cluster.region}+group=pair"
    assert ssh.output(f"{start}+task=two.orch", WHERE) == f"{pair['ID']} two\n"
    unsure = ssh.run(f"{start}.orch", WHERE)
    assert unsure.returncode == 255 and "one, two; add +task=NAME" in unsure.stderr


@pytest.mark.each_backend
@pytest.mark.own_token
def test_job_wins_over_allocation_also_for_a_token_that_reads_no_job(ssh, cluster, backend):
    first = cluster.run_job(backend.job())
    digits = first["ID"][:8]
    blind = cluster.token(rules=orch_rules(
        "alloc-exec", "alloc-node-exec", jobs=[first["JobID"], digits], capabilities=()))
    for token in None, blind:
        assert ssh.output(f"{digits}.orch", WHERE, token=token) == f"{first['ID']} main\n"
    second = cluster.run_job({**backend.job(), "ID": digits, "Name": digits})
    for token in None, blind:
        assert ssh.output(f"{digits}.orch", WHERE, token=token) == f"{second['ID']} main\n"


@pytest.mark.full
def test_names_that_mean_nothing_say_why(ssh, alloc):
    for name, cause in [(alloc["ID"][:7], "there is no job"), ("web+tsak=a", "after a + comes"),
                        ("web+task=a+task=b", "twice"), ("web%2", "escape"),
                        (f"{alloc['ID']}+region=nowhere", "No path to region")]:
        result = ssh.run(f"{name}.orch", "true")
        assert result.returncode == 255 and cause in result.stderr
    result = ssh.run(host_of(alloc), "true", token="")
    assert result.returncode == 255 and "orch login" in result.stderr


@pytest.mark.root
def test_only_the_host_name_changes_the_user(cluster, alloc, tmp_path):
    ssh = OpenSsh(cluster.orch, tmp_path).ssh
    assert ssh.output(f"nobody@{host_of(alloc)}", "id -un") == "root\n"
    assert ssh.output(f"{alloc['ID']}+user=nobody.orch", "id -un") == "nobody\n"
