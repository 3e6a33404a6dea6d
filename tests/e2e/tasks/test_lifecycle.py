"""The order in which the tasks of a group start and stop."""

import pytest

from harness import group, job, task, wait_until

MINUTE = 60 * 10**9
NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


class Journal:
    """Makes tasks that write a line when they start, and a service's when it is stopped."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "journal"
        self.path.touch()

    def task(self, name, hook=None, then="true", sidecar=False, first="true", **fields):
        text = f"{first}; echo {name} >>{self.path}; {then}"
        lifecycle = {"Hook": hook, "Sidecar": sidecar} if hook else None
        return task(name, ["sh", "-c", text], Lifecycle=lifecycle, **fields)

    def service(self, name, hook=None, on_stop="true", **fields):
        trap = f"trap '{on_stop}; echo -{name} >>{self.path}; exit' INT"
        return self.task(name, hook, self.until("never"), bool(hook), trap, **fields)

    def until(self, name):
        return f"until [ -e {self.folder}/{name} ]; do sleep 0.02; done"

    def release(self, name):
        (self.folder / name).touch()

    def lines(self):
        return self.path.read_text().split()

    def wait_for(self, line, count=1):
        wait_until(lambda: self.lines().count(line) == count, f"{count} of {line}")


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


def states(cluster, submitted):
    return next((each["TaskStates"] or {} for each in cluster.allocs(submitted)), {})


def wait_for_phases(cluster, submitted, **wanted):
    wait_until(lambda: wanted.items() <= {
        name: state["State"] for name, state in states(cluster, submitted).items()}.items(), wanted)


def started_in_order(cluster, submitted, *names):
    found = states(cluster, submitted)
    times = [max(each["Time"] for each in found[name]["Events"] if each["Type"] == "Started")
             for name in names]
    return times == sorted(times)


def test_a_service_goes_through_its_phases_and_restarts(cluster, journal):
    submitted = job(journal.task("post", "poststop"), journal.task("hello", "poststart"),
                    journal.service("main", on_stop=journal.until("stopped"), KillTimeout=MINUTE),
                    journal.service("side", "prestart"),
                    journal.task("init", "prestart", journal.until("ready")))
    cluster.submit(submitted)
    wait_for_phases(cluster, submitted, init="running", side="running", main="pending")
    journal.release("ready")
    wait_for_phases(cluster, submitted, init="dead", main="running", hello="dead", post="pending")
    assert started_in_order(cluster, submitted, "init", "main", "hello")
    alloc = cluster.allocs(submitted)[0]["ID"]

    journal.release("stopped")
    journal.wait_for("main")
    cluster.api.put(f"/v1/client/allocation/{alloc}/restart", {})
    journal.wait_for("main", 2)
    journal.wait_for("side", 2)
    assert journal.lines().count("init") == journal.lines().count("hello") == 1

    wait_for_phases(cluster, submitted, main="running", side="running")
    earlier = len(journal.lines())
    cluster.api.put(f"/v1/client/allocation/{alloc}/restart", {"AllTasks": True})
    for line, count in ("hello", 2), ("main", 3), ("side", 3):
        journal.wait_for(line, count)
    wait_for_phases(cluster, submitted, main="running", hello="dead")
    assert set(journal.lines()[earlier:][:2]) == {"-main", "-side"}
    assert started_in_order(cluster, submitted, "init", "main", "hello")

    (journal.folder / "stopped").unlink()
    cluster.stop_job(submitted)
    wait_until(lambda: states(cluster, submitted)["main"]["Events"][-1]["Type"] == "Killing")
    assert states(cluster, submitted)["side"]["Events"][-1]["Type"] == "Started"
    journal.release("stopped")
    cluster.wait_for_allocs(submitted, status="complete")
    assert journal.lines()[-3:] == ["-main", "-side", "post"]


def test_a_batch_job_restarts_its_sidecar_and_stops_it_after_the_main_task(cluster, journal):
    again = {"Attempts": 1000, "Delay": 50_000_000}
    submitted = job(journal.task("main", then=journal.until("done")),
                    journal.task("side", "poststart", sidecar=True, RestartPolicy=again),
                    journal.task("post", "poststop"), Type="batch")
    cluster.submit(submitted)
    wait_until(lambda: journal.lines().count("side") > 1, "the sidecar to be restarted")
    journal.release("done")
    cluster.wait_for_allocs(submitted, status="complete")
    assert journal.lines()[-1] == "post"
    assert "Main Tasks Dead" in str(states(cluster, submitted)["side"]["Events"])


def test_a_failed_prestart_task_keeps_the_main_one_from_starting(cluster, journal):
    init = journal.task("init", "prestart", "false",
                        RestartPolicy={"Attempts": 1, "Delay": 1_000_000, "Mode": "fail"})
    submitted = job(init, journal.task("main"), journal.task("hello", "poststart"),
                    journal.task("post", "poststop"), Type="batch")
    cluster.submit(submitted)
    cluster.wait_for_allocs(submitted, status="failed")
    journal.wait_for("post")
    assert journal.lines()[:3] == ["init", "init", "post"]
    assert "Sibling Task Failed" in str(states(cluster, submitted)["main"]["Events"])


def test_a_failed_poststop_task_fails_the_allocation_but_stops_no_other(cluster, journal):
    submitted = job(Type="batch", TaskGroups=[group(
        journal.task("main"), journal.task("bad", "poststop", "false"),
        journal.task("good", "poststop", first=journal.until("go")), RestartPolicy=NO_RESTARTS)])
    cluster.submit(submitted)
    wait_for_phases(cluster, submitted, bad="dead", good="running")
    journal.release("go")
    cluster.wait_for_allocs(submitted, status="failed")
    journal.wait_for("good")
    assert journal.lines()[:3] == ["main", "bad", "good"]


@pytest.mark.full
@pytest.mark.parametrize("policy", [{"Mode": "delay"}, {"Mode": "fail", "Interval": 1}],
                         ids=["delay", "short-interval"])
def test_a_poststop_task_has_its_attempts_only_once(cluster, journal, policy):
    post = journal.task("post", "poststop", "false",
                        RestartPolicy={"Attempts": 1, "Delay": 1_000_000, **policy})
    submitted = job(journal.service("main"), post)
    cluster.submit(submitted)
    journal.wait_for("main")
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="failed")
    assert journal.lines() == ["main", "-main", "post", "post"]


@pytest.mark.full
def test_a_damaged_state_leaves_the_later_phases_of_a_batch_to_run(new_cluster, journal):
    cluster = new_cluster().start()
    submitted = job(journal.task("post", "poststop"),
                    journal.task("main", then=journal.until("main")),
                    journal.task("init", "prestart", journal.until("init")), Type="batch")
    cluster.submit(submitted)
    wait_for_phases(cluster, submitted, init="running")
    for name, phases in ("init", {"init": "dead", "main": "running"}), ("main", {"post": "dead"}):
        cluster.node.stop()
        state, = cluster.node.data_dir.glob("client/allocs/*/state.json")
        state.write_text("{")
        cluster.node.start()
        wait_until(lambda: state.read_text() != "{", "the state to be rebuilt")
        journal.release(name)
        wait_for_phases(cluster, submitted, **phases)
    cluster.wait_for_allocs(submitted, status="complete")
    assert journal.lines() == ["init", "main", "post"]


def test_each_phase_runs_once_across_restarts_of_the_agent(new_cluster, journal):
    cluster = new_cluster().start()
    submitted = job(TaskGroups=[group(
        journal.task("init", "prestart", journal.until("init")),
        journal.service("side", "poststart"),
        journal.service("main", on_stop=journal.until("main"), KillTimeout=MINUTE),
        journal.task("post", "poststop", journal.until("post")),
        Networks=[{"DynamicPorts": [{"Label": "http"}]}])])

    def restart_in(name):
        cluster.node.kill()
        journal.release(name)
        cluster.node.start()

    cluster.submit(submitted)
    journal.wait_for("init")
    restart_in("init")
    journal.wait_for("main")
    journal.wait_for("side")
    cluster.stop_job(submitted)
    wait_until(lambda: states(cluster, submitted)["main"]["Events"][-1]["Type"] == "Killing")
    cluster.node.restart()
    journal.release("main")
    journal.wait_for("post")
    restart_in("post")
    cluster.wait_for_allocs(submitted, status="complete")
    assert [line for line in journal.lines() if line not in ("side", "-main")] == [
        "init", "main", "-side", "post"]
    assert journal.lines().count("side") == 1
