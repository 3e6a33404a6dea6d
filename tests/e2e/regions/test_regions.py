"""Calls that name another region."""

import concurrent.futures
import contextlib
import os
import uuid

import pytest

from harness import ORCH, TIMEOUT, Api, Cli, Cluster, JsonExec, Port, job, unique, wait_until
from harness.audit import call_lines, result_of
from harness.execs import MIB, command, read_line, read_pids, script, wait_for_end
from harness.rpc import call_with_certificate

TO_WEST = ("-region=west",)


def remote_region(name, *addresses):
    listed = ", ".join(f'"{address}"' for address in addresses)
    return f'remote_region "{name}" {{ servers = [{listed}] }}\n'


@pytest.fixture(scope="module")
def west(etcd):
    """Its node is linked to its second server."""
    with Cluster(tls=True, acl=True, region="west") as cluster:
        for _ in range(2):
            cluster.add_server(etcd.settings("/west/"))
        cluster.bootstrap()
        cluster.add_node(servers=cluster.servers[1:])
        yield cluster


@pytest.fixture(scope="module")
def east(etcd, west):
    """Knows only west's first server, so that an exec crosses three."""
    with Cluster(tls=west.authority, acl=True, region="east") as cluster, \
            contextlib.closing(Port()) as closed:
        for _ in range(2):
            cluster.add_server(
                etcd.settings("/east/") + remote_region("west", west.server.rpc.address)
                + remote_region("gone", closed.address)
                + remote_region("misnamed", west.server.rpc.address))
        cluster.bootstrap()
        yield cluster


@pytest.fixture(scope="module")
def alloc(west):
    return west.run_job(job())


@pytest.fixture
def api(east, west):
    """Enters in east, with west's management token."""
    return east.api.with_token(west.management_token)


@pytest.fixture
def orch(east, west):
    return east.orch.with_token(west.management_token)


@pytest.fixture(params=["orch", "nomad"])
def cli(request, east, west):
    if request.param == "nomad":
        request.getfixturevalue("nomad")
    token = west.token("read-job", "alloc-exec", "alloc-node-exec")
    return getattr(east, request.param).with_token(token)


def test_bytes_and_status_cross_three_servers(cli, west, alloc):
    assert west.holder(west.node) is west.servers[1]
    data = os.urandom(3 * MIB)
    result = cli.run(*script(alloc, "cat; echo done >&2; exit 42", TO_WEST), input=data, text=False)
    assert (result.returncode, result.stderr) == (42, b"done\n")
    assert result.stdout == data


def test_a_resize_crosses_three_servers(cli, alloc):
    text = "trap 'stty size; exit 3' WINCH; echo ready; while :; do sleep 0.05; done"
    with cli.terminal(*script(alloc, text, TO_WEST)) as terminal:
        terminal.expect("ready")
        terminal.resize(50, 132)
        terminal.expect("50 132\r")
        assert terminal.wait() == 3


def test_a_caller_that_goes_away_ends_the_command(cli, graceless, alloc):
    with cli.spawn(*script(alloc, "echo $$; exec sleep 3600", (*TO_WEST, *graceless))) as caller:
        pids = read_pids(caller.stdout)
    wait_for_end(*pids)


def test_only_the_target_region_judges_the_token(east, west, alloc, tmp_path):
    proof = tmp_path / "ran"
    for token in west.token("read-job"), east.management_token, "":
        result = east.orch.run(*command(alloc, "touch", proof, flags=TO_WEST), token=token)
        assert result.returncode == 255
        assert "Permission denied" in result.stderr or "ACL token not found" in result.stderr
        with JsonExec(east.api.with_token(token), alloc["ID"], ["touch", str(proof)],
                      region="west") as caller:
            assert caller.wait() is None
            assert caller.close_reason.startswith(("Permission denied", "ACL token not found"))
    assert not proof.exists()


def test_regions_are_listed(east):
    assert east.api.get("/v1/regions") == ["east", "gone", "misnamed", "west"]


@pytest.mark.full
def test_every_command_takes_a_region(orch, east, west, alloc, tmp_path):
    def run(name, *args, **options):
        return orch.output(*name.split(), *TO_WEST, *args, **options)

    name = unique("far")
    job_file = tmp_path / "job.hcl"
    job_file.write_text(f"""
        job "{name}" {{
          task "main" {{
            driver = "raw_exec"
            config {{ command = "sleep", args = ["3600"] }}
          }}
        }}""")
    run("job run", job_file)
    assert name in run("job status") and name in run("job status", name)
    assert run("alloc exec", "-job", name, "printenv", "NOMAD_REGION") == "west\n"
    run("job stop", "-purge", name)
    assert alloc["JobID"] in run("alloc status", alloc["ID"][:8])
    assert "node1" in run("node status") and "node1" in run("node status", alloc["NodeID"])
    assert "server2.west" in run("server members")
    run("namespace apply", name)
    assert name in run("namespace list") and name in run("namespace status", name)
    run("namespace delete", name)
    run("acl policy apply", name, "-", input='node { policy = "read" }')
    assert name in run("acl policy list") and name in run("acl policy info", name)
    run("acl token create", f"-name={name}", f"-policy={name}")
    [accessor] = [t["AccessorID"] for t in west.api.get("/v1/acl/tokens") if t["Name"] == name]
    assert name in run("acl token list") and name in run("acl token info", accessor)
    assert "management" in run("acl token self")
    run("acl token delete", accessor)
    run("acl policy delete", name)
    assert east.api.get("/v1/jobs") == east.api.get("/v1/acl/policies") == []


def test_writes_and_pages_cross_regions(api, west):
    namespace, names = west.namespace(), ["a", "b", "c"]
    for name in names:
        unplaced = job(name=name, Namespace=namespace, Datacenters=["nowhere"])
        api.put("/v1/jobs", {"Job": unplaced}, namespace=namespace, region="west")
    query = {"namespace": namespace, "region": "west", "per_page": 2}
    first = api.request("GET", "/v1/jobs", **query)
    last = api.request("GET", "/v1/jobs", next_token=first.headers["X-Nomad-NextToken"], **query)
    assert [[each["ID"] for each in page.json()] for page in (first, last)] == [["a", "b"], ["c"]]
    assert "X-Nomad-NextToken" not in last.headers
    assert api.request("GET", "/v1/job/d", **query).status == 404


def test_a_blocking_query_waits_in_the_other_region(api, west):
    path = f"/v1/namespace/{west.namespace()}"
    before = api.request("GET", path, region="west")
    query = {"region": "west", "index": before.index}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.request, "GET", path, wait="20s", **query)
        assert api.request("GET", path, wait="200ms", **query).index == before.index
        assert not waiting.done()
        west.api.put(path, {**before.json(), "Description": "changed"})
        assert waiting.result().json()["Description"] == "changed"
        assert waiting.result().index > before.index


@pytest.mark.parametrize("region, cause", [
    ("nowhere", "No path to region"),
    ("gone", 'no server of region "gone" can be reached'),
    ("misnamed", "certificate is not accepted: hostname mismatch"),
])
def test_a_region_that_cannot_be_reached_says_why(api, orch, alloc, region, cause):
    response = api.request("GET", "/v1/jobs", region=region)
    assert response.status >= 500 and cause in response.text
    result = orch.run(*command(alloc, "true", flags=(f"-region={region}",)))
    assert result.returncode == 255 and cause in result.stderr


@pytest.mark.full
def test_another_listed_server_takes_over_but_no_call_is_sent_twice(new_cluster, etcd):
    far = new_cluster(region="far")
    settings = etcd.settings(unique("/far"))
    for _ in range(2):
        far.add_server(settings)
    first, second = far.servers
    second.stop()
    near = new_cluster(region="near")
    near.add_server(far.as_remote_region())

    def answerer():
        response = near.api.request("GET", "/v1/agent/members", region="far")
        return response.json()["ServerName"] if response.status == 200 else None

    assert answerer() == first.name
    second.start()
    with first.frozen():
        response = near.api.request("PUT", "/v1/namespace/n", {"Name": "n"}, region="far")
        assert response.status == 504, response.text
        assert answerer() == second.name
        assert second.api.request("GET", "/v1/namespace/n").status == 404
    second.kill()
    assert wait_until(answerer, "the first server to answer again") == first.name


@pytest.mark.parametrize("method", [
    "Node.Register", "Node.GetClientAllocs", "Alloc.GetAllocs", "Node.UpdateAlloc",
    "Node.GetServers", "Status.HasNodeConn", "Node.List", "ACL.ListTokens",
])
def test_a_foreign_servers_certificate_gives_no_rights(west, alloc, method):
    foreign = west.authority.issue("server", "east")
    error = call_with_certificate(west, foreign, method, NodeID=alloc["NodeID"])
    assert error == "Permission denied"


def test_a_foreign_server_may_bring_a_users_token(west):
    foreign = west.authority.issue("server", "east")
    assert not call_with_certificate(west, foreign, "Node.List", AuthToken=west.management_token)


def test_a_server_lends_nobody_its_certificate(east, west, alloc):
    own_node = west.authority.issue("client", "east")
    assert call_with_certificate(east, own_node, "Status.HasNodeConn", Region="west",
                                 NodeID=alloc["NodeID"]) == "No path to region"


def test_a_routing_loop_is_cut(new_cluster):
    clusters = new_cluster(region="a"), new_cluster(region="b")
    servers = [cluster.add_server(start=False) for cluster in clusters]
    for cluster, other in zip(clusters, reversed(servers)):
        cluster.server.settings.append(remote_region("far", other.rpc.address))
        cluster.start_server(cluster.server)
    assert "form a loop" in clusters[0].api.request("GET", "/v1/jobs", region="far").text
    result = clusters[0].orch.run("alloc", "exec", "-region=far", str(uuid.uuid4()), "true")
    assert result.returncode == 255 and "form a loop" in result.stderr


def test_a_gateway_starts_with_no_settings_file(tmp_path):
    with contextlib.closing(Port()) as absent, contextlib.closing(Port()) as http, \
            Cli(ORCH).spawn("agent", "-nomad", absent.address, "-nomad-http", absent.address,
                            "-region", "east", "-http-port", str(http.number),
                            env={"HOME": str(tmp_path)}) as agent:
        while "agent ready" not in (line := read_line(agent.stderr)):
            assert "ACLs are off" not in line
        assert f"http={http.address} rpc=127.0.0.1:" in line and not line.endswith(":4647")
        assert Api(http.number).get("/v1/regions") == ["east"]
        assert (tmp_path / ".local/state/orch/east").is_dir()
        agent.terminate()
        assert agent.wait(TIMEOUT) == 0


def test_a_call_that_crosses_three_servers_is_audited_once(east, west, alloc):
    admin = west.api.put("/v1/acl/token", {"Type": "management", "Name": unique("admin")})
    api = east.api.with_token(admin["SecretID"])
    api.put(f"/v1/client/allocation/{alloc['ID']}/signal",
            {"Signal": "SIGCONT", "ExpectsNode": True}, region="west")
    api.request("GET", f"/v1/client/fs/logs/{alloc['ID']}", region="west", task="main",
                type="stdout")
    first, holder = west.servers
    result_of(first, TokenName=admin["Name"], Effect="change", Source="127.0.0.1 via 127.0.0.1")
    result_of(holder, TokenName=admin["Name"], Effect="read")
    assert [len(call_lines(each, AllocID=alloc["ID"], Region="west", TokenName=admin["Name"]))
            for each in west.servers] == [2, 2]
    assert not any(call_lines(each, Region="west") for each in east.servers)
