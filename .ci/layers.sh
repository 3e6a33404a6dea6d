#!/usr/bin/env bash
# Usage: .ci/layers.sh FILE..., from the top of the source.
# A folder may include those above it in meson.build, but gateway and node not each other. The same
# holds for their subfolders, which include none of the files at the top of their folder.
set -euo pipefail

subfolders() { sed -n "s|^ *subdir('\([a-z/]*\)')$|$1\1|p" "${1}meson.build" | xargs; }

awk -v layers="$(subfolders '') tests" -v sublayers="$(subfolders gateway/) $(subfolders node/)" '
    function refuse(what) {
        printf "%s:%d: %s may not include %s\n", FILENAME, FNR, own, what
        failed = 1
    }
    # The subfolder that holds a path, or else its folder.
    function layer_of(path, name) {
        for (name in subrank)
            if (index(path, name "/") == 1)
                return name
        return substr(path, 1, index(path, "/") - 1)
    }
    BEGIN {
        for (i = split(layers, names, " "); i > 0; i--) rank[names[i]] = i
        for (i = split(sublayers, names, " "); i > 0; i--) subrank[names[i]] = i
    }
    FNR == 1 {
        top = substr(FILENAME, 1, index(FILENAME, "/") - 1)
        own = layer_of(FILENAME)
        if ((top == "gateway" || top == "node") && own == top && FILENAME ~ /\/.*\//) {
            printf "%s: its subfolder is not in %s/meson.build\n", FILENAME, top
            failed = 1
        }
    }
    top in rank && top != "tests" && /^[ \t]*#[ \t]*include[ \t]*["<][^">]*\// {
        split($0, parts, /["<>]/)
        folder = substr(parts[2], 1, index(parts[2], "/") - 1)
        layer = layer_of(parts[2])
        if (parts[2] ~ /(^|\/)\.\.?\//)
            refuse("by a relative path")
        else if (folder in rank ? rank[folder] > rank[top] : /include[ \t]*"/)
            refuse("from " folder)
        else if (top == "node" && folder == "gateway")
            refuse("from " folder)
        else if (folder == top && own in subrank && !(layer in subrank))
            refuse("the files at the top of " top)
        else if (folder == top && own in subrank && subrank[layer] > subrank[own])
            refuse("from " layer)
    }
    END { exit failed }' "$@"
