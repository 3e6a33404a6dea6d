/* What the files that implement gateway/session/keeper.h share. */
#pragma once

#include "gateway/audit/log.h"
#include "gateway/session/keeper.h"
#include "home/session.h"
#include "store/reconciler.h"

struct keeper {
    struct server *server;
    struct tree kept; /* by session ID */
    struct tree
        expected; /* by node ID, a set (JSON object) of IDs whose journals are still to come */
    struct tree live_by_token, live_by_node; /* tallies, by accessor ID and node ID */
    struct sessions hosted;
    struct timer metering; /* of those */
    struct reconciler *mirror;
    struct view_watch *sessions, *links, *tokens, *policies;
    struct timer recheck;
    int64_t recheck_at_ns;
};

/* A caller's connection through this server. */
struct visit {
    struct kept *kept;
    struct visit *prev, *next;
    struct bridge *bridge;
    enum attach_mode mode;
    char *accessor_id;
    struct nomad_recheck *recheck;
    bool is_start, is_owners;
};

struct kept {
    struct keeper *keeper;
    struct session_info *info;
    struct visit *visits;
    struct nomad_recheck *recheck;
    struct error *verdict; /* why this server is ending it */

    /* While its start line is being written. */
    struct call *starting;
    session_begin_fn *begin;
    json_t *request;

    struct frame_stream *journal;
    struct timer journal_wait;
    unsigned journal_waits;
    struct recorder *recorder;
    uint64_t received, recorded;
    bool has_entries, was_begun;

    struct usage usage; /* of one that is hosted */
    struct audit_write *audit;
    struct deferred settle;
    bool is_counted; /* in the keeper's tallies */
    bool is_stored;  /* the store has `info` as it is */
};

/* keeper.c */

/* Takes `info`. */
struct kept *kept_new(struct keeper *keeper, struct session_info *info);
void kept_changed(struct kept *kept);
/* Lets it go unless a journal comes soon. */
void kept_await_journal(struct kept *kept);
/* Cuts its callers off, and has the session end. */
void kept_condemn(struct kept *kept, enum error_code code, const char *cause);
/* Notes its end, with an audit line of that name. */
void kept_finish(struct kept *kept, const char *event);
/* Acknowledges what is safe, and frees it once all is done; not before this returns. */
void kept_settle(struct kept *kept);
bool keeper_expects(const struct keeper *keeper, const struct session_info *info);

/* journal.c */

/* Takes the stream. */
void kept_take_journal(struct kept *kept, struct frame_stream *journal);
void kept_send_verdict(struct kept *kept);
void kept_drop_journal(struct kept *kept);

/* room.c */

/* Call whenever it begins or ceases to be live; safe twice. */
void kept_count(struct kept *kept, bool is_live);
/* Charges a hosted session's buffers to its owner, also while the owner is away. */
void kept_start_metering(struct kept *kept);
/* Only for a new session: one that moves here from another server is always taken. */
MUST_USE int keeper_check_room(const struct keeper *keeper, const struct session_info *info,
                               struct error *err);

/* visit.c */

/* With NULL, only stops watching them. */
void kept_cut_visits(struct kept *kept, const struct error *why);

/* revoke.c */

void revoke_start(struct keeper *keeper);
void revoke_stop(struct keeper *keeper);
/* For whoever has just come in: checks their rights, and again when their token expires. */
void revoke_check(struct kept *kept);
