"""A certificate authority made by `orch tls` or `nomad tls`."""

import ssl
import subprocess
import tempfile
import time
from pathlib import Path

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

    def issue_until(self, end, role, region="global"):
        """Like issue(), but new files, of a certificate that ends at that Unix time."""
        folder = Path(tempfile.mkdtemp(dir=self.directory))
        (folder / "index").touch()
        (folder / "ca.conf").write_text(
            "[ca]\ndefault_ca = own\n[own]\ndatabase = index\nnew_certs_dir = .\nserial = serial\n"
            "default_md = sha256\ncopy_extensions = copy\npolicy = any\n[any]\n"
            "commonName = supplied\n")
        name = f"{role}.{region}.nomad"
        dates = [time.strftime("%Y%m%d%H%M%SZ", time.gmtime(each)) for each in (end - 3600, end)]
        for words in (
            ["req", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
             "-subj", f"/CN={name}", "-keyout", "key.pem", "-out", "request.pem",
             "-addext", f"subjectAltName=DNS:{name},DNS:localhost,IP:127.0.0.1"],
            ["ca", "-batch", "-notext", "-rand_serial", "-config", "ca.conf", "-cert", self.ca_file,
             "-keyfile", self.directory / "nomad-agent-ca-key.pem", "-in", "request.pem",
             "-startdate", dates[0], "-enddate", dates[1], "-out", "certificate.pem"],
        ):
            subprocess.run(["openssl", *words], cwd=folder, check=True, capture_output=True)
        return folder / "certificate.pem", folder / "key.pem"

    def context(self, files=None):
        """For a caller that trusts this authority, and shows that certificate and key."""
        context = ssl.create_default_context(cafile=self.ca_file)
        if files:
            context.load_cert_chain(*files)
        return context
