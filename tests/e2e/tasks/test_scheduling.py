"""Jobs become allocations on the right nodes, and are replaced, stopped and forgotten."""

import collections

import pytest

from harness import group, is_alive, job, task, wait_until

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


def completed_evaluation(cluster, reply):
    def find():
        evaluation = cluster.api.get(f"/v1/evaluation/{reply['EvalID']}")
        return evaluation if evaluation["Status"] == "complete" else None

    return wait_until(find, "the evaluation to complete")


def count_by_node(allocs):
    return collections.Counter(alloc["NodeName"] for alloc in allocs)


def test_allocations_spread_over_the_nodes_that_suit(new_cluster):
    cluster = new_cluster().start(nodes=2)
    cluster.add_node('datacenter = "far"')
    cluster.add_node('client { node_pool = "gpu" }')
    service = job(TaskGroups=[group(Count=4)], Datacenters=["dc*"])
    cluster.submit(service)
    assert count_by_node(cluster.wait_for_allocs(service, 4)) == {"node1": 2, "node2": 2}
    assert cluster.run_job(job(NodePool="gpu"))["NodeName"] == "node4"


def test_a_job_with_no_place_says_why_and_runs_once_a_node_appears(new_cluster):
    cluster = new_cluster().start()
    service = job(Datacenters=["far"])
    evaluation = completed_evaluation(cluster, cluster.submit(service))
    failure = evaluation["FailedTGAllocs"]["group"]
    assert failure["ConstraintFiltered"] == {"not in the job's datacenters": 1}
    cluster.add_node('datacenter = "far"')
    assert count_by_node(cluster.wait_for_allocs(service)) == {"node2": 1}


def test_a_system_job_reaches_a_node_that_joins_later(new_cluster):
    cluster = new_cluster().start()
    system = job(Type="system")
    cluster.run_job(system)
    cluster.add_node()
    assert count_by_node(cluster.wait_for_allocs(system, 2)) == {"node1": 1, "node2": 1}


def test_only_a_changed_job_replaces_its_allocation(cluster):
    service = job()
    first = cluster.run_job(service)
    completed_evaluation(cluster, cluster.submit(service))
    assert [alloc["ID"] for alloc in cluster.allocs(service)] == [first["ID"]]

    service["Meta"] = {"release": "2"}
    cluster.submit(service)
    assert cluster.wait_for_allocs(service, status="complete")[0]["ID"] == first["ID"]
    second = cluster.api.get(f"/v1/allocation/{cluster.wait_for_allocs(service)[0]['ID']}")
    assert (second["PreviousAllocation"], second["Job"]["Version"]) == (first["ID"], 1)


@pytest.mark.full
def test_a_failed_allocation_is_placed_again(cluster, tmp_path):
    script = 'mkdir "$0" && exit 1; exec sleep 3600'
    service = job(task(command=("sh", "-c", script, str(tmp_path / "tried")),
                       RestartPolicy=NO_RESTARTS))
    cluster.submit(service)
    [failed] = cluster.wait_for_allocs(service, status="failed")
    [second] = cluster.wait_for_allocs(service)
    assert cluster.api.get(f"/v1/allocation/{second['ID']}")["PreviousAllocation"] == failed["ID"]


def test_a_purged_job_loses_its_process(cluster, tmp_path):
    pid_file = tmp_path / "pid"
    service = job(task(command=("sh", "-c", 'echo $$ > "$0"; exec sleep 3600', str(pid_file))))
    cluster.run_job(service)
    pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the task's PID"))
    cluster.api.delete(f"/v1/job/{service['ID']}", purge="true")
    wait_until(lambda: not is_alive(pid), "the task to end")


def test_a_finished_batch_job_runs_once_and_is_forgotten(new_cluster, tmp_path):
    cluster = new_cluster().start(server_settings='server { job_gc_threshold = "200ms" }')
    runs = tmp_path / "runs"
    cluster.submit(job(task(command=("sh", "-c", 'echo ran >> "$0"', str(runs))), Type="batch"))
    wait_until(lambda: not cluster.api.get("/v1/jobs") and not cluster.api.get("/v1/allocations"),
               "the job and its allocation to be collected")
    assert runs.read_text() == "ran\n"
