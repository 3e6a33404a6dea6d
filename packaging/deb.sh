#!/usr/bin/env bash
# Usage: packaging/deb.sh BUILD OUTPUT
# Packs a build folder whose prefix is /usr into the folder OUTPUT, and prints the file's path.
set -euo pipefail
umask 022
build=$1 output=$2
source=$(dirname "$0")/..

# Linked into the program or its shims, so dpkg-shlibdeps cannot see them.
readonly STATIC_PACKAGES=(libarchive-dev libc6-dev libjansson-dev libmsgpack-dev libnghttp2-dev
    libpcre2-dev libprotobuf-c-dev libuv1-dev)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/orch

# Of the code that is part of the program.
third_party_licences() {
    local package folder
    for package in "${STATIC_PACKAGES[@]}"; do
        printf '\n==== %s ====\n\n' "${package%-dev}"
        cat "/usr/share/doc/$package/copyright"
    done
    npm ls --prefix "$source/web" --omit=dev --all --parseable | grep /node_modules/ | sort |
        while read -r folder; do
            printf '\n==== %s ====\n\n' "${folder##*/node_modules/}"
            cat "$folder"/LICENSE*
        done
}

# dpkg-shlibdeps expects to run in a source package.
shared_libraries() {
    echo 'Source: orch' >"$work/debian/control"
    (cd "$work" && dpkg-shlibdeps -O debian/orch/usr/bin/orch) | sed 's/^shlibs:Depends=//'
}

static_libraries() {
    # shellcheck disable=SC2016
    dpkg-query -Wf '${source:Package} (= ${source:Version}), ' "${STATIC_PACKAGES[@]}" |
        sed 's/, $//'
}

meson install -C "$build" --quiet --no-rebuild --strip --destdir "$root"
install -Dm644 "$source/examples/standalone.hcl" "$root/etc/orch.d/orch.hcl"
third_party_licences >"$root/usr/share/doc/orch/copyright"
gzip -9n "$root"/usr/share/man/*/*

version=$("$root/usr/bin/orch" version | sed 's/^orch v//')
architecture=$(dpkg --print-architecture)
size_kib=$(du -sk --apparent-size "$root" | cut -f1)
install -Dm644 -t "$root/DEBIAN" "$source/packaging/debian/conffiles"
install -m755 -t "$root/DEBIAN" "$source"/packaging/debian/{postinst,prerm,postrm}
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
depends=$(shared_libraries)
# Loaded at run time, as libarchive is. Each version of it has a package of its own.
# shellcheck disable=SC2016
websockets=$(dpkg-query -Wf '${Depends}' libwebsockets-dev | grep -o 'libwebsockets[0-9][0-9a-z]*')
built_using=$(static_libraries)
cat >"$root/DEBIAN/control" <<END
Package: orch
Version: $version
Architecture: $architecture
Maintainer: The orch project
Installed-Size: $size_kib
Depends: $depends, libarchive13, libcjose0, libcurl4 (>= 7.87), libsqlite3-0, libssh-4, libvterm0, tzdata, $websockets
Recommends: runc, catatonit, busybox-static, ca-certificates
Built-Using: $built_using
Section: admin
Priority: optional
Description: shell or pipe inside any running task, through one address
 orch is a remote-exec gateway that speaks Nomad's protocols. One program is
 the server, the node and the command line.
 .
 The services are installed but not started.
END

mkdir -p "$output"
package=$output/orch_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
