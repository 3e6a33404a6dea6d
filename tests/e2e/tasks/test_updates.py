"""A change replaces only what it affects, a few allocations at a time, and only by what works."""

import json

import pytest

from harness import group, job, task, wait_until
from harness.rollouts import (IMPATIENT, MS, QUICK, changed, deployment_of, live, roll_out,
                              service)


@pytest.fixture
def job_file(tmp_path):
    def write(submitted):
        path = tmp_path / "job.json"
        path.write_text(json.dumps({"Job": submitted}))
        return path

    return write


def as_json(cli):
    return ["-json"] * ("nomad" in str(cli.program).rsplit("/", 1)[1])


def starts(allocs):
    return {key: each["TaskStates"]["main"]["StartedAt"] for key, each in allocs.items()}


def test_a_change_that_does_not_concern_a_copy_leaves_it_running(cluster):
    web = service()
    first = starts(roll_out(cluster, web))
    web = changed(web, None, Count=4, Constraints=[
        {"LTarget": "${attr.kernel.name}", "RTarget": "linux"}])
    web = {**web, "Priority": 60, "TaskGroups": [*web["TaskGroups"], group(name="other")]}
    second = roll_out(cluster, web)
    assert len(second) == 5 and first.items() <= starts(second).items()
    assert {each["JobVersion"] for each in second.values()} == {1}

    web["TaskGroups"][1] = group(task(Env={"A": "b"}), name="other")
    third = roll_out(cluster, web)
    assert [third[key]["TaskGroup"] for key in third.keys() - second.keys()] == ["other"]
    assert not roll_out(cluster, {**web, "Meta": {"a": "b"}}).keys() & third.keys()


def test_a_larger_batch_job_does_not_do_its_work_again(cluster):
    batch = job(task(command=("true",)), Type="batch")
    cluster.submit(batch)
    cluster.wait_for_allocs(batch, 1, "complete")
    cluster.orch.output("job", "scale", batch["ID"], "2")
    assert sorted(each["AllocIndex"] for each in cluster.wait_for_allocs(batch, 2, "complete")) == [
        0, 1]
    cluster.orch.output("job", "stop", batch["ID"])
    cluster.submit(batch)
    cluster.wait_for_allocs(batch, 3, "complete")


@pytest.mark.parametrize("at_once", [1, 2])
def test_the_next_copy_is_replaced_once_the_last_has_been_healthy(cluster, at_once):
    web = service(4, {"MinHealthyTime": 300 * MS, "MaxParallel": at_once})
    roll_out(cluster, web)
    new = sorted(roll_out(cluster, changed(web)).values(), key=lambda each: each["CreateTime"])
    for earlier, later in zip(new, new[at_once:]):
        assert later["CreateTime"] - earlier["CreateTime"] >= 300 * MS
    assert new[at_once - 1]["CreateIndex"] == new[0]["CreateIndex"]


def test_a_service_has_nomads_defaults(cluster):
    web = job()
    cluster.submit(web)
    assert cluster.api.get(f"/v1/job/{web['ID']}")["TaskGroups"][0]["Update"] == {
        "MaxParallel": 1, "HealthCheck": "checks", "MinHealthyTime": 10_000 * MS,
        "HealthyDeadline": 300_000 * MS, "ProgressDeadline": 600_000 * MS, "AutoRevert": False}
    for update, cause in [({"Canary": 1}, '"canary" is not supported'),
                          ({"HealthCheck": "manual"}, "HealthCheck"),
                          ({"HealthyDeadline": MS}, "less than healthy_deadline")]:
        answer = cluster.api.request("PUT", "/v1/jobs", {"Job": job(Update=update)})
        assert answer.status == 400 and cause in answer.text


def test_a_broken_version_stops_at_one_copy_and_is_reverted_by_hand(cluster, cli, job_file):
    web = service(update=IMPATIENT)
    good = roll_out(cluster, web)
    result = cli.run("job", "run", *as_json(cli), job_file(changed(web, ["false"])))
    assert result.returncode == 1, result
    failed = deployment_of(cluster, web, 1, "failed")
    assert failed["StatusDescription"] == "Failed due to progress deadline"
    assert failed["TaskGroups"]["group"]["UnhealthyAllocs"] == 1
    serving = live(cluster, web).keys()
    assert len(serving) == 2 and serving < good.keys()
    assert "Failed due to progress deadline" in cli.output("job", "status", web["ID"])
    assert '"sleep" => "false"' in cli.output("job", "history", "-p", web["ID"])

    assert "between two versions" in cli.run("job", "scale", web["ID"], "1").stderr

    cli.output("job", "revert", web["ID"], "0")
    assert len(live(cluster, web)) == 3 and serving < live(cluster, web).keys()
    versions = cluster.api.get(f"/v1/job/{web['ID']}/versions")["Versions"]
    assert [(each["Version"], each["Stable"]) for each in versions] == [
        (2, True), (1, False), (0, True)]


def test_a_version_whose_check_never_passes_reverts_by_itself(cluster, job_file):
    def checking(command):
        check = {"Type": "script", "Command": command, "Interval": 1000 * MS, "Timeout": 1000 * MS}
        return [{"Name": "web", "TaskName": "main", "Checks": [check]}]

    web = service(2, {**IMPATIENT, "AutoRevert": True}, Services=checking("true"))
    good = roll_out(cluster, web)
    broken = changed(web, None, Services=checking("false"))
    result = cluster.orch.run("job", "run", job_file(broken))
    assert result.returncode == 1 and "not healthy in time" in result.stdout
    assert "Roll-out of version 1" in result.stderr and "0 of 2 healthy" in result.stderr
    assert deployment_of(cluster, web, 1, "failed")["StatusDescription"].endswith(
        "rolling back to job version 0")
    deployment_of(cluster, web, 2, "successful")
    assert len(live(cluster, web).keys() & good.keys()) == 1

    cluster.submit({**broken, "Update": QUICK})
    wait_until(lambda: len([each for each in live(cluster, web).values()
                            if each["JobVersion"] == 3 and each["RunningSince"]]) == 1)
    roll_out(cluster, {**broken, "Update": {**QUICK, "HealthCheck": "task_states"}})


def test_a_failed_version_is_tried_again_and_a_newer_one_cancels_it(cluster, job_file):
    web = changed(service(2, {**QUICK, "ProgressDeadline": 0}), ["false"])
    cluster.submit(web)
    assert "unhealthy allocations" in deployment_of(cluster, web, 0, "failed")["StatusDescription"]
    cluster.submit(web)
    assert cluster.api.get(f"/v1/job/{web['ID']}")["Version"] == 1
    cluster.submit({**web, "Update": {"MinHealthyTime": 60_000 * MS}})
    deployment_of(cluster, web, 2, "running")
    output = cluster.orch.output("job", "run", job_file(changed(web)))
    assert 'Group "group": 2 of 2 healthy\nDeployment completed successfully\n' in output
    deployment_of(cluster, web, 2, "cancelled")


def test_a_plan_says_what_would_change_and_changes_nothing(cluster, cli, job_file):
    def plan(submitted):
        return cli.run("job", "plan", *as_json(cli), job_file(submitted))

    def updates(submitted):
        return cluster.api.put(f"/v1/job/{web['ID']}/plan", {"Job": submitted})[
            "Annotations"]["DesiredTGUpdates"]["group"]

    web = service(2)
    assert updates(web) == {"Place": 2}
    running = roll_out(cluster, web)
    assert plan(web).returncode == 0
    result = plan(changed(web, Count=3))
    assert result.returncode == 1 and '"3600" => "3601"' in result.stdout, result
    assert updates(changed(web, Count=3)) == {"Place": 1, "DestructiveUpdate": 2}
    assert updates(changed(web, None, Count=1)) == {"Stop": 1, "InPlaceUpdate": 1}
    huge = changed(web, None, Tasks=[task(Resources={"MemoryMB": 900_000_000})])
    assert "too little free memory" in plan(huge).stdout
    assert live(cluster, web) == running
    stale = cli.run("job", "run", "-check-index", "1", *as_json(cli), job_file(huge))
    assert stale.returncode == 1 and "conflicting job modify index" in stale.stderr


def test_validation_judges_as_a_run_does(cluster, cli, job_file):
    def validate(submitted):
        return cli.run("job", "validate", *as_json(cli), job_file(submitted))

    web = service()
    assert validate(web).returncode == 0
    for refused, cause in [({"ParameterizedJob": {"Payload": "optional"}}, "parameterized"),
                           ({"Namespace": "absent"}, "nonexistent namespace")]:
        result = validate({**web, **refused})
        assert result.returncode == 1 and cause in result.stderr, result
    assert cluster.api.request("GET", f"/v1/job/{web['ID']}").status == 404


@pytest.mark.full
def test_scale_stop_and_restart_touch_only_what_they_name(cluster, cli):
    is_nomad = bool(as_json(cli))
    web = service(1)
    first = starts(roll_out(cluster, web))
    cli.output("job", "scale", web["ID"], "2",
               token=cluster.token("scale-job", "read-job", "list-jobs"))
    second = starts(live(cluster, web))
    assert len(second) == 2 and first.items() <= second.items()

    cli.output("alloc", "stop", *first)
    wait_until(lambda: len(live(cluster, web).keys() - second.keys()) == 1, "the replacement")
    cluster.wait_for_allocs(web, 2)
    third = starts(live(cluster, web))
    assert third.items() & second.items() == second.items() - first.items()

    cli.output("job", "restart", *["-yes"] * is_nomad, *["-on-error=fail"] * is_nomad, web["ID"])
    wait_until(lambda: not starts(live(cluster, web)).items() & third.items(), "the restarts")
    cluster.wait_for_allocs(web, 2)
    assert live(cluster, web).keys() == third.keys()
    cli.output("job", "restart", "-reschedule", *["-yes", "-on-error=fail"] * is_nomad, web["ID"])
    assert not live(cluster, web).keys() & third.keys()


@pytest.mark.full
@pytest.mark.parametrize("kind", ["service", "system"])
def test_a_broken_version_takes_no_static_port_from_the_other_copies(new_cluster, kind):
    cluster = new_cluster().start(nodes=3)
    port = [{"ReservedPorts": [{"Label": "http", "Value": 19999}]}]
    web = {**service(3 if kind == "service" else 1, IMPATIENT, Networks=port), "Type": kind}
    roll_out(cluster, web)
    good = roll_out(cluster, changed(web))
    assert len(good) == 3
    cluster.submit(changed(web, ["false"], Count=4 if kind == "service" else 1))
    deployment_of(cluster, web, 2, "failed")
    assert len(live(cluster, web).keys() & good.keys()) == 2


@pytest.mark.full
def test_distinct_hosts_hold_during_a_roll_out_that_outlives_its_server(new_cluster):
    cluster = new_cluster().start(nodes=3)
    web = service(3, {"MinHealthyTime": 1000 * MS}, Constraints=[{"Operand": "distinct_hosts"}])
    old = roll_out(cluster, web)
    cluster.submit(changed(web))
    wait_until(lambda: live(cluster, web).keys() - old.keys(), "the first replacement")
    cluster.server.kill()
    cluster.start_server(cluster.server)
    deployment_of(cluster, web, 1, "successful")
    for each in live(cluster, web).values():
        assert each["NodeID"] == old[each["PreviousAllocation"]]["NodeID"]


@pytest.mark.full
def test_a_system_job_runs_on_where_its_new_version_cannot(cluster):
    system = {**service(1, {**IMPATIENT, "AutoRevert": True}), "Type": "system"}
    running = roll_out(cluster, system)
    cluster.submit(changed(system, None, Tasks=[task(Driver="mistyped")]))
    deployment_of(cluster, system, 1, "failed")
    deployment_of(cluster, system, 2, "successful")
    assert live(cluster, system).keys() == running.keys()


def test_a_plan_is_no_larger_than_a_few_times_its_job(cluster):
    wide = job(task(Config={"command": "true", "k" * 100_000: [0] * 100_000}))
    wide["TaskGroups"][0]["Count"] = 10_000
    answer = cluster.api.request("PUT", f"/v1/job/{wide['ID']}/plan", {"Job": wide})
    assert answer.status == 200 and len(answer.text) < 1_000_000
    assert '"Place":10000' in answer.text


@pytest.mark.full
def test_a_restart_takes_one_copy_down_at_a_time(cluster, cli, tmp_path):
    log = tmp_path / "log"
    web = changed(service(2), ["sh", "-c", f"""
        trap 'echo down >>{log}; sleep 1; exit' INT; echo up >>{log}; sleep 3600 & wait"""])
    roll_out(cluster, web)
    cli.output("job", "restart", *["-yes", "-on-error=fail"] * len(as_json(cli)), web["ID"])
    assert log.read_text().split().count("down") == 2
    first, second = sorted((each["TaskStates"]["main"] for each in live(cluster, web).values()),
                           key=lambda state: state["Events"][-1]["Time"])
    (ordered,) = [each["Time"] for each in second["Events"] if each["Type"] == "Restart Signaled"]
    assert first["Events"][-1]["Type"] == "Started" and first["Events"][-1]["Time"] < ordered
