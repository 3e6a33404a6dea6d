"""Searching sessions, filtering their list, and transcripts."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import stat

import pytest

from harness import Etcd, job, unique, wait_until
from harness.execs import script
from harness.sessions import EXEC, open_session, orch_rules, recording_hash

from .test_recording import find_session, record, start

RUNS = "read-job", *EXEC


def page(api, text, **query):
    return api.get("/v1/sessions/search", text=text, **query)


def lines(api, text, session=None, **query):
    return [hit["Line"] for hit in page(api, text, **query)["Hits"]
            if hit["In"] == "output" and session in (None, hit["SessionID"])]


def await_lines(api, text, session=None, **query):
    return wait_until(lambda: lines(api, text, session, **query), f"{text} to be found")


def show(cluster, alloc, tmp_path, output, **options):
    """Records a session that writes these bytes, and has none of them in its command."""
    path = tmp_path / unique("output")
    path.write_bytes(output.encode() if isinstance(output, str) else output)
    return record(cluster, alloc, f"cat {path}", **options)


def transcript(orch, session):
    """The lines, without their times."""
    text = orch.output("session", "export", "-format", "text", session)
    assert re.fullmatch(r"(\d\d:\d\d:\d\d [|<*]( .*)?\n)*", text)
    return [line[9:] for line in text.split("\n")[:-1]]


def index_bytes(server):
    found = b""
    for path in server.data_dir.glob("search.db*"):
        with contextlib.suppress(FileNotFoundError):
            found += path.read_bytes()
    return found


def test_text_is_found_as_it_appeared(cluster, alloc, tmp_path):
    wrapped = "w" * 70 + " across the margin " + "漢" * 40 + "字 end"
    syntax = """say "hi" AND it's NEAR(x) a*b 100% ^c:d \\n"""
    output = (
        "\x1b]0;a title\x07$ \x1b[1;31mrm\x1b[0m -rf /vra\b\b\x1b[Kar/lib\n\n"
        "$ " + "x" * 170 + "\x1b[2A\r$ \x1b[K\n\x1b[K\n\x1b[K\x1b[2A\r$ "  # as readline erases
        "cat pswd\b\b\b\x1b[2@as\n"
        f"{wrapped}\n{syntax}\nGRÜSSE Привет\n"
        + "b" * 76 + "self\nwrap\n"
        "\x1b[?1049h\x1b[H\x1b[2Jfirst frame\x1b[5;10Hin a corner\x1b[Hlater frame"
        "\x1b[2;1Hdrawn over\x1b[H" + "v" * 90 + "\x1b[?1049l\x1b[H"
        "left \u202eright\n$ last prompt")
    session, api = show(cluster, alloc, tmp_path, output), cluster.api
    await_lines(api, "last prompt", session)
    for text, line in (("rm -rf /var", "$ rm -rf /var/lib"), ("passwd", "$ cat passwd"),
                       ("ACROSS THE MARGIN", wrapped), ("漢字", wrapped), ("*", syntax),
                       ('"hi" AND', syntax), ("near(x", syntax), (syntax, syntax),
                       ("grüsse пРИ", "GRÜSSE Привет"), ("selfwrap", "b" * 76 + "selfwrap"),
                       ("first fr", "first frame"), ("later fr", "later frame"),
                       ("a corner", " " * 9 + "in a corner")):
        assert lines(api, text, session) == [line], text
    for text in "/vra", "a title", "[1;31m", "rm  -rf", "s_y", "say OR nothing":
        assert lines(api, text, session) == [], text
    assert transcript(cluster.orch, session) == [
        "| $ rm -rf /var/lib", "|", "| $ cat passwd", f"| {wrapped}", f"| {syntax}",
        "| GRÜSSE Привет", "| " + "b" * 76 + "self", "| wrap", "| first frame",
        "| " + " " * 9 + "in a corner", "| later frame", "| drawn over", "| " + "v" * 90,
        "| left right", "| $ last prompt"]


@pytest.mark.full
@pytest.mark.each_backend
def test_a_live_session_is_followed_and_each_hit_has_its_moment(cluster, alloc):
    name, api = unique("run"), cluster.api
    text = f"stty -echo; printf 'a%s' {name}; read x; echo \"-$x\"; read x # \x1b[2J"
    with cluster.orch.terminal(*script(alloc, text)) as terminal:
        assert await_lines(api, f"a{name}") == [f"a{name}"]
        earlier = page(api, f"a{name}")["Hits"][0]
        terminal.type("more\n")
        await_lines(api, f"{name}-more")
        session = find_session(cluster, name)
        command, shown = page(api, name)["Hits"]
        assert (command["In"], command["OffsetMs"], command["Time"]) == (
            "command", 0, session["StartTime"])
        assert (shown["SessionID"], shown["Line"]) == (session["ID"], f"a{name}-more")
        assert earlier["OffsetMs"] < shown["OffsetMs"]
        assert page(api, name, since=shown["Time"])["Hits"] == [shown]
        assert page(api, name, until=earlier["Time"])["Hits"] == [command]
        printed = cluster.orch.output("session", "search", name.upper())
        assert "\x1b" not in printed
        assert re.search(rf"\n{session['ID'][:8]} .* 00:00:\d\d .* a{name}-more\n", printed)
        assert transcript(cluster.orch, session["ID"]) == [f"| a{name}-more"]
    audited = map(json.loads, (cluster.server.data_dir / "audit.log").read_text().splitlines())
    assert {(each["Method"], each["Effect"]) for each in audited if "Method" in each} >= {
        ("Session.Search", "read"), ("Session.Transcript", "read")}


@pytest.mark.full
def test_rights_and_filters_come_before_limits(cluster, alloc, tmp_path):
    word, other = unique("word"), cluster.run_job(job())
    owner = cluster.create_token(cluster.policy(orch_rules(capabilities=RUNS)), Name=unique("ada"))
    own = show(cluster, alloc, tmp_path, f"{word} own\n", token=owner["SecretID"])
    newer = show(cluster, other, tmp_path, f"{word} other\n" * 12)
    wait_until(lambda: len(lines(cluster.api, word)) == 11, "both to be indexed")

    first = page(cluster.api, word, per_page=1)
    assert ({hit["SessionID"] for hit in first["Hits"]}, first["CutShort"]) == ({newer}, [newer])
    assert lines(cluster.api, word, per_page=1, cursor=first["NextCursor"]) == [f"{word} own"]
    reader = cluster.token(rules=orch_rules("session-read", jobs=[alloc["JobID"]]))
    for token in owner["SecretID"], reader:
        found = page(cluster.api.with_token(token), word, per_page=1)
        assert ([hit["SessionID"] for hit in found["Hits"]], found["CutShort"]) == ([own], [])
    watcher = cluster.api.with_token(cluster.token("session-watch"))
    assert page(watcher, word, per_page=1) == page(watcher, unique("absent"))

    def chosen(*flags):
        hits = json.loads(cluster.orch.output("session", "search", "-json", *flags, word))
        listed = json.loads(cluster.orch.output("session", "list", "-json", *flags))
        found = {hit["SessionID"] for hit in hits}
        assert found == {each["ID"] for each in listed} & {own, newer}, flags
        return found

    assert chosen("-who", owner["Name"]) == chosen("-who", owner["AccessorID"][:8]) == {own}
    assert chosen("-job", other["JobID"] + "*", "-since", "1d") == {newer}
    assert chosen("-since", cluster.api.get(f"/v1/session/{newer}")["StartTime"]) == {newer}
    assert chosen("-until", "2001-01-01") == set()
    cut = cluster.orch.run("session", "search", "-limit=2", word)
    assert (cut.returncode, cut.stdout.count(word), "-limit 0" in cut.stderr) == (0, 2, True)
    for words, cause in ((("search", ""), "1 to 256 bytes"), (("search", "a\nb"), "one line"),
                         (("list", "-since=soon"), "-since"),
                         (("search", "-since=1h", "-until=2h", "x"), "before since"),
                         (("export", "-format=pdf", own), "cast or text")):
        refused = cluster.orch.run("session", *words)
        assert (refused.returncode, cause in refused.stderr) == (1, True), words


@pytest.mark.full
def test_no_line_is_lost_or_doubled_where_a_long_recording_is_cut(cluster, alloc, tmp_path):
    word = unique("w")
    written = [f"{word}:{number:05}:" + "é" * (number % 150) + ";" for number in range(6000)]
    endless = "".join(f"<{number:05}>" for number in range(6000))
    output = "".join(f"\x1b[3{len(line) % 8}m{line}\x1b[m\n" for line in written) + endless
    session = show(cluster, alloc, tmp_path, output)
    assert transcript(cluster.orch, session) == [f"| {line}" for line in (*written, endless)]
    await_lines(cluster.api, "<05999>", session)
    for thousand in range(6):
        found = lines(cluster.api, f"{word}:0{thousand}", per_session=1000)
        assert [line[:len(word) + 7] for line in found] == [
            line[:len(word) + 7] for line in written[1000 * thousand:][:1000]]
    for at in range(0, 20000, 200):
        assert len(lines(cluster.api, endless[at:at + 250], session)) == 1, at


@pytest.mark.full
def test_what_a_pager_showed_is_found(cluster, alloc, tmp_path):
    if not shutil.which("less"):
        pytest.skip("needs less")
    word, path = unique("w"), tmp_path / "file"
    path.write_text("".join(f"{word} {number};\n" for number in range(100)))
    with cluster.orch.terminal(*script(alloc, f"LESS= less {path}"), size=(24, 80)) as terminal:
        terminal.expect(" 22;")
        terminal.type("G")
        terminal.expect(" 99;")
        terminal.type("q")
        assert terminal.wait() == 0
    await_lines(cluster.api, f"{word} 99;")
    assert lines(cluster.api, word, per_session=100) == [
        f"{word} {number};" for number in (*range(23), *range(77, 100))]


@pytest.mark.full
def test_a_transcript_shows_who_typed(cluster, alloc):
    with open_session(cluster, alloc) as session, \
            cluster.orch.terminal("session", "attach", "-write", session.id) as guest:
        guest.expect(str(session.pid))
        guest.type("hello\n")
        guest.expect("got hello")
        wait_until(lambda: "| got hello" in transcript(cluster.orch, session.id), "the answer")
        assert re.search(r"\* joined: .*\n\* typing: .*\(write\)\n\| hello\n",
                         "\n".join(transcript(cluster.orch, session.id)))


@pytest.mark.full
def test_binary_output_hides_nothing_after_it(cluster, alloc, tmp_path):
    word = unique("w")
    odd = b"\x1b[" + b"1;" * 30 + b"H\x1b[99999999999b\x1b[9;2r\x1b#8\x1b[?69h\x1b[2;5s\x1b[9S"
    redrawn = b"\x1bc" + b"\x1b#8\x1b[2J" * 9000  # far more text than a stretch may give
    output = odd + os.urandom(100_000) + b"\x18" + redrawn + f"\n{word}\n".encode()
    session = show(cluster, alloc, tmp_path, output)
    await_lines(cluster.api, word, session)
    text = cluster.orch.run("session", "export", "-format", "text", session).stdout
    assert any(word in line for line in text.split("\n")[-25:])
    path = f"/v1/session/{session}/transcript"
    for screen in "nonsense", '{"Rows": [[1], ["a", -5]], "Width": 1000000, "Row": 9}':
        assert cluster.api.request("PUT", path, {"Screen": screen}).status == 200


@pytest.mark.full
def test_the_index_holds_no_input_and_loses_its_rows_with_their_recording(new_cluster, tmp_path):
    cluster, alloc = start(new_cluster, 'recording {\n pipes = true\n input = true\n}')
    server, api = cluster.server, cluster.api
    kept = record(cluster, alloc, "read x; echo kept | tr k s", flags=(), input="hunter2\n")
    gone = show(cluster, alloc, tmp_path, "жщю secret\n")
    await_lines(api, "жщю")
    assert (lines(api, "sept"), lines(api, "hunter2")) == (["sept"], [])
    assert transcript(cluster.orch, kept) == ["< hunter2", "| sept"]
    assert b"hunter2" not in index_bytes(server)
    assert stat.S_IMODE((server.data_dir / "search.db").stat().st_mode) == 0o600

    server.stop()
    for path in server.data_dir.glob(f"recordings/{gone}.*/*.rec"):
        os.utime(path, (0, 0))
    cluster.start_server(server)
    wait_until(lambda: not re.search("secret|щю".encode(), index_bytes(server)), "no trace")
    assert (lines(api, "sept"), lines(api, "жщю")) == (["sept"], [])


@pytest.mark.full
@pytest.mark.parametrize("count", [20000, 4000])
def test_a_transcript_goes_on_after_a_page_that_it_cannot_give(cluster, alloc, tmp_path, count):
    path, name = tmp_path / "output", unique("run")
    path.write_text(" " * 490 + "x\n\b" * count + "\r" + "y\r\n" * 60000 + "the end\r\n")
    text = f"stty -opost; cat {path} # {name}"
    with cluster.orch.terminal(*script(alloc, text), size=(24, 500)) as terminal:
        terminal.expect("the end")
        assert terminal.wait() == 0
    session = find_session(cluster, name)["ID"]

    def whole():
        result = cluster.orch.run("session", "export", "-format", "text", session)
        return result.stdout.endswith("| the end\n") and result

    result = wait_until(whole, "the last line")
    assert "* missing: text after" in result.stdout
    assert (result.returncode != 0, "text after" in result.stderr) == (True, True)


@pytest.mark.full
def test_direction_overrides_are_escaped(new_cluster):
    cluster, alloc = start(new_cluster, 'recording {\n pipes = true\n input = true\n}')
    session = record(cluster, alloc, "read x; : left\u202eright", flags=(), input="a\u2066b\n")
    wait_until(lambda: transcript(cluster.orch, session) == [r"< a\xe2\x81\xa6b"], "the input")
    assert r"left\xe2\x80\xaeright" in page(cluster.api, ": left")["Hits"][0]["Line"]


@pytest.mark.full
def test_an_error_of_the_disk_takes_no_text_from_the_index(new_cluster, tmp_path):
    cluster, alloc = start(new_cluster, "")
    session = show(cluster, alloc, tmp_path, "still here\n")
    await_lines(cluster.api, "still here")
    cluster.server.stop()
    path, = cluster.server.data_dir.glob(f"recordings/{session}.*/*.rec")
    path.unlink()
    path.symlink_to(path.name)  # a loop, which even root cannot read
    cluster.start_server(cluster.server)
    wait_until(lambda: "cannot be listed" in str(page(cluster.api, "still here")["Unanswered"]),
               "the error to be reported")
    assert lines(cluster.api, "still here") == ["still here"]


@pytest.mark.full
def test_a_file_that_could_not_be_read_is_tried_again(new_cluster, tmp_path):
    cluster, alloc = start(new_cluster, "")
    server, session = cluster.server, show(cluster, alloc, tmp_path, "read at last\n")
    recording_hash(server, session)
    server.stop()
    (server.data_dir / "search.db").unlink()
    path, = server.data_dir.glob(f"recordings/{session}.*/*.rec")
    aside = path.rename(server.data_dir / "aside")
    path.mkdir()  # which can be listed and opened, but not read
    for number in range(100):
        (path / f"a name that makes the folder longer {number}").touch()
    os.truncate(aside, path.stat().st_size)  # so that nothing shows the change back
    cluster.start_server(server)
    wait_until(lambda: "Is a directory" in server.log(), "the error")
    wait_until(lambda: page(cluster.api, "read at last")["Unindexed"] == 1, "it to be reported")
    shutil.rmtree(path)
    aside.rename(path)
    await_lines(cluster.api, "read at last")
    assert page(cluster.api, "read at last")["Unindexed"] == 0


@pytest.mark.full
def test_a_slow_round_is_reported_and_ends_early(new_cluster, tmp_path):
    cluster, alloc = start(new_cluster, "")
    server, api = cluster.server, cluster.api
    sessions = sorted(show(cluster, alloc, tmp_path, "slow disk\n") for _ in range(3))
    for session in sessions:
        recording_hash(server, session)
    server.stop()
    (server.data_dir / "search.db").unlink()
    pipes = [next(server.data_dir.glob(f"recordings/{each}.*")) / f"{1:019}-{9999:019}.rec"
             for each in sessions[1:]]

    def release(pipe):
        if pipe.exists():
            with open(pipe, "r+b", buffering=0):
                pipe.unlink()

    with contextlib.ExitStack() as stack:
        for pipe in pipes:  # the indexer waits at each
            os.mkfifo(pipe)
            stack.callback(release, pipe)
        cluster.start_server(server)
        wait_until(lambda: page(api, "slow disk")["Unindexed"] == 3, "the round to begin")
        record(cluster, alloc, "true")
        wait_until(lambda: "still being indexed" in str(page(api, "slow disk")["Unanswered"]),
                   "the delay to be reported")
        release(pipes[0])
        await_lines(api, "slow disk", sessions[0])
        assert not lines(api, "slow disk", sessions[2])


@pytest.mark.full
def test_the_index_is_rebuilt(new_cluster, tmp_path):
    cluster, alloc = start(new_cluster, "")
    path = cluster.server.data_dir / "search.db"
    show(cluster, alloc, tmp_path, "still here\n")

    def change(statement):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(statement)

    await_lines(cluster.api, "still here")
    for count, damage in enumerate((
            path.unlink, lambda: path.write_bytes(b"x" * 9000),
            lambda: os.truncate(path, 20000), lambda: change("DROP TABLE chunks"),
            lambda: change("PRAGMA user_version = 99")), 2):
        damage()
        result = cluster.orch.run("session", "search", "still here")
        assert result.returncode == 2 or "still here" in result.stdout
        await_lines(cluster.api, "still here")
        assert cluster.server.log().count("building the index") == count


@pytest.mark.full
def test_the_index_gives_way_to_recordings_and_says_so(new_cluster, tmp_path):
    cluster, alloc = start(new_cluster, "recording { max_size_mb = 2 }")
    show(cluster, alloc, tmp_path, "small one\n")
    show(cluster, alloc, tmp_path, "".join(f"{os.urandom(30).hex()}\n" for _ in range(14000)))
    wait_until(lambda: "leaves the index" in cluster.server.log(), "the large one to leave")
    await_lines(cluster.api, "small one")
    result = cluster.orch.run("session", "search", "small one")
    assert (result.returncode, "not wholly in the index: 1" in result.stderr) == (2, True)
    wait_until(lambda: len(index_bytes(cluster.server)) < 300_000, "the file to shrink")


@pytest.mark.full
def test_each_server_searches_its_disk_and_a_silent_one_is_named(new_cluster):
    with Etcd() as etcd, new_cluster(tls=True) as cluster:
        for _ in range(2):
            cluster.add_server(etcd.settings("/searched/"))
        cluster.add_node()
        alloc, name = cluster.run_job(job()), unique("run")
        first = cluster.holder(cluster.node)
        second, = (server for server in cluster.servers if server is not first)
        orch = cluster.orch_at(second)

        def found():
            result = orch.run("session", "search", "-json", "part=")
            return result.returncode, [hit["Line"] for hit in json.loads(result.stdout)]

        text = f"stty -echo; printf 'part%s1\\n' =; read x; printf 'part%s2\\n' = # {name}"
        with orch.terminal(*script(alloc, text)) as terminal:
            wait_until(lambda: found() == (0, ["part=1"]), "the first server's part")
            first.kill()
            terminal.type("\n")
            assert terminal.wait() == 0
        wait_until(lambda: found() == (2, ["part=2"]), "the second server's part")
        assert f"server {first.name} did not" in orch.run("session", "search", "part=").stderr
        cluster.start_server(first)
        wait_until(lambda: found() == (0, ["part=1", "part=2"]), "both parts")
