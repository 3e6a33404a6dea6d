/* What an agent and a home of sessions say to each other. A home outlives the release that started
 * it: add to this, and change nothing.
 *
 * They speak yamux, and each stream carries frames. The agent's first stream is the control stream,
 * whose frames are notices with a "Kind"; either end ignores a kind that it does not know. The
 * agent's other streams are requests to home/service.h. The home opens none.
 *
 * Only the agent that started a home starts sessions in it, so `source_plan` may change freely. */
#pragma once

#include "home/frame_stream.h"

#define HOME_NAME "home" /* as /proc shows it */

/* To the home. */
#define CONTROL_HELLO "hello" /* comes first, because a stream is opened by its first byte */
#define CONTROL_LIST "list"   /* answered with CONTROL_SESSIONS */
#define CONTROL_ALLOC_ENDED "alloc-ended" /* "AllocID" */
#define CONTROL_TASK_ENDED "task-ended"   /* "AllocID", "Task"; it may start again */
#define CONTROL_ABORT "abort"             /* "Cause": ends every session, and then the home */
/* To the agent. */
#define CONTROL_SESSIONS "sessions" /* "IDs" */
#define CONTROL_GOODBYE "goodbye"   /* the home ends, and has no session left */

/* Where a new session's source is, as the agent has found and checked it. A start request has this
 * as its "Plan". */
struct source_plan {
    char *supervisor; /* its folder */
    char *toolbox;    /* the path of the node's busybox */
    /* The container's /dev/pts, as a path to the agent's descriptor; empty for the host's. The
     * device shows whether that descriptor is still the same. */
    char *terminals;
    int64_t terminals_device;
    char *network;               /* of a forward or a listen; see dial_start */
    struct string_map ports;     /* of a forward: the number for each name that the caller gave */
    struct string_map addresses; /* by the same names, for ports that are not only on loopback */
    bool is_privileged;          /* of a listen: the task could bind whatever port the home can */
};

DECLARE_RECORD(source_plan)

/* Takes `fields`, which may be NULL. */
void control_send(struct frame_stream *control, const char *kind, json_t *fields);
/* NULL for a frame that is no notice. */
json_t *control_read(const struct frame *frame);
/* The transport for one end of the connection. Takes the socket. */
MUST_USE struct channel *home_socket_channel(int fd, struct error *err);
