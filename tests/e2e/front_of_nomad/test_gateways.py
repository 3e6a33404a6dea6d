"""Several gateways on one etcd, in front of one real Nomad cluster."""

import concurrent.futures
import contextlib
import dataclasses
import json
import os
import re
import signal

import pytest

from harness import (TIMEOUT, Cli, Cluster, Etcd, NomadAgent, is_alive, job, nomad_flags, unique,
                     wait_until)
from harness.drivers import RAW_EXEC
from harness.execs import MIB, read_pids, script, wait_for_end
from harness.relay import Relay
from harness.rpc import RpcLink
from harness.sessions import audit_lines, find_session, open_session, rules, wait_for_state
from harness.sftp import INIT, VERSION, Sftp, cross_requests

from .users import EXEC_RIGHTS

REGION = "east"
STUBBORN = 'trap "" INT; sleep 600 & echo $$ $!; wait'  # the end of its input does not end it


class Site:
    """Nomad with ACLs and mutual TLS, a task in it, and an etcd."""

    def __init__(self, nomad, etcd):
        self.nomad, self.etcd = nomad, etcd
        self.alloc = nomad.run_job(job())
        self._policy = nomad.policy(rules(*EXEC_RIGHTS))

    def new_token(self):
        return self.nomad.create_token(self._policy, Name=unique("user"))["SecretID"]

    @contextlib.contextmanager
    def gateways(self, count=2, settings="", has_token=False):
        """A Cluster of gateways, whose links have a CA of their own."""
        certificate, key = self.nomad.authority.issue("client", REGION)
        with Cluster(tls=True, region=REGION) as cluster:
            cluster.management_token = self.nomad.management_token
            token_file = cluster.directory / "token"
            token_file.write_text(f"\ufeff{self.new_token()}\r\n")
            shared = self.etcd.settings(unique("orch") + "/") + self.nomad.as_remote_region() + f"""
                remote_region "{REGION}" {{
                  ca_file    = "{self.nomad.authority.ca_file}"
                  cert_file  = "{certificate}"
                  key_file   = "{key}"
                  token_file = "{token_file if has_token else ''}"
                }}
            """
            for _ in range(count):
                cluster.add_server(shared + settings)
            wait_for_members(cluster)
            yield cluster


def members_at(api):
    return api.get("/v1/agent/members", gateways="true")["Members"]


def wait_for_members(cluster):
    running = [server for server in cluster.servers if server.process]
    for server in running:
        wait_until(lambda api=cluster.api_of(server): len(running) == len(members_at(api)),
                   "the gateways to know each other")


def shown_in(cast, wanted="o"):
    return "".join(text for _, kind, text in map(json.loads, cast.splitlines()[1:])
                   if kind in wanted)


def count_lines(cluster, session_id, event):
    return sum(len(audit_lines(each, session_id, event)) for each in cluster.servers)


def check_lost_with_one_end_line(cluster, session_id):
    """Stops the gateways, so that no line is still to come."""
    wait_for_state(cluster.api, session_id, "lost")
    wait_until(lambda: count_lines(cluster, session_id, "end"), "the end line")
    for server in cluster.servers:
        if server.process:
            server.stop()
    assert count_lines(cluster, session_id, "end") == 1


def check_no_trace(secret, site, cluster):
    """Not in any revision of etcd's, nor in a gateway's data or log."""
    for folder in site.etcd.directory, *(server.directory for server in cluster.servers):
        for path in filter(lambda each: each.is_file(), folder.rglob("*")):
            assert secret.encode() not in path.read_bytes(), path


def orphan_session(site, cluster, alloc=None):
    """Returns the record and the PIDs of a session whose caller and gateway were both killed."""
    reason, keeper = unique("reason"), cluster.servers[0]
    words = script(alloc or site.alloc, STUBBORN, flags=["-reason", reason])
    with cluster.orch_at(keeper).spawn(*words, token=site.new_token()) as caller:
        pids = read_pids(caller.stdout)
        record = find_session(cluster.api_of(cluster.servers[1]), reason)
        caller.send_signal(signal.SIGSTOP)
        keeper.kill()
    return record, pids


@pytest.fixture(scope="module")
def site(nomad):
    with Cluster(tls=True, acl=True, region=REGION, kind=NomadAgent) as real, Etcd() as etcd:
        yield Site(real.start(), etcd)


@pytest.fixture(scope="module")
def pair(site):
    with site.gateways() as cluster:
        yield cluster


@pytest.mark.full
def test_the_next_gateway_logs_the_sftp_request_that_its_keeper_died_in(site, tmp_path):
    def move():
        if sftp.attempt == 1:  # only within the path, as a killed keeper's lease takes long
            cluster.servers[0].kill()
        sftp.resume(cluster.api_of(next(each for each in cluster.servers if each.process)))

    with site.gateways() as cluster, Sftp(cluster.api, site.alloc) as sftp:
        sftp.call(VERSION, INIT)
        wait_for_state(cluster.api, sftp.id, "running")
        expected = cross_requests(sftp, tmp_path, move)
        assert [[(line["Operation"], line["Path"]) for line in audit_lines(each, sftp.id, "file")]
                for each in cluster.servers] == [expected[:1], expected[1:]]


def test_other_gateway_lists_joins_exports_and_kills(site, pair):
    keeper, other = map(pair.orch_at, pair.servers)
    assert [row.split()[0] for row in sorted(other.output("server", "members").splitlines()[1:])] \
        == [f"server1.{REGION}", f"server2.{REGION}"]
    owner = site.new_token()
    with open_session(pair, site.alloc, owner, orch=keeper) as session:
        wait_until(lambda: session.id[:8] in other.output("session", "list", token=owner), "a list")
        assert other.run("session", "attach", session.id, token=site.new_token()).returncode == 255
        with other.terminal("session", "attach", "-write", session.id) as guest:
            guest.expect("joined")
            guest.type("hello\r")
            session.caller.expect("got hello")
            guest.expect("got hello")
        wait_until(lambda: "got hello" in shown_in(
            other.output("session", "export", session.id, token=owner)), "the recording")
        assert other.output("session", "kill", session.id, token=owner).endswith('" killed\n')
        assert "killed by" in session.last_words()
        wait_for_end(session.pid)


def test_certificates_of_nomad_and_of_gateways_open_only_their_own_ports(site, pair):
    def ping(agent, trusted, files):
        with RpcLink(agent, trusted.context(files)) as link:
            link.call("Status.Ping")

    own, nomads = pair.authority, site.nomad.authority
    ping(pair.server, own, own.issue("server", REGION))
    for agent, trusted, files in (
        (pair.server, own, nomads.issue("client", REGION)),
        (pair.server, own, nomads.issue("server", REGION)),
        (site.nomad.server, nomads, own.issue("server", REGION)),
    ):
        with pytest.raises(OSError):
            ping(agent, trusted, files)


@pytest.mark.full
def test_gateway_made_by_flag_takes_links_with_tls_and_reaches_nomad_without(site):
    with Cluster(kind=NomadAgent) as plain, Cluster(tls=True) as cluster:
        plain.add_server()
        settings = site.etcd.settings(unique("orch") + "/") + """
            bind_addr = "127.0.0.2"
            addresses { http = "127.0.0.1" }
            remote_region "global" { tls = false }
        """
        gateway = cluster.add_server(settings, flags=nomad_flags(plain.server))
        assert gateway.api.get("/v1/jobs") == []
        assert [each["Addr"] for each in members_at(gateway.api)] == ["127.0.0.2"]


@contextlib.contextmanager
def away(cluster, how):
    """The first gateway is killed, stopped or frozen within the block, and then comes back."""
    server = cluster.servers[0]
    if how == "frozen":
        with server.frozen():
            yield
    else:
        server.kill() if how == "killed" else server.stop()
        yield
        server.start()
    wait_for_members(cluster)


@pytest.mark.parametrize("how", [
    "killed", *(pytest.param(each, marks=pytest.mark.full) for each in ("stopped", "frozen"))])
@pytest.mark.full
def test_pipe_and_shell_go_on_at_the_other_gateway(site, pair, how):
    first, second = map(pair.orch_at, pair.servers)
    owner, data = site.new_token(), os.urandom(12 * MIB)
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            open_session(pair, site.alloc, owner, orch=first) as shell, \
            first.spawn(*script(site.alloc, "cat; exit 7"), token=owner, bufsize=-1) as pipe:
        pool.submit(lambda: (pipe.stdin.write(data), pipe.stdin.close()))
        received = pipe.stdout.read(2 * MIB)
        shell.caller.type("before\r")
        shell.caller.expect("got before")
        with away(pair, how):
            shell.caller.type("during\r")
            received += pipe.stdout.read()
            assert (pipe.wait(), pipe.stderr.read()) == (7, b"")
            assert received == data
            shell.caller.expect("got during")
        shell.caller.type("after\r\x04")
        assert shell.caller.wait() == 0
    said = [b"before", b"during", b"after"]
    assert re.findall(rb"got (\w+)", shell.caller.output) == said
    for orch in first, second:
        wait_until(lambda: orch.json("session", "status", "-json", shell.id)["State"] == "ended",
                   "the end to be stored")
        cast = orch.output("session", "export", shell.id, token=owner)
        assert re.findall(rb"got (\w+)", shown_in(cast).encode()) == said
    for event in "start", "end":
        assert count_lines(pair, shell.id, event) == 1
    for secret in owner, pair.management_token:
        check_no_trace(secret, site, pair)


def test_session_goes_on_at_a_gateway_that_is_restarted_before_its_lease_ends(site, pair):
    with open_session(pair, site.alloc) as session:
        pair.server.kill()
        pair.server.start()
        session.caller.type("after\r\x04")
        assert session.caller.wait() == 0
        assert b"got after" in session.caller.output


def test_only_what_no_gateway_relayed_is_marked_unverified(site, pair):
    def export():
        return shown_in(pair.orch.output("session", "export", session.id), "om")

    with Relay(pair.api.port) as relay, open_session(pair, site.alloc, orch=Cli(
            pair.orch.program, dataclasses.replace(pair.api, port=relay.port))) as session:
        with relay.one_way():
            session.caller.type("dropped\r")
            wait_until(lambda: "got dropped" in export(), "the output that the network drops")
        session.caller.expect("got dropped")
        session.caller.type("~d")
        assert session.caller.wait() == 0
        wait_for_state(pair.api, session.id, "detached")
        with pair.orch.terminal("session", "attach", "-write", session.id) as guest:
            guest.expect("got dropped")
            guest.type("unseen\r")
            guest.expect("got unseen\r\n")
        with pair.orch.terminal("session", "attach", session.id) as owner:
            owner.expect("got unseen")
            owner.type("back\r\x04")
            assert owner.wait() == 0
    wait_for_state(pair.api, session.id, "ended")
    assert re.findall(r"got \w+|unverified|verified again", export()) == [
        "got dropped", "unverified", "got unseen", "verified again", "got back"]
    played = pair.orch.output("session", "play", "-speed", "1000", session.id)
    assert re.findall(r"got (\w+)|verified", played) == ["dropped", "unseen", "back"]


def test_command_of_nomads_cli_ends_when_its_gateway_is_stopped(site, pair, nomad):
    gateway = pair.servers[0]
    with Cli(nomad, pair.api_of(gateway), "NOMAD").spawn(*script(site.alloc, STUBBORN)) as caller:
        pids = read_pids(caller.stdout)
        with away(pair, "stopped"):
            assert caller.wait(TIMEOUT) != 0
            wait_for_end(*pids)  # sooner than resume_grace


def test_secret_of_a_shim_is_never_shown(site, pair):
    with open_session(pair, site.alloc) as session:
        stored = site.etcd.members[0].ctl("get", "--prefix", "").stdout
        secrets = re.findall('"HomeSecret":"([^"]+)"', stored)
        assert secrets
        shown = [pair.orch.output("session", *words) for words in (
            ["list", "-json"], ["status", "-json", session.id], ["export", session.id],
            ["kill", "-json", session.id])]
    shown += [pair.server.log(), (pair.server.data_dir / "audit.log").read_text(),
              session.caller.output.decode()]
    assert not [secret for secret in secrets if secret in "".join(shown)]


@pytest.mark.full
def test_gateway_with_a_token_reaches_a_shim_by_itself_and_kills(site):
    with site.gateways(has_token=True) as cluster:
        record, pids = orphan_session(site, cluster)
        path = f"/v1/session/{record['ID']}"
        wait_until(lambda: cluster.api.get(path)["KeeperID"] != record["KeeperID"], "a new keeper")
        assert all(map(is_alive, pids))
        assert cluster.orch.output("session", "kill", record["ID"]).endswith('" killed\n')
        wait_for_end(*pids)
        check_no_trace((cluster.directory / "token").read_text()[1:].strip(), site, cluster)


@pytest.mark.full
def test_gateway_that_was_frozen_gets_its_session_back_from_another(site):
    with site.gateways(has_token=True) as cluster, open_session(cluster, site.alloc) as session:
        first, second = cluster.servers
        api, path = cluster.api_of(second), f"/v1/session/{session.id}"
        session.caller.type("before\r")
        session.caller.expect("got before")
        with first.frozen():
            wait_until(lambda: second.name in api.get(path)["Keepers"], "the takeover")
            wait_until(lambda: any(second.data_dir.glob("recordings/*/*.rec")), "its part")
            second.stop()
        session.caller.type("after\r\x04")
        assert session.caller.wait() == 0
        second.start()
        wait_for_members(cluster)
        wait_for_state(api, session.id, "ended")
        cast = cluster.orch.output("session", "export", session.id)
        assert re.findall(r"got \w+|verified", shown_in(cast, "om")) == ["got before", "got after"]
        assert count_lines(cluster, session.id, "end") == 1


@pytest.mark.full
def test_without_a_token_a_kill_is_pending_and_the_shim_ends_its_commands(site):
    with site.gateways(settings='sessions { resume_grace = "10s" }') as cluster:
        record, pids = orphan_session(site, cluster)
        assert "the kill is pending" in cluster.orch.output("session", "kill", record["ID"])
        assert ", kill pending" in cluster.orch.output("session", "list")
        assert all(map(is_alive, pids))
        wait_for_end(*pids)
        wait_for_state(cluster.api, record["ID"], "lost")
        assert not cluster.api.get(f"/v1/session/{record['ID']}")["KillPending"]
        check_lost_with_one_end_line(cluster, record["ID"])


@pytest.mark.full
def test_session_whose_task_went_with_its_gateway_is_lost_once(site):
    service = job()
    alloc = site.nomad.run_job(service)
    with site.gateways(3, has_token=True) as cluster:
        record, _ = orphan_session(site, cluster, alloc)
        site.nomad.stop_job(service)
        check_lost_with_one_end_line(cluster, record["ID"])


@pytest.mark.full
def test_pending_kill_is_carried_out_when_the_caller_returns(site):
    with site.gateways() as cluster, open_session(cluster, site.alloc, tty=False) as session:
        wait_until(lambda: cluster.api_of(cluster.servers[1]).get("/v1/sessions"), "the record")
        session.caller.send_signal(signal.SIGSTOP)
        cluster.server.kill()
        assert cluster.api.delete(f"/v1/session/{session.id}")["KillPending"]
        session.caller.send_signal(signal.SIGCONT)
        assert "killed by" in session.last_words()
        wait_for_end(session.pid)


def test_without_a_shim_the_record_and_a_kill_say_what_is_not_guaranteed(site):
    settings = f'remote_region "{REGION}" {{ shim = false }}'
    with site.gateways(1, settings) as cluster, \
            open_session(cluster, site.alloc, tty=False) as session:
        orch = cluster.orch
        caveat = orch.json("session", "status", "-json", session.id)["Caveat"]
        assert caveat and caveat in orch.output("session", "status", session.id)
        assert "running, no shim" in orch.output("session", "list")
        assert orch.run(*script(site.alloc, "true")).stderr == ""  # the operator chose this
        assert "its command may run on" in orch.output("session", "kill", session.id)
        assert "may run on" in orch.run("session", "kill", "-json", session.id).stderr


@pytest.mark.full
def test_token_file_is_read_again_when_it_changes_and_never_quoted(site):
    with site.gateways(1, has_token=True) as cluster:
        path, staged, target = (cluster.directory / name for name in ("token", "new", "target"))

        def rename(token):
            staged.write_text(token)
            staged.replace(path)

        def swap_link(token):
            target.write_text(token)
            staged.symlink_to(target)
            staged.replace(path)

        for count, change in enumerate([path.write_text, rename, swap_link], 1):
            change(token := site.new_token())
            wait_until(lambda: cluster.server.log().count("holds a new token") == count, "a read")
        rename(f"Secret ID = {token}")
        wait_until(lambda: "Secret ID and nothing else" in cluster.server.log(), "the complaint")
        check_no_trace(token, site, cluster)


@pytest.mark.full
def test_the_last_good_token_in_token_file_takes_a_session_over(site):
    with site.gateways(has_token=True) as cluster:
        path, heir = cluster.directory / "token", cluster.servers[1]
        old = site.nomad.api.with_token(path.read_text("utf-8-sig").strip())
        site.nomad.api.delete(f"/v1/acl/token/{old.get('/v1/acl/token/self')['AccessorID']}")
        path.write_text(site.new_token())
        wait_until(lambda: "holds a new token" in heir.log(), "a read")
        path.unlink()
        wait_until(lambda: "the old token stays" in heir.log(), "the complaint")
        session, pids = orphan_session(site, cluster)
        cluster.orch_at(heir).output("session", "kill", session["ID"])
        wait_for_end(*pids)


@pytest.mark.in_nomad(RAW_EXEC)
def test_over_https_a_gateway_answers_to_any_name(shared_front):
    with shared_front.new_front(tls=True) as gateway:
        assert gateway.api.request("GET", "/v1/jobs", headers={"Host": "lb.example"}).status == 200
