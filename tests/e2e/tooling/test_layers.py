"""The check of includes that `./dev lint` runs."""

import re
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
    ("gateway/a.c", '#include "gateway/api/routes.h"', None),
    ("gateway/backend/nomad/a.c", '#include "gateway/session/keeper.h"', None),
    ("gateway/backend/orch/a.c", '#include "gateway/backend/nomad/a.h"',
     "from gateway/backend/nomad"),
    ("gateway/core/a.c", '#include "gateway/server.h"', "the files at the top of gateway"),
    ("node/task/driver/a.c", '#include "node/link/sync.h"', "from node/link"),
    ("gateway/a.c", '#include "node/agent.h"', "from node"),
    ("cli/a.c", "#include <tests/unit/unit.h>", "from tests"),
    ("cli/a.c", '#include "elsewhere/a.h"', "from elsewhere"),
    ("base/a.c", '#include "base/../cli/core/api.h"', "by a relative path"),
    ("base/a.c", "#include <./cli/core/api.h>", "by a relative path"),
])
def test_a_folder_includes_only_those_beneath_it(tmp_path, file, line, complaint):
    for listing in "meson.build", "gateway/meson.build", "node/meson.build":
        (tmp_path / listing).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / listing, tmp_path / listing)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"\n{line}\n")
    result = subprocess.run([ROOT / ".ci/layers.sh", file], cwd=tmp_path, capture_output=True,
                            text=True)
    assert result.returncode == bool(complaint)
    expected = rf"{file}:2: {file.split('/')[0]}[a-z/]* may not include {complaint}\n"
    assert re.fullmatch(expected if complaint else "", result.stdout)
