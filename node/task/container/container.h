/* A task's container, as its supervisor holds it. runc creates it around an init that only reaps
 * orphans. The task and its execs all come in by one way, as children of the supervisor: so they
 * have the same confinement, their exact exit status is known, and none of them is process 1. */
#pragma once

#include <sys/types.h>

#include "node/task/container/isolation.h"
#include "node/task/user.h"

struct container {
    const struct isolation *isolation;
    pid_t init_pid;
    int init, supervisor; /* process descriptors */
    int terminals;        /* its /dev/pts */
    int lifeline;         /* when it closes, the init ends */
    struct string_map cgroups;
    int64_t oom_kills; /* how many have been attributed to a process */
};

/* Fails, naming the call, if the kernel lacks or refuses one that containers need. */
MUST_USE int container_check_kernel(struct error *err);
/* Whether this process is in a chroot. Whatever entered one of its containers would then find
 * itself at the root outside, unconfined. */
bool container_host_is_chrooted(void);

/* Blocks, and keeps its state in the current folder. The caller is a subreaper. */
MUST_USE struct container *container_create(const struct isolation *isolation, struct error *err);
/* Kills every process in the container. */
void container_kill(const struct container *container);
/* Blocks. Every child in the container must have been reaped. Takes NULL. */
void container_destroy(struct container *container);

/* Like fork, into the container's PID namespace. The child goes on with container_enter and
 * privileges_drop. */
pid_t container_fork(const struct container *container);
/* Joins the container's cgroups, other namespaces and root. */
MUST_USE int container_enter(const struct container *container, struct error *err);

/* Whether a process that has just ended this way ran out of memory. */
bool container_ran_out_of_memory(struct container *container, int wait_status);
/* Keeps earlier OOM kills, of processes that others reaped, from being blamed for a later exit.
 * Takes NULL. */
void container_forget_oom_kills(struct container *container);

/* Becomes the user for good, with no capability, no way to gain one, and the seccomp filter. */
MUST_USE int privileges_drop(const struct user *user, struct error *err);

/* A network namespace with only loopback, which lasts while it is mounted on a file. Both calls
 * block, and are idempotent. */

MUST_USE int network_namespace_create(const char *path, struct error *err);
MUST_USE int network_namespace_destroy(const char *path, struct error *err);
