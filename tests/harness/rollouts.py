"""Services whose versions get healthy quickly, or never."""

from .jobs import group, job, task
from .wait import wait_until

MS = 1_000_000
QUICK = {"MinHealthyTime": 100 * MS}
IMPATIENT = {**QUICK, "HealthyDeadline": 1500 * MS, "ProgressDeadline": 2500 * MS}
NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


def service(count=3, update=QUICK, **fields):
    return job(TaskGroups=[group(Count=count, RestartPolicy=NO_RESTARTS, **fields)], Update=update)


def changed(earlier, command=("sleep", "3601"), **fields):
    """The same job with another command, or with other fields of its group."""
    first, *others = earlier["TaskGroups"]
    tasks = {"Tasks": [task(command=command)]} if command else {}
    return {**earlier, "TaskGroups": [{**first, **tasks, **fields}, *others]}


def live(cluster, submitted):
    """By ID."""
    return {each["ID"]: each for each in cluster.allocs(submitted)
            if each["DesiredStatus"] == "run" and each["ClientStatus"] in ("pending", "running")}


def deployment_of(cluster, submitted, version, status):
    def find():
        return [each for each in cluster.api.get(f"/v1/job/{submitted['ID']}/deployments")
                if (each["JobVersion"], each["Status"]) == (version, status)]

    return wait_until(find, f"the deployment of version {version} to be {status}")[0]


def roll_out(cluster, submitted):
    """Returns the live allocations once all are healthy."""
    cluster.submit(submitted)
    version = cluster.api.get(f"/v1/job/{submitted['ID']}")["Version"]
    deployment_of(cluster, submitted, version, "successful")
    return live(cluster, submitted)
