"""Jobs in the API's JSON form. Further keywords are fields by their API names: Env={...}."""

import secrets


def unique(prefix):
    """A name that no other test on the same cluster has."""
    return f"{prefix}-{secrets.token_hex(4)}"


def task(name="main", command=("sleep", "3600"), **fields):
    config = {"command": command[0], "args": list(command[1:])}
    return {"Name": name, "Driver": "raw_exec", "Config": config, **fields}


def group(*tasks, name="group", **fields):
    return {"Name": name, "Count": 1, "Tasks": list(tasks) or [task()], **fields}


def job(*tasks, name=None, **fields):
    """A service with one group of these tasks, or of one that sleeps."""
    name = name or unique("job")
    return {
        "ID": name,
        "Name": name,
        "Type": "service",
        "Namespace": "default",
        "Datacenters": ["*"],
        "TaskGroups": [group(*tasks)],
        **fields,
    }
