"""`orch job exec`."""

import base64
import json

import pytest

from harness.drivers import HostView

pytestmark = pytest.mark.each_backend


@pytest.fixture
def fleet(cluster, backend):
    service = backend.job()
    service["TaskGroups"][0]["Count"] = 4
    cluster.submit(service)
    return service["ID"], cluster.wait_for_allocs(service, 4)


def test_lines_stay_whole_and_name_their_allocation(cluster, fleet):
    name, allocs = fleet
    text = 'for i in $(seq 300); do printf "$NOMAD_ALLOC_ID "; echo $i; done; printf last >&2'
    result = cluster.orch.run("job", "exec", "-parallel", "3", name, "sh", "-c", text)
    assert result.returncode == 0
    assert sorted(result.stdout.splitlines()) == sorted(
        f"{each['ID'][:8]}: {each['ID']} {i}" for each in allocs for i in range(1, 301))
    *lines, summary = result.stderr.splitlines()
    assert sorted(lines) == sorted(f"{each['ID'][:8]}: last" for each in allocs)
    assert "4 succeeded, 0 failed" in summary


@pytest.mark.full
def test_a_stuck_or_failing_target_holds_up_no_other(cluster, fleet):
    text = r"""case $NOMAD_ALLOC_INDEX in
        0) echo $$; exec sleep 600;; 1) exit 3;;
        2) printf '\377';; 3) head -c 2097152 /dev/zero;; esac"""
    result = cluster.orch.run("job", "exec", "-json", "-timeout", "15s", fleet[0], "sh", "-c", text)
    results = [json.loads(line) for line in result.stdout.splitlines()]
    stuck, failed, binary, long = sorted(results, key=lambda each: each["Name"])
    assert result.returncode == 1
    assert "2 succeeded, 1 failed, 1 unreachable or unfinished" in result.stderr
    assert results[-1] is stuck and stuck["ExitCode"] is None and "within 15s" in stuck["Error"]
    assert failed["ExitCode"] == 3
    assert base64.b64decode(binary["StdoutBase64"]) == b"\xff"
    assert long["Truncated"] and len(long["Stdout"]) == 1 << 20
    first = min(fleet[1], key=lambda each: each["Name"])
    HostView(first).wait_for_end(stuck["Stdout"])


def test_refusals_and_empty_selections_are_failures(cluster, fleet):
    denied = cluster.orch.run("job", "exec", fleet[0], "true", token=cluster.token("read-job"))
    assert denied.returncode == 1 and denied.stderr.count("Permission denied") == 4
    for flag in "-group", "-task":
        nothing = cluster.orch.run("job", "exec", flag, "absent", fleet[0], "true")
        assert nothing.returncode == 255 and "no such allocation" in nothing.stderr
