#!/usr/bin/env bash
# Usage: .ci/portable.sh BUILD, from the top of the source, after a build with -Dagent=disabled.
# Fails if that build takes a function from the C library that .ci/portable-calls.txt does not list,
# or names a header or a flag of Linux's that the compiler lets through.
set -euo pipefail
export LC_ALL=C
status=0

# Names that start with an underscore are the compiler's, or what the library's macros expand to.
symbols=$(nm -u "$1/orch")
sed -En 's/.* U ([^_][^@]*)@GLIBC.*/\1/p' <<<"$symbols" | sed -E 's/64$//' | sort -u |
    comm -23 - <(sed 's/#.*//' .ci/portable-calls.txt | xargs -n 1000 printf '%s\n' | sort -u) |
    sed 's/$/ is not in .ci\/portable-calls.txt/' | grep . && status=1

mapfile -t sources < <(ninja -C "$1" -t deps | sed -n 's/^    //p' | grep -v '^/usr/' | sort -u |
    (cd "$1" && xargs realpath --relative-to="$OLDPWD"))
grep -nE '<(linux/|asm/|sys/(epoll|eventfd|inotify|prctl|sendfile|signalfd|syscall|timerfd|vfs))' \
    "${sources[@]}" && status=1
grep -nwE 'SOCK_(CLOEXEC|NONBLOCK)|TCP_(INFO|CORK|USER_TIMEOUT)|SO_PEERCRED|MSG_MORE' \
    "${sources[@]}" && status=1
grep -nE '"lib[a-z0-9]+\.so' "${sources[@]}" && status=1
((status == 0)) || echo "the client commands must also build on macOS and the BSDs" >&2
exit $status
