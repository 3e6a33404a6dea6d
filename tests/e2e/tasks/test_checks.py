"""Checks that a node really runs."""

import pytest

from harness import job, task, wait_until
from harness.execs import script

SERVE = """cd $NOMAD_TASK_DIR; echo fine >ok
    exec python3 -m http.server -b 127.0.0.1 $NOMAD_PORT_web"""


def check(name, kind, **fields):
    return {"Name": name, "Type": kind, "Interval": "1s", "Timeout": "5s", **fields}


def shell(name, text, **fields):
    return check(name, "script", Command="sh", Args=["-c", text], **fields)


def checked_job(driver, mode):
    service = job()
    group = service["TaskGroups"][0]
    group["Networks"] = [{"Mode": mode, "DynamicPorts": [{"Label": "web"}, {"Label": "idle"}]}]
    group["Tasks"][0].update(Driver=driver, Config={"command": "sh", "args": ["-c", SERVE]})
    group["Services"] = [{"Name": "web", "PortLabel": "web", "TaskName": "main", "Checks": [
        check("page", "http", Path="/ok"), check("missing", "http", Path="/none"),
        check("open", "tcp"), check("closed", "tcp", PortLabel="idle"),
        shell("file", "cat $NOMAD_TASK_DIR/ok"), shell("slow", "sleep 600", Timeout="1s")]}]
    return service


def await_statuses(cluster, alloc, **wanted):
    def find():
        results = cluster.api.get(f"/v1/client/allocation/{alloc['ID']}/checks").values()
        by_name = {each["Check"]: each for each in results}
        statuses = {name: each["Status"] for name, each in by_name.items()}
        return by_name if wanted.items() <= statuses.items() else None

    return wait_until(find, f"the checks to be {wanted}")


@pytest.mark.parametrize("driver, mode", [
    ("raw_exec", "host"), pytest.param("exec", "none", marks=pytest.mark.root)])
@pytest.mark.full
def test_checks_follow_the_task(cluster, driver, mode):
    alloc = cluster.run_job(checked_job(driver, mode))
    results = await_statuses(cluster, alloc, page="success", missing="failure", open="success",
                             closed="failure", file="success", slow="failure")
    assert (results["page"]["StatusCode"], results["file"]["Output"]) == (200, "fine\n")
    assert "refused" in results["closed"]["Output"]
    assert results["slow"]["Output"] == "no result within 1s"

    cluster.orch.output(*script(alloc, "rm $NOMAD_TASK_DIR/ok"))
    results = await_statuses(cluster, alloc, page="failure", file="failure")
    assert results["page"]["StatusCode"] == 404


def test_both_clis_show_checks_to_those_who_may_read_the_job(cluster, cli):
    alloc = cluster.run_job(checked_job("raw_exec", "host"))
    await_statuses(cluster, alloc, open="success")
    assert "tcp ok" in cli.output("alloc", "checks", alloc["ID"], token=cluster.token("read-job"))
    outsider = cluster.api.with_token(cluster.token("alloc-exec"))
    assert outsider.request("GET", f"/v1/client/allocation/{alloc['ID']}/checks").status == 403


def test_references_in_a_check_are_replaced(cluster):
    check = {"Type": "script", "Command": "echo", "Args": ["${NOMAD_TASK_NAME}", "${NAME}"],
             "Interval": "1s", "Timeout": "1s"}
    alloc = cluster.run_job(job(task(Env={"NAME": "own"},
                                     Services=[{"Name": "web", "Checks": [check]}])))
    wait_until(lambda: [each["Output"] for each in cluster.api.get(
        f"/v1/client/allocation/{alloc['ID']}/checks").values()] == ["main own\n"])
