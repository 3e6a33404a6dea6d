"""Lends the harness's Etcd to a C test (etcd.h): evaluates each line of input, and answers it."""

import contextlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from harness import Etcd  # noqa: E402

with contextlib.ExitStack() as stack:
    names = {}

    def create(**options):
        etcd = stack.enter_context(Etcd(**options))
        names.update(etcd=etcd, members=etcd.members, ctl=etcd.members[0].ctl)
        return " ".join(etcd.endpoints)

    names["create"] = create
    for line in sys.stdin:
        print(str(eval(line, names)).replace("\n", " "), flush=True)
