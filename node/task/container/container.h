/* A task's container, as its supervisor holds it. runc creates it around an init that only reaps
 * orphans. The task and its execs all come in by one way, as children of the supervisor: so they
 * have the same confinement, their exact exit status is known, and none of them is process 1. */
#pragma once

#include <sys/types.h>

#include "node/task/container/isolation.h"

struct container {
    const struct isolation *isolation;
    pid_t init_pid;
    int init, supervisor; /* process descriptors */
    int terminals;        /* its /dev/pts */
    int lifeline;         /* when it closes, the init ends */
    struct string_map cgroups;
    int64_t oom_kills; /* that have been put down to a process */
};

/* Whether this process is in a chroot. Whatever entered one of its containers would then find
 * itself at the root outside, unconfined. */
bool container_host_is_chrooted(void);

/* Blocks, and keeps its state in the current folder. The caller is a subreaper. */
MUST_USE struct container *container_create(const struct isolation *isolation, struct error *err);
/* Kills all that is in it. */
void container_kill(const struct container *container);
/* Blocks, and every child in it must have been reaped. Takes NULL. */
void container_destroy(struct container *container);

/* Like fork, into its PID namespace. The child goes on with container_enter and privileges_drop. */
pid_t container_fork(const struct container *container);
/* Joins its cgroups, its other namespaces and its root. */
MUST_USE int container_enter(const struct container *container, struct error *err);

/* Whether a process that has just ended this way ran out of memory. */
bool container_ran_out_of_memory(struct container *container, int wait_status);
/* Kills so far, of processes that others reaped, explain no later death. Takes NULL. */
void container_forget_oom_kills(struct container *container);
