"""Networks that drop or crawl, under callers who cannot resume by themselves."""

import concurrent.futures
import contextlib
import hashlib
import random
import subprocess
import time
import types

import pytest

from harness import TIMEOUT, Cluster, JsonExec, NomadAgent, job, task, wait_until
from harness.execs import KIB, MIB, command, read_line, script, wait_for_end
from harness.network import Network
from harness.relay import Relay

SLOW_BYTES_PER_SECOND = 256_000 // 8
# After an outage, TCP may wait as long again before it retransmits.
RECOVERY_SECONDS = 120


def echo(caller, text):
    caller.stdin.write(f"{text}\n".encode())
    return read_line(caller.stdout)


@contextlib.contextmanager
def relayed_cluster():
    """With a node that reaches its server only through `cluster.relay`."""
    with Cluster(tls=True, acl=True) as cluster:
        cluster.start(nodes=0)
        with Relay(cluster.server.rpc.number) as cluster.relay:
            cluster.add_node(servers=[types.SimpleNamespace(rpc=cluster.relay)])
            cluster.alloc = cluster.run_job(job())
            yield cluster


@pytest.fixture(scope="module")
def shared_relayed():
    with relayed_cluster() as cluster:
        yield cluster


@pytest.fixture
def relayed(watch_cluster, shared_relayed):
    cluster = watch_cluster(shared_relayed)
    wait_until(lambda: cluster.orch.run(*command(cluster.alloc, "true")).returncode == 0, "an exec")
    return cluster


def test_nomads_cli_loses_no_byte_when_the_nodes_link_breaks(relayed, nomad):
    data = random.Random(1).randbytes(12 * MIB)

    def send():
        caller.stdin.write(data)
        caller.stdin.close()

    with concurrent.futures.ThreadPoolExecutor() as pool, \
            relayed.nomad.spawn(*script(relayed.alloc, "cat; exit 9"), bufsize=-1) as caller:
        pool.submit(send)
        digest = hashlib.sha1()
        for _ in range(3):
            digest.update(caller.stdout.read(2 * MIB))
            relayed.relay.cut()
        digest.update(caller.stdout.read())
        assert (caller.wait(TIMEOUT), digest.digest()) == (9, hashlib.sha1(data).digest())


def test_a_terminal_in_nomads_dialect_keeps_the_keys_and_size_of_an_outage(relayed):
    text = 'echo ready; read x; echo "got $x"; stty size; exit 3'
    with JsonExec(relayed.api, relayed.alloc["ID"], ["sh", "-c", text], tty="true") as caller:
        caller.expect(b"ready")
        with relayed.relay.down():
            caller.send({"tty_size": {"height": 31, "width": 101}})
            caller.write(b"meanwhile\r")
        assert caller.wait() == 3
        assert caller.stdout.endswith(b"got meanwhile\r\n31 101\r\n")


def test_a_token_that_is_deleted_during_an_outage_resumes_nothing(relayed):
    rules = 'namespace "default" { capabilities = ["read-job", "alloc-exec", "alloc-node-exec"] }'
    token = relayed.create_token(relayed.policy(rules))
    api = relayed.api.with_token(token["SecretID"])
    with JsonExec(api, relayed.alloc["ID"], ["sh", "-c", "echo $$; exec cat"]) as caller:
        caller.expect(b"\n")
        with relayed.relay.down():
            relayed.api.delete(f"/v1/acl/token/{token['AccessorID']}")
            assert caller.wait() is None
    wait_for_end(int(caller.stdout))


def test_a_server_that_stops_hangs_up_what_only_it_could_resume(relayed):
    with JsonExec(relayed.api, relayed.alloc["ID"], ["sh", "-c", "echo $$; exec cat"]) as caller:
        caller.expect(b"\n")
        relayed.server.restart()
        assert caller.wait() is None and "shutting down" in caller.close_reason
    wait_for_end(int(caller.stdout))


@pytest.mark.parametrize("flags", [(), ("-tail", "-c", "1")], ids=["all", "tail"])
@pytest.mark.full
def test_a_followed_log_goes_on_where_the_nodes_link_broke(relayed, tmp_path, flags):
    source = tmp_path / "source"
    source.write_text("first\n")
    alloc = relayed.run_job(job(task(command=("tail", "-f", str(source)))))
    wait_until(lambda: relayed.orch.output("alloc", "logs", alloc["ID"]), "the first line")
    with relayed.orch.spawn("alloc", "logs", "-f", *flags, alloc["ID"]) as reader:
        assert read_line(reader.stdout) == ("" if flags else "first")
        for line in "second", "third":
            with relayed.relay.down(), source.open("a") as file:
                print(line, file=file)
            assert read_line(reader.stdout) == line


@pytest.mark.root
@pytest.mark.parametrize("seconds", [12, pytest.param(65, marks=pytest.mark.full)])
@pytest.mark.full
def test_sessions_logs_and_queries_outlast_an_outage_of_every_hop(nomad, seconds):
    with Network() as network, Cluster() as west, Cluster(region="east") as east, \
            concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        text = "trap 'echo signalled' USR1; echo ready; while :; do sleep 0.1; done"
        alloc = west.start().run_job(job(task(command=("sh", "-c", text))))
        east.add_server(west.as_remote_region())
        callers = [
            stack.enter_context(cli.spawn(*script(alloc, "cat; exit 7", flags=["-region=global"])))
            for cli in (west.nomad, east.nomad, east.orch)]
        reader = stack.enter_context(
            east.orch.spawn("alloc", "logs", "-f", "-region=global", alloc["ID"]))
        assert [echo(caller, "before") for caller in callers] == ["before"] * 3
        assert read_line(reader.stdout) == "ready"
        query = pool.submit(west.api.request, "GET", "/v1/namespaces", wait="4m", timeout=240,
                            index=west.api.request("GET", "/v1/namespaces").index)

        with network.dropping(west.server.http, west.server.rpc, east.server.http):
            time.sleep(seconds - 2)  # the outage itself
            for caller in callers:
                caller.stdin.write(b"meanwhile\n")
            time.sleep(2)

        for caller in callers:
            output, errors = caller.communicate(timeout=RECOVERY_SECONDS)
            assert (output, caller.returncode) == (b"meanwhile\n", 7), errors
        west.orch.output("alloc", "signal", "-s", "USR1", alloc["ID"])
        assert read_line(reader.stdout) == "signalled"
        west.namespace()
        assert query.result().status == 200


@pytest.mark.full
def test_a_session_in_nomad_outlasts_a_silent_link_that_new_calls_give_up(nomad):
    with Cluster(region="east", kind=NomadAgent) as real, Cluster(region="east") as gateway:
        alloc = real.start().run_job(job())
        with Relay(real.server.rpc.number) as relay:
            gateway.add_server(real.as_remote_region([types.SimpleNamespace(rpc=relay)]))
            with gateway.nomad.spawn(*script(alloc, "cat; exit 7")) as caller:
                # The link is new, so Nomad's own keep-alive is not due for 30 s.
                assert echo(caller, "before") == "before"
                with relay.frozen():
                    began = time.monotonic()
                    assert gateway.api.request("GET", "/v1/jobs").status == 503
                    assert time.monotonic() - began < 11
                    time.sleep(5)  # the rest of the outage
                assert echo(caller, "after") == "after"
                gateway.api.get("/v1/jobs")
                assert (caller.communicate(timeout=TIMEOUT)[0], caller.returncode) == (b"", 7)


def test_a_signal_whose_answer_is_lost_has_an_unknown_outcome(relayed, tmp_path):
    mark = tmp_path / "mark"
    text = f"trap 'touch {mark}' USR1; echo ready; while :; do sleep 0.1; done"
    alloc = relayed.run_job(job(task(command=("sh", "-c", text))))
    wait_until(lambda: relayed.orch.output("alloc", "logs", alloc["ID"]), "the trap")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with relayed.relay.one_way(to_target=True):
            answer = pool.submit(relayed.api.request, "PUT",
                                 f"/v1/client/allocation/{alloc['ID']}/signal", {"Signal": "USR1"})
            wait_until(mark.exists, "the signal")
        assert answer.result().status == 504


@pytest.mark.full
def test_a_slow_link_carries_a_long_command_and_calls_beside_transfers(nomad, tmp_path):
    with relayed_cluster() as cluster, contextlib.ExitStack() as stack:
        alloc, runs = cluster.alloc, tmp_path / "runs"
        cluster.relay.bytes_per_second = SLOW_BYTES_PER_SECOND
        padding = ["x" * 100 * KIB] * 5
        result = cluster.orch.run(
            *command(alloc, "sh", "-c", f"echo ran | tee -a {runs}", *padding), timeout=240)
        assert (result.returncode, result.stdout, runs.read_text()) == (0, "ran\n", "ran\n")

        zeros = stack.enter_context(open("/dev/zero"))
        stack.enter_context(cluster.orch.spawn(*script(alloc, "cat >/dev/null"), stdin=zeros))
        stack.enter_context(
            cluster.orch.spawn(*command(alloc, "cat", "/dev/zero"), stdout=subprocess.DEVNULL))
        wait_until(lambda: cluster.relay.passed_bytes > 2 * MIB, "full queues", timeout=120)
        for cli in cluster.orch, cluster.nomad:
            assert cli.output(*command(alloc, "echo", "beside"), timeout=240) == "beside\n"
        assert cluster.api.request("PUT", f"/v1/client/allocation/{alloc['ID']}/signal",
                                   {"Signal": "CONT"}, timeout=240).status == 200
        assert cluster.node.log().count("linked to server") == 1
        cluster.relay.bytes_per_second = None
