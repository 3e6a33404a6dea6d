"""Certificates with other keys than those of `orch tls`."""

import subprocess

from harness import Authority

KEYS = {
    "P-256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "P-384": ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
    "RSA-2048": ["rsa:2048"],
    "RSA-4096": ["rsa:4096"],
}


def authority_with(key, directory, region="global"):
    """Its own certificate, and those of servers and nodes, have that kind of key."""
    def create(stem, name, *options):
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", *KEYS[key], "-noenc", "-subj", f"/CN={name}",
             "-keyout", f"{stem}-key.pem", "-out", f"{stem}.pem", *options],
            cwd=directory, check=True, capture_output=True)

    authority = Authority(directory)
    create("nomad-agent-ca", "benchmark")
    for role in "server", "client":
        name = f"{role}.{region}.nomad"
        create(f"{region}-{role}-nomad", name,
               "-CA", "nomad-agent-ca.pem", "-CAkey", "nomad-agent-ca-key.pem",
               "-addext", "basicConstraints=CA:FALSE",
               "-addext", f"subjectAltName=DNS:{name},DNS:localhost,IP:127.0.0.1")
    return authority
