"""orch agent: its settings, dev mode and signals."""

import contextlib
import json
import re
import resource
import signal
import socket
from pathlib import Path

import psutil
import pytest

from harness import (ORCH, ROOT, TIMEOUT, Api, Cli, is_alive, job, processes, sanitizers,
                     wait_until)

orch = Cli(ORCH)
FREE_PORTS = "ports { http = 0, rpc = 0 }\n"


@pytest.fixture
def dev_agent(tmp_path):
    """Starts `orch agent -dev` with its temporary folder in tmp_path/tmp."""
    log = tmp_path / "log"
    (tmp_path / "tmp").mkdir()
    (tmp_path / "ports.hcl").write_text(FREE_PORTS)

    def start(*flags, **options):
        output = stack.enter_context(log.open("wb"))
        process = stack.enter_context(orch.spawn(
            "agent", "-dev", "-config", tmp_path / "ports.hcl", *flags, stderr=output,
            env={"TMPDIR": str(tmp_path / "tmp")}, **options))
        ready = wait_until(lambda: re.search(
            r"agent ready: http=127\.0\.0\.1:(\d+) rpc=127\.0\.0\.1:[1-9]", log.read_text()))
        return process, Api(int(ready[1])), log

    with contextlib.ExitStack() as stack:
        stack.callback(processes.kill_all_in, tmp_path)
        yield start
    sanitizers.check_output(log.read_bytes())


def refusal(tmp_path, settings, *flags):
    (tmp_path / "agent.hcl").write_text(settings)
    result = orch.run("agent", "-config", "agent.hcl", *flags, cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_dev_agent_runs_its_sample_and_leaves_nothing_behind(dev_agent, tmp_path, stop):
    process, api, log = dev_agent("-sample")
    wait_until(lambda: [a for a in api.get("/v1/allocations") if a["ClientStatus"] == "running"])
    assert Cli(ORCH, api).output("alloc", "exec", "-job", "sample", "echo", "hi") == "hi\n"
    assert "ACLs are off" in log.read_text()
    task_processes = processes.working_in(tmp_path / "tmp")
    assert task_processes

    process.send_signal(stop)
    assert process.wait(TIMEOUT) == 0
    assert not list((tmp_path / "tmp").iterdir())
    wait_until(lambda: not any(is_alive(each.pid) for each in task_processes))


def test_dev_agent_stopped_as_soon_as_it_is_ready_leaves_nothing_behind(dev_agent, tmp_path):
    process, _, _ = dev_agent("-sample")
    process.terminate()
    process.terminate()
    assert process.wait(TIMEOUT) == 0
    assert not list((tmp_path / "tmp").iterdir())
    wait_until(lambda: not processes.working_in(tmp_path / "tmp"))


def test_dev_agent_keeps_a_data_dir_that_it_was_given(dev_agent, tmp_path):
    process, _, _ = dev_agent("-data-dir", "data", cwd=tmp_path)
    process.terminate()
    assert process.wait(TIMEOUT) == 0
    assert (tmp_path / "data/server").is_dir()


def test_files_of_a_folder_merge_in_order_and_flags_come_last(dev_agent, tmp_path):
    folder = tmp_path / "conf.d"
    folder.mkdir()
    (folder / "1.hcl").write_bytes(
        b'\xef\xbb\xbfname = "one"\r\ndatacenter = "one"\r\nclient {\r\n\tmeta { a = 1 }\r\n}\r\n')
    (folder / "2.json").write_text('{"name": "two", "datacenter": "two",}')
    (folder / "3.hcl.bak").write_text("not settings")
    _, api, _ = dev_agent("-config", folder, "-dc", "flag", "-meta", "b=2")
    stub, = wait_until(lambda: api.get("/v1/nodes"))
    node = api.get(f"/v1/node/{stub['ID']}")
    assert (node["Name"], node["Datacenter"]) == ("two", "flag")
    assert node["Meta"] == {"a": "1", "b": "2"}


def test_agent_raises_its_limit_of_open_files(dev_agent):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    process, _, _ = dev_agent(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard)))
    assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE) == (hard, hard)


def test_log_json_covers_every_line(dev_agent):
    _, _, log = dev_agent("-log-json")
    assert {"warn", "info"} <= {json.loads(line)["@level"] for line in log.read_text().splitlines()}


def test_one_agent_links_its_node_to_its_own_server_over_tls(new_cluster):
    cluster = new_cluster(tls=True)
    cluster.add_server('client { enabled = true }\nplugin "raw_exec" { config { enabled = true } }')
    alloc = cluster.run_job(job())
    assert cluster.orch.output("alloc", "exec", alloc["ID"], "echo", "hi") == "hi\n"


def test_node_alone_listens_on_no_port_and_outlives_sighup(new_cluster):
    node = new_cluster().start().node
    assert "agent ready: node" in node.log()
    assert not [c for c in psutil.Process(node.pid).connections() if c.status == "LISTEN"]
    node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "SIGHUP is ignored" in node.log())
    node.check()


def test_unknown_setting_is_an_error_with_its_place_and_the_nearest_name(tmp_path):
    assert 'agent.hcl:2:3: unknown setting "acl.enable"; did you mean "enabled"?' in refusal(
        tmp_path, "acl {\n  enable = true\n}\n")


def test_server_refuses_to_listen_beyond_loopback_without_tls_and_acls(tmp_path):
    stderr = refusal(tmp_path, FREE_PORTS, "-server", "-data-dir", "data")
    assert "without TLS and ACLs" in stderr and "insecure = true" in stderr
    assert not (tmp_path / "data").exists()


def test_port_in_use_is_named_and_ends_the_agent(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        stderr = refusal(tmp_path, f"ports {{ http = {port}, rpc = 0 }}", "-dev")
    assert f"127.0.0.1:{port}" in stderr and "in use" in stderr


@pytest.mark.parametrize("settings, cause", [
    ('companion { servers = ["127.0.0.1:1"] }', "a companion needs servers"),
    ('companion { servers = ["127.0.0.1:1"], nomad_data_dir = "/nowhere" }', "nomad_data_dir must"),
    ('companion { nomad_data_dir = "/nowhere" }\nserver { enabled = true }', "of its own")])
def test_faulty_settings_of_a_companion_are_named(tmp_path, settings, cause):
    (tmp_path / "companion.hcl").write_text(settings)
    result = orch.run("agent", "-config", tmp_path / "companion.hcl")
    assert result.returncode == 1 and cause in result.stderr


def test_missing_certificate_is_named_and_ends_the_agent(tmp_path):
    settings = 'tls { rpc = true, ca_file = "no.pem", cert_file = "no.pem", key_file = "no.pem" }'
    assert "no.pem" in refusal(tmp_path, FREE_PORTS + settings, "-dev")


def test_settings_written_for_nomad_give_one_warning_each():
    settings = Path(processes.__file__).with_name("nomad-offline.hcl")
    result = orch.run("agent", "-dev", "-check", "-config", settings, "-config", settings)
    assert result.returncode == 0
    assert result.stderr.count('"consul" is ignored') == 1


@pytest.mark.parametrize("name", ["server.hcl", "node.hcl", "gateway.hcl", "gateways.hcl"])
def test_example_settings_pass_the_check_without_a_warning(name):
    result = orch.run("agent", "-check", "-config", ROOT / "examples" / name)
    assert (result.returncode, result.stderr) == (0, "")
