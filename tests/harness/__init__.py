"""Real clusters on loopback, for the end-to-end tests and the benchmark.

    with Cluster(tls=True, acl=True) as cluster:
        cluster.start()
        alloc = cluster.run_job(job())
        cluster.api.get(f"/v1/allocation/{alloc['ID']}")
        cluster.orch.run("alloc", "exec", alloc["ID"], "id", token=cluster.token("read-job"))

NomadFront, in nomad_front.py, is orch in front of Nomad. The fixtures are in tests/e2e/conftest.py.
"""

from .agent import Agent, NomadAgent, OrchAgent, nomad_flags
from .api import Api, ApiError
from .certificates import Authority
from .cli import Cli
from .cluster import Cluster
from .etcd import Etcd
from .jobs import group, job, task, unique
from .json_exec import JsonExec
from .ports import Port
from .processes import is_alive
from .programs import ORCH, ROOT, find_nomad
from .terminal import Terminal
from .wait import TIMEOUT, wait_until

__all__ = [
    "Agent", "Api", "ApiError", "Authority", "Cli", "Cluster", "Etcd", "JsonExec", "NomadAgent",
    "ORCH", "OrchAgent", "Port", "ROOT", "TIMEOUT", "Terminal", "find_nomad", "group", "is_alive",
    "job", "nomad_flags", "task", "unique", "wait_until",
]
