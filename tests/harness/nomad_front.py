"""A real Nomad cluster, with ACLs and mutual TLS, and orch in front of it."""

import contextlib
import functools
import json

from . import docker
from .agent import SanitizedShimAgent
from .cli import Cli
from .cluster import Cluster
from .drivers import DOCKER, EXEC, NO_SHELL_DOCKER, NO_TAR_DOCKER, RAW_EXEC
from .jobs import unique
from .nomad import NomadCluster
from .wait import wait_until

REGION = "east"
COMPANION_LINKED = "linked to gateway "
PERSON_METHODS = ["people", "nameless", "constant", "brief", "provider"]


class Gateway(Cluster):
    """Gateways of the NomadCluster `behind`, which is where run_job(), token() and the like go.
    `api`, `orch` and `nomad` are aimed at a gateway, with Nomad's management token.
    """

    def __init__(self, behind, **options):
        super().__init__(**options)
        self.behind = behind
        self.management_token = behind.management_token

    @property
    def admin_api(self):
        return self.behind.api

    @property
    def nomad(self):
        return Cli(self.behind.kind.program(), self.api, "NOMAD")

    def add_companion(self, settings="", nomad_data_dir=None):
        """Beside the first of Nomad's clients. It is told only of the first gateway."""
        companion = self.add_agent(unique("companion"), f"""
            companion {{
              servers        = ["{self.server.rpc.address}"]
              nomad_data_dir = "{nomad_data_dir or self.behind.node.data_dir}"
            }}
        """, settings, role="client")
        return self.start_companion(companion)

    def start_companion(self, companion):
        links = companion.log().count(COMPANION_LINKED)
        companion.start()
        wait_until(lambda: companion.log().count(COMPANION_LINKED) > links, "the companion's link")
        return companion


class NomadFront:
    """A context manager.

        with NomadFront("1.11.3", [DOCKER, NO_SHELL_DOCKER]) as front:
            front.gateway.orch.run("alloc", "exec", front.alloc["ID"], "id")
            other = front.nomad.run_job(NO_SHELL_DOCKER.job())
            front.gateway.server.restart()
            front.nomad.restart_node()

    `nomad` is a NomadCluster of that version with these drivers, and `alloc` a sleeping task in it
    on the first of them. `gateway` is a Gateway that has that region as its own, and `neighbour`
    one that has it as a remote one. Both hold only a client certificate. `link` is more text for
    their `remote_region` block, such as "shim = false". Without `http`, they use only RPC.
    `server_settings` are for Nomad's server.
    """

    def __init__(self, version=None, drivers=(RAW_EXEC,), link="", http=True, server_settings=""):
        self._version, self._drivers, self._link, self._http = version, drivers, link, http
        self._server_settings = f'acl {{ token_min_expiration_ttl = "1s" }}\n{server_settings}'

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.nomad = self._stack.enter_context(
                NomadCluster(self._version, self._drivers, tls=True, acl=True, region=REGION))
            self.nomad.start(server_settings=self._server_settings,
                             node_settings='acl { policy_ttl = "1s" }')
            self.gateway = self._stack.enter_context(self.new_front(REGION))
            self.alloc = self.nomad.run_job({**self._drivers[0].job(), "Meta": {"owner": "tests"}})
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @functools.cached_property
    def neighbour(self):
        return self._stack.enter_context(self.new_front("west"))

    @functools.cached_property
    def gateway_with_sanitized_shim(self):
        return self._stack.enter_context(self.new_front(kind=SanitizedShimAgent))

    @functools.cached_property
    def gateway_with_own_token(self):
        """It can carry out orch's own rights, and logins by PERSON_METHODS make persons."""
        path = self.nomad.directory / "gateway.token"
        rights = "read-job", "alloc-exec", "alloc-node-exec"
        path.write_text(self.nomad.token(*rights, namespace="*"))
        link = f'token_file = "{path}"\nperson_methods = {json.dumps(PERSON_METHODS)}'
        return self._stack.enter_context(self.new_front(link=link))

    def link_settings(self, servers=None, link=None, http=True):
        """Those with which a server reaches Nomad, or these stand-ins for its servers."""
        certificate, key = self.nomad.authority.issue("client", REGION)
        return self.nomad.as_remote_region(servers, self._http and http) + f"""
            remote_region "{REGION}" {{
              ca_file   = "{self.nomad.authority.ca_file}"
              cert_file = "{certificate}"
              key_file  = "{key}"
              {self._link if link is None else link}
            }}
        """

    @contextlib.contextmanager
    def new_front(self, region=REGION, settings="", servers=None, link=None, http=True, **options):
        """Yields another Gateway, of one server. `options` are those of Cluster, such as tls."""
        with Gateway(self.nomad, region=region, **options) as cluster:
            cluster.add_server(self.link_settings(servers, link, http) + settings)
            yield cluster


def front_with_all_drivers(version):
    """With raw_exec alone where the others cannot run."""
    isolating = [EXEC, DOCKER, NO_SHELL_DOCKER, NO_TAR_DOCKER] if docker.is_available() else []
    return NomadFront(version, [RAW_EXEC, *isolating])
