"""The systems under test. To add one, write a function like these and list it in SYSTEMS."""

import contextlib
import dataclasses
from pathlib import Path

import psutil

from harness import Cli, Cluster, NomadAgent, job, processes
from harness.execs import command

# Both would otherwise refuse the hundredth terminal from one address.
SERVER_SETTINGS = "limits { http_max_conns_per_client = 0 }"


@dataclasses.dataclass
class System:
    """A running task, and the way to it."""

    cli: Cli
    alloc: dict
    clusters: list  # callers enter at the first one's server

    def exec_args(self, *argv):
        return command(self.alloc, *argv)

    def memory_kib(self, field):
        """A field of smaps_rollup, summed over the agents and their helpers but no command."""
        total = 0
        for cluster in self.clusters:
            program = cluster.kind.program().resolve()
            for process in processes.working_in(cluster.directory):
                if Path(process.exe()) == program:
                    words = Path(f"/proc/{process.pid}/smaps_rollup").read_text().split()
                    total += int(words[words.index(f"{field}:") + 1])
        return total

    def check_route(self, caller_pid):
        ports = {link.raddr.port for link in psutil.Process(caller_pid).connections()}
        assert ports == {self.clusters[0].server.http.number}, "the CLI went round the server"


def _with_task(cluster, cli):
    # Nomad's CLI dials the node itself if its token may read the node's address.
    token = cluster.token("read-job", "alloc-exec", "alloc-node-exec")
    return System(cli.with_token(token), cluster.run_job(job()), [cluster])


@contextlib.contextmanager
def orch():
    with Cluster(tls=True, acl=True) as cluster:
        cluster.start(server_settings=SERVER_SETTINGS)
        yield _with_task(cluster, cluster.orch)


@contextlib.contextmanager
def nomad():
    with Cluster(tls=True, acl=True, kind=NomadAgent) as cluster:
        cluster.start(server_settings=SERVER_SETTINGS)
        yield _with_task(cluster, cluster.nomad)


BASELINE = "Nomad"
SYSTEMS = {"orch": orch, BASELINE: nomad}
