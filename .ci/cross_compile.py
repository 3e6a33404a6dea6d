#!/usr/bin/env python3
"""Compiles the sources of a client build against other systems' headers. It links nothing.

    cross_compile.py BUILD ZIG [TARGET...]
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TARGETS = "aarch64-macos", "x86_64-freebsd", "x86_64-linux-musl"
# This machine's headers of the libraries, without those of its C library.
HEADERS = ("archive*.h", "http_parser.h", "jansson*.h", "libssh", "msgpack*", "openssl",
           "pcre2.h", "uthash.h", "utlist.h", "uv", "uv.h")
LINUX_FLAGS = "-D_XOPEN_SOURCE", "-D_DEFAULT_SOURCE", "-D__STDC_WANT", "-D_FILE_OFFSET"


def link_headers(folder):
    for root in Path("/usr/include"), *Path("/usr/include").glob("*-linux-gnu"):
        for found in (each for pattern in HEADERS for each in root.glob(pattern)):
            for path in [found] if found.is_file() else found.rglob("*.h"):
                link = folder / path.relative_to(root)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.exists() or link.symlink_to(path)
    # libbsd's tree.h, which needs nothing of the header that it includes.
    (folder / "bsd/sys").mkdir(parents=True)
    (folder / "bsd/sys/cdefs.h").touch()
    (folder / "bsd/sys/tree.h").symlink_to("/usr/include/bsd/sys/tree.h")


def main(build, zig, *targets):
    def compile_one(job):
        target, entry = job
        flags = [word for word in shlex.split(entry["command"])
                 if word.startswith(("-D", "-W", "-std", "-I.")) and (
                     "linux" in target or not word.startswith(LINUX_FLAGS))]
        return subprocess.run(
            [zig, "clang", *systems[target], "-isystem", headers, *flags, "-fsyntax-only",
             entry["file"]], cwd=build).returncode

    def system_flags(target):
        """What `zig cc` would pass to its clang, which alone is many times faster."""
        said = subprocess.run(
            [zig, "cc", "-target", target, "-###", "-c", "-x", "c", os.devnull, "-o", os.devnull],
            capture_output=True, text=True).stderr
        words = shlex.split(next(line for line in said.splitlines() if "-cc1" in line))
        names = {"-triple": "-target", "-isystem": "-isystem", "-D": "-D"}
        return ["-nostdinc", *(word for flag, value in zip(words, words[1:]) if flag in names
                               for word in (names[flag], os.path.abspath(value)
                                            if flag == "-isystem" else value))]

    systems = {target: system_flags(target) for target in targets or TARGETS}
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    with tempfile.TemporaryDirectory() as headers, ThreadPoolExecutor(os.cpu_count()) as pool:
        link_headers(Path(headers))
        return any(list(pool.map(compile_one, [(t, each) for t in systems for each in entries])))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
