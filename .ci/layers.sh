#!/usr/bin/env bash
# Usage: .ci/layers.sh FILE..., from the top of the source.
# A folder may include those above it in meson.build, but gateway and node not each other.
set -euo pipefail

layers=$(sed -n "s/^subdir('\([a-z]*\)')$/\1/p" meson.build | xargs)
awk -v layers="$layers tests" '
    function refuse(what) {
        printf "%s:%d: %s may not include %s\n", FILENAME, FNR, own, what
        failed = 1
    }
    BEGIN { for (i = split(layers, names, " "); i > 0; i--) rank[names[i]] = i }
    FNR == 1 { own = substr(FILENAME, 1, index(FILENAME, "/") - 1) }
    own in rank && own != "tests" && /^[ \t]*#[ \t]*include[ \t]*["<][^">]*\// {
        split($0, parts, /["<>]/)
        folder = substr(parts[2], 1, index(parts[2], "/") - 1)
        if (parts[2] ~ /(^|\/)\.\.?\//)
            refuse("by a relative path")
        else if (folder in rank ? rank[folder] > rank[own] : /include[ \t]*"/)
            refuse("from " folder)
        else if (own == "node" && folder == "gateway")
            refuse("from " folder)
    }
    END { exit failed }' "$@"
