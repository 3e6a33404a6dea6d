/* A command to run inside a task, and how it ended. */
#pragma once

#include "base/record.h"

#define MAX_COMMAND_BYTES (512 * KIB) /* arguments and environment together */
#define MAX_FORWARDED_PORTS 256
#define MULTIPLEX_NODE_PROTOCOL 5
#define SFTP_NODE_PROTOCOL 6
#define LISTEN_NODE_PROTOCOL 6
#define SPARSE_YES "y"
#define SPARSE_NO "n"
#define TERMINAL_LOCALE "C.UTF-8" /* LANG, where no variable chooses one */
#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

enum exec_kind {
    EXEC_COMMAND,
    EXEC_UPLOAD,   /* unpacks a tar stream from its input at the path `target` */
    EXEC_DOWNLOAD, /* packs the path `target` to its output */
    EXEC_SFTP,     /* serves SFTP on its input and output, and has no `target` */
    EXEC_FORWARD,  /* connects to the port `target`, a number or a label, on the task's loopback */
    EXEC_LISTEN,   /* accepts connections to the one number in `ports`, on the task's loopback */
    /* A command that busybox's shell runs. It is a kind, not a flag, because every earlier release
     * refuses a kind that it does not know, but skips a field. */
    EXEC_TOOLBOX,
};

static inline bool exec_kind_is_command(enum exec_kind kind) {
    return kind == EXEC_COMMAND || kind == EXEC_TOOLBOX;
}

static inline bool exec_kind_is_network(enum exec_kind kind) {
    return kind == EXEC_FORWARD || kind == EXEC_LISTEN;
}

struct exec_spec {
    enum exec_kind kind;
    char *target; /* for every kind but a command, which alone has `command`, `tty` and `env` */
    /* Of a forward, in place of `target`: the session multiplexes connections to these ports. */
    struct strings ports;
    bool is_trial; /* of a forward: checks all but connects to nothing */
    /* Of a download: the caller reads sparse entries. Of an upload: it asks whether the task does,
     * and gets SPARSE_YES or SPARSE_NO on stdout. */
    bool is_sparse;
    bool keeps_modes;       /* of an upload: a file that is replaced keeps its mode and owner */
    struct strings command; /* empty for the task's shell */
    bool tty;
    int64_t rows, columns; /* 0 for 24 by 80 */
    char *term;            /* empty for "xterm" */
    struct string_map env; /* over the task's */
    char *workdir;         /* empty for the task's; relative to it */
    char *user;            /* empty for the task's */
};

DECLARE_RECORD(exec_spec)

/* Also for a record that starts with an exec_spec. */
#define EXEC_SPEC_FIELDS                                                                           \
    FIELD(exec_spec, kind, "Kind", FIELD_ENUM, .names = exec_kind_names),                          \
        FIELD(exec_spec, is_trial, "Trial", FIELD_BOOL),                                           \
        FIELD(exec_spec, is_sparse, "Sparse", FIELD_BOOL),                                         \
        FIELD(exec_spec, keeps_modes, "KeepModes", FIELD_BOOL),                                    \
        FIELD(exec_spec, target, "Target", FIELD_STRING),                                          \
        FIELD(exec_spec, ports, "Ports", FIELD_STRINGS),                                           \
        FIELD(exec_spec, command, "Cmd", FIELD_STRINGS), FIELD(exec_spec, tty, "Tty", FIELD_BOOL), \
        FIELD(exec_spec, rows, "Rows", FIELD_INT),                                                 \
        FIELD(exec_spec, columns, "Columns", FIELD_INT),                                           \
        FIELD(exec_spec, term, "Term", FIELD_STRING),                                              \
        FIELD(exec_spec, env, "Env", FIELD_STRING_MAP),                                            \
        FIELD(exec_spec, user, "User", FIELD_STRING),                                              \
        FIELD(exec_spec, workdir, "Workdir", FIELD_STRING)

extern const char *const exec_kind_names[];

MUST_USE int exec_spec_validate(const struct exec_spec *spec, struct error *err);

/* Whether its command is empty, or names a well-known shell. */
bool exec_spec_asks_for_shell(const struct exec_spec *spec);

/* The port of a listen, 0 for any; or -1. */
MUST_USE int exec_spec_listen_port(const struct exec_spec *spec, struct error *err);

/* Those that choose how characters are encoded. Ends with NULL. */
extern const char *const locale_variables[];

struct exit_status {
    int code; /* as a shell has it: 128 + signal, 127 not found, 126 not runnable */
    int signal;
    bool oom_killed;
    bool follows_task; /* of an exec whose task had ended first */
};

/* For a status as waitpid gives it. */
struct exit_status exit_status_from_wait(int wait_status);

/* The number of "SIGTERM", "TERM" or "term"; 0 if there is no such signal. */
int signal_from_name(const char *name);
/* "SIGTERM", to free. */
char *signal_name(int number);
