/* The audit log: one JSON line for each event, written and synced off the loop, in order. */
#pragma once

#include "gateway/audit/disk_space.h"
#include "gateway/core/principal.h"

/* Who caused an event. No string is NULL. */
struct actor {
    const char *accessor_id, *token_name, *source, *reason;
    const char *account; /* whom the line is charged to */
    const char *person, *person_name;
};

/* Borrowed only until audit_write returns. */
struct audit_event {
    const char *name;                   /* start, attach, end, refusal, kill, file, recording-* */
    const struct session_info *session; /* of a refusal: as much as the request said */
    const struct actor *actor;          /* NULL for the session's owner */
    const char *mode;                   /* of an attach: resume, own, write, watch; or NULL */
    const char *cause;                  /* or NULL */
    json_t *more;                       /* fields of its own, or NULL */
};

/* Adds a field for bytes that a caller chose. If they are not text, "<key>Base64" has them too. */
void audit_add_bytes(json_t *fields, const char *key, struct span bytes);

/* A line about a call that is no session's. Borrowed only until audit_write_call returns. */
struct audit_call_line {
    const char *name; /* call, result, or a step of an access request */
    json_t *fields;   /* texts and numbers */
    const struct account *account;
    bool is_expendable; /* of a call that did not pass audit_check_call */
};

typedef void audit_done_fn(void *ctx, const struct error *err);

MUST_USE struct audit *audit_open(const struct server_config *config, const struct disk_space *disk,
                                  struct error *err);
/* Blocks until all queued lines are written. First cancel the writes that have a waiter. Takes
 * NULL. */
void audit_close(struct audit *audit);
/* Before the first write. The spool must outlast the log. Blocks while it catches up. */
struct spool;
void audit_copy_to(struct audit *audit, struct spool *spool);
void audit_reopen(struct audit *audit);
/* Fails while the file cannot be written. */
MUST_USE int audit_check(const struct audit *audit, struct error *err);
/* Before work that will be audited: fails if the account has lately had its share of the log. */
MUST_USE int audit_check_share(struct audit *audit, const char *account, struct error *err);
/* Calls `done` once the whole line is on disk, or with why not. With a NULL `done` it returns
 * NULL, and a failure is only logged. */
struct audit_write *audit_write(struct audit *audit, const struct audit_event *event,
                                audit_done_fn *done, void *ctx);
/* Before a call is announced: fails with ERR_FULL if the account has lately had its share of the
 * log, and otherwise if the disk has no room. */
MUST_USE int audit_check_call(struct audit *audit, const struct account *account,
                              struct error *err);
/* As audit_write. */
struct audit_write *audit_write_call(struct audit *audit, const struct audit_call_line *line,
                                     audit_done_fn *done, void *ctx);
/* Cancels the callback; the line is still written. Takes NULL. */
void audit_write_cancel(struct audit_write *write);
