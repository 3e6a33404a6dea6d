/* The audit log: one JSON line for each event, written off the loop and in order. */
#pragma once

#include "gateway/config.h"

/* Who did it. No string is NULL. */
struct actor {
    const char *accessor_id, *token_name, *source, *reason;
};

/* Used before audit_write returns. */
struct audit_event {
    const char *name;                   /* start, attach, end, refusal, kill, recording-failed */
    const struct session_info *session; /* of a refusal: as much as the request said */
    const struct actor *actor;          /* NULL for the one who started the session */
    const char *mode;                   /* of an attach: resume, own, write, watch; or NULL */
    const char *cause;                  /* or NULL */
};

typedef void audit_done_fn(void *ctx, const struct error *err);

MUST_USE struct audit *audit_open(const struct server_config *config, struct error *err);
/* Blocks until what is queued has been written. Cancel what waits first. Takes NULL. */
void audit_close(struct audit *audit);
void audit_reopen(struct audit *audit);
/* Calls `done` once the kernel has the whole line, or with why not. With a NULL `done` it returns
 * NULL, and a failure is only logged. */
struct audit_write *audit_write(struct audit *audit, const struct audit_event *event,
                                audit_done_fn *done, void *ctx);
/* The line is still written. Takes NULL. */
void audit_write_cancel(struct audit_write *write);
