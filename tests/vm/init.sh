#!/busybox sh
# shellcheck shell=dash
# The guest's first process. Makes a root in memory around the host's /usr, and hands it to systemd.
set -e
/busybox mkdir -p /bin /host /changes /new
/busybox --install -s /bin
export PATH=/bin

read -r modules </modules/order
for module in $modules; do
    insmod "/modules/$module.ko"
done

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }

mount -t tmpfs -o mode=755 root /new
mount -t tmpfs changes /changes
cd /new
mkdir -p usr source results dev proc sys run mnt root var/lib/dpkg var/log /changes/usr /changes/work
mkdir -m 1777 tmp var/tmp
chmod 700 root
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
cp -a /etc .
share usr /host ro,cache=loose
share source source ro,cache=loose
share results results rw
# The package is installed into this.
mount -t overlay -o lowerdir=/host,upperdir=/changes/usr,workdir=/changes/work usr usr
# None of the host's services start, and its rule against starting any does not apply.
rm -rf usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators usr/sbin/policy-rc.d
exec switch_root /new /usr/lib/systemd/systemd
