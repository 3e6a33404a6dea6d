/* What is known of a session: who started what, where, and how it went. */
#pragma once

#include "model/exec/exec.h"
#include "model/stamp.h"

#define MAX_REASON_BYTES 1024
#define NO_EXIT_CODE (-1)

enum session_state {
    SESSION_RUNNING,
    SESSION_RECONNECTING,
    SESSION_DETACHED,
    SESSION_ENDED,
    SESSION_LOST /* with its node or gateway; it is revived if the node returns with it */
};

/* The kind of an end, whose `cause` has the words. */
enum session_ending {
    ENDING_NONE, /* it is live, or an earlier release ended it: see session_ending_of */
    ENDING_EXITED,
    ENDING_LEFT, /* its owner hung up, or stayed away */
    ENDING_TASK, /* its task ended under it */
    ENDING_LIMIT,
    ENDING_OTHER,
    /* No home may claim these. */
    ENDING_KILLED,
    ENDING_REVOKED,
    ENDING_LOST,
};

enum direction {
    DIRECTION_IN,
    DIRECTION_OUT,
    DIRECTION_COUNT
};

/* What the first `entries` of a recording have used of its limit. Over the limit means cut. */
struct recording_count {
    int64_t entries;
    int64_t bytes[DIRECTION_COUNT];
};

struct session_info {
    struct stamp stamp;
    char *id;
    char *accessor_id, *token_name; /* empty for a caller with no token */
    char *person, *person_name;     /* its owner, whichever token they bring; may be empty */
    char *access_request_id;        /* that allows it; may be empty */
    char *peer; /* a tokenless caller's identity, from its connection; may be empty */
    char *source, *reason;
    char *region, *namespace, *job_id, *alloc_id, *task, *node_id, *node_name;
    char *alloc_name;    /* "job.group[0]" */
    enum exec_kind kind; /* unless it is EXEC_COMMAND, `command` holds the target */
    /* Any bytes, except in the store: see session_info_for_store. */
    struct strings command;
    char *action; /* the name that the job has for `command`, if it was started by that */
    char *user;   /* empty for the task's */
    char *term;
    int64_t rows, columns;
    bool tty;
    bool has_toolbox;       /* its kind is EXEC_COMMAND even so, which every release can read */
    bool is_plain;          /* no terminal, variables, directory or user: allow_exec can grant it */
    bool reaches_host;      /* its driver does not isolate files */
    bool may_reach_host;    /* the same, if its driver or network is not known to isolate */
    bool is_by_orch_rights; /* Nomad itself would not let its owner start it */
    bool is_in_nomad;
    bool has_shim;      /* its home is a shim in its task */
    bool has_companion; /* which carries its bytes, in place of Nomad */
    char *home_secret;  /* what a shim asks of a keeper; never shown */
    char *caveat;       /* in Nomad with no shim: why, and what is therefore not guaranteed */
    bool is_unverified; /* known only from its node: its first server died before storing it */
    bool records_output, records_input;
    bool must_record;     /* whatever the settings say */
    int64_t record_limit; /* bytes in each direction; 0 for no limit */
    int64_t start_time_ns;

    enum session_state state;
    struct strings attached; /* "name (mode)" */
    int64_t end_time_ns, bytes_in, bytes_out, exit_code;
    int64_t retained_since_ns; /* the end time by clock_stamp_ns; retention counts from it */
    char *cause;               /* of an end that was not the command's own */
    enum session_ending ending;
    char *recording_error;
    struct strings recording_cuts;   /* "input", "output": what went over `record_limit` */
    struct recording_count *counted; /* for its next keeper, and somewhat behind; may be NULL */
    char *keeper_id;                 /* the server that last wrote this */
    struct strings keepers;          /* names of the servers that hold parts of its recording */
    char *kill_cause;                /* set to have its keeper end it */
};

/* Durations; 0 for no grace, or no limit. */
struct session_terms {
    int64_t resume_grace_ns, detach_grace_ns, idle_timeout_ns, max_duration_ns;
};

enum attach_mode {
    ATTACH_OWN,
    ATTACH_WRITE,
    ATTACH_WATCH
};

/* A caller who attaches to a session, as the keeper has authorised them. */
struct participant {
    enum attach_mode mode;
    char *name;
    char *secret_hash; /* of an owner who may resume */
    bool resumes;      /* continues the owner's attachment instead of replacing it */
    int64_t offset;    /* how much output the caller already has */
    int64_t attempt;   /* counts up, so that a delayed resume cannot fence a later one */
};

DECLARE_RECORD(session_info)
DECLARE_RECORD(session_terms)
DECLARE_RECORD(participant)

static inline bool session_is_live(const struct session_info *info) {
    return info->state < SESSION_ENDED;
}

/* Whether its home is the server that started it, so that it ends with that server. */
static inline bool session_lives_in_keeper(const struct session_info *info) {
    return info->is_in_nomad && !info->has_shim;
}

/* Whom the session's use of the server is charged to. Unknown callers share the account "". */
static inline const char *session_account(const struct session_info *info) {
    return *info->person ? info->person : *info->accessor_id ? info->accessor_id : info->peer;
}

const char *session_state_name(enum session_state state);
const char *session_ending_name(enum session_ending ending);
/* Also for a record that has only a state and a cause. */
enum session_ending session_ending_of(const struct session_info *info);
const char *attach_mode_name(enum attach_mode mode);
/* A copy in which every string is UTF-8 and short. */
struct session_info *session_info_for_store(const struct session_info *info);
/* Says how a session ended, as an ERR_GONE. Returns -1. */
int session_explain_end(const struct session_info *info, struct error *err);
