"""The audit log's lines about calls to Nomad."""

import contextlib
import http.client

import pytest

from harness import TIMEOUT, job, unique, wait_until
from harness.audit import call_lines, result_of


@pytest.fixture
def front(shared_front):
    return shared_front


@pytest.fixture
def admin(front):
    return front.nomad.api.put("/v1/acl/token", {"Type": "management", "Name": unique("admin")})


@pytest.fixture
def api(gateway, admin):
    return gateway.api.with_token(admin["SecretID"])


def log_text(gateway):
    return (gateway.server.data_dir / "audit.log").read_text()


def test_variables_are_audited_without_their_items(gateway, api, admin):
    path, hidden = f"/v1/var/{unique('path')}", unique("hidden")
    api.get("/v1/jobs")
    api.put("/v1/jobs/parse", {"JobHCL": 'job "a" {\n}'})
    api.put(path.replace("/var", "//x/../%76ar"), {"Items": {"Name": hidden}}, token=hidden)
    api.get(path)
    api.with_token("").request("DELETE", path)
    result_of(gateway.server, Path=path, Method="DELETE", AccessorID="", Outcome="denied")
    lines = call_lines(gateway.server, TokenName=admin["Name"])
    assert [(line["Event"], line["Effect"], line["Method"], line["Path"], line.get("Status"))
            for line in lines] == [
        ("call", "change", "PUT", path, None), ("result", "change", "PUT", path, 200),
        ("call", "read", "GET", path, None), ("result", "read", "GET", path, 200)]
    assert hidden not in log_text(gateway) and admin["SecretID"] not in log_text(gateway)


def test_a_job_is_named_from_the_start_of_a_long_body(front, gateway, api, admin):
    namespace, name = front.nomad.namespace(), unique("job")
    spec = {"Meta": {"ID": '"}],'}, "ID": name, "Namespace": namespace, "Type": "batch",
            "Constraints": [{"LTarget": "x" * 1000, "RTarget": "y", "Operand": "="}] * 300}
    spec = {**spec, "TaskGroups": job()["TaskGroups"]}
    api.put("/v1/jobs", {"Job": spec})
    api.delete(f"/v1/job/{name}", namespace=namespace, purge="true")
    for method in "PUT", "DELETE":
        result_of(gateway.server, Method=method, JobID=name, Namespace=namespace, Outcome="ok")


def test_a_job_from_nomads_cli_is_named(gateway, tmp_path):
    name = unique("job")
    (tmp_path / "job.hcl").write_text(f"""job "{name}" {{
        type = "batch"
        parameterized {{}}
        task "main" {{
          driver = "raw_exec"
          config {{ command = "true" }}
        }}
    }}""")
    gateway.nomad.output("job", "run", "-detach", tmp_path / "job.hcl")
    gateway.nomad.output("job", "dispatch", "-detach", name)
    for path in "/v1/jobs", f"/v1/job/{name}/dispatch":
        result_of(gateway.server, Path=path, JobID=name, Namespace="default", Outcome="ok")


def test_calls_to_an_allocation_are_changes_also_with_get(gateway, api, admin, front):
    path = f"/v1/client/allocation/{front.alloc['ID']}"
    api.put(f"{path}/signal", {"Signal": "SIGCONT"})
    api.request("GET", f"{path}/gc")
    change = {"TokenName": admin["Name"], "Effect": "change", "AllocID": front.alloc["ID"]}
    result_of(gateway.server, **change, Signal="SIGCONT", Outcome="ok")
    result_of(gateway.server, **change, Method="GET", Outcome="failed")


def test_reads_of_files_and_logs_are_audited(front, gateway, api, admin):
    alloc, path = front.alloc["ID"], "alloc/logs/main.stdout.0"
    api.request("GET", f"/v1/client/fs/cat/{alloc}?path={path}")
    api.request("GET", f"/v1/client/fs/logs/{alloc}", task="main", type="stderr")
    read = {"TokenName": admin["Name"], "Effect": "read", "AllocID": alloc, "Outcome": "ok"}
    result_of(gateway.server, **read, File=path)
    result_of(gateway.server, **read, Task="main", LogType="stderr")


def test_a_secret_in_a_path_is_cut(gateway, api, admin):
    api.request("DELETE", f"/v1/acl/token/{admin['SecretID']}")
    result_of(gateway.server, Path=f"/v1/acl/token/{admin['SecretID'][:8]}", Outcome="failed")
    assert admin["SecretID"] not in log_text(gateway)


def test_a_stream_is_announced_at_once_and_keeps_its_status_when_the_caller_leaves(gateway, admin):
    with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", gateway.api.port, TIMEOUT)) as connection:
        connection.request("GET", "/v1/agent/monitor?log_level=trace",
                           headers={"X-Nomad-Token": admin["SecretID"]})
        with connection.getresponse():
            lines = wait_until(lambda: call_lines(gateway.server, TokenName=admin["Name"]))
            assert [line["Event"] for line in lines] == ["call"]
    result_of(gateway.server, TokenName=admin["Name"], Effect="read", Status=200)


def test_a_call_that_is_translated_to_rpc_is_audited(front, admin):
    with front.new_front(servers=front.nomad.servers) as gateway:  # with no HTTP servers
        gateway.api.with_token(admin["SecretID"]).put(
            f"/v1/client/allocation/{front.alloc['ID']}/signal", {"Signal": "SIGCONT"})
        result_of(gateway.server, TokenName=admin["Name"], Method="ClientAllocations.Signal",
                  AllocID=front.alloc["ID"], Outcome="ok")


def test_a_change_does_not_reach_nomad_without_its_line(front, gateway_with):
    gateway, path = gateway_with(""), f"/v1/var/{unique('path')}"
    user = front.nomad.api.put("/v1/acl/token", {"Type": "management"})
    log = gateway.server.data_dir / "audit.log"
    log.unlink()
    log.mkdir()
    refused = gateway.api.request("PUT", path, {"Items": {"key": "value"}})
    assert refused.status == 500 and "the audit log cannot be written" in refused.text
    assert gateway.api.request("GET", path).status == 404
    gateway.api.delete(f"/v1/acl/token/{user['AccessorID']}")


def test_no_token_acts_without_its_name_in_the_log(front, gateway, api, admin):
    secret, nobody = admin["SecretID"], gateway.api.with_token("")
    spec = {**job(), "Region": front.nomad.region}
    padded = {"X-Nomad-Token": f"{secret}\u00a0".encode()}
    for refused in [nobody.request("PUT", "/v1/jobs", {"Job": spec}, padded),
                    nobody.request("PUT", "/v1/jobs", {"Job": spec, "SecretID": secret}),
                    nobody.request("PUT", "/v1/jobs", {"Job": spec, "\u017fecretID": secret})]:
        assert refused.status == 403, refused.text
    assert api.request("PUT", "/v1/jobs?namespace=decoy;", {"Job": spec}).status == 400
    assert api.request("GET", f"/v1/job/{spec['ID']}").status == 404
    api.request("PUT", "/v1/jobs", {"Job": spec}, region="nosuch")
    result_of(gateway.server, Region="nosuch", JobID=spec["ID"], TokenName=admin["Name"])


def test_a_line_names_what_nomad_acts_on(front, gateway, api, admin):
    name = unique("name")
    api.request("PUT", f"/v1/job/{name}/revert", {"JobID": name, "Namespace": "other"})
    result_of(gateway.server, JobID=name, Namespace="other")
    api.request("GET", f"/v1/client/fs/cat/{front.alloc['ID']}?path={'./' * 1000}{name}")
    result_of(gateway.server, File=name)
    api.request("PUT", "/v1/jobs", b'{"Job": {"ID": "decoy"}, "job": {}, "Job": {"ID": "real"}}')
    result_of(gateway.server, Path="/v1/jobs", TokenName=admin["Name"], BodyUnread=True)
