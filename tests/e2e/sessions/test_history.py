"""What keeps sessions and recordings: against floods, a wrong clock, and at a list's full size."""

import contextlib
import json
import os
import sqlite3
import subprocess
import time
import uuid

import pytest

from harness import faketime, job, unique, wait_until
from harness.agent import NomadAgent
from harness.execs import script
from harness.sessions import EXEC, find_session, open_session, wait_for_state

DAY = 86400
OVER_SHARE = "over its share of the server's disk for recordings"


def run(cluster, alloc, text="echo hello", flags=("-t",), **options):
    """Returns the CLI's result and the ended session's ID."""
    reason = unique("reason")
    result = cluster.orch.run(*script(alloc, text, [*flags, "-reason", reason]), **options)
    session = find_session(cluster.api, reason)["ID"]
    wait_for_state(cluster.api, session, "ended")
    return result, session


def listed(api, **query):
    return [session["ID"] for session in api.get("/v1/sessions", **query)]


def files(cluster, session="*"):
    return set(cluster.server.data_dir.glob(f"recordings/{session}.*/*.rec"))


def gauge(cluster, name):
    gauges = cluster.api.get("/v1/metrics")["Gauges"]
    return next(each["Value"] for each in gauges if each["Name"] == f"orch.{name}")


def restart(cluster):
    """Returns once the server has swept its recordings and can start sessions."""
    cluster.server.stop()
    cluster.start_server(cluster.server)
    wait_until(lambda: gauge(cluster, "recording.capacity_bytes") and gauge(cluster, "links.nodes"),
               "the first sweep and the node")


def plant_recording(cluster, kib, age_s):
    folder = cluster.server.data_dir / f"recordings/{uuid.uuid4()}.1"
    folder.mkdir()
    (folder / "account").write_text(str(uuid.uuid4()))
    path = folder / f"{1:019}-{0:019}.rec"
    path.write_bytes(b"orchrec\1".ljust(kib * 1024, b"\0"))
    os.utime(path, (time.time() - age_s,) * 2)
    return path


@pytest.mark.full
def test_a_flood_of_output_deletes_nothing_and_ordinary_growth_the_oldest(new_cluster):
    cluster = new_cluster(acl=True).start(server_settings="recording { max_size_mb = 10 }")
    alloc = cluster.run_job(job())
    flooder, other = (cluster.token("read-job", *EXEC) for _ in range(2))
    assert not gauge(cluster, "recording.space_low")
    old = [plant_recording(cluster, 500, days * DAY) for days in range(24, 8, -1)]
    restart(cluster)
    assert gauge(cluster, "recording.space_low")
    assert "Raise recording.max_size_mb" in cluster.server.log()

    flood, session = run(cluster, alloc, "yes", token=flooder)
    assert (flood.returncode, OVER_SHARE in flood.stderr) == (255, True)
    assert OVER_SHARE in cluster.api.get(f"/v1/session/{session}")["RecordingError"]
    wait_until(lambda: list(cluster.server.data_dir.glob("recordings/*/flood")), "the flood's mark")
    flooded = files(cluster, session)
    for days in 0, 2, 8:
        for path in flooded:
            os.utime(path, (time.time() - days * DAY - 60,) * 2)
        restart(cluster)
        refused = cluster.orch.run(*script(alloc, "true", ["-t"]), token=flooder)
        assert OVER_SHARE in refused.stderr
        assert files(cluster) >= {*old, *flooded}
    assert listed(cluster.api) == [session]
    assert run(cluster, alloc, token=other)[0].returncode == 0
    assert run(cluster, alloc, flags=(), token=flooder)[0].returncode == 0

    plant_recording(cluster, 300, DAY + 60)
    restart(cluster)
    assert [path.exists() for path in old] == [False] + [True] * 15
    assert "newer recordings need the room" in cluster.server.log()


@pytest.mark.root
@pytest.mark.full
def test_recordings_leave_room_on_a_small_disk(new_cluster):
    cluster = new_cluster(acl=True)
    server = cluster.add_server(start=False)
    server.data_dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", server.data_dir], check=True)
    cluster.start_server(server)
    cluster.bootstrap()
    cluster.add_node()
    alloc = cluster.run_job(job())
    for _ in range(4):
        flood = cluster.orch.run(*script(alloc, "yes", ["-t"]),
                                 token=cluster.token("read-job", *EXEC))
        assert "disk for recordings" in flood.stderr
    disk = os.statvfs(server.data_dir)
    assert disk.f_bavail * disk.f_frsize > 2 * 2**20
    assert run(cluster, alloc, flags=())[0].returncode == 0


@pytest.mark.full
def test_a_flood_of_sessions_pushes_out_only_its_own_unrecorded_ones(new_cluster):
    cluster = new_cluster(acl=True).start(server_settings="sessions { history_count = 8 }")
    alloc = cluster.run_job(job())
    flooder, other = (cluster.token("read-job", *EXEC) for _ in range(2))
    kept = [run(cluster, alloc, flags=(), token=other)[1] for _ in range(4)]
    kept.append(run(cluster, alloc, token=flooder)[1])
    for _ in range(2):
        flood = [run(cluster, alloc, flags=(), token=flooder)[1] for _ in range(4)]
        wait_until(lambda: listed(cluster.api) == kept + flood[-2:], "the flood's oldest to go")
        restart(cluster)


def test_a_session_is_listed_as_long_as_its_recording(new_cluster):
    cluster = new_cluster().start(server_settings='sessions { history = "1s" }')
    alloc = cluster.run_job(job())
    _, recorded = run(cluster, alloc)
    run(cluster, alloc, flags=())
    wait_until(lambda: listed(cluster.api) == [recorded], "the unrecorded session to go")


class WallClock:
    """Shifts the wall clock of the processes that get `env`, and neither their monotonic clocks nor
    the dates of files."""

    def __init__(self, directory):
        self._path = directory / "faketime"
        self.shift(0)
        self.env = {**faketime.environment(self._path), "NO_FAKE_STAT": "1", "FAKE_UTIME": "0"}

    def shift(self, days):
        new = self._path.with_suffix(".new")
        new.write_text(f"{days:+}d\n")
        new.replace(self._path)


def start_with_clock(new_cluster, settings):
    cluster = new_cluster()
    clock = WallClock(cluster.directory)
    cluster.add_server(settings, env=clock.env)
    cluster.add_node(env=clock.env)
    return cluster, cluster.run_job(job()), clock


@pytest.mark.full
def test_a_clock_that_jumps_deletes_and_ends_nothing(new_cluster):
    cluster, alloc, clock = start_with_clock(
        new_cluster, 'sessions {\n idle_timeout = "1h"\n max_duration = "2h"\n}')
    sessions = []
    with open_session(cluster, alloc) as live:
        for days in 0, 400, -400, 0:
            clock.shift(days)
            sessions += [run(cluster, alloc, flags=flags)[1] for flags in (["-t"], [])]
            restart(cluster)
        assert cluster.api.get(f"/v1/session/{live.id}")["EndTime"] is None
        years = {each["StartTime"][:4] for each in cluster.api.get("/v1/sessions")}
        assert len(years) >= 3, "the clock was not shifted"
        assert set(listed(cluster.api)) == {live.id, *sessions}
    for session in sessions[::2]:
        assert "hello" in cluster.orch.output("session", "export", session)


def test_what_was_dated_while_the_clock_was_ahead_still_expires(new_cluster):
    cluster, alloc, clock = start_with_clock(
        new_cluster, 'sessions { history = "1s" }\nrecording { retention = "1s" }')
    clock.shift(400)
    run(cluster, alloc)
    clock.shift(0)
    restart(cluster)
    wait_until(lambda: not listed(cluster.api), "the session to be forgotten")
    assert not list(cluster.server.data_dir.glob("recordings/*"))


def plant_sessions(server, model_id, count):
    """Stores copies of a session that belong to somebody else, and returns their IDs."""
    ids = sorted(str(uuid.uuid4()) for _ in range(count))
    with contextlib.closing(sqlite3.connect(server.data_dir / "server/state.db")) as store, store:
        value, revision = store.execute("SELECT value, modified FROM entries WHERE key = ?",
                                        [f"session/{model_id}"]).fetchone()
        value = value.replace(json.loads(value)["Record"]["AccessorID"], str(uuid.uuid4()))
        store.executemany(
            "INSERT INTO entries VALUES (?, ?, ?, ?, 0)",
            [(f"session/{id}", value.replace(model_id, id), revision, revision) for id in ids])
    return ids


@pytest.mark.full
def test_a_long_list_comes_in_bounded_pages_that_name_nothing_hidden(new_cluster):
    cluster = new_cluster(acl=True).start()
    alloc, token = cluster.run_job(job()), cluster.token("read-job", *EXEC)
    first, model, last = (run(cluster, alloc, flags=(), token=each)[1]
                          for each in (token, cluster.management_token, token))
    cluster.server.stop()
    hidden = plant_sessions(cluster.server, model, 10_100)
    cluster.start_server(cluster.server)

    def pages(api, **query):
        next_token = ""
        while next_token is not None:
            page = api.request("GET", "/v1/sessions", next_token=next_token, **query)
            next_token = page.headers["X-Nomad-NextToken"]
            assert b"session" not in bytes.fromhex((next_token or "").removeprefix("orch-"))
            yield [session["ID"] for session in page.json()]

    for reverse, expected in ("false", [first, last]), ("true", [last, first]):
        found = list(pages(cluster.api.with_token(token), per_page=50, reverse=reverse))
        assert len(found) > 1 and sum(found, []) == expected
    assert len(next(pages(cluster.api, per_page=10**6))) <= 1000
    assert next(pages(cluster.api, per_page=50, filter='Task == "none"')) == []
    chosen = cluster.api.request("GET", "/v1/sessions", per_page=1, next_token="session-by-start/0")
    assert chosen.status == 400

    assert [each["ID"] for each in cluster.orch.json("session", "list", "-json", token=token)] == [
        last, first]
    rows = cluster.orch.output("session", "list", "-limit", "2100").splitlines()[1:-1]
    newest = [last, *sorted([model, *hidden], reverse=True)][:2100]
    assert [row[:8] for row in rows] == [id[:8] for id in newest]


@pytest.mark.full
def test_the_cli_lists_each_of_many_jobs_in_nomad_once(nomad, new_cluster):
    cluster = new_cluster(kind=NomadAgent)
    cluster.add_server()
    # Nomad's tokens for the second namespace sort before all of the first.
    for namespace, count in ("a", 1000), ("a-b", 1):
        cluster.api.put(f"/v1/namespace/{namespace}", {"Name": namespace})
        for _ in range(count):
            cluster.api.put("/v1/jobs", {"Job": job(Namespace=namespace)}, namespace=namespace)
    assert len(cluster.orch.json("job", "status", "-json", "-namespace", "*")) == 1001
