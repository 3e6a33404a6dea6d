#!/usr/bin/env bash
# Usage: packaging/cross_root.sh ARCHITECTURE FOLDER
# Unpacks Debian's builds of the shim's libraries for another processor, unless they are in FOLDER
# already. It uses package lists of its own, so it needs no root and adds no architecture to dpkg.
set -euo pipefail
architecture=$1 folder=$2

readonly PACKAGES=(libuv1-dev libjansson-dev libmsgpack-dev libarchive-dev)

# An upgrade of this machine's libraries, such as a security fix, renews the others too.
versions=$(dpkg-query -W "${PACKAGES[@]}")
[[ $(cat "$folder/versions" 2>/dev/null) != "$versions" ]] || exit 0

echo "unpacking ${PACKAGES[*]} for $architecture in $folder" >&2
mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/root"
apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::Status=/dev/null
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none)
"${apt[@]}" update
(cd "$work" && "${apt[@]}" download "${PACKAGES[@]}")
for package in "$work"/*.deb; do
    dpkg-deb --extract "$package" "$work/root"
done
echo "$versions" >"$work/root/versions"
rm -rf "$folder"
mv "$work/root" "$folder"
