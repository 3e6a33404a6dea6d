"""A real Nomad cluster whose tasks run with raw_exec, exec or Docker."""

import json

from .agent import NomadAgent
from .cli import Cli
from .cluster import Cluster
from .docker import Docker
from .drivers import EXEC, RAW_EXEC, DockerDriver
from .images import BUSYBOX_IMAGE
from .wait import wait_until


class NomadCluster(Cluster):
    """A Cluster of Nomad agents, whose nodes can run the tasks of `drivers`.

        with NomadCluster("1.11.3", [DOCKER, EXEC], tls=True) as nomad:
            nomad.start()
            alloc = nomad.run_job(DOCKER.job())
            nomad.restart_node()

    `version` is by default the one that the running test is for. Each agent is a process of its
    own, and tasks go on while it is stopped. `exec` tasks have the files of BUSYBOX_IMAGE. `docker`
    is the engine that all nodes share, or None. NomadFront adds a gateway.
    """

    def __init__(self, version=None, drivers=(), **options):
        super().__init__(kind=NomadAgent.of_version(version), **options)
        self.drivers = {RAW_EXEC.name, *(driver.name for driver in drivers)}
        self.docker = None
        self._driver_settings = ""
        try:
            if images := [each.image for each in drivers if isinstance(each, DockerDriver)]:
                self._driver_settings += self._start_docker(images)
            if EXEC in drivers:
                self._driver_settings += self._build_chroot()
        except BaseException:
            self._cleanup.close()
            raise

    def _start_docker(self, images):
        self.docker = self._cleanup.enter_context(Docker(self.directory))
        for image in images:
            self.docker.add_image(image)
        return f"""
            client {{
              options = {{ "driver.denylist" = "java,qemu" }}
            }}
            plugin "docker" {{
              config {{
                endpoint = "unix://{self.docker.socket}"
                gc {{ image = false }}
              }}
            }}
        """

    def _build_chroot(self):
        """By default, Nomad would copy all of /usr for each task."""
        root = self.directory / "chroot"
        BUSYBOX_IMAGE.build(root)
        folders = "\n".join(f'"{each}" = "/{each.name}"' for each in root.iterdir())
        return f"client {{\n chroot_env {{\n{folders}\n}}\n}}\n"

    def add_node(self, settings="", *args, wait=True, **options):
        node = super().add_node(f"{self._driver_settings}\n{settings}", *args, wait=wait, **options)
        if wait:
            self.wait_for_drivers(node)
        return node

    def wait_for_drivers(self, node):
        def are_healthy():
            found = self.wait_for_node(node)["Drivers"] or {}
            return all(found.get(name, {}).get("Healthy") for name in self.drivers)

        wait_until(are_healthy, f"the drivers {json.dumps(sorted(self.drivers))} of {node.name}")

    def wait_for_link(self, node):
        """Waits until a call through the server reaches the node, as an exec would."""
        node_id = self.wait_for_node(node)["ID"]
        wait_until(lambda: self.api.request("GET", "/v1/client/stats", node_id=node_id).status
                   == 200, f"the server to reach {node.name}", timeout=90)

    def restart_server(self, kill=False):
        """With SIGTERM or SIGKILL. Returns once the server reaches its nodes again."""
        self.server.kill() if kill else self.server.stop()
        self.start_server(self.server)
        for node in self.nodes:
            self.wait_for_link(node)

    def restart_node(self, kill=False):
        """With SIGTERM or SIGKILL. Returns once the server reaches the first node again."""
        self.node.kill() if kill else self.node.stop()
        self.node.start()
        self.wait_for_link(self.node)

    @property
    def nomad(self):
        return Cli(self.kind.program(), self.api, "NOMAD")
