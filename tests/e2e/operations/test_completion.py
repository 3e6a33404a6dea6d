"""Tab in real shells, with the scripts of packaging/."""

import re
import shutil

import pytest

from harness import ORCH, ROOT, Cli, Terminal
from harness.programs import environment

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
COMPLETIONS = [
    ("al", "alloc"),
    ("alloc po", "alloc port-forward"),
    ("help volume snapshot cr", "help volume snapshot create"),
    ("alloc exec -wo", "alloc exec -workdir"),
    ("job status --fil", "job status --filter"),
    ("job status -address=http://a:1 -ver", "job status -address=http://a:1 -verbose"),
    ("alloc exec -reason 'a b' -job -ta", "alloc exec -reason 'a b' -job -task"),
    ("job run we", "job run web.hcl"),
    ("agent -config we", "agent -config web.hcl"),
    ("agent -config=we", "agent -config=web.hcl"),
    ("job stop we", "job stop we"),
    ("job run -region we", "job run -region we"),
    ("alloc exec 8f3c ls -wo", "alloc exec 8f3c ls -wo"),
    ("nothing al", "nothing al"),
]


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_tab_completes_commands_flags_and_files(tmp_path, shell):
    (tmp_path / ".bashrc").write_text(BASH_SETUP)
    (tmp_path / ".zshrc").write_text(ZSH_SETUP)
    shutil.copy(ROOT / "packaging/orch.zsh", tmp_path / "_orch")
    (tmp_path / "web.hcl").touch()
    variables = environment({"HOME": str(tmp_path), "TERM": "xterm"})
    variables["PATH"] = f"{ORCH.parent}:{variables['PATH']}"
    with Terminal([shell, "-i"], env=variables, cwd=tmp_path) as terminal:
        terminal.expect("ready> ")
        for typed, expected in COMPLETIONS:
            terminal.type(f"orch {typed}\t\x14")
            assert terminal.expect(r"line=\[orch (.*?) ?\]")[1].decode() == expected


def test_completion_offers_the_commands_of_the_help():
    orch = Cli(ORCH)
    listed = re.findall(r"^  ([a-z-]+)", orch.output("acl", "-h"), re.MULTILINE)
    offered = [line.split("\t")[0] for line in orch.output("complete", "acl", "").splitlines()]
    assert offered == list(dict.fromkeys(listed)) == ["bootstrap", "policy", "token"]
