/* What a task's container is made of. It is part of the supervisor's protocol. */
#pragma once

#include "base/record.h"

struct bind {
    char *source, *target; /* on the host, and in the container */
    bool writable, noexec; /* of a volume */
    bool optional;         /* left out if the source is missing */
    bool follows_host;     /* of a volume: what the host later mounts beneath it shows too */
};

struct isolation {
    char *runc, *init;            /* programs of the host */
    char *cgroup;                 /* a name that no other run has */
    char *rootfs;                 /* a folder whose entries come before the binds; or empty */
    struct vec binds;             /* parents first */
    struct vec volumes;           /* binds whose paths a job or task can alter; parents first */
    char *alloc_dir;              /* beneath it, no link is followed to a volume's source */
    struct strings private_paths; /* of the host: covered where a read-only bind would show them */
    char *network;                /* the path of a namespace; empty for the host's */
    int64_t cpu_mhz, memory_mb;
};

DECLARE_RECORD(isolation)

/* Each adds a read-only bind, and returns it for the caller to adjust. */
struct bind *isolation_add_volume(struct isolation *isolation, const char *source,
                                  const char *target);
struct bind *isolation_bind(struct isolation *isolation, const char *source, const char *target);
