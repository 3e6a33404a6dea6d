"""Recording sessions, and exporting and replaying them."""

import hashlib
import json
import os
import signal
import stat
import subprocess

import pytest

from harness import ORCH, Cli, Etcd, Terminal, job, unique, wait_until
from harness.execs import script
from harness.nomad_front import NomadFront
from harness.sessions import recording_hash

TTY = ("-t",)
UNKNOWN_ID = "11111111-2222-3333-4444-555555555555"


def find_session(cluster, name, state=None):
    """The session whose command holds that name, once it is in that state."""
    def find():
        return next((each for each in cluster.api.get("/v1/sessions")
                     if name in str(each["Command"]) and state in (None, each["State"])), None)

    return wait_until(find, f"session {name} to be {state or 'listed'}")


def record(cluster, alloc, text, flags=TTY, **options):
    """Runs a script to its end, and returns its session's ID."""
    name = unique("run")
    cluster.orch.output(*script(alloc, f"{text} # {name}", flags), text=False, **options)
    return find_session(cluster, name, "ended")["ID"]


def events(cast, code):
    return [event[2] for event in map(json.loads, cast.split("\n")[1:-1]) if event[1] == code]


def shown(cast, code="o"):
    return "".join(events(cast, code))


def export(orch, session, *flags):
    return orch.run("session", "export", *flags, session)


def whole(orch, session, *flags):
    return orch.output("session", "export", *flags, session)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def start(new_cluster, settings):
    cluster = new_cluster().start(server_settings=settings)
    return cluster, cluster.run_job(job())


def cast_file(directory, *lines):
    path = directory / "made.cast"
    header = {"version": 2, "width": 80, "height": 24}
    path.write_text("".join(json.dumps(line) + "\n" for line in (header, *lines)))
    return path


def test_a_terminal_is_recorded_with_resizes_and_without_input(cluster, alloc, tmp_path):
    name = unique("run")
    text = rf"stty -echo; printf 'ready \342\202'; read x; printf '\254 '; stty size # {name}"
    with cluster.orch.terminal(*script(alloc, text), size=(30, 100)) as terminal:
        terminal.expect("ready")
        session = find_session(cluster, name)["ID"]
        terminal.resize(40, 120)
        wait_until(lambda: events(whole(cluster.orch, session), "r")[-1:] == ["120x40"], "a resize")
        terminal.type("hunter2\n")
        assert terminal.wait() == 0
    path = tmp_path / "out.cast"
    assert whole(cluster.orch, session[:8], "-output", path) == ""
    cast = path.read_text()
    header = json.loads(cast.splitlines()[0])
    assert (header["width"], header["height"], header["env"]) == (100, 30, {"TERM": "xterm"})
    assert shown(cast) == "ready € 40 120\r\n"
    assert "hunter2" not in cast
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    [folder] = cluster.server.data_dir.glob(f"recordings/{session}.*")
    assert not any(each.stat().st_mode & 0o077 for each in [folder, *folder.iterdir()])

    variables = {**os.environ, "ASCIINEMA_CONFIG_HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    with Terminal(["asciinema", "play", "-s", "100", path], env=variables) as player:
        assert player.wait() == 0
        assert "ready € 40 120" in player.output.decode()
    for source in (session, path):
        assert cluster.orch.output("session", "play", "-speed=100", source) == shown(cast)


def test_pipes_and_input_are_recorded_only_where_configured(cluster, alloc, new_cluster):
    refused = export(cluster.orch, record(cluster, alloc, "echo hi", flags=()))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "not recorded" in refused.stderr

    other, its_alloc = start(new_cluster, "recording {\n pipes = true\n input = true\n}")
    text = "€😀é" * 300_000
    session = record(other, its_alloc, "cat", flags=(), input=text)
    assert other.api.get(f"/v1/session/{session}/recording")["NextCursor"]
    cast = whole(other.orch, session)
    assert (shown(cast) == text, shown(cast, "i") == text) == (True, True)


def test_only_the_owner_and_readers_get_a_recording(cluster, alloc):
    owner = cluster.token("read-job", "alloc-exec", "alloc-node-exec")
    session = record(cluster, alloc, "echo private", token=owner)
    for token in (owner, cluster.token("session-read")):
        assert "private" in shown(whole(cluster.orch.with_token(token), session))
    watcher = export(cluster.orch.with_token(cluster.token("session-watch")), session)
    assert (watcher.stdout, "Permission denied" in watcher.stderr) == ("", True)
    for token in ("", cluster.token("alloc-exec"),
                  cluster.token("session-read", namespace=cluster.namespace())):
        refused = export(cluster.orch.with_token(token), session)
        assert (refused.returncode, refused.stdout) == (1, "")
        unknown = export(cluster.orch.with_token(token), UNKNOWN_ID)
        assert refused.stderr == unknown.stderr.replace(UNKNOWN_ID, session)
    reply = cluster.api.request("GET", f"/v1/session/{session}/recording", cursor="F" * 74)
    assert (reply.status, "cursor" in reply.text) == (400, True)


def test_the_audit_log_has_the_hash_of_an_export_of_many_pages(cluster, alloc):
    session = record(cluster, alloc, r"seq 250000; printf '\342\202'")
    assert recording_hash(cluster.server, session) == sha256(whole(cluster.orch, session))


def test_a_live_session_that_keeps_writing_is_exported_up_to_now(cluster, alloc):
    name = unique("run")
    text = f"echo begun; while printf .; do sleep 0.001; done # {name}"
    with cluster.orch.terminal(*script(alloc, text)) as terminal:
        terminal.expect(r"begun\s+\.{20}")
        assert shown(whole(cluster.orch, find_session(cluster, name)["ID"])).startswith("begun")


@pytest.mark.full
def test_a_recording_is_whole_across_a_crash_and_a_move(new_cluster):
    with Etcd() as etcd, new_cluster(tls=True) as cluster:
        for _ in range(2):
            cluster.add_server(etcd.settings("/moved/"))
        cluster.add_node()
        alloc, name = cluster.run_job(job()), unique("run")
        first = cluster.holder(cluster.node)
        second, = (server for server in cluster.servers if server is not first)
        orch = cluster.orch_at(second)
        text = f"stty -echo; seq 1000; read x; seq 1001 2000; read x; seq 2001 3000 # {name}"
        with orch.terminal(*script(alloc, text)) as terminal:
            terminal.expect("1000\r")
            session = find_session(cluster, name)["ID"]
            wait_until(lambda: "1000\r" in shown(whole(orch, session)), "the first part")
            terminal.type("\n")
            terminal.expect("2000\r")
            first.kill()
            terminal.type("\n")
            assert terminal.wait() == 0
        find_session(cluster, name, "ended")

        partial = export(orch, session)
        assert (partial.returncode, first.name in partial.stderr) == (2, True)
        assert first.name in shown(partial.stdout, "m")
        assert shown(partial.stdout).endswith("3000\r\n")
        there = (line for line in partial.stdout.splitlines(True) if '"m", "missing: ' not in line)
        assert recording_hash(second, session, complete=False) == sha256("".join(there))
        second.stop()  # it must remember the hash that it owes
        cluster.start_server(second)
        cluster.start_server(first)
        wait_until(lambda: export(orch, session).returncode == 0, "the first server to be back")
        assert recording_hash(second, session) == sha256(whole(orch, session))
        wait_until(lambda: not any((second.data_dir / "unhashed").iterdir()), "no reminder")
        far = new_cluster(tls=cluster.authority, region="far")
        far.add_server(cluster.as_remote_region())
        for cast in (whole(orch, session), whole(cluster.orch_at(first), session),
                     whole(far.orch, session, "-region=global")):
            assert shown(cast) == "".join(f"{number}\r\n" for number in range(1, 3001))


def test_output_before_a_crash_is_there_without_the_node(new_cluster):
    cluster, alloc = start(new_cluster, "")
    name = unique("run")
    with cluster.orch.terminal(*script(alloc, f"echo last words; read x # {name}")) as terminal:
        terminal.expect("last words")
        session = find_session(cluster, name)["ID"]
        files = f"recordings/{session}.*/*"
        wait_until(lambda: any(b"last words" in each.read_bytes()
                               for each in cluster.server.data_dir.glob(files)),
                   "the output to reach the disk unasked")
        cluster.server.kill()
        cluster.node.kill()
    cluster.start_server(cluster.server)
    assert shown(export(cluster.orch, session).stdout) == "last words\r\n"


@pytest.mark.full
def test_a_gateway_records_an_exec_in_nomad(nomad):
    with NomadFront() as front:
        session = record(front.gateway, front.alloc, "echo in nomad")
        assert shown(whole(front.gateway.orch, session)) == "in nomad\r\n"
        stranger = front.gateway.orch.with_token(front.nomad.token("alloc-exec", "read-job"))
        refused = export(stranger, session)
        assert (refused.returncode, refused.stdout) == (1, "")


@pytest.mark.full
def test_retention_by_age_says_so(new_cluster):
    cluster, alloc = start(new_cluster, 'recording { retention = "1s" }')
    session = record(cluster, alloc, "echo old")
    wait_until(lambda: "the whole recording: removed by retention"
               in export(cluster.orch, session).stderr, "the recording to be deleted")
    wait_until(lambda: "past its retention" in cluster.server.log(), "a line in the log")


@pytest.mark.root
@pytest.mark.parametrize("on_failure", ["end", "continue"])
@pytest.mark.full
def test_a_full_disk_is_never_silent(new_cluster, on_failure):
    cluster, alloc = start(
        new_cluster, f'recording {{\n pipes = true\n on_failure = "{on_failure}"\n}}')
    # With room for the folder, its account and one file of entries, and plenty of bytes.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,nr_inodes=4", "tmpfs",
                    cluster.server.data_dir / "recordings"], check=True)
    name = unique("run")
    last = "sleep 3600" if on_failure == "end" else "echo done"
    result = cluster.orch.run(*script(alloc, f"seq 500000; {last} # {name}"))
    if on_failure == "end":
        assert (result.returncode, "No space left" in result.stderr) == (255, True)
    else:
        assert (result.returncode, result.stdout.endswith("500000\ndone\n")) == (0, True)
    session = find_session(cluster, name, "ended")
    assert "No space left" in session["RecordingError"]
    assert "No space left" in cluster.server.log()
    partial = export(cluster.orch, session["ID"])
    assert (partial.returncode, "No space left" in partial.stderr) == (2, True)
    assert shown(partial.stdout).startswith("1\n2\n")


@pytest.mark.parametrize("ending, status", [("q", 0), ("\x03", 130), (signal.SIGTERM, 143)])
def test_play_restores_the_terminal(tmp_path, ending, status):
    path = cast_file(tmp_path, [0, "o", "\x1b[?25lfirst"], [3600, "o", "never"])
    with Cli(ORCH).terminal("session", "play", path) as terminal:
        terminal.expect("first")
        assert terminal.is_raw()
        (terminal.type if isinstance(ending, str) else terminal.process.send_signal)(ending)
        assert terminal.wait() == status
        assert terminal.modes() == terminal.initial_modes
        assert b"\x1b[?25h" in terminal.output and b"never" not in terminal.output


def test_play_pauses_and_cuts_silences(tmp_path):
    path = cast_file(tmp_path, *([3600 * hour, "o", "tick "] for hour in range(10000)))
    with Cli(ORCH).terminal("session", "play", "-idle-limit=10ms", path) as terminal:
        terminal.expect("tick tick")
        terminal.type(" ")
        wait_until(lambda: not terminal.read(timeout=0.3), "the output to stop")
        assert terminal.process.poll() is None
        terminal.type(" ")
        assert b"tick" in terminal.read()


def test_play_reads_files_as_saved_and_names_what_is_wrong(tmp_path):
    orch, path = Cli(ORCH), cast_file(tmp_path, [0, "o", "a"], [0, "i", "b"], [0, "o", "c"])
    clean = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n").rstrip())
    assert orch.output("session", "play", path) == "ac"
    for content, flags, cause in ((clean + b"[1, ", (), "made.cast:5: not an event"),
                                  (b"hello", (), "not asciicast v2"),
                                  (clean, ("-speed=0",), "-speed must be")):
        path.write_bytes(content)
        result = orch.run("session", "play", *flags, path)
        assert (result.returncode, cause in result.stderr) == (1, True)


def test_the_player_says_that_a_part_is_unverified(tmp_path):
    marker = "unverified: only the task's shim has reported what follows"
    lines = {"version": 2, "width": 80, "height": 24}, [0, "m", marker], [0, "o", "hi"]
    (tmp_path / "cast").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    result = Cli(ORCH).run("session", "play", tmp_path / "cast")
    assert (result.returncode, result.stdout, "unverified" in result.stderr) == (0, "hi", True)
