/* The tables of the endpoints of sessions and logs, each ended by a zeroed row. */
#pragma once

#include "gateway/core/endpoint.h"

extern const struct endpoint stream_endpoints[], session_endpoints[], recording_endpoints[],
    search_endpoints[];

/* Answers an authorised call for a log or a file, and relays `source` while its grant lasts. */
void download_relay(struct call *call, struct frame_stream *source);

/* The request of every row whose refusals are audited. */
struct session_request {
    struct exec_spec spec; /* of a start */
    char *task, *reason;
    char *action, *group; /* of a start whose command is the one that the job has by that name */
    char *mode;           /* of an attach: own, write or watch; empty for the usual one */
    char *resume_secret;  /* of an owner who may resume */
    bool resumes;
    bool wants_toolbox;      /* the same as the kind EXEC_TOOLBOX */
    bool splits;             /* see session_split_if_listed */
    bool allows_restart;     /* goes on although Nomad will restart the task for it */
    int64_t offset, attempt; /* see struct participant */
};

extern const struct record_type session_request_type;

/* The `on_refused` of those rows. */
void audit_refusal(const struct call *call, const struct error *err);
