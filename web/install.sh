#!/usr/bin/env bash
# Makes node_modules match the lock file, once for all build folders.
set -euo pipefail
web=$(dirname "$0")

exec 9<"$web/package-lock.json"
flock 9
if ! cmp -s "$web/package-lock.json" "$web/node_modules/.installed"; then
    (cd "$web" && npm ci --include=dev --prefer-offline --loglevel=error)
    cp "$web/package-lock.json" "$web/node_modules/.installed"
fi
