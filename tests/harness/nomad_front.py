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
            self.nomad.start(node_settings='acl { policy_ttl = "1s" }')
            self.gateway = self._stack.enter_context(self.new_front(REGION))
            self.neighbour = self._stack.enter_context(self.new_front("west"))
            self.alloc = self.nomad.run_job(job())
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @contextlib.contextmanager
    def new_front(self, region):
        certificate, key = self.nomad.authority.issue("client", REGION)
        with Cluster(region=region) as cluster:
            cluster.management_token = self.nomad.management_token
            cluster.add_server(self.nomad.as_remote_region() + f"""
                remote_region "{REGION}" {{
                  ca_file   = "{self.nomad.authority.ca_file}"
                  cert_file = "{certificate}"
                  key_file  = "{key}"
                }}
            """)
            yield cluster
