"""What the CLI shares with other programs: the terminal, job control, signals and descriptors."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import ORCH, TIMEOUT, Cli, Terminal, group, job, task
from harness.execs import MIB, read_line, script, session_of

pytestmark = pytest.mark.each_backend

FULL_SCREEN = r"printf '\033[?1049h\033[?1002h\033[>1uready'; "
UNDONE = b"\x1b[?1002l\x1b[<1u\x1b[?1049l"
ECHO_LINES = 'while read -r line; do eval "$line"; done'


@contextlib.contextmanager
def interactive_shell(cluster):
    variables = cluster.orch.environment(env={"TERM": "dumb", "PS1": "ready> ", "HISTFILE": ""})
    with Terminal(["bash", "--norc", "-i"], env=variables) as shell:
        shell.expect("ready> ")
        yield shell


def typed(*args):
    return shlex.join([str(ORCH), *args])


def ignored_signals(pid):
    mask = int(re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1], 16)
    return {each for each in signal.Signals if mask >> each - 1 & 1}


@pytest.mark.parametrize("ending", ["exit\r", "~.", "~d", signal.SIGTERM, signal.SIGUSR1, "kill"],
                         ids=repr)
def test_the_terminal_is_as_it_was_however_a_session_ends(cluster, backend, ending):
    alloc = cluster.run_job(backend.job())
    with cluster.orch.terminal(*script(alloc, FULL_SCREEN + ECHO_LINES)) as terminal:
        terminal.expect("ready")
        if ending == "kill":
            cluster.orch.output("session", "kill", session_of(cluster.api, alloc)["ID"])
        else:
            (terminal.type if isinstance(ending, str) else terminal.process.send_signal)(ending)
        terminal.wait()
        assert terminal.modes() == terminal.initial_modes
    _, last_words = terminal.output.split(UNDONE)
    assert {"~d": b"detached", "kill": b"killed"}.get(ending, b"") in last_words


def test_nothing_is_undone_needlessly_or_in_a_pipe(cluster, alloc):
    args = script(alloc, r"printf '\033[?25l\033[1ma\033[m\033[?25h'")
    with cluster.orch.terminal(*args) as tidy:
        assert (tidy.wait(), tidy.output) == (0, b"\x1b[?25l\x1b[1ma\x1b[m\x1b[?25h")
    assert cluster.orch.output(*script(alloc, FULL_SCREEN, flags=["-t"])).endswith("ready")


def test_job_exec_leaves_the_terminal_alone(cluster, alloc):
    with cluster.orch.terminal("job", "exec", alloc["JobID"], "printf",
                               r"\033[?1002h\033[6n\033[31mred") as terminal:
        assert terminal.wait() == 0
    assert b": \x1b[31mred\x1b[0m\r\n" in terminal.output


def test_only_the_owners_terminal_is_asked_and_only_once(cluster, backend):
    alloc = cluster.run_job(backend.job())
    ask = r"printf '(\033[6n)'"
    args = script(alloc, f"stty -echo; {ask}; {FULL_SCREEN}{ECHO_LINES}")
    with cluster.orch.terminal(*args) as first:
        first.expect(r"\(\x1b\[6n\).*ready")
        first.type("~d")
        assert first.wait() == 0
    attach = "session", "attach"
    session = session_of(cluster.api, alloc, "detached")["ID"]
    with cluster.orch.terminal(*attach, session) as owner:
        owner.expect(r"\(\)\x1b\[\?1049h\x1b\[\?1002h\x1b\[>1uready")
        with cluster.orch.terminal(*attach, "-watch", session) as watcher:
            watcher.expect(r"\(\)\x1b\[\?1049hready")
            owner.type(f"{ask}\r")
            owner.expect(r"\(\x1b\[6n\)")
            watcher.expect(r"\(\)")
            watcher.type("\x03")
            assert watcher.wait() == 0 and watcher.output.endswith(b"\x1b[?1049l")


@pytest.mark.parametrize("ending", ["", " | cat"], ids=["terminal", "pipe"])
def test_a_recording_asks_the_terminal_nothing(tmp_path, ending):
    pieces = "a\x1b[", "6nb\x05\x9bc\x1b]52;c", ";?\x07\x1b[?1004hc"
    lines = {"version": 2, "width": 80, "height": 24}, *([0, "o", each] for each in pieces)
    (tmp_path / "a.cast").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    line = typed("session", "play", str(tmp_path / "a.cast")) + ending
    with Terminal(["sh", "-c", line], env=Cli(ORCH).environment()) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"abc")


def test_a_session_runs_in_the_background_and_is_suspended(cluster, alloc):
    with interactive_shell(cluster) as shell:
        shell.type(typed(*script(alloc, f"{FULL_SCREEN}echo =$((6 * 7)); {ECHO_LINES}")) + " &\r")
        shell.expect("ready=42")
        shell.type("jobs\r")
        shell.expect("Running")
        assert b"\x1b" not in shell.output
        for _ in range(2):
            shell.type("fg\r")
            shell.expect(r"\x1b\[\?1002h\x1b\[\?1049h\x1b\[>1u")
            shell.type("echo $((7 * 8))\r")
            shell.expect(r"56\r")
            shell.type("~\x1a")
            shell.expect(re.escape(UNDONE.decode()) + r"(?s:.*)Stopped(?s:.*)ready> ")
        shell.type("bg; kill %1; wait %1; echo status=$?\r")
        shell.expect(r"status=\d")


@pytest.mark.parametrize("flags", [["-t=false"], ["-i=false"]], ids=" ".join)
def test_a_pipe_ends_in_the_background(cluster, alloc, flags):
    with interactive_shell(cluster) as shell:
        shell.type(typed(*script(alloc, "exit 7", flags=flags)) + " & wait $!; echo status=$?\r")
        assert shell.expect(r"status=(\d+)\r")[1] == b"7"


@pytest.mark.parametrize("words", ["alloc exec {ID} sh -c {script}",
                                   "job exec {JobID} sh -c {script}",
                                   "alloc port-forward {ID} 0:80"], ids=lambda words: words[:10])
def test_a_signal_that_was_ignored_stays_ignored(cluster, alloc, words):
    ignored = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP,
               signal.SIGUSR1, signal.SIGPIPE}
    args = [word.format(**alloc, script="echo up; exec sleep 600") for word in words.split()]
    with cluster.orch.spawn(*args, preexec_fn=lambda: [signal.signal(each, signal.SIG_IGN)
                                                       for each in ignored]) as process:
        read_line(process.stdout)
        assert ignored <= ignored_signals(process.pid)


def socket_ends():
    return [each.detach() for each in socket.socketpair()]


@pytest.mark.parametrize("make_ends, launcher", [
    (socket_ends, []),
    (os.pipe, []),
    # Without these rights it cannot open a pipe anew that has no permissions, as another user's.
    pytest.param(os.pipe, ["setpriv", "--bounding-set=-dac_override,-dac_read_search"],
                 marks=pytest.mark.root),
], ids=["socket", "pipe", "foreign pipe"])
def test_shared_descriptors_keep_their_flags(cluster, alloc, make_ends, launcher):
    (stdin, feed), (drain, stdout) = make_ends(), make_ends()
    for fd in (stdin, stdout) if launcher else ():
        os.fchmod(fd, 0)
    args = script(alloc, f"head -c {4 * MIB} /dev/zero & read a; echo $a >&2; wait")
    with contextlib.ExitStack() as stack:
        for fd in stdin, feed, stdout:
            stack.callback(os.close, fd)
        output = stack.enter_context(open(drain, "rb"))
        process = stack.enter_context(subprocess.Popen(
            [*launcher, ORCH, *args], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE,
            env=cluster.orch.environment()))
        stack.callback(process.kill)
        assert output.read(MIB) == bytes(MIB)
        assert os.get_blocking(stdin) and os.get_blocking(stdout)
        os.write(feed, b"heard\n")
        assert output.read(3 * MIB) == bytes(3 * MIB)
        assert (process.wait(TIMEOUT), process.stderr.read()) == (0, b"heard\n")


SHOW_LOCALE = 'echo "[$LANG,$LC_ALL]"; stty -a'


@pytest.mark.usefixtures("driver")
@pytest.mark.promise
def test_a_terminal_speaks_utf8(cluster, alloc):
    own = cluster.orch.output(*script(alloc, 'printf %s "$LANG"'))
    output = cluster.orch.output(*script(alloc, SHOW_LOCALE, flags=["-t"]))
    assert f"[{own or 'C.UTF-8'},]" in output and " iutf8" in output


@pytest.mark.orch_only("Nomad hands its own LANG to a task")
def test_a_pipe_and_a_task_with_its_own_locale_get_none(cluster, alloc):
    assert cluster.orch.output(*script(alloc, 'echo "[$LANG]"')) == "[]\n"
    own = cluster.run_job(job(task(Env={"LC_ALL": "C"})))
    assert "[,C]" in cluster.orch.output(*script(own, SHOW_LOCALE, flags=["-t"]))


def test_a_group_is_named_or_chosen(cluster, backend):
    shop = job(TaskGroups=[group(backend.task("web"), backend.task("proxy"), name="front"),
                           group(backend.task("db"), name="back")])
    cluster.submit(shop)
    cluster.wait_for_allocs(shop, count=2)
    where = shop["ID"], "sh", "-c", 'echo "in $NOMAD_GROUP_NAME/$NOMAD_TASK_NAME."'
    assert cluster.orch.output("alloc", "exec", "-job", "-group", "back", *where) == "in back/db.\n"
    for words in ("exec", *where), ("cp", f"{shop['ID']}:local", "."), ("logs", shop["ID"]), (
            "port-forward", shop["ID"], "0:80"):
        refused = cluster.orch.run("alloc", words[0], "-job", "-group", "nowhere", *words[1:])
        assert refused.returncode and re.search('group "?nowhere', refused.stderr)
    with cluster.orch.terminal("alloc", "exec", "-job", *where) as terminal:
        terminal.expect(r"1  back\s+2  front\s+Which group\? \[1-2\] ")
        terminal.type("9\rfront\r")
        terminal.expect(r"1  proxy\s+2  web\s+Which task")
        terminal.type("2\r")
        terminal.expect(r"in front/web\.")
        assert terminal.wait() == 0
    with cluster.orch.terminal("alloc", "exec", "-job", "-group=front", *where) as terminal:
        terminal.expect("Which task")
        terminal.type("\x04")
        assert terminal.wait() == 255 and b"one of" in terminal.output


def test_a_script_at_a_terminal_is_not_asked_for_a_group(cluster, backend):
    twins = job(TaskGroups=[group(backend.task(), name=name) for name in ("a", "b")])
    cluster.submit(twins)
    cluster.wait_for_allocs(twins, count=2)
    line = typed("alloc", "exec", "-job", twins["ID"], "true") + "; echo $?"
    with Terminal(["sh", "-c", line], env=cluster.orch.environment()) as terminal:
        assert (terminal.wait(), terminal.output) == (0, b"0\r\n")
