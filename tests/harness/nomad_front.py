"""A real Nomad cluster, with ACLs and mutual TLS, and orch in front of it."""

import contextlib

from .agent import NomadAgent
from .cluster import Cluster
from .jobs import job

REGION = "east"


class NomadFront:
    """A context manager. `nomad` is the real cluster and `alloc` a sleeping task in it. `gateway`
    has that region as its own, and `neighbour` is an orch region that has it as a remote one. Both
    hold only a client certificate, and use Nomad's management token.
    """

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.nomad = self._stack.enter_context(
                Cluster(tls=True, acl=True, region=REGION, kind=NomadAgent))
            self.nomad.start(server_settings='acl { token_min_expiration_ttl = "1s" }',
                             node_settings='acl { policy_ttl = "1s" }')
            self.gateway = self._stack.enter_context(self.new_front(REGION))
            self.neighbour = self._stack.enter_context(self.new_front("west"))
            self.alloc = self.nomad.run_job(job(Meta={"owner": "tests"}))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def link_settings(self, servers=None):
        """Those with which a server reaches Nomad, or these stand-ins for its servers."""
        certificate, key = self.nomad.authority.issue("client", REGION)
        return self.nomad.as_remote_region(servers) + f"""
            remote_region "{REGION}" {{
              ca_file   = "{self.nomad.authority.ca_file}"
              cert_file = "{certificate}"
              key_file  = "{key}"
            }}
        """

    @contextlib.contextmanager
    def new_front(self, region, settings="", servers=None):
        with Cluster(region=region) as cluster:
            cluster.management_token = self.nomad.management_token
            cluster.add_server(self.link_settings(servers) + settings)
            yield cluster
