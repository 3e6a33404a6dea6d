"""orch tls ca create and orch tls cert create."""

import ssl
import subprocess
import time

import pytest

from harness import ORCH, Authority, Cli

orch = Cli(ORCH)
DAY = 24 * 3600


def openssl(*args):
    return subprocess.run(["openssl", *args], capture_output=True, text=True, check=False)


def show(certificate, *options):
    return openssl("x509", "-noout", "-in", certificate, *options).stdout.strip()


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.mark.parametrize("role", ["server", "client", "cli"])
def test_a_certificate_has_its_roles_name_and_purposes_and_a_private_key(authority, role):
    certificate, key = authority.issue(role, "east")

    def is_valid(purpose, region):
        return not openssl(
            "verify", "-x509_strict", "-CAfile", authority.ca_file, "-purpose", purpose,
            "-verify_hostname", f"{role}.{region}.nomad", certificate).returncode

    assert is_valid("sslclient", "east")
    assert not is_valid("sslclient", "global")
    assert is_valid("sslserver", "east") == (role != "cli")
    for private in key, authority.directory / "nomad-agent-ca-key.pem":
        assert private.stat().st_mode & 0o077 == 0


def test_flags_set_the_ca_the_names_and_the_lifetime(authority, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    orch.output(
        "tls", "cert", "create", "-server", "-days=2", "-ca", authority.ca_file,
        "-key", authority.directory / "nomad-agent-ca-key.pem", "-additional-dnsname=a.example",
        "-additional-dnsname=*.b.example", "-additional-ipaddress=192.0.2.1", cwd=elsewhere)
    certificate = elsewhere / "global-server-nomad.pem"
    assert show(certificate, "-ext", "subjectAltName").endswith(
        "DNS:server.global.nomad, DNS:localhost, IP Address:127.0.0.1, DNS:a.example, "
        "DNS:*.b.example, IP Address:192.0.2.1")
    expiry = ssl.cert_time_to_seconds(show(certificate, "-enddate").partition("=")[2])
    assert round((expiry - time.time()) / DAY) == 2


@pytest.mark.parametrize(("line", "cause"), [
    ("ca create", "already exists"),
    ("cert create -client", "already exists"),
    ("cert create", "exactly one of"),
    ("cert create -server -cli", "exactly one of"),
    ("cert create -server -region ../up", "-region takes"),
    ("cert create -server -days 0", "-days takes"),
    ("cert create -server -additional-dnsname a,DNS:b", "not a DNS name"),
    ("cert create -server -additional-ipaddress 1.2.3", "not an IP address"),
    ("cert create -server -ca none.pem", "orch tls ca create"),
    ("cert create -server -key global-client-nomad-key.pem", "global-client-nomad-key.pem"),
    ("cert create -server -ca global-client-nomad.pem -key global-client-nomad-key.pem",
     "not a CA's"),
])
def test_a_refusal_names_its_cause_and_changes_no_file(authority, line, cause):
    authority.issue("client")
    before = contents(authority.directory)
    result = orch.run("tls", *line.split(), cwd=authority.directory)
    assert (result.returncode, cause in result.stderr) == (1, True), result
    assert contents(authority.directory) == before


@pytest.mark.parametrize("ca_maker", ["orch", "nomad"])
def test_each_product_issues_from_the_others_ca(new_cluster, nomad, tmp_path, ca_maker):
    maker, issuer = (ORCH, nomad) if ca_maker == "orch" else (nomad, ORCH)
    authority = Authority(tmp_path, maker)
    for role in "-server", "-cli":
        Cli(issuer).output("tls", "cert", "create", role, cwd=tmp_path)
    cluster = new_cluster(tls=authority).start()
    cluster.server.settings.append("tls { verify_https_client = true }\n")
    cluster.server.restart()

    certificate, key = authority.issue("cli")
    assert "-client-cert" in cluster.orch.run("node", "status").stderr
    assert cluster.node.name in cluster.orch.output(
        "node", "status", "-client-cert", certificate, "-client-key", key,
        "-tls-server-name=server.global.nomad")

    locked = tmp_path / "locked.pem"  # this format names its cipher in OpenSSL's old way
    subprocess.run(["openssl", "ec", "-in", key, "-out", locked, "-aria128", "-passout",
                    "pass:sesame"], check=True, capture_output=True)
    with cluster.orch.terminal(
            "node", "status", "-client-cert", certificate, "-client-key", locked) as terminal:
        terminal.expect("pass phrase")
        terminal.type("sesame\n")
        terminal.expect(cluster.node.name)
