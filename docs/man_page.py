#!/usr/bin/env python3
"""Prints a man page, made from text that is kept elsewhere.

    man_page.py commands orch.1.in PROGRAM    from the program's help
    man_page.py settings configuration.md     from that page of the manual
"""

import re
import subprocess
import sys
from pathlib import Path

SETTINGS_HEAD = r""".TH ORCH.HCL 5 "" orch
.SH NAME
orch.hcl \- the settings of an orch agent
.SH DESCRIPTION"""
SETTINGS_FOOT = """.SH SEE ALSO
.BR orch (1),
and the manual in
.IR share/doc/orch ."""


def escape(text):
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", text.replace("~", r"\(ti"), flags=re.MULTILINE)


def example(text):
    return f".IP\n.EX\n{escape(text)}\n.EE"


def help_entries(block):
    """The terms and descriptions beneath a heading such as "Flags:"."""
    for entry in re.split(r"\n  (?=\S)", block)[1:]:
        term, description = re.split(r"\s{2,}", entry, maxsplit=1)
        yield term, " ".join(description.split())


def flag_list(block):
    return "\n".join(f".TP\n\\fB{escape(term)}\\fR\n{escape(description)}"
                     for term, description in help_entries(block))


def help_prose(block):
    for run in re.findall(r"(?:^  .*\n?)+|(?:^(?!  ).+\n?)+", block, re.MULTILINE):
        if run.startswith("  "):
            yield example(re.sub(r"(?m)^  ", "", run.rstrip()))
        else:
            yield f".PP\n{escape(run.rstrip())}"


def describe_commands(program):
    def help_blocks(*words):
        return subprocess.check_output([program, *words, "-h"], text=True).strip().split("\n\n")

    shared = ""
    yield ".SH COMMANDS"
    for name, _ in help_entries(help_blocks()[1]):
        usage, *blocks = help_blocks(*name.split())
        yield f".SS {escape(usage.removeprefix('Usage: '))}"
        for block in blocks:
            if block.startswith("Connection flags"):
                shared = block
                yield ".PP\nIt takes the connection flags."
            elif re.match(r"(\w+ f|F)lags:\n", block):
                yield flag_list(block)
            else:
                yield from help_prose(block)
    yield ".SH CONNECTION FLAGS\nEach variable falls back to its NOMAD_ twin."
    yield flag_list(shared)


def commands_page(template, program):
    commands = "\n".join(describe_commands(Path(program).absolute()))
    return Path(template).read_text().replace("@COMMANDS@", commands)


def inline(markdown):
    text = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", " ".join(markdown.split()))
    return re.sub(r"`([^`]+)`", r"\\fB\1\\fR", escape(text))


def table(block):
    """A row becomes its first cell, described by its last and then by those between."""
    headings, _, *rows = [[cell.strip().replace(r"\|", "|")
                           for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
                          for line in block.splitlines()]
    for row in rows:
        notes = [f"{heading}: {cell}" for heading, cell in zip(headings[1:-1], row[1:-1]) if cell]
        sentences = " ".join(f"{each}." for each in [row[-1], *notes] if each)
        yield f".TP\n{inline(row[0])}\n{inline(sentences)}"


def describe_settings(markdown):
    for block in re.findall(r"(?ms)^```.*?^```|^\S.*?(?=\n\n|\n?\Z)", markdown):
        if block.startswith("```"):
            yield example("\n".join(block.splitlines()[1:-1]))
        elif block.startswith("## "):
            yield f".SH {inline(block[3:].upper())}"
        elif block.startswith("### "):
            yield f".SS {inline(block[4:])}"
        elif block.startswith("|"):
            yield from table(block)
        elif block.startswith("- "):
            yield from (f".IP \\(bu 2\n{inline(item)}" for item in block[2:].split("\n- "))
        elif not block.startswith("# "):
            yield f".PP\n{inline(block)}"


def settings_page(page):
    markdown = Path(page).read_text(encoding="utf-8")
    return "\n".join([SETTINGS_HEAD, *describe_settings(markdown), SETTINGS_FOOT])


if __name__ == "__main__":
    make_page = {"commands": commands_page, "settings": settings_page}[sys.argv[1]]
    sys.stdout.buffer.write(f"{make_page(*sys.argv[2:]).rstrip()}\n".encode())
