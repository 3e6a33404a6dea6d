#!/usr/bin/env bash
# Runs in the guest: installs the package, and runs pytest with the arguments that run.sh left.
set -euo pipefail
export ORCH_PACKAGE=/results/orch.deb ORCH_BINARY=/usr/bin/orch ORCH_TEST_TIMEOUT=120
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONDONTWRITEBYTECODE=1 COLUMNS=100

# The guest has the host's libraries, but not dpkg's record of them.
if ! dpkg --install --force-depends $ORCH_PACKAGE &>/results/dpkg.log; then
    cat /results/dpkg.log
    exit 1
fi
mapfile -t arguments </results/arguments
status=0
/usr/bin/python3 -m pytest -v --color=no --durations=5 -p no:cacheprovider \
    --junitxml=/results/junit.xml "${arguments[@]}" || status=$?
journalctl --no-pager >/results/journal.log
echo $status >/results/status
