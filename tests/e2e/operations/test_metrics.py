"""What a server tells of itself: /v1/metrics, and its fellow servers."""

from prometheus_client.parser import text_string_to_metric_families

from harness import TIMEOUT, Etcd, job, wait_until
from harness.execs import command, read_line, script
from harness.native_exec import NativeExec


def scrape(cluster):
    """With no token. The keys are a name and then the labels' values."""
    response = cluster.server.api.request("GET", "/v1/metrics", format="prometheus")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = list(text_string_to_metric_families(response.text))
    assert {family.type for family in families} == {"gauge", "counter", "histogram"}
    return {" ".join((sample.name, *sample.labels.values())): sample.value
            for family in families for sample in family.samples}


def test_sessions_bytes_refusals_and_links_are_counted(new_cluster):
    cluster = new_cluster(acl=True).start()
    alloc = cluster.run_job(job())
    assert cluster.orch.run(*command(alloc, "true"), token="").returncode != 0
    with cluster.orch.spawn(*script(alloc, "cat; echo more")) as caller:
        caller.stdin.write(b"12345\n")
        assert read_line(caller.stdout) == "12345"
        during = scrape(cluster)
        assert during["orch_sessions_live"] == during["orch_streams_open"] == 1
        caller.stdin.close()
        assert caller.wait(TIMEOUT) == 0
    expected = {
        "orch_sessions_live": 0, "orch_streams_open": 0, "orch_links_nodes": 1,
        "orch_links_companions": 0,
        "orch_sessions_started_total": 1, "orch_sessions_refusals_total": 1,
        "orch_sessions_resumes_total": 0, "orch_streams_in_bytes_total": 6,
        "orch_streams_out_bytes_total": 11}
    wait_until(lambda: expected.items() <= scrape(cluster).items(), f"metrics of {expected}")
    cluster.node.stop()
    wait_until(lambda: scrape(cluster)["orch_links_nodes"] == 0)


def test_each_endpoint_has_its_calls_errors_and_latency(cluster):
    before = scrape(cluster)
    cluster.api.get("/v1/acl/tokens")
    assert cluster.server.api.request("GET", "/v1/acl/tokens").status == 403
    after = scrape(cluster)

    def growth(name):
        key = f"orch_call_{name} ACL.ListTokens"
        return after[key] - before.get(key, 0)

    assert (growth("seconds_count"), growth("errors_total")) == (2, 1)
    assert growth("seconds_sum") > 0
    buckets = [count for key, count in after.items() if "_bucket ACL.ListTokens " in key]
    assert buckets == sorted(buckets)
    assert buckets[-1] == after["orch_call_seconds_count ACL.ListTokens"]


def test_nomad_cli_reads_the_json(nomad, cluster):
    cluster.api.get("/v1/regions")
    summary = cluster.nomad.json("operator", "metrics", "-json")
    assert {gauge["Name"]: gauge["Value"] for gauge in summary["Gauges"]}["orch.links.nodes"] == 1
    assert any(sample["Labels"] == {"method": "Region.List"} and sample["Count"] > 0
               for sample in summary["Samples"])


def test_unknown_format_is_refused(cluster):
    response = cluster.api.request("GET", "/v1/metrics", format="xml")
    assert (response.status, response.text) == (400, "format must be json or prometheus")


def test_upgrade_names_the_other_servers(new_cluster):
    def named():
        with NativeExec(first.api) as caller:
            return caller.socket.getheaders().get("x-orch-servers")

    with Etcd() as etcd, new_cluster() as cluster:
        first = cluster.add_server(etcd.settings("/named/"))
        assert named() is None
        others = {cluster.add_server(etcd.settings("/named/")).http.address for _ in range(2)}
        wait_until(lambda: set((named() or "").split(",")) == others)
