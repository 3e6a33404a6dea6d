#!/usr/bin/env bash
# Usage: tests/vm/unpack.sh FOLDER
# Unpacks Debian's kernel, the modules that the guest needs and a static BusyBox, unless FOLDER has
# them already. Installing the kernel would change how this machine boots.
set -euo pipefail
folder=$1

# In the order of loading. With the last two, an agent learns which local user is connecting.
readonly MODULES=(virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci
    netfs fscache 9pnet 9pnet_virtio 9p overlay inet_diag tcp_diag)

[[ $(cat "$folder/modules/order" 2>/dev/null) != "${MODULES[*]}" ]] || exit 0

echo "unpacking a kernel in $folder" >&2
mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial root/modules
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work"
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none)
apt-get "${apt[@]}" update
kernel=$(apt-cache "${apt[@]}" -q=0 depends linux-image-amd64 | grep -o 'linux-image-[0-9].*')
apt-get "${apt[@]}" download "$kernel" busybox-static

patterns=("${MODULES[@]/%/.ko}")
dpkg-deb --fsys-tarfile "$kernel"_*.deb |
    tar -x -C root/modules --transform 's|.*/||' --wildcards '*/vmlinuz-*' "${patterns[@]/#/*/}"
mv root/modules/vmlinuz-* root/vmlinuz
dpkg-deb --fsys-tarfile busybox-static_*.deb | tar -x -C root --transform 's|.*/||' ./bin/busybox
echo "${MODULES[*]}" >root/modules/order
rm -rf "$folder"
mv root "$folder"
