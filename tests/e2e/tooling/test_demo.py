"""The script behind `./dev demo`."""

import subprocess

import pytest

from harness import ROOT, find_nomad, processes
from harness.programs import NOMAD_VERSIONS, ORCH, environment

NOMAD = find_nomad(NOMAD_VERSIONS[-1])


@pytest.mark.parametrize("variant", [
    pytest.param([], id="alone"),
    pytest.param(["nomad"], id="nomad", marks=pytest.mark.skipif(not NOMAD, reason="needs Nomad"))])
def test_the_demo_runs_a_command_in_its_task_and_leaves_nothing(variant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("d")  # short, for the paths of Nomad's sockets
    variables = {"ORCH_BINARY": str(ORCH), "NOMAD_BINARY": str(NOMAD), "TMPDIR": str(folder),
                 "NOMAD_REGION": "elsewhere"}
    result = subprocess.run(
        [ROOT / "demo/run.sh", *variant, "sh", "-c", "cat; echo $NOMAD_JOB_NAME; exit 7"],
        input="hi ", capture_output=True, text=True, cwd=folder, env=environment(variables),
        timeout=120)
    assert (result.returncode, result.stdout) == (7, "hi sample\n"), result.stderr
    assert (list(folder.iterdir()), list(processes.working_in(folder))) == ([], [])
