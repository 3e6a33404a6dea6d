"""Periodic jobs, and their launches."""

import re
import time

import pytest

from harness import faketime, job, task, unique, wait_until

EVERY_SECOND, NEVER = "* * * * * * *", "0 0 30 2 *"
FILE = """
job "%s" {
  type = "batch"
  periodic {
    crons            = ["0 12 4 7 * 2098", "0 12 4 JUL ? 2097"]
    time_zone        = "America/New_York"
    prohibit_overlap = true
  }
  group "group" {
    task "main" {
      driver = "raw_exec"
      config { command = "true" }
    }
  }
}
"""


def periodic(cron, command=("true",), kind="batch", **fields):
    return job(task(command=command), Type=kind, Periodic={"Spec": cron, **fields})


def children(cluster, parent):
    listed = cluster.api.get("/v1/jobs", prefix=parent["ID"])
    return [each for each in listed if each["ParentID"] == parent["ID"]]


def times(cluster, parent):
    return [int(each["ID"].removeprefix(f"{parent['ID']}/periodic-"))
            for each in children(cluster, parent)]


def force(api, parent):
    return api.request("PUT", f"/v1/job/{parent['ID']}/periodic/force")


def wait_for_launches_of_another(cluster, count=2):
    """Shows that the leader has had the time to launch."""
    other = {**periodic(EVERY_SECOND), "Datacenters": ["nowhere"]}
    cluster.submit(other)
    wait_until(lambda: len(children(cluster, other)) >= count, "another job's launches")
    for each in [other, *children(cluster, other)]:
        cluster.api.delete(f"/v1/job/{each['ID']}", purge="true")


@pytest.mark.each_nomad
def test_both_clis_run_show_force_and_stop_it(cluster, cli, tmp_path):
    parent, path = {"ID": unique("job")}, tmp_path / "job.hcl"
    path.write_text(FILE % parent["ID"])
    launch = "2097-07-04T(16:00:00Z|12:00:00-04:00)"
    assert re.search(launch, cli.output("job", "run", path, env={"TZ": "UTC"}))
    assert cluster.api.get(f"/v1/job/{parent['ID']}/allocations") == []

    cli.output("job", "periodic", "force", parent["ID"])
    child, = children(cluster, parent)
    cluster.wait_for_allocs(child, status="complete")
    summary = cluster.api.get(f"/v1/job/{parent['ID']}/summary")
    assert summary["Children"] == {"Pending": 0, "Running": 0, "Dead": 1}
    shown = cli.output("job", "status", parent["ID"], env={"TZ": "UTC"})
    assert re.search(launch, shown) and re.search(f"{child['ID']} +dead", shown)
    assert "complete" in cli.output("job", "status", child["ID"])

    cli.output("job", "stop", parent["ID"])
    assert "stopped" in cli.output("job", "status", parent["ID"])
    assert "it is stopped" in force(cluster.api, parent).text


def test_overlap_is_skipped_and_children_outlive_their_parent(cluster):
    parent = periodic(EVERY_SECOND, ("sleep", "3600"), ProhibitOverlap=True)
    cluster.submit(parent)
    first, = wait_until(lambda: children(cluster, parent), "a launch")
    cluster.wait_for_allocs(first)
    wait_until(lambda: f"{first['ID']} has not ended" in cluster.server.log(), "a skipped launch")
    assert len(children(cluster, parent)) == 1
    cluster.stop_job(first)
    second = wait_until(lambda: children(cluster, parent)[1:], "the next launch")[0]
    cluster.jobs.append(second)
    cluster.api.delete(f"/v1/job/{parent['ID']}", purge="true")
    cluster.wait_for_allocs(second)
    wait_until(lambda: not [each for each in
                            cluster.api.get("/v1/operator/snapshot")["State"]["Records"]
                            if each["Table"] == "launch-history" and parent["ID"] in each["Value"]],
               "the history to go")


def test_force_needs_a_right_and_an_enabled_periodic_job(cluster):
    parent, plain = periodic(NEVER), {**job(), "Datacenters": ["nowhere"]}
    disabled = periodic(EVERY_SECOND, Enabled=False)
    for each in parent, plain, disabled:
        cluster.submit(each)
    assert force(cluster.api.with_token(cluster.token("read-job")), parent).status == 403
    assert force(cluster.api.with_token(cluster.token("dispatch-job")), parent).status == 200
    assert "non-periodic" in force(cluster.api, plain).text
    assert "not enabled" in force(cluster.api, disabled).text
    assert [len(children(cluster, each)) for each in (parent, disabled)] == [1, 0]


def test_a_job_cannot_gain_or_lose_its_schedule(cluster):
    parent, plain = periodic(NEVER), job(Type="batch", Datacenters=["nowhere"])
    for first, second in (parent, plain), (plain, parent):
        cluster.submit(first)
        response = cluster.api.request("PUT", "/v1/jobs", {"Job": {**second, "ID": first["ID"]}})
        assert response.status == 400 and "cannot update" in response.text


def test_a_bad_schedule_is_refused_with_its_cause(cluster):
    for bad, cause in [
        (periodic("61 * * * *"), "minute field: '61'"),
        (periodic(""), "Must specify a spec"),
        (periodic(NEVER, Specs=[NEVER]), "Only cron or crons"),
        (periodic(NEVER, TimeZone="../zoneinfo/UTC"), "Invalid time zone"),
        (periodic(NEVER, SpecType="other"), "SpecType"),
        (periodic(NEVER, kind="service"), "can only be used with"),
        ({**periodic(NEVER), "ID": "x" * 120}, "may have 108 bytes"),
    ]:
        response = cluster.api.request("PUT", "/v1/jobs", {"Job": bad})
        assert (response.status, cause in response.text) == (400, True), response.text


@pytest.mark.full
def test_a_sysbatch_launch_runs(cluster):
    parent = periodic(NEVER, kind="sysbatch")
    cluster.submit(parent)
    assert force(cluster.api, parent).status == 200
    cluster.wait_for_allocs(children(cluster, parent)[0], status="complete")


def add_server_with_clock(cluster, start_time):
    """Returns the function that sets its clock."""
    offset = cluster.directory / "faketime"

    def set_clock(unix_time):
        offset.with_suffix(".new").write_text(f"{round(unix_time - time.time()):+}\n")
        offset.with_suffix(".new").replace(offset)

    set_clock(start_time)
    cluster.add_server(env=faketime.environment(offset))
    return set_clock


@pytest.mark.full
def test_launches_are_skipped_while_a_hundred_have_not_ended(new_cluster):
    cluster, noon, hour = new_cluster(), 1800014400, 3600
    set_clock = add_server_with_clock(cluster, noon + 60)
    parent = periodic("@hourly")
    cluster.submit(parent)
    for number in range(100):  # there is no node to run them
        set_clock(noon + 100 + 20 * number)
        assert force(cluster.api, parent).status == 200
    set_clock(noon + hour)
    wait_until(lambda: "100 of its launches have not ended" in cluster.server.log(), "a skip")
    assert len(children(cluster, parent)) == 100
    cluster.api.delete(f"/v1/job/{children(cluster, parent)[0]['ID']}")
    set_clock(noon + 2 * hour)
    wait_until(lambda: noon + 2 * hour in times(cluster, parent), "the next launch")


@pytest.mark.full
def test_a_launch_happens_once_across_restarts_collection_and_jumps_of_the_clock(new_cluster):
    cluster, noon, hour = new_cluster(), 1800014400, 3600
    set_clock = add_server_with_clock(cluster, noon - 600)
    cluster.add_node()
    parent = periodic("@hourly")
    cluster.submit(parent)
    set_clock(noon - 1)
    assert wait_until(lambda: times(cluster, parent), "the launch") == [noon]
    cluster.wait_for_allocs(children(cluster, parent)[0], status="complete")
    cluster.api.put("/v1/system/gc")
    assert times(cluster, parent) == []

    cluster.server.kill()
    set_clock(noon)
    cluster.start_server(cluster.server)
    wait_for_launches_of_another(cluster)
    assert times(cluster, parent) == []

    cluster.server.stop()
    set_clock(noon + 100 * hour + 600)
    cluster.start_server(cluster.server)
    wait_for_launches_of_another(cluster)
    made_up, = times(cluster, parent)
    assert made_up > noon + 100 * hour

    set_clock(noon + 3 * hour - 10)  # the leader takes up to 5 s to notice
    wait_until(lambda: times(cluster, parent) == [noon + 3 * hour, made_up], "the schedule again")


@pytest.mark.full
def test_a_new_leader_makes_up_once_for_what_the_old_one_missed(new_cluster, etcd):
    cluster, settings = new_cluster(), etcd.settings(unique("prefix"))
    leader, _ = cluster.add_server(settings), cluster.add_server(settings)
    parent = periodic(EVERY_SECOND)
    cluster.submit(parent)
    wait_until(lambda: times(cluster, parent), "a launch")
    leader.kill()
    killed = time.time()
    wait_until(lambda: max(times(cluster, parent)) > killed, "the next leader's launch")
    assert min(each for each in times(cluster, parent) if each > killed) > killed + 2
    assert {each["Version"] for each in children(cluster, parent)} == {0}
