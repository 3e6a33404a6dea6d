"""The check of includes that `./dev lint` runs."""

import shutil
import subprocess

import pytest

from harness import ROOT


@pytest.mark.parametrize("file, line, complaint", [
    ("rpc/a.c", '#include "base/text.h"', None),
    ("rpc/grpc/a.c", '#include "rpc/pack.h"', None),
    ("base/a.c", "#include <sys/stat.h>", None),
    ("base/a.c", '#include <stdio.h> /* not "cli/core/api.h" */', None),
    ("tests/unit/a.c", '#include "cli/core/api.h"', None),
    ("base/a.c", '#include "model/job/job.h"', "from model"),
    ("base/a.c", "#include <model/job/job.h>", "from model"),
    ("hcl/a.h", '#  include"gateway/api/http_api.h"', "from gateway"),
    ("node/task/driver/a.c", "#include <gateway/server.h>", "from gateway"),
    ("gateway/a.c", '#include "node/agent.h"', "from node"),
    ("cli/a.c", "#include <tests/unit/unit.h>", "from tests"),
    ("cli/a.c", '#include "elsewhere/a.h"', "from elsewhere"),
    ("base/a.c", '#include "base/../cli/core/api.h"', "by a relative path"),
    ("base/a.c", "#include <./cli/core/api.h>", "by a relative path"),
])
def test_a_folder_includes_only_those_beneath_it(tmp_path, file, line, complaint):
    shutil.copy(ROOT / "meson.build", tmp_path)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"\n{line}\n")
    result = subprocess.run([ROOT / ".ci/layers.sh", file], cwd=tmp_path, capture_output=True,
                            text=True)
    expected = f"{file}:2: {file.split('/')[0]} may not include {complaint}\n"
    assert (result.returncode, result.stdout) == ((1, expected) if complaint else (0, ""))
