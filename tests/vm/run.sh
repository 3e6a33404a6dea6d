#!/usr/bin/env bash
# Usage: tests/vm/run.sh PACKAGE [PYTEST-ARG...]
# Boots systemd on cgroup v2 in qemu, with no network, and runs tests of the package there.
set -euo pipefail
package=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."

readonly TIME_LIMIT_S=1800
readonly KERNEL=${XDG_CACHE_HOME:-$HOME/.cache}/orch/kernel RESULTS=build/vm
# Those that depend on the host's cgroups, namespaces or kernel.
readonly DEFAULT_TESTS=(tests/vm tests/e2e/tasks/test_exec_driver.py
    tests/e2e/tasks/test_isolation.py::test_an_exec_has_exactly_the_tasks_confinement
    tests/e2e/tasks/test_isolation.py::test_a_stop_leaves_nothing_of_an_exec_that_ignores_it
    tests/e2e/volumes/test_mounts.py::test_data_written_in_one_allocation_is_read_in_its_replacement
    tests/e2e/plugins/test_plugin_host.py::test_a_task_gets_a_cgroup_that_ends_with_it)

fail() {
    echo "vm: $*; the log is $RESULTS/console.log" >&2
    exit 1
}

make_initramfs() {
    local root=$RESULTS/initramfs
    install -Dm755 tests/vm/init.sh $root/init
    install -Dm644 -t $root/etc/systemd/system tests/vm/tests.service
    cp -r "$KERNEL"/{busybox,modules} $root
    cp -a /etc/alternatives $root/etc
    cp -L /etc/{passwd,group,ld.so.cache,os-release} $root/etc
    echo '127.0.0.1 localhost' >$root/etc/hosts
    systemd-id128 new >$root/etc/machine-id
    (cd $root && find . | ./busybox cpio -o -H newc -R 0:0) >$RESULTS/initramfs.cpio
    rm -r $root
}

boot() {
    local share=security_model=none,multidevs=remap
    local options=(console=ttyS0 loglevel=1 panic=-1 mitigations=off systemd.show_status=no
        systemd.unit=tests.service)
    timeout --foreground --kill-after=10 $TIME_LIMIT_S qemu-system-x86_64 \
        -nodefaults -no-reboot -display none -nic none -serial stdio -accel tcg -smp 1 -m 4G \
        -kernel "$KERNEL/vmlinuz" -initrd $RESULTS/initramfs.cpio \
        -append "${options[*]}" \
        -virtfs local,path=/usr,mount_tag=usr,readonly=on,$share \
        -virtfs local,path=.,mount_tag=source,readonly=on,$share \
        -virtfs local,path=$RESULTS,mount_tag=results,$share </dev/null
}

tests/vm/unpack.sh "$KERNEL"
rm -rf $RESULTS
mkdir -p $RESULTS
cp "$package" $RESULTS/orch.deb
PYTHONPATH=tests /usr/bin/python3 -m vm.released $RESULTS
(($#)) || set -- "${DEFAULT_TESTS[@]}"
printf '%s\n' "$@" >$RESULTS/arguments
make_initramfs

SECONDS=0
boot 2>&1 | tee $RESULTS/console.log || fail "qemu failed, or ran for $TIME_LIMIT_S s"
[[ -s $RESULTS/status ]] || fail "the guest stopped before its tests had ended"
[[ $(<$RESULTS/status) == 0 ]] || fail "a test failed, or none was found"
grep -q '<testcase [^>]*/>' $RESULTS/junit.xml || fail "every test was skipped"
echo "vm: passed in $SECONDS s; the log is $RESULTS/console.log" >&2
