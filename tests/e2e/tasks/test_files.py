"""An allocation's files without a shell, on orch's nodes and on Nomad's."""

import base64
import contextlib
import ctypes
import http.client
import json
import os
import pathlib
import stat
import subprocess
import threading
import types
import urllib.parse

import pytest

from harness import TIMEOUT, job, task, unique, wait_until
from harness.drivers import EXEC, RAW_EXEC
from harness.execs import MIB, read_line
from harness.relay import Relay
from harness.rpc import RpcLink

LINES = "".join(f"{number}\n" for number in range(1, 50001))
REPORT = """cd $NOMAD_TASK_DIR; mkdir -p out/empty; seq 50000 > out/lines; : > out/none
    printf x > 'out/a b&c%'; chmod 751 out/lines; touch -d @1000000000 out/lines
    mkdir odd; ln -s ../out/lines odd/link; mkfifo odd/pipe; echo z > odd/z
    echo shared > $NOMAD_ALLOC_DIR/data/note"""
RENAME_EXCHANGE, AT_FDCWD = 2, -100


def route(verb, alloc, path, query):
    return f"/v1/client/fs/{verb}/{alloc['ID']}?" + urllib.parse.urlencode({"path": path, **query})


def ask(api, verb, alloc, path, **query):
    return api.request("GET", route(verb, alloc, path, query))


@contextlib.contextmanager
def opened(api, verb, alloc, path, **query):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", api.port)) as connection:
        connection.sock = api.connect()
        connection.request("GET", route(verb, alloc, path, query),
                           headers={"X-Nomad-Token": api.token})
        with connection.getresponse() as reply:
            assert reply.status == 200
            yield reply


def next_frame(reply):
    while True:
        text = b""
        while not text.endswith(b"}"):
            text += reply.read(1) or pytest.fail("the stream has ended")
        if frame := json.loads(text):
            return frame.get("FileEvent") or base64.b64decode(frame["Data"])


def run_report(cluster, driver):
    report = job(driver.task(command=("sh", "-c", REPORT)), Type="batch")
    cluster.submit(report)
    return cluster.wait_for_allocs(report, status="complete")[0]


def root_of(cluster, alloc):
    return pathlib.Path(cluster.node.data_dir, "alloc", alloc["ID"])


@pytest.fixture
def folder(cluster, alloc):
    """A new folder of the task: its path in the allocation's, and on the host."""
    path = f"main/local/{unique('files')}"
    (root_of(cluster, alloc) / path).mkdir()
    return path, root_of(cluster, alloc) / path


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "file").write_text("the host's")
    return tmp_path


def check_commands(cli, alloc):
    def fs(*flags, path="main/local/out/lines"):
        return cli.output("alloc", "fs", *flags, alloc["ID"][:8], path)

    rows = [line.split() for line in fs(path="main/local/out").splitlines()]
    assert [(row[0], row[-1]) for row in rows] == [
        ("Mode", "Name"), ("-rw-r--r--", "b&c%"), ("drwxr-xr-x", "empty/"),
        ("-rwxr-x--x", "lines"), ("-rw-r--r--", "none")]
    assert rows[3][1:3] == ["282", "KiB"] and rows[3][3].startswith("2001-09-")
    assert "main/" in cli.output("alloc", "fs", "-job", alloc["JobID"])
    assert f" {len(LINES)} " in fs("-stat", "-H") and "text/plain; charset=utf-8" in fs("-stat")
    assert (fs(), fs(path="main/local/out/none")) == (LINES, "")
    assert (fs("-tail", "-n=2"), fs("-tail", "-c=3")) == ("49999\n50000\n", "00\n")
    missing = cli.run("alloc", "fs", alloc["ID"], "main/nothing")
    assert missing.returncode == 1 and "no such file" in missing.stderr.lower()


def check_copies(cluster, alloc, tmp_path, keeps_links):
    orch = cluster.orch.with_token(cluster.token("read-job", "read-fs"))
    orch.output("alloc", "cp", f"{alloc['ID'][:8]}:local/out", tmp_path)
    out = tmp_path / "out"
    assert {each.name: each.is_dir() or each.read_text() for each in out.iterdir()} == {
        "a b&c%": "x", "empty": True, "lines": LINES, "none": ""}
    status = (out / "lines").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o751, 1e9)
    cluster.orch.output("alloc", "cp", "-job", f"{alloc['JobID']}:/alloc/data/note", tmp_path / "n")
    assert (tmp_path / "n").read_text() == "shared\n"
    odd = orch.run("alloc", "cp", f"{alloc['ID']}:/local/odd", tmp_path)
    assert odd.returncode == 1 and "odd/pipe: not a file" in odd.stderr
    assert (tmp_path / "odd/z").read_text() == "z\n"
    assert (tmp_path / "odd/link").is_symlink() if keeps_links else "odd/link" in odd.stderr
    for source, complaint in ("/etc/hostname", "has ended"), ("local/nothing", "no such file"):
        result = orch.run("alloc", "cp", f"{alloc['ID']}:{source}", tmp_path / "absent")
        assert result.returncode == 1 and complaint in result.stderr.lower()
    assert not (tmp_path / "absent").exists()


def test_both_clis_read_an_ended_allocation(cluster, cli):
    check_commands(cli, run_report(cluster, RAW_EXEC))


@pytest.mark.full
def test_cp_downloads_from_an_ended_allocation(cluster, driver, tmp_path):
    alloc = run_report(cluster, driver)
    check_copies(cluster, alloc, tmp_path, keeps_links=True)
    whole = cluster.orch.run("alloc", "cp", f"{alloc['ID']}:", tmp_path / "whole")
    assert "secret" not in whole.stderr and (tmp_path / "whole/local/odd/z").exists()
    upload = cluster.orch.run("alloc", "cp", tmp_path / "n", f"{alloc['ID']}:local")
    assert upload.returncode == 1 and "complete" in upload.stderr


def test_cp_takes_no_file_for_another_that_is_listed_alike(cluster, tmp_path):
    alloc = run_report(cluster, RAW_EXEC)
    for name, text in (b"a?", "the whole text"), (b"a\xff", "x"), (b"empty\xff", ""):
        (root_of(cluster, alloc) / "main/local/out/empty" / os.fsdecode(name)).write_text(text)
    result = cluster.orch.run("alloc", "cp", f"{alloc['ID']}:local/out/empty", tmp_path / "got")
    assert (result.returncode, result.stderr.count("not UTF-8")) == (1, 2)
    assert [each.read_text() for each in (tmp_path / "got").iterdir()] == ["the whole text"]


def test_cp_from_a_running_task_still_takes_the_right_to_exec(cluster, alloc, tmp_path):
    token = cluster.token("read-job", "read-fs")
    result = cluster.orch.run("alloc", "cp", f"{alloc['ID']}:local", tmp_path, token=token)
    assert result.returncode == 1 and "Permission denied" in result.stderr


@pytest.mark.promise
@pytest.mark.in_nomad(RAW_EXEC)
@pytest.mark.full
def test_files_pass_through_from_nomad(cluster, alloc, tmp_path):
    ended = run_report(cluster, RAW_EXEC)
    check_commands(cluster.orch, ended)
    check_copies(cluster, ended, tmp_path, keeps_links=False)
    assert cluster.nomad.output("alloc", "fs", ended["ID"], "alloc/data/note") == "shared\n"
    name = unique("followed")
    append = ("alloc", "exec", alloc["ID"], "sh", "-c", f"echo a >> local/{name}")
    cluster.orch.output(*append)
    with cluster.orch.spawn("alloc", "fs", "-f", alloc["ID"], f"main/local/{name}") as follower:
        assert "a" in str(read_line(follower.stdout))
        cluster.orch.output(*append)
        assert "a" in str(read_line(follower.stdout))


@pytest.mark.in_nomad(RAW_EXEC)
def test_a_file_that_nomad_cuts_short_is_a_failure(cluster, alloc):
    name = f"local/{unique('core')}"
    cluster.orch.output("alloc", "exec", alloc["ID"], "truncate", "-s", "10G", name)
    with cluster.orch.spawn("alloc", "fs", alloc["ID"], f"main/{name}") as reader:
        assert reader.stdout.read(1)
        cluster.orch.output("alloc", "exec", alloc["ID"], "truncate", "-s", "0", name)
        assert b"cut short" in reader.communicate(timeout=TIMEOUT)[1]
    assert reader.returncode == 1


@pytest.mark.full
@pytest.mark.in_nomad(RAW_EXEC)
def test_a_gateway_without_nomads_http_names_the_setting(shared_front, alloc):
    with shared_front.new_front(http=False) as gateway:
        for verb in "ls", "stat", "cat", "readat", "stream":
            reply = ask(gateway.api, verb, alloc, "alloc", offset=0)
            assert reply.status == 501 and "http_servers" in reply.text


def test_the_routes_take_nomads_parameters(cluster, alloc, folder):
    path, on_host = f"{folder[0]}/page.html", folder[1] / "page.html"
    on_host.write_text("<script>0123456789")
    on_host.chmod(0o4640)
    os.utime(on_host, (1, 1))
    assert ask(cluster.api, "stat", alloc, path).json() == {
        "Name": "page.html", "IsDir": False, "Size": 18, "FileMode": "urw-r-----",
        "ModTime": "1970-01-01T00:00:01Z", "ContentType": "text/plain; charset=utf-8"}
    reply = ask(cluster.api, "cat", alloc, path)
    assert (reply.text, reply.headers["Content-Type"]) == ("<script>0123456789", "text/plain")
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in reply.headers["Content-Security-Policy"]
    for offset, limit, text in (8, 3, "012"), (15, -1, "789"), (15, 99, "789"), (99, 0, ""):
        assert ask(cluster.api, "readat", alloc, path, offset=offset, limit=limit).text == text
    assert ask(cluster.api, "stream", alloc, path, origin="end", offset=3, follow=False).json() == {
        "Data": "Nzg5", "File": path, "Offset": 18}
    for verb, name, query, complaint in [
            ("cat", "", {}, "must provide a file name"), ("cat", "main", {}, "is a directory"),
            ("ls", path, {}, "not a directory"), ("stream", path, {"origin": "x"}, "origin must"),
            ("readat", path, {"limit": "x"}, "limit must"), ("stat", "a/" * 2048, {}, "is over")]:
        reply = ask(cluster.api, verb, alloc, name, **query)
        assert reply.status == 400 and complaint in reply.text


def test_it_takes_read_fs_for_as_long_as_a_stream_lasts(cluster, alloc):
    path, others = "alloc/logs/main.stdout.0", cluster.token("read-job", "read-logs")
    for verb in "ls", "stat", "cat", "readat", "stream":
        assert ask(cluster.api.with_token(others), verb, alloc, path).status == 403
    token = cluster.create_token(cluster.policy('namespace "default" {capabilities = ["read-fs"]}'))
    assert "logs/" in cluster.orch.output("alloc", "fs", alloc["ID"], "alloc",
                                          token=token["SecretID"])
    with opened(cluster.api.with_token(token["SecretID"]), "stream", alloc, path) as reply:
        cluster.api.delete(f"/v1/acl/token/{token['AccessorID']}")
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


def test_following_tells_of_a_truncation_and_ends_with_the_file(cluster, alloc, folder):
    file = folder[1] / "file"
    file.write_text("first")
    with opened(cluster.api, "stream", alloc, f"{folder[0]}/file") as reply:
        assert next_frame(reply) == b"first"
        file.write_text("2nd")
        assert [next_frame(reply), next_frame(reply)] == ["file truncated", b"2nd"]
        with file.open("a") as writer:
            writer.write("last")
        file.unlink()
        assert [next_frame(reply), next_frame(reply)] == [b"last", "file deleted"]
        assert not reply.read()


def test_following_ends_with_the_allocation(cluster):
    script = "seq 3 > f; until [ -e go ]; do sleep 0.05; done; seq 50000 >> f"
    alloc = cluster.run_job(job(task(command=("sh", "-c", script)), Type="batch"))
    wait_until(lambda: ask(cluster.api, "cat", alloc, "main/f").text == "1\n2\n3\n")
    with cluster.orch.spawn("alloc", "fs", "-f", "-n=1", alloc["ID"], "main/f") as follower:
        assert "3" in str(read_line(follower.stdout))
        (root_of(cluster, alloc) / "main/go").touch()
        assert follower.communicate(timeout=TIMEOUT) == (LINES.encode(), b"")
    assert follower.returncode == 0


def test_links_lead_only_to_what_is_open_in_the_folder(cluster, alloc, folder, outside):
    (path, on_host), root = folder, root_of(cluster, alloc)
    (root / "main/secrets/file").write_text("secret")
    (root / "main/private").mkdir(exist_ok=True)
    (root / "main/private/file").write_text("secret")
    (on_host / "secrets").write_text("open")
    links = {"near": "secrets", "far": on_host / "secrets", "out": outside, "loop": "loop",
             "up": os.path.relpath(outside, on_host), "task": "../..", "s": "../../secrets",
             "p": root / "main/private", "beside": f"{root}x", "proc": "/proc/self/root"}
    for name, target in links.items():
        (on_host / name).symlink_to(target)
    for name in "near", "far", f"task/local/{on_host.name}/near", f"task/../{path}/secrets":
        assert ask(cluster.api, "cat", alloc, f"{path}/{name}").text == "open"
    refusals = {
        "escapes": ["..", f"../{alloc['ID']}/main", "main/../../x", f"{path}/out", f"{path}/up",
                    f"{path}/task/../..", f"{path}/beside", f"{path}/proc"],
        "secret file": ["main/secrets", "//main/./SECRETS/", "alloc/../main/secrets", f"{path}/s",
                        f"{path}/task/secrets"],
        "private file": ["main/private", f"{path}/p"]}
    for complaint, names in refusals.items():
        for name in names:
            for verb, last in ("ls", ""), ("stat", "/file"), ("cat", "/file"), ("stream", "/file"):
                reply = ask(cluster.api, verb, alloc, name + last)
                assert reply.status == 403 and complaint in reply.text, (verb, name)
    assert ask(cluster.api, "cat", alloc, f"{path}/loop").status == 400
    os.link(root / "main/private/file", on_host / "hard")
    assert "hard links" in ask(cluster.api, "cat", alloc, f"{path}/hard").text
    (on_host / "hard (deleted)").touch()
    assert ask(cluster.api, "cat", alloc, f"{path}/hard (deleted)").status == 403


@pytest.mark.full
def test_a_folder_that_keeps_turning_into_a_link_leads_nowhere(cluster, alloc, folder, outside):
    path, on_host = folder
    (on_host / "a").mkdir()
    (on_host / "a/file").write_text("the task's")
    (on_host / "b").symlink_to(outside)
    done, swap = threading.Event(), ctypes.CDLL(None).renameat2

    def keep_swapping():
        while not done.is_set():
            swap(AT_FDCWD, bytes(on_host / "a"), AT_FDCWD, bytes(on_host / "b"), RENAME_EXCHANGE)

    swapper = threading.Thread(target=keep_swapping)
    swapper.start()
    try:
        replies = [ask(cluster.api, "cat", alloc, f"{path}/a/file") for _ in range(60)]
    finally:
        done.set()
        swapper.join()
    assert {each.text for each in replies if each.status == 200} <= {"the task's"}
    assert any("escapes" in each.text for each in replies)


def test_a_pipe_is_described_but_never_opened(cluster, alloc, folder):
    path, pipe = f"{folder[0]}/pipe", folder[1] / "pipe"
    os.mkfifo(pipe, 0o600)
    with subprocess.Popen(["sh", "-c", 'echo waited > "$0"', pipe]) as writer:
        try:
            assert ask(cluster.api, "stat", alloc, path).json()["FileMode"] == "prw-------"
            for verb in "ls", "cat", "stream":
                assert ask(cluster.api, verb, alloc, path).status == 400
            assert "not a regular" in cluster.orch.run("alloc", "fs", alloc["ID"], path).stderr
            assert writer.poll() is None and pipe.read_text() == "waited\n"
        finally:
            writer.kill()


@pytest.mark.root
def test_no_mount_or_device_is_a_way_to_the_host(cluster, alloc, folder, outside):
    path, on_host = folder
    os.mknod(on_host / "zero", stat.S_IFCHR | 0o600, os.makedev(1, 5))
    assert "not a regular file" in ask(cluster.api, "cat", alloc, f"{path}/zero").text
    (on_host / "volume").mkdir()
    subprocess.run(["mount", "--bind", outside, on_host / "volume"], check=True)
    try:
        for verb, name in ("ls", "volume"), ("cat", "volume/file"):
            reply = ask(cluster.api, verb, alloc, f"{path}/{name}")
            assert reply.status == 403 and "another mount" in reply.text
    finally:
        subprocess.run(["umount", on_host / "volume"], check=True)


@pytest.mark.root
def test_the_root_of_an_exec_task_does_not_show(cluster, shared_alloc_on):
    alloc, name = shared_alloc_on(EXEC), unique("root")
    cluster.orch.output("alloc", "exec", alloc["ID"], "ln", "-s", "/usr", f"/local/{name}")
    assert ask(cluster.api, "ls", alloc, f"main/local/{name}").status == 403
    names = {entry["Name"] for entry in ask(cluster.api, "ls", alloc, "main").json()}
    assert "local" in names and not names & {"usr", "etc", "proc", "dev"}


@pytest.mark.full
def test_a_large_folder_is_listed_in_pages(cluster, alloc, folder):
    path, on_host = folder
    names = [f"{number:05}".ljust(255, "n") for number in range(5001)]
    for name in names:
        (on_host / name).symlink_to(name)
    assert ask(cluster.api, "ls", alloc, path).status == 413
    page = ask(cluster.api, "ls", alloc, path, per_page=3, next_token=names[6]).json()
    assert [entry["Name"] for entry in page] == names[7:10]
    listed = cluster.orch.json("alloc", "fs", "-json", alloc["ID"], path)
    assert [entry["Name"] for entry in listed] == names


def test_a_name_cannot_steer_the_terminal(cluster, alloc, folder):
    (folder[1] / os.fsdecode(b"\x1b[2J\xff\n")).touch()
    listing = cluster.orch.output("alloc", "fs", alloc["ID"], folder[0])
    assert "[2J?" in listing and "\x1b" not in listing and len(listing.splitlines()) == 2


def test_a_read_goes_on_after_a_broken_link_unless_the_file_was_replaced(new_cluster):
    cluster = new_cluster().start(nodes=0)
    with Relay(cluster.server.rpc.number) as relay:
        cluster.add_node(servers=[types.SimpleNamespace(rpc=relay)])
        alloc, content = cluster.run_job(job()), os.urandom(24 * MIB)
        files = root_of(cluster, alloc) / "main"
        for name in "kept", "replaced", "new":
            (files / name).write_bytes(content)
        with (opened(cluster.api, "readat", alloc, "main/kept", offset=5, limit=20 * MIB) as kept,
              opened(cluster.api, "cat", alloc, "main/replaced") as replaced):
            (files / "new").rename(files / "replaced")
            relay.cut()
            assert kept.read() == content[5:5 + 20 * MIB]
            with pytest.raises(http.client.IncompleteRead):
                replaced.read()


def test_a_node_that_is_too_old_is_named(new_cluster):
    cluster = new_cluster().start()
    alloc = cluster.run_job(job())
    node = cluster.api.get(f"/v1/node/{alloc['NodeID']}")
    del node["Attributes"]["orch.files"]
    identity = json.loads(pathlib.Path(cluster.node.data_dir, "client/identity.json").read_text())
    cluster.node.stop()
    with RpcLink(cluster.server) as link:
        link.call("Node.Register", Node=node, SecretID=identity["Secret"])
        for verb in "ls", "cat":
            reply = ask(cluster.api, verb, alloc, "main")
            assert reply.status == 501 and "older orch" in reply.text


@pytest.mark.full
def test_files_cross_servers_and_regions(new_cluster, etcd):
    west, east = new_cluster(region="west"), new_cluster(region="east")
    prefix = f"/{unique('west')}/"
    for _ in range(2):
        west.add_server(etcd.settings(prefix))
    west.add_node(servers=west.servers[1:])
    east.add_server(west.as_remote_region())
    alloc = run_report(west, RAW_EXEC)
    for cli in west.orch_at(west.servers[0]), east.orch:
        command = ("alloc", "fs", "-region=west", alloc["ID"])
        assert "lines" in cli.output(*command, "main/local/out")
        assert cli.output(*command, "main/local/out/lines") == LINES
