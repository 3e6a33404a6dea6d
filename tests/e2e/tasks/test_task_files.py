"""Templates and artifacts."""

import bz2
import gzip
import hashlib
import http.server
import io
import lzma
import os
import pwd
import shutil
import ssl
import subprocess
import tarfile
import threading
import zipfile

import psutil
import pytest

from harness import TIMEOUT, Cluster, is_alive, job, task, unique, wait_until
from harness.execs import read_line, script
from harness.network import Network

NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}
SECRET = "hunter2"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        reply = self.server.files.get(self.path.split("?")[0])
        if callable(reply):
            return reply(self)
        self.answer(404 if reply is None else 200, {"Content-Length": len(reply or b"")})
        self.wfile.write(reply or b"")

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass


class Site(http.server.ThreadingHTTPServer):
    def __init__(self, certificate=None, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.files, self.requests, self.released = {}, [], threading.Event()
        self.url = f"http{'s' * bool(certificate)}://{host}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()

    def add(self, name, reply):
        self.files[f"/{name}"] = reply
        return f"{self.url}/{name}"

    def add_stalling(self, name):
        def stall(handler):
            handler.answer(200, {"Content-Length": 4})
            if self.released.wait(TIMEOUT):
                handler.wfile.write(b"late")

        return self.add(name, stall)

    def handle_error(self, *args):
        """A download that is stopped breaks its connection."""


@pytest.fixture
def site():
    with Site() as started:
        yield started


def member(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for key, value in fields.items():
        setattr(info, key, value)
    return info.tobuf() + data + bytes(-len(data) % 512)


def tar(*members):
    return b"".join(members) + bytes(1024)


def symlink(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=str(target))


def zipped(name, data):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return out.getvalue()


def template(data, destination, **fields):
    return {"EmbeddedTmpl": data, "DestPath": destination, **fields}


def artifact(source, destination="", **fields):
    return {"GetterSource": source, "RelativeDest": destination, **fields}


def folder_of(cluster, alloc):
    return cluster.node.data_dir / "alloc" / alloc["ID"]


def failures(cluster, *groups):
    """Runs each list of tasks as a batch that must fail. Returns why each task "main" did."""
    submitted = job(Type="batch", TaskGroups=[
        {"Name": str(i), "Tasks": tasks, "RestartPolicy": NO_RESTARTS}
        for i, tasks in enumerate(groups)])
    cluster.submit(submitted)

    def first_failures():
        found = {int(each["TaskGroup"]): each for each in cluster.allocs(submitted)
                 if each["ClientStatus"] == "failed"}
        return len(found) == len(groups) and [found[i] for i in sorted(found)]

    return ["{Type}: {DisplayMessage}".format(**each["TaskStates"]["main"]["Events"][-2])
            for each in wait_until(first_failures, "every group to fail")]


JOB_FILE = r'''
job "NAME" {
  type = "batch"
  group "g" {
    task "main" {
      driver = "raw_exec"
      meta { file = "plain.txt" }
      env { FROM = "job" }
      config {
        command = "run.sh"
        args    = ["${FROM}"]
      }
      artifact {
        source = "URL/${NOMAD_META_file}"
        headers { X-Task = "${NOMAD_TASK_NAME}" }
        options { checksum = "sha256:SUM" }
      }
      artifact {
        source      = "URL/app.tgz"
        destination = "${NOMAD_ALLOC_DIR}/app"
      }
      template {
        source          = "${NOMAD_ALLOC_DIR}/app/conf.tpl"
        destination     = "/etc/conf"
        left_delimiter  = "[["
        right_delimiter = "]]"
        perms           = "600"
        change_mode     = "noop"
        splay           = "1s"
        wait {
          min = "1s"
          max = "2s"
        }
      }
      template {
        destination = "${NOMAD_SECRETS_DIR}/vars"
        env         = true
        data        = <<EOT
# a comment
export FROM = {{ env "FROM" }} and template # another
QUOTED="a\tb#"'$${NOMAD_DC}'
EOT
      }
      template {
        destination = "local/run.sh"
        data        = <<EOT
#!/bin/sh
echo "$1|$QUOTED|{{ env "attr.kernel.name" }}|{{ env "node.region" }}|{{ env "NO" }}|
   {{- /* gone */ -}}  {{ "{{" }}"
cat local/plain.txt etc/conf; stat -c %a etc/conf local/plain.txt secrets/vars
EOT
      }
    }
  }
}
'''


def run_job_file(cluster, cli, site, tmp_path):
    site.add("plain.txt", b"plain\n")
    site.add("app.tgz", gzip.compress(tar(member("conf.tpl", b'{{ a }} [[ env "NOMAD_DC" ]]\n'))))
    name = unique("files")
    (tmp_path / "job.hcl").write_text(
        JOB_FILE.replace('"NAME"', f'"{name}"').replace("URL", site.url)
        .replace("SUM", hashlib.sha256(b"plain\n").hexdigest()))
    result = cli.run("job", "run", "-detach", tmp_path / "job.hcl")
    assert result.returncode == 0 and "ignored" not in result.stdout + result.stderr
    alloc, = cluster.wait_for_allocs(job(name=name), status="complete")
    assert (folder_of(cluster, alloc) / "alloc/logs/main.stdout.0").read_text().splitlines() == [
        "job and template|a\tb#${NOMAD_DC}|linux|global||{{", "plain", "{{ a }} dc1",
        "600", "644", "644"]
    assert dict(site.requests)["/plain.txt"]["X-Task"] == "main"


def test_a_job_file_with_templates_and_artifacts_runs(cluster, cli, site, tmp_path):
    run_job_file(cluster, cli, site, tmp_path)


def test_each_driver_sees_the_files_and_a_restart_keeps_them(cluster, driver, site):
    alloc = cluster.run_job(job(driver.task(
        Artifacts=[artifact(site.add("a", b"one\n"), Chown=True)],
        Templates=[template('DIR={{ env "NOMAD_TASK_DIR" }}\nLANG=C', "secrets/e", Envvars=True),
                   template("two\n", "${NOMAD_ALLOC_DIR}/b")])))
    look = script(alloc, "cat $DIR/a $NOMAD_ALLOC_DIR/b; echo $LANG")
    assert cluster.orch.output(*look) == "one\ntwo\nC\n"
    (folder_of(cluster, alloc) / "alloc/b").write_text("edited\n")
    cluster.orch.output("alloc", "restart", alloc["ID"])
    wait_until(lambda: (state := cluster.allocs(job(name=alloc["JobID"]))[0]["TaskStates"]["main"])
               ["Restarts"] and state["State"] == "running")
    assert cluster.orch.output(*look) == "one\nedited\nC\n"
    assert len(site.requests) == 1


@pytest.mark.root
def test_an_isolated_task_finds_files_outside_local_and_owners_are_set(cluster, site):
    alloc = cluster.run_job(job(task(
        command=["run"], Driver="exec",
        Artifacts=[artifact(site.add("a.tar", tar(member("d/f", b"1", mode=0o4750))), "opt",
                            Chown=True)],
        Templates=[template("#!/bin/sh\nexec sleep 600", "run"), template("2", "alloc/shared"),
                   template("3", "etc/app.conf", Uid=12, Gid=34)])))
    nobody = pwd.getpwnam("nobody")
    assert cluster.orch.output(*script(
        alloc, "cat /opt/d/f /alloc/shared /etc/app.conf; test -s /etc/passwd && "
        "stat -c ' %u %g %a' /opt/d/f /etc/app.conf")) == (
            f"123 {nobody.pw_uid} {nobody.pw_gid} 750\n 12 34 644\n")


def test_archives_and_compressed_files_are_unpacked(cluster, site):
    tree = tar(member("./d", type=tarfile.DIRTYPE, mode=0o755), member("d/é", b"x", mode=0o755),
               symlink("d/e/soft", "../é"), member("hard", type=tarfile.LNKTYPE, linkname="d/é"),
               member("pipe", type=tarfile.FIFOTYPE), member("zeros", bytes(1 << 17)))
    moved = site.add("moved", lambda handler: handler.answer(302, {"Location": "/t.tar.xz"}))
    site.add("t.tar.xz", lzma.compress(tree))
    md5 = hashlib.md5(site.files["/t.tar.xz"]).hexdigest()
    alloc = cluster.run_job(job(task(Artifacts=[
        artifact(f"{moved}?z=%2f&archive=txz&a=1&checksum=md5:{md5}", "local/xz"),
        artifact(site.add("t.tbz2", bz2.compress(tree)), "local/bz2"),
        artifact(site.add("t.zip", zipped("in/ü", "zip"))),
        artifact(site.url + "/t.zip", GetterOptions={"archive": "false", "b": "c d"}),
        artifact(site.url + "/t.zip", "local/sole", GetterMode="file"),
        artifact(site.add("one.gz", gzip.compress(b"gz")), "local/two", GetterMode="file"),
        artifact(site.url + "/one.gz")])))
    local = folder_of(cluster, alloc) / "main/local"
    for top in local / "xz", local / "bz2":
        assert sorted(os.listdir(top)) == ["d", "hard", "zeros"]
        assert (top / "d/e/soft").read_text() == "x" and (top / "hard").samefile(top / "d/é")
        assert (top / "hard").stat().st_mode & 0o777 == 0o755
        assert (top / "zeros").read_bytes() == bytes(1 << 17)
    assert [(local / name).read_text() for name in ("in/ü", "sole", "two", "one")] == [
        "zip", "zip", "gz", "gz"]
    assert (local / "t.zip").read_bytes() == site.files["/t.zip"]
    assert {"/moved?z=%2f&a=1", "/t.zip?b=c%20d"} <= {path for path, _ in site.requests}


@pytest.mark.parametrize("fields, cause", [
    (template('a\n{{ key "k" }}{{ with secret "s" }}{{ . }}{{ end }}', "f"),
     'line 2: "key", "with secret" are not supported'),
    (template('{{ env "A" | toUpper }}', "f"), '"| toUpper" is not supported'),
    (template('{{ env "A"', "f"), "not closed"),
    (template("x", "../../f"), "escapes"),
    (template("x", "../other/f"), "escapes"),
    (template("x", "../alloc/logs/f"), "alloc/logs"),
    (template("", "f", SourcePath="/etc/hostname"), "source must be"),
    (template("x", "f", Perms="rw"), "perms"),
    (artifact(f"git::https://u:{SECRET}@host.invalid/r"), '"git::" source is not supported'),
    (artifact("github.com/a/b"), '"github.com/" source is not supported'),
    (artifact("file:///etc/hostname"), '"file:" source is not supported'),
    (artifact(f"{SECRET}:x@host.invalid/a"), "does not start with http"),
    (artifact("http://host.invalid/a.zip//sub"), "subfolder"),
    (artifact("http://host.invalid/a?checksum=md5:12"), "checksum must be"),
    (artifact("http://host.invalid/a", "local/../../.."), "escapes"),
    (artifact("http://host.invalid/a", GetterHeaders={"A": f"{SECRET}\r\nB: c"}), "line break"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_what_cannot_be_carried_out_is_refused_by_name(cluster, fields, cause):
    main = task(**{"Templates" if "DestPath" in fields else "Artifacts": [fields]})
    response = cluster.api.request("PUT", "/v1/jobs", {"Job": job(main, Datacenters=["nowhere"])})
    assert response.status == 400
    assert cause in response.body.decode() and SECRET not in response.body.decode()


def test_a_failed_download_names_its_cause_and_no_secret(cluster, site, tmp_path):
    (tmp_path / "host").write_text("x")
    packed = gzip.compress(tar(member("a", os.urandom(9000))))
    cases = {
        "status 404": f"{site.url}/missing",
        "checksum does not match": site.add("a", b"a") + "?checksum=sha1:" + "0" * 40,
        "redirect leaves HTTP": site.add(
            "b", lambda handler: handler.answer(302, {"Location": f"file://{tmp_path}/host"})),
        "longer than": site.add(
            "c", lambda handler: handler.answer(200, {"Content-Length": 2**40})),
        "limit of 10 GiB": site.add("d.tar", tar(member("big", size=11 << 30))),
        "unpack: ": site.add("e.tgz", packed[:5000]),
        "escapes the destination": site.add("f.zip", zipped("../../../x", "x")),
        "link escapes": site.add("g.tar", tar(symlink("l", tmp_path), member("l/x"))),
        "m: the link escapes": site.add("h.tar", tar(symlink("l", "../.."), symlink("m", "l/.."))),
        "symbolic link": site.add("i.tar", tar(symlink("l", "."), member("l/x"))),
    }
    events = failures(cluster, *[[task(Artifacts=[artifact(
        url.replace("//", f"//me:{SECRET}@"), GetterOptions={"token": SECRET},
        GetterHeaders={"X-Key": SECRET})])] for url in cases.values()])
    for cause, event in zip(cases, events):
        assert event.startswith("Failed Artifact Download: artifact 1: ") and cause in event
    assert SECRET not in str(events) + cluster.node.log()
    assert os.listdir(tmp_path) == ["host"]


@pytest.mark.full
def test_bombs_are_refused(cluster, site):
    many = gzip.compress(tar(member(".", type=tarfile.DIRTYPE) * 100_001))
    large = gzip.compress(bytes(1 << 26)) * 161
    submitted = job(task(Artifacts=[artifact(site.add("large.gz", large))],
                         RestartPolicy=NO_RESTARTS), Type="batch")
    cluster.submit(submitted)
    event, = failures(cluster, [task(Artifacts=[artifact(site.add("many.tgz", many))])])
    assert "limit of 100000 files" in event
    wait_until(lambda: "limit of 10 GiB" in str(cluster.allocs(submitted)), timeout=300)


def test_no_link_or_reference_leads_out_of_the_allocation(cluster, site, tmp_path):
    (tmp_path / "host").write_text("kept")
    setup = task("setup", Lifecycle={"Hook": "prestart"}, command=["sh", "-c", (
        f"cd $NOMAD_ALLOC_DIR; ln -s {tmp_path} dir; ln -s {tmp_path}/host soft; "
        f"ln {tmp_path}/host hard; mkfifo pipe")])
    cases = [
        ("symbolic link", {"Templates": [template("x", "../alloc/dir/host")]}),
        ("symbolic link", {"Artifacts": [artifact(site.add("host", b"x"), "../alloc/dir")]}),
        ("symbolic link", {"Templates": [template("", "f", SourcePath="../alloc/soft")]}),
        ("hard links", {"Templates": [template("", "f", SourcePath="../alloc/hard")]}),
        ("not a regular file", {"Templates": [template("", "f", SourcePath="../alloc/pipe")]}),
        ("escapes", {"Templates": [template("x", "${UP}/f")], "Env": {"UP": "../.."}}),
        ("not supported", {"Artifacts": [artifact("${S}")], "Env": {"S": f"file://{tmp_path}"}}),
        ("line 1: expected NAME=value", {"Templates": [
            template("x", "../alloc/soft"), template("x", "../alloc/hard"),
            template("no variable", "f", Envvars=True)]}),
    ]
    events = failures(cluster, *[[setup, task(**fields)] for _, fields in cases])
    for (cause, _), event in zip(cases, events):
        assert cause in event
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("host", "kept")]


@pytest.mark.full
def test_a_link_that_is_swapped_in_meanwhile_is_not_followed(cluster, site, tmp_path):
    swapper = task("swapper", Lifecycle={"Hook": "prestart", "Sidecar": True}, command=[
        "sh", "-c", f"cd $NOMAD_ALLOC_DIR; mkdir -p d; ln -s {tmp_path} link; while :; do "
        "mv -T d away; mv -T link d; mv -T d link; mv -T away d; rm -rf away; done"])
    url = site.add("a.tar", tar(*[member(f"{i}") for i in range(500)]))
    submitted = job(swapper, task(
        command=["true"], Artifacts=[artifact(url, "../alloc/d")] * 10,
        RestartPolicy={"Attempts": 10, "Delay": 1, "Mode": "fail"}), Type="batch")
    cluster.submit(submitted)
    wait_until(lambda: cluster.allocs(submitted)[0]["ClientStatus"] in ("failed", "complete"))
    assert len(site.requests) >= 10 and not os.listdir(tmp_path)


@pytest.mark.full
@pytest.mark.root
@pytest.mark.parametrize("name", ["local", "opt"])
def test_a_link_that_is_swapped_in_for_a_mounts_source_is_not_followed(new_cluster, tmp_path, name):
    """The node's runc stands in for a sibling that acts after the agent has looked."""
    runc = tmp_path / "runc"
    runc.touch(0o755)
    cluster = new_cluster()
    cluster.start(node_settings=f'plugin "exec" {{ config {{ runc_path = "{runc}" }} }}')
    runc.write_text(f"""#!/bin/sh
        case "$*" in *" run "*) (cd {cluster.node.data_dir}/alloc/*/main &&
            mv {name} away && ln -s {tmp_path} {name});; esac
        exec {shutil.which("runc")} "$@"
    """)
    event, = failures(cluster, [task(command=["true"], Driver="exec",
                                     Templates=[template("x", "opt/f")])])
    assert f"mount /{name}: a symbolic link is on the way" in event


@pytest.mark.full
def test_many_templates_do_not_multiply_the_cost_of_a_large_environment(new_cluster):
    cluster = new_cluster().start()
    node = psutil.Process(cluster.node.pid)

    def seconds_for(count):
        before = sum(node.cpu_times()[:2])
        cluster.run_job(job(task(Meta={f"k{i}": "${}" * 100 for i in range(1000)},
                                 Templates=[template("x", f"local/{i}") for i in range(count)])))
        return sum(node.cpu_times()[:2]) - before

    assert seconds_for(100) < 3 * seconds_for(1)


@pytest.mark.full
@pytest.mark.root
def test_an_artifact_counts_as_fetched_only_once_it_is_on_disk(new_cluster, site, tmp_path):
    cluster = new_cluster().start()
    failure = ["-e", "trace=syncfs", "-e", "inject=syncfs:error=EIO"]
    with subprocess.Popen(["strace", "-f", "-o", tmp_path / "trace", *failure, "-p",
                           str(cluster.node.pid)], stderr=subprocess.PIPE, bufsize=0) as tracer:
        try:
            assert "attached" in read_line(tracer.stderr)
            event, = failures(cluster, [task(command=["true"],
                                             Artifacts=[artifact(site.add("a", b"a"))])])
        finally:
            tracer.terminate()
    assert event == "Failed Artifact Download: artifact 1: sync the files: Input/output error"


@pytest.mark.full
@pytest.mark.root
def test_a_link_local_address_is_refused_also_after_a_redirect():
    own = "169.254.7.7"  # served here, in a namespace with no way out
    with Network():
        subprocess.run(["ip", "address", "add", f"{own}/32", "dev", "lo"], check=True)
        with Cluster() as cluster, Site() as site, Site(host=own) as link_local:
            url = link_local.add("a", b"a")
            moved = site.add("moved", lambda handler: handler.answer(302, {"Location": url}))
            events = failures(cluster.start(), *[
                [task(command=["true"], Artifacts=[artifact(each)])]
                for each in (url, url.replace(own, f"[::ffff:{own}]"), moved)])
    assert all("a link-local address is refused" in event for event in events), events
    assert len(site.requests) == 1 and not link_local.requests


@pytest.mark.full
def test_all_tasks_are_not_restarted_while_one_is_starting(cluster, site):
    submitted = job(task("side", Lifecycle={"Hook": "prestart", "Sidecar": True}),
                    task(Artifacts=[artifact(site.add_stalling("a"))]))
    cluster.submit(submitted)
    wait_until(lambda: site.requests, "the download to begin")
    path = f"/v1/client/allocation/{cluster.allocs(submitted)[0]['ID']}/restart"
    refused = cluster.api.request("PUT", path, {"AllTasks": True})
    assert refused.status == 409 and 'task "main" is starting' in refused.text
    site.released.set()
    wait_until(lambda: cluster.allocs(submitted)[0]["TaskStates"]["main"]["State"] == "running")
    cluster.api.put(path, {"AllTasks": True})


def start_stalled(cluster, site):
    """Returns the job, and the processes that fetch its second artifact."""
    submitted = job(task(
        Artifacts=[artifact(site.add("first", b"1")), artifact(site.add_stalling("second"))],
        Templates=[template("A=b", "secrets/e", Envvars=True)]))
    cluster.submit(submitted)
    return submitted, wait_for_fetchers(cluster, site, 2)


def wait_for_fetchers(cluster, site, requests):
    wait_until(lambda: len(site.requests) == requests, "the download to begin")
    found = [each for each in psutil.process_iter(["cmdline"])
             if each.info["cmdline"] == ["orch", "artifact"]]
    family = psutil.Process(cluster.node.pid).children(recursive=True)
    return [each for each in family if each in found]


def test_a_download_has_no_root_rights_and_ends_with_its_task(cluster, site):
    submitted, (installer, getter) = start_stalled(cluster, site)
    assert 0 not in getter.uids() and getter.connections() and not installer.connections()
    cluster.stop_job(submitted)
    cluster.wait_for_allocs(submitted, status="complete")
    assert not is_alive(installer.pid) and not is_alive(getter.pid)


@pytest.mark.full
def test_a_download_ends_with_the_agent_and_the_next_takes_it_up(new_cluster, site):
    cluster = new_cluster().start()
    submitted, fetchers = start_stalled(cluster, site)
    for requests, end in (3, cluster.node.kill), (4, cluster.node.stop):
        end()
        wait_until(lambda: not any(is_alive(each.pid) for each in fetchers), "the download to end")
        cluster.node.start()
        fetchers = wait_for_fetchers(cluster, site, requests)
    site.released.set()
    alloc, = cluster.wait_for_allocs(submitted)
    cluster.node.restart()
    look = script(alloc, "cat local/first local/second; echo $A")
    assert wait_until(lambda: cluster.orch.run(*look).stdout) == "1lateb\n"
    assert [path for path, _ in site.requests].count("/first") == 1


@pytest.mark.full
def test_https_needs_a_trusted_certificate_or_insecure(cluster, new_cluster, tmp_path):
    files = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=site",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout",
                    files[1]], check=True, capture_output=True)
    with Site(files) as site:
        url = site.add("a", b"a")
        assert "certificate" in failures(cluster, [task(Artifacts=[artifact(url)])])[0]
        cluster.run_job(job(task(Artifacts=[artifact(url, GetterInsecure=True)])))
        trusting = new_cluster().start(0)
        trusting.add_node(env={"SSL_CERT_FILE": str(files[0])})
        alloc = trusting.run_job(job(task(Artifacts=[artifact(url)])))
        assert (folder_of(trusting, alloc) / "main/local/a").read_text() == "a"
