"""What serves the page in the browser tests. Each is a context manager that yields a started
Cluster, whose `server` is the page's, and whose `keeper` is the one that audits and records.
"""

import contextlib
import copy

from harness import Cluster, Etcd, docker
from harness.drivers import DockerDriver
from harness.images import Image
from harness.nomad import NomadCluster
from harness.nomad_front import Gateway

NOMAD_VERSION = "1.11.3"
# The host's, so that a test's commands do in a container what they do under raw_exec.
PROGRAMS = "bash cat date dd env head od seq sleep stat stty timeout truncate".split()
CONTAINER = DockerDriver(image=Image(
    "shells", programs=(("sh", "dash"), *zip(PROGRAMS, PROGRAMS)),
    folders=("/usr/lib/locale/C.utf8",)))


@contextlib.contextmanager
def single(nodes, server_settings, node_settings, **options):
    """One server of orch's."""
    with Cluster(**options) as cluster:
        cluster.keeper = cluster.start(nodes, server_settings, node_settings).server
        yield cluster


@contextlib.contextmanager
def etcd(nodes, server_settings, node_settings, **options):
    """Two servers. The page's is not the leader, and has no node's link."""
    with Etcd() as store, Cluster(**options) as cluster:
        front, holder = (cluster.add_server(store.settings() + server_settings, start=False)
                         for _ in range(2))
        cluster.start_server(holder)
        cluster.start_server(front)
        if cluster.acl:
            cluster.bootstrap()
        for _ in range(nodes):
            assert cluster.holder(cluster.add_node(node_settings, servers=[holder])) is holder
        cluster.keeper = holder
        yield cluster


class WholeGateway(Gateway):
    """Stands for its region: it has Nomad's nodes, and runs tasks in Docker if Nomad can."""

    def __init__(self, behind):
        super().__init__(behind, region=behind.region)
        self.nodes, self.add_node = behind.nodes, behind.add_node
        self.as_remote_region = behind.as_remote_region

    def submit(self, job):
        job = copy.deepcopy(job)
        for group in job["TaskGroups"] if self.behind.docker else []:
            group["Tasks"] = list(map(_in_container, group["Tasks"]))
        return super().submit(job)


def _in_container(task):
    model = CONTAINER.task()
    return {**model, **task, "Driver": model["Driver"],
            "Config": {**model["Config"], **task["Config"]}}


@contextlib.contextmanager
def nomad(nodes, server_settings, node_settings, nomad_settings, containers, **options):
    """A gateway in front of Nomad. With ACLs it has a token of its own, for orch's own rights."""
    drivers = [CONTAINER] if containers and docker.is_available() else []
    with NomadCluster(NOMAD_VERSION, drivers, **options) as behind:
        behind.start(nodes, 'acl { token_min_expiration_ttl = "1s" }\n' + nomad_settings,
                     node_settings)
        link = behind.as_remote_region()
        if behind.acl:
            token_file = behind.directory / "gateway.token"
            token_file.write_text(behind.management_token)
            link += f"""
                remote_region "{behind.region}" {{
                  token_file     = "{token_file}"
                  person_methods = ["sso", "ci"]
                }}
            """
        with WholeGateway(behind) as gateway:
            gateway.keeper = gateway.add_server(link + server_settings)
            yield gateway
