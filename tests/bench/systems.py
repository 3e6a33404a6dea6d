"""The systems under test. To add one, write a function like these and list it in SYSTEMS."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Callable

import psutil

from harness import Cli, Cluster, NomadAgent, OrchAgent, find_nomad, job, processes, wait_until
from harness.execs import command
from harness.nomad_front import NomadFront
from harness.ssh import OpenSsh, host_of

from .delay import long_way, relay, slow_link
from .peers import BareRelay, Ssh, openssh_programs

# Both would otherwise refuse the hundredth terminal from one address.
SERVER_SETTINGS = "limits { http_max_conns_per_client = 0 }"


@dataclasses.dataclass
class System:
    """A running task, and the way to it."""

    cli: Cli
    alloc: dict
    clusters: list  # callers enter at the first one's server
    flags: tuple = ()
    run_new_task: "Callable | None" = None  # returns another allocation like `alloc`
    # Other ways to the same task.
    from_afar: "System | None" = None  # through a server of another region
    delayed: "System | None" = None  # the same, with a long way between the regions
    slowed: "System | None" = None  # the same, with a slow link
    by_nomad_cli: "System | None" = None

    def exec_args(self, *argv, tty=False):
        """Both CLIs ask for a terminal when they have one."""
        return command(self.alloc, *argv, flags=self.flags)

    def scp(self, directory):
        """A function that runs scp, and the task's host name."""
        openssh = OpenSsh(self.cli, directory, programs=openssh_programs())
        return openssh.scp.output, host_of(self.alloc)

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

        def through(cluster):
            return System(cli_at(cluster), alloc, [cluster, home], (f"-region={home.region}",))

        system = System(cli_at(home), alloc, [home], from_afar=through(near))
        if find_nomad():
            system.by_nomad_cli = System(
                Cli(find_nomad(), home.api.with_token(token), "NOMAD"), alloc, [home])
        if kind is NomadAgent:  # its servers learn each other's addresses, and would go direct
            yield system
            return

        @contextlib.contextmanager
        def beyond(carry, region):
            with relay(home.server.rpc.number, carry) as address, \
                    Cluster(tls=home.authority, acl=True, region=region) as far:
                far.add_server(home.as_remote_region().replace(home.server.rpc.address, address))
                yield through(far)

        with beyond(long_way, "far") as system.delayed, beyond(slow_link, "slow") as system.slowed:
            yield system


def orch():
    return _system(OrchAgent, "ORCH")


def nomad():
    return _system(NomadAgent, "NOMAD")


@contextlib.contextmanager
def in_front_of_nomad(driver):
    """Four ways into the same task of one Nomad cluster, by name."""
    with NomadFront(drivers=[driver]) as front, \
            front.new_front(tls=True) as with_companion, \
            front.new_front(tls=True) as with_shim, \
            front.new_front(tls=True, link="shim = false") as without_shim:
        token = front.nomad.token("read-job", "alloc-exec", "alloc-node-exec")

        def through(cluster, prefix):
            cli = Cli(cluster.kind.program(), cluster.api.with_token(token), prefix)
            return System(cli, front.alloc, [cluster],
                          run_new_task=lambda: front.nomad.run_job(driver.job()))

        with_companion.add_companion()
        systems = {"orch": through(with_companion, "ORCH"), BASELINE: through(front.nomad, "NOMAD"),
                   "no companion": through(with_shim, "ORCH"),
                   "`shim = false`": through(without_shim, "ORCH")}
        systems["orch"].cli.output(*systems["orch"].exec_args("true"))  # puts the shim in place
        (session,) = with_companion.api.get("/v1/sessions")
        assert session["Companion"], "the bytes did not take the companion's link"
        yield systems


BASELINE = "Nomad"
SYSTEMS = {"orch": orch, BASELINE: nomad, "ssh -J": Ssh, "bare relay": BareRelay}
