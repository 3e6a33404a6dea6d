#include "node/task/container/container.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "node/task/container/attach.h"
#include "node/task/container/bundle.h"
#include "node/task/container/cgroups.h"
#include "node/task/container/runc.h"

#define OTHER_NAMESPACES                                                                           \
    (CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET | CLONE_NEWCGROUP)

/* Joining a mount namespace, even one's own, moves the thread to that namespace's root. */
static void *compare_roots(void *differ) {
    struct statx own, outer;
    AUTO_CLOSE int process = pidfd_open(getpid(), 0);
    *(bool *)differ = statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &own) == 0 &&
                      unshare(CLONE_FS) == 0 && setns(process, CLONE_NEWNS) == 0 &&
                      statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &outer) == 0 &&
                      (own.stx_mnt_id != outer.stx_mnt_id || own.stx_ino != outer.stx_ino);
    return NULL;
}

bool container_host_is_chrooted(void) {
    bool differ = false;
    pthread_t thread;
    if (pthread_create(&thread, NULL, compare_roots, &differ) == 0)
        pthread_join(thread, NULL);
    return differ;
}

/* The init is a child that has not been reaped, so its ID is still its own. */
static int take_hold(struct container *container, struct error *err) {
    AUTO_FREE char *terminals = xasprintf("/proc/%d/root/dev/pts", container->init_pid);
    if ((container->init = pidfd_open(container->init_pid, 0)) < 0 ||
        (container->supervisor = pidfd_open(getpid(), 0)) < 0 ||
        (container->terminals = open(terminals, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "reach its init");
    return runc_cgroups(".", &container->cgroups, err);
}

/* So that nothing outlives a supervisor that is killed, the init holds a pipe from it, and the
 * kernel signals the init when that closes. */
static int start_init(struct container *container, struct error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO_CLOSE int input = ends[0];
    container->lifeline = ends[1];
    container->init_pid = runc_run(container->isolation->runc, ".", input, err);
    if (container->init_pid < 0)
        return -1;
    if (fcntl(input, F_SETOWN, container->init_pid) < 0 || fcntl(input, F_SETSIG, SIGTERM) < 0 ||
        fcntl(input, F_SETFL, O_ASYNC) < 0)
        return error_errno(err, "tie its init to the supervisor");
    return 0;
}

struct container *container_create(const struct isolation *isolation, struct error *err) {
    struct container *container = NEW(struct container);
    *container = (struct container){
        .isolation = isolation, .init = -1, .supervisor = -1, .terminals = -1, .lifeline = -1};
    if (bundle_write(isolation, err) == 0 && start_init(container, err) == 0 &&
        take_hold(container, err) == 0 && attach_volumes(isolation, container->init, err) == 0)
        return container;
    error_wrap(err, "create the container");
    container_destroy(container);
    return NULL;
}

void container_kill(const struct container *container) {
    pidfd_send_signal(container->init, SIGKILL, NULL, 0);
}

void container_destroy(struct container *container) {
    if (!container)
        return;
    struct error err;
    if (runc_delete(container->isolation->runc, ".", &err) < 0)
        log_warn("%s", err.message); /* the agent tries again */
    fd_close(&container->init);
    fd_close(&container->supervisor);
    fd_close(&container->terminals);
    fd_close(&container->lifeline);
    string_map_clear(&container->cgroups);
    free(container);
}

pid_t container_fork(const struct container *container) {
    if (setns(container->init, CLONE_NEWPID) < 0)
        return -1;
    pid_t pid = fork();
    int cause = errno;
    if (pid != 0)
        setns(container->supervisor, CLONE_NEWPID); /* or runc would be run in there too */
    errno = cause;
    return pid;
}

/* An agent that is shielded from the kernel's killer must not pass that on. */
static bool expose_to_oom_killer(void) {
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    return write(fd, "0", 1) == 1 || errno == EACCES; /* it is above 0, and may not go down */
}

int container_enter(const struct container *container, struct error *err) {
    if (cgroups_join(&container->cgroups, err) < 0)
        return -1;
    if (!expose_to_oom_killer() || setns(container->init, OTHER_NAMESPACES) < 0)
        return error_errno(err, "enter the container");
    return 0;
}

bool container_ran_out_of_memory(struct container *container, int wait_status) {
    /* A shell passes the death of its child on as a code. */
    int killer = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;
    if (killer != SIGKILL || cgroups_oom_kills(&container->cgroups) <= container->oom_kills)
        return false;
    container->oom_kills++;
    return true;
}

void container_forget_oom_kills(struct container *container) {
    if (container)
        container->oom_kills = cgroups_oom_kills(&container->cgroups);
}
