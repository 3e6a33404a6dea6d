/* Follows which recordings the archive has, and reads their sessions' records. It blocks. */
#pragma once

#include <uv.h>

#include "base/tree.h"
#include "gateway/audit/archive/layout.h"
#include "gateway/audit/archive/s3.h"

/* How much of a recording the archive has. */
struct holding {
    int64_t bytes; /* -1 until the archive has been listed */
    int64_t segments;
};

/* What has become of a recording. The receiver frees it and its members. */
struct finding {
    char *name;
    struct session_info *info; /* NULL if it is gone, or has no record that can be used */
    struct strings finished;   /* tags of the writers whose whole part is there */
};

/* Set `s3`, zero the rest, and call follower_init. */
struct follower {
    struct s3 s3;
    uv_mutex_t lock;    /* for others to read the next two */
    struct tree listed; /* by folder */
    bool has_listed;
    struct tree stale;        /* a set of the folders that are to be reported */
    struct tree seen_changes; /* a set of the recent ones */
    int64_t polled_ns, record_bytes, listings;
    uint64_t next_listing_ns;
    bool has_left_out; /* the oldest, for lack of memory */
};

void follower_init(struct follower *follower);
void follower_deinit(struct follower *follower);
/* Adds some findings, also if it fails. More are waiting while `stale` has any. */
MUST_USE int follower_step(struct follower *follower, struct vec *findings, struct error *err);
/* For any thread. It does not wait for the archive. */
struct holding follower_holding(struct follower *follower, const char *recording_name);
