/* Takes a task's process's capabilities away, and loads its seccomp filter. */
#include "node/task/container/container.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* New calls have the same numbers on every architecture, apart from a fixed offset. */
#define CALL_NUMBER(number) (SYS_pidfd_send_signal - 424 + (number))
#define LAST_REVIEWED_CALL CALL_NUMBER(456) /* futex_requeue, of Linux 6.7 */
#define FIRST_PRIVATE_CALL 0xf0000          /* 32-bit ARM's own, such as set_tls */

/* What changes namespaces, mounts or the machine, is not kept apart by namespaces, or opens much
 * of the kernel to a process without privileges. */
static const int refused_calls[] = {
    SCMP_SYS(acct),          SCMP_SYS(add_key),
    SCMP_SYS(bpf),           SCMP_SYS(chroot),
    SCMP_SYS(clock_settime), SCMP_SYS(delete_module),
    SCMP_SYS(fanotify_init), SCMP_SYS(finit_module),
    SCMP_SYS(fsconfig),      SCMP_SYS(fsmount),
    SCMP_SYS(fsopen),        SCMP_SYS(fspick),
    SCMP_SYS(init_module),   SCMP_SYS(ioperm),
    SCMP_SYS(iopl),          SCMP_SYS(kexec_file_load),
    SCMP_SYS(kexec_load),    SCMP_SYS(keyctl),
    SCMP_SYS(mount),         SCMP_SYS(mount_setattr),
    SCMP_SYS(move_mount),    SCMP_SYS(open_by_handle_at),
    SCMP_SYS(open_tree),     SCMP_SYS(perf_event_open),
    SCMP_SYS(pivot_root),    SCMP_SYS(quotactl),
    SCMP_SYS(quotactl_fd),   SCMP_SYS(reboot),
    SCMP_SYS(request_key),   SCMP_SYS(setns),
    SCMP_SYS(settimeofday),  SCMP_SYS(swapoff),
    SCMP_SYS(swapon),        SCMP_SYS(syslog),
    SCMP_SYS(umount2),       SCMP_SYS(unshare),
    SCMP_SYS(uselib),        SCMP_SYS(userfaultfd),
    SCMP_SYS(vhangup),
};

/* A filter cannot see their arguments. Programs do without a call that the kernel seems to lack. */
static const int hidden_calls[] = {SCMP_SYS(clone3), SCMP_SYS(io_uring_setup)};

static const struct {
    int call;
    unsigned argument;
    uint32_t mask, value;
} refused_uses[] = {
    {SCMP_SYS(clone), 0, CLONE_NEWUSER, CLONE_NEWUSER}, /* the others need a capability */
    {SCMP_SYS(ioctl), 1, UINT32_MAX, TIOCSTI},
    {SCMP_SYS(socket), 0, UINT32_MAX, AF_ALG},
    {SCMP_SYS(socket), 0, UINT32_MAX, AF_VSOCK},
};

/* Returns a negative errno, as libseccomp does. */
static int load_filter(scmp_filter_ctx filter) {
    int result = 0;
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(refused_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), refused_calls[i], 0);
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(hidden_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), hidden_calls[i], 0);
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(refused_uses); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), refused_uses[i].call, 1,
                                  SCMP_CMP(refused_uses[i].argument, SCMP_CMP_MASKED_EQ,
                                           refused_uses[i].mask, refused_uses[i].value));
    return result < 0 ? result : seccomp_load(filter); /* which sets no_new_privs */
}

/* The lists above were made from the calls up to LAST_REVIEWED_CALL, so any later one must seem to
 * be missing. libseccomp has no rule for a range, and a rule for each call would slow every exec.
 */
static int hide_newer_calls(struct error *err) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LAST_REVIEWED_CALL, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_PRIVATE_CALL, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {ARRAY_SIZE(steps), steps};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        return error_errno(err, "load the seccomp filter");
    return 0;
}

static int filter_calls(struct error *err) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = load_filter(filter);
    seccomp_release(filter);
    errno = -result;
    return result < 0 ? error_errno(err, "load the seccomp filter") : hide_newer_calls(err);
}

int privileges_drop(const struct user *user, struct error *err) {
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (prctl(PR_CAPBSET_DROP, capability) < 0)
            return error_errno(err, "drop capability %d", capability);
    if (user_become(user, err) < 0)
        return -1;
    /* Until it runs a program, the task must not look into this copy of the supervisor. */
    prctl(PR_SET_DUMPABLE, 0);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capset, &header, none) < 0)
        return error_errno(err, "drop capabilities");
    return filter_calls(err);
}
