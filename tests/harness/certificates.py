"""A certificate authority made by `orch tls` or `nomad tls`."""

from .cli import Cli
from .programs import ORCH


class Authority:
    def __init__(self, directory, program=ORCH):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.ca_file = directory / "nomad-agent-ca.pem"
        self._cli = Cli(program)
        self._cli.output("tls", "ca", "create", cwd=directory)

    def issue(self, role, region="global"):
        """The certificate and key files for "server", "client" or "cli", made on first use."""
        certificate = self.directory / f"{region}-{role}-nomad.pem"
        if not certificate.exists():
            self._cli.output(
                "tls", "cert", "create", f"-{role}", "-region", region, cwd=self.directory)
        return certificate, self.directory / f"{region}-{role}-nomad-key.pem"
