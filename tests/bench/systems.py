"""The systems under test. To add one, write a function like these and list it in SYSTEMS."""

import contextlib
import dataclasses
from pathlib import Path

import psutil

from harness import Cli, Cluster, NomadAgent, OrchAgent, job, processes, wait_until
from harness.execs import command

# Both would otherwise refuse the hundredth terminal from one address.
SERVER_SETTINGS = "limits { http_max_conns_per_client = 0 }"


@dataclasses.dataclass
class System:
    """A running task, and the way to it."""

    cli: Cli
    alloc: dict
    clusters: list  # callers enter at the first one's server
    flags: tuple = ()
    from_afar: "System | None" = None  # the same task, through a server of another region

    def exec_args(self, *argv):
        return command(self.alloc, *argv, flags=self.flags)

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


def _add_entrance(near, home):
    """Gives `near` a server that can reach the region of `home`."""
    if near.kind is OrchAgent:
        near.add_server(home.as_remote_region())
        return
    gossip = home.api.get("/v1/agent/members")["Members"][0]
    near.add_server().api.put("/v1/agent/join", address=f"{gossip['Addr']}:{gossip['Port']}")
    wait_until(lambda: home.region in near.api.get("/v1/regions"), "the regions to join")


@contextlib.contextmanager
def _system(kind, prefix):
    with Cluster(tls=True, acl=True, kind=kind, region="home") as home, \
            Cluster(tls=home.authority, acl=True, kind=kind, region="near") as near:
        home.start(server_settings=SERVER_SETTINGS)
        _add_entrance(near, home)
        # Nomad's CLI dials the node itself if its token may read the node's address.
        token = home.token("read-job", "alloc-exec", "alloc-node-exec")
        alloc = home.run_job(job())

        def cli_at(cluster):
            return Cli(kind.program(), cluster.api.with_token(token), prefix)

        from_afar = System(cli_at(near), alloc, [near, home], (f"-region={home.region}",))
        yield System(cli_at(home), alloc, [home], from_afar=from_afar)


def orch():
    return _system(OrchAgent, "ORCH")


def nomad():
    return _system(NomadAgent, "NOMAD")


BASELINE = "Nomad"
SYSTEMS = {"orch": orch, BASELINE: nomad}
