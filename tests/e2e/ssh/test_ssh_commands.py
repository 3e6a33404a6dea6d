"""Shells and commands through `orch ssh proxy`, with the real ssh."""

import concurrent.futures
import ctypes
import random
import signal
import socket
import subprocess

import pytest

from harness import TIMEOUT, is_alive, wait_until
from harness.execs import (MIB, read_line, read_pids, wait_for_end, wait_for_stalled_output,
                           write_until_stalled)
from harness.sessions import orch_rules
from harness.ssh import host_of

pytestmark = pytest.mark.each_backend

HOST, FD, SECONDS, PROCESS_CONFIG = 0, 3, 9, 38  # of libssh's ssh_options_e


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@pytest.mark.quick
def test_command_has_its_streams_variables_and_status(ssh, alloc):
    result = ssh.run("-oSetEnv=COLOUR=red", "-oStrictHostKeyChecking=yes",
                     f"nobody-here@{host_of(alloc)}", "cat; echo $COLOUR >&2; exit 7", input="in")
    assert outcome(result) == (7, "in", "red\n")


def test_signal_that_ends_the_command_is_its_status(ssh, alloc):
    assert outcome(ssh.run(host_of(alloc), "kill -TERM $$")) == (143, "", "")


def test_signal_reaches_the_command_even_before_it_starts(cluster, alloc):
    """OpenSSH's client sends none, so libssh is the client."""
    def call(name, *args, result=ctypes.c_int):
        function = getattr(library, f"ssh_{name}")
        function.restype = result
        return function(*args)

    library, (near, far) = ctypes.CDLL("libssh.so.4"), socket.socketpair()
    with far, cluster.orch.spawn("ssh", "proxy", host_of(alloc), stdin=far, stdout=far) as proxy:
        session = ctypes.c_void_p(call("new", result=ctypes.c_void_p))
        for option, value in [(HOST, b"task"), (FD, ctypes.byref(ctypes.c_int(near.fileno()))),
                              (PROCESS_CONFIG, ctypes.byref(ctypes.c_bool(False))),
                              (SECONDS, ctypes.byref(ctypes.c_long(TIMEOUT)))]:
            assert call("options_set", session, option, value) == 0
        assert call("connect", session) == 0 and call("userauth_none", session, None) == 0
        channel = ctypes.c_void_p(call("channel_new", session, result=ctypes.c_void_p))
        assert call("channel_open_session", channel) == 0
        assert call("channel_request_exec", channel, b"exec sleep 600") == 0
        assert call("channel_request_send_signal", channel, b"USR1") == 0
        assert call("channel_get_exit_status", channel) == 128 + signal.SIGUSR1
        near.detach()  # libssh closes it
        call("disconnect", session)
        call("free", session)
        assert (proxy.wait(TIMEOUT), proxy.stderr.read()) == (0, b"")


def test_bytes_pass_both_ways_while_keys_change(ssh, alloc):
    data = random.Random(0).randbytes(5 * MIB)
    result = ssh.run("-oRekeyLimit=1M", host_of(alloc), "cat", input=data, text=False)
    assert (result.returncode, result.stderr) == (0, b"") and result.stdout == data


def test_terminal_has_its_name_size_and_resizes(ssh, alloc):
    with ssh.terminal(host_of(alloc), env={"TERM": "vt220"}, size=(30, 100)) as terminal:
        wait_until(terminal.is_raw, "ssh to take the terminal")
        terminal.type("echo is $TERM $(stty size)\r")
        terminal.expect("is vt220 30 100")
        terminal.resize(40, 120)
        terminal.type("until stty size | grep 120; do sleep 0.05; done; exit 3\r")
        terminal.expect("40 120")
        assert terminal.wait() == 3


@pytest.mark.full
def test_neither_direction_runs_ahead_of_its_reader(ssh, alloc, host):
    with ssh.spawn("-oServerAliveInterval=1", "-oServerAliveCountMax=1", host_of(alloc),
                   "echo $$; exec cat /dev/zero") as process:
        pid, = host.pids(*read_pids(process.stdout))
        assert write_until_stalled(process.stdin) < 24 * MIB
        assert wait_for_stalled_output(pid) < 24 * MIB
        with pytest.raises(subprocess.TimeoutExpired):  # keep-alives are answered meanwhile
            process.wait(2.5)
        process.kill()
        wait_for_end(pid)


def test_command_is_hung_up_when_ssh_dies(ssh, alloc, host):
    with ssh.spawn(host_of(alloc), "echo $$; exec sleep 600") as process:
        pids = host.pids(*read_pids(process.stdout))
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, pids)), "an end without a grace time", 5)


def test_command_ends_when_its_reader_leaves(ssh, alloc):
    with ssh.spawn(host_of(alloc), "exec yes") as process:
        assert read_line(process.stdout) == "y"
        process.stdout.close()
        assert process.wait(TIMEOUT) == 141


def test_killed_session_is_a_failure_with_its_cause(ssh, cluster, alloc, sessions):
    with ssh.spawn(host_of(alloc), "echo up; exec sleep 600") as process:
        assert read_line(process.stdout) == "up"
        cluster.api.request("DELETE", f"/v1/session/{wait_until(sessions, 'it')[0]['ID']}")
        assert process.wait(TIMEOUT) == 255
        assert b"killed" in process.stderr.read()


@pytest.mark.full
def test_channel_that_closes_hangs_up_only_its_own_command(openssh, alloc, host):
    with openssh.master(host_of(alloc)) as ssh, ssh.spawn(host_of(alloc), "cat") as other, \
            ssh.spawn("-tt", host_of(alloc), "echo $$; exec sleep 600") as process:
        pids = host.pids(*read_pids(process.stdout))
        process.kill()
        wait_for_end(*pids)
        assert other.communicate(b"still", TIMEOUT)[0] == b"still"


def test_input_and_status_pass_after_the_output_has_ended(openssh, alloc):
    with openssh.master(host_of(alloc)) as ssh:
        line = f'exec >&- 2>&-; [ "$(wc -c)" = {8 * MIB} ] && exit 9'
        assert ssh.run(host_of(alloc), line, input=bytes(8 * MIB)).returncode == 9


def test_all_channels_of_a_master_go_to_one_allocation(openssh, cluster, backend):
    service = backend.job()
    service["TaskGroups"][0]["Count"] = 3
    cluster.submit(service)
    cluster.wait_for_allocs(service, 3)
    name = f"{service['ID']}.orch"
    with openssh.master(name) as ssh, concurrent.futures.ThreadPoolExecutor(12) as pool:
        answers = set(pool.map(lambda _: ssh.output(name, "echo $NOMAD_ALLOC_ID"), range(12)))
    assert len(answers) == 1 and answers != {"\n"}


@pytest.mark.full
def test_agent_x11_and_other_subsystems_are_refused(ssh, alloc):
    result = ssh.run("-AY", "-oXAuthLocation=/nonexistent", host_of(alloc),
                     'echo "[$SSH_AUTH_SOCK$DISPLAY]"', env={"DISPLAY": ":99"})
    assert result.stdout == "[]\n" and "X11 forwarding request failed" in result.stderr
    result = ssh.run("-s", host_of(alloc), "netconf")
    assert result.returncode == 255 and "subsystem request failed" in result.stderr


@pytest.mark.own_token
def test_listed_command_runs_as_words_and_as_a_pipe(ssh, cluster, alloc):
    token = cluster.token(rules=orch_rules("alloc-node-exec", commands=[["cat"], ["echo", "$$"]]))
    assert ssh.output("-oSetEnv=A=b", host_of(alloc), "echo '$$'", token=token) == "$$\n"
    refused = ssh.run(host_of(alloc), "cat; id", token=token)
    assert (refused.returncode, refused.stdout) == (255, "") and "alloc-exec" in refused.stderr
    with ssh.terminal("-t", host_of(alloc), "cat", token=token) as terminal:
        wait_until(terminal.is_raw, "ssh to take the terminal")
        terminal.type("onx\x7fe\r")
        terminal.expect(r"e\r\none\r\n")
        terminal.type("\x03")
        assert terminal.wait() == 130


def test_terminal_is_as_it_was_after_a_kill(ssh, cluster, alloc, sessions):
    with ssh.terminal("-t", host_of(alloc), r"printf '\033[?1000hon'; exec cat") as terminal:
        terminal.expect("on")
        cluster.api.delete(f"/v1/session/{wait_until(sessions)[0]['ID']}")
        assert terminal.wait() == 255
    assert b"\033[?1000l" in terminal.output.partition(b"killed")[0]
