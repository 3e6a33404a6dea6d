"""Tab in real shells, with the scripts of packaging/."""

import re
import shutil
import socket

import pytest

from harness import ORCH, ROOT, Cli, Terminal, group, job, task, unique

# Ctrl-T shows the line that is being edited, and clears it.
BASH_SETUP = f"""
source {ROOT}/packaging/orch.bash
bind -x '"\\C-t": echo "line=[$READLINE_LINE]"; READLINE_LINE='
PS1='ready> '
"""
ZSH_SETUP = """
fpath=($HOME $fpath)
autoload -U compinit && compinit -u -D
show() { print -r "line=[$BUFFER]"; BUFFER= }
zle -N show && bindkey -e '^T' show
PS1='ready> '
"""
FISH_SETUP = f"""
source {ROOT}/packaging/orch.fish
set fish_autosuggestion_enabled 0
bind \\ct 'echo "line=[$(commandline)]"; commandline ""'
function fish_prompt; echo 'ready> '; end
"""
COMPLETIONS = [
    ("al", "alloc"),
    ("alloc po", "alloc port-forward"),
    ("help volume snapshot cr", "help volume snapshot create"),
    ("alloc exec -wo", "alloc exec -workdir"),
    ("job status --fil", "job status --filter"),
    ("job status -address=http://a:1 -ver", "job status -address=http://a:1 -verbose"),
    ("alloc exec -reason 'a b' -job -ta", "alloc exec -reason 'a b' -job -task"),
    ("job run ze", "job run zebra.hcl"),
    ("agent -config ze", "agent -config zebra.hcl"),
    ("agent -config=ze", "agent -config=zebra.hcl"),
    ("job stop ze", "job stop ze"),
    ("job run -region ze", "job run -region ze"),
    ("alloc exec 8f3c ls -wo", "alloc exec 8f3c ls -wo"),
    ("nothing al", "nothing al"),
]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.full
def test_tab_completes_commands_flags_files_and_names(cluster, tmp_path, shell):
    name = unique("tab")
    shop = job(name=f"{name}-shop", TaskGroups=[group(task("tab-proxy"), name="tab-front")])
    alloc = cluster.run_job(shop)
    names = [
        (f"job stop {name}", f"job stop {name}-shop"),
        (f"alloc exec -job {name}", f"alloc exec -job {name}-shop"),
        (f"action -job={name}", f"action -job={name}-shop"),
        (f"alloc cp -job {name}", f"alloc cp -job {name}-shop:"),
        (f"alloc exec {alloc['ID'][:7]}", f"alloc exec {alloc['ID'][:8]}"),
        ("alloc exec -task tab-", "alloc exec -task tab-proxy"),
        ("alloc exec -job -group=tab-", "alloc exec -job -group=tab-front"),
        (f"alloc logs -job {name}-shop ", f"alloc logs -job {name}-shop tab-proxy"),
    ]
    (tmp_path / ".config/fish").mkdir(parents=True)
    (tmp_path / ".config/fish/config.fish").write_text(FISH_SETUP)
    # Or fish would start to make completions from every manual page.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    (tmp_path / ".bashrc").write_text(BASH_SETUP)
    (tmp_path / ".zshrc").write_text(ZSH_SETUP)
    shutil.copy(ROOT / "packaging/orch.zsh", tmp_path / "_orch")
    (tmp_path / "zebra.hcl").touch()
    variables = cluster.orch.environment(env={"HOME": str(tmp_path), "TERM": "xterm"})
    variables["PATH"] = f"{ORCH.parent}:{variables['PATH']}"
    with Terminal([shell, "-i"], env=variables, cwd=tmp_path) as terminal:
        terminal.expect("ready> ")
        for typed, expected in COMPLETIONS + names:
            terminal.type(f"orch {typed}\t\x14")
            assert terminal.expect(r"line=\[orch (.*?) ?\]")[1].decode() == expected


@pytest.mark.full
def test_completion_gives_up_on_an_agent_that_does_not_answer():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"-address=http://127.0.0.1:{silent.getsockname()[1]}"
        assert Cli(ORCH).output("complete", "job", "stop", address, "") == ""


def test_completion_offers_the_commands_of_the_help():
    orch = Cli(ORCH)
    listed = re.findall(r"^  ([a-z-]+)", orch.output("acl", "-h"), re.MULTILINE)
    offered = [line.split("\t")[0] for line in orch.output("complete", "acl", "").splitlines()]
    assert offered == list(dict.fromkeys(listed)) and {"bootstrap", "token"} < set(offered)
