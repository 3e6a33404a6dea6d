"""Sessions that a gateway runs in front of a real Nomad cluster."""

import concurrent.futures
import hashlib
import json
import os

import pytest

from harness.execs import MIB, command, read_pids, script, wait_for_end
from harness.nomad_front import REGION

from .users import CAT, audit_of, new_user, orch_as, session_of


@pytest.mark.full
def test_pipe_keeps_every_byte_across_cuts(gateway, alloc, owner, relay):
    data = os.urandom(16 * MIB)
    received = hashlib.sha256()
    arguments = script(alloc, "cat; exit 7")
    with concurrent.futures.ThreadPoolExecutor() as pool, \
            orch_as(gateway, owner, relay).spawn(*arguments, bufsize=-1) as process:
        pool.submit(lambda: (process.stdin.write(data), process.stdin.close()))
        for _ in range(7):
            received.update(process.stdout.read(2 * MIB))
            relay.cut()
        received.update(process.stdout.read())
        assert process.wait() == 7, process.stderr.read()
    assert received.digest() == hashlib.sha256(data).digest()
    lines = audit_of(gateway, owner, "end")
    assert [line["Event"] for line in lines].count("start") == 1
    assert "resume" in [line.get("Mode") for line in lines]


def test_terminal_is_detached_shared_audited_and_recorded(front, gateway, alloc, owner):
    orch = orch_as(gateway, owner)
    with orch.terminal(*command(alloc, "sh", flags=["-reason=a look"])) as terminal:
        terminal.expect("[#$] ")
        terminal.type("kept=5; echo first-$((6*7))\r")
        terminal.expect("first-42")
        terminal.type("~d")
        terminal.expect("detached")
        assert terminal.wait() == 0
    session = session_of(gateway, owner, "detached")["ID"]

    for token in new_user(front)["SecretID"], "":
        with gateway.orch.terminal("session", "attach", session, token=token) as stranger:
            assert stranger.wait() == 255
            assert b"first-42" not in stranger.output
        assert gateway.orch.run("session", "export", session, token=token).returncode != 0
    with orch.terminal("session", "attach", session[:8]) as terminal:
        terminal.expect("first-42")
        with gateway.orch.terminal("session", "attach", session) as watcher:
            terminal.expect("is watching")
            terminal.type("echo second-$kept; exit 9\r")
            watcher.expect("second-5")
            assert terminal.wait() == 9

    assert session_of(gateway, owner, "ended")["ExitCode"] == 9
    start, *_, end = audit_of(gateway, owner, "end")
    expected = {"Event": "start", "AccessorID": owner["AccessorID"], "TokenName": owner["Name"],
                "Reason": "a look", "Region": REGION, "AllocID": alloc["ID"], "Command": ["sh"]}
    assert {key: start[key] for key in expected} == expected
    assert end["ExitCode"] == 9
    header, *events = map(json.loads, orch.output("session", "export", session).splitlines())
    shown = "".join(text for _, kind, text in events if kind == "o")
    assert (header["version"], shown.count("first-42"), shown.count("second-5")) == (2, 1, 1)


@pytest.mark.parametrize("kind", ["gateway", "neighbour"])
@pytest.mark.parametrize("killer", ["owner", "management"])
def test_only_owner_and_management_list_and_kill(front, alloc, owner, kind, killer):
    cluster, region = getattr(front, kind), {"ORCH_REGION": REGION}
    orch = orch_as(cluster, owner)
    with orch.spawn(*script(alloc, CAT), env=region) as process:
        pids = read_pids(process.stdout)
        session = session_of(cluster, owner, region=REGION)["ID"]
        assert session[:8] in orch.output("session", "list", env=region)
        assert alloc["ID"][:8] in orch.output("session", "status", session, env=region)
        for token in new_user(front)["SecretID"], "":
            assert session[:8] not in orch.run("session", "list", token=token, env=region).stdout
            for verb in "status", "kill":
                assert orch.run("session", verb, session, token=token, env=region).returncode != 0
        if kind == "neighbour":  # its own region's rights do not reach Nomad's sessions
            assert session[:8] not in cluster.orch.run("session", "list").stdout
            assert cluster.orch.run("session", "kill", session).returncode != 0
        assert process.poll() is None
        (orch if killer == "owner" else cluster.orch).output("session", "kill", session, env=region)
        assert (process.wait(), b"killed" in process.stderr.read()) == (255, True)
        wait_for_end(*pids)
