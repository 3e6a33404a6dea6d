"""docs/teams.md, followed to the letter with a real provider, in both modes."""

import os
import re
import subprocess

import pytest

from harness import find_nomad, wait_until
from harness.drivers import EXEC
from harness.nomad_front import REGION, NomadFront
from harness.oidc import Provider
from harness.programs import ROOT
from harness.sessions import find_session

pytestmark = [pytest.mark.root, pytest.mark.full]

GUIDE = (ROOT / "docs/teams.md").read_text()
GATEWAY, POLICIES, METHOD = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)


def follow(cli, text, folder):
    path = os.pathsep.join([str(cli.program).rpartition("/")[0], os.environ["PATH"]])
    subprocess.run(["sh", "-ec", text], cwd=folder, env={**cli.environment(), "PATH": path},
                   check=True)


@pytest.fixture(params=["alone", "in front of Nomad"])
def team_cluster(request, new_cluster, tmp_path):
    if request.param == "alone":
        yield new_cluster(tls=True, acl=True).start()
        return
    if not find_nomad("1.11.3"):
        pytest.skip("needs Nomad 1.11.3")
    with NomadFront("1.11.3", [EXEC]) as front:
        follow(front.nomad.nomad, GATEWAY, tmp_path)
        link = f'token_file = "{tmp_path}/gateway.token"\nperson_methods = ["sso"]'
        with front.new_front(REGION, link=link) as gateway:
            yield gateway


def test_the_guide_gives_each_role_what_it_says(team_cluster, tmp_path):
    cluster = team_cluster
    with Provider() as provider:
        follow(cluster.orch, POLICIES + METHOD.replace("https://sso.example", provider.issuer)
               .replace("CLIENT-SECRET", provider.client_secret), tmp_path)
        tokens = [provider.log_in(cluster.api.with_token(""), "sso", user)
                  for user in ("alice", "carol", "dave")]
    developer, lead, auditor = (cluster.orch.with_token(each["SecretID"]) for each in tokens)
    for namespace in "staging", "prod":
        cluster.run_job({**EXEC.job(), "ID": "web", "Name": "web", "Namespace": namespace})

    def echo(cli, namespace):
        return cli.run("alloc", "exec", "-namespace", namespace, "-reason", namespace,
                       "-job", "web", "echo", "in")

    assert echo(developer, "staging").stdout == "in\n"
    assert "orch access request -namespace prod -job web" in echo(developer, "prod").stderr
    assert all("needs alloc-exec" in echo(other, "prod").stderr for other in (lead, auditor))
    request = developer.output("access", "request", "-namespace", "prod", "-job", "web",
                               "-for", "1h", "-reason", "ticket 4711").strip()
    assert request[:8] in lead.output("access", "list", "-namespace", "prod")
    assert all(other.run("access", "approve", request).returncode for other in (developer, auditor))
    lead.output("access", "approve", request)
    assert echo(developer, "prod").stdout == "in\n"
    session = find_session(cluster.api, "prod", state="ended")
    assert session["AccessRequestID"] == request
    wait_until(lambda: "alice@example.com" in auditor.output("session", "list", "-namespace", "*"))
    assert "in" in auditor.output("session", "play", session["ID"])
