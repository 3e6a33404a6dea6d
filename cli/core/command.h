/* Commands and their flags are tables, from which parsing and help both come. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

enum flag_kind {
    FLAG_BOOL,   /* -x, -x=false */
    FLAG_STRING, /* -x V, -x=V */
    FLAG_LIST,   /* may be repeated */
};

/* Takes one dash or two. A table ends with a zeroed row. */
struct flag {
    const char *name;
    enum flag_kind kind;
    const char *value_name; /* for help: "FILE" */
    const char *help;
};

/* A parsed command line. Flags end at the first word that is not a flag, or at "--". */
struct invocation {
    const struct command *command;
    struct strings args;
    struct vec flags;
    bool wants_help;
};

struct api;

struct command {
    const char *name;      /* "alloc exec" */
    const char *arguments; /* for help: "ALLOC [COMMAND...]" */
    const char *summary;   /* one line */
    const char *details;   /* paragraphs and examples; may be NULL */
    const struct flag *flags;
    bool calls_api;         /* adds -address, -token, -region, -namespace and the TLS flags */
    bool lists;             /* when given no argument: adds -filter, which goes with each request */
    bool is_about_login;    /* it gets no saved token, and takes no -token */
    int min_args, max_args; /* max_args is -1 for no limit */
    int failure_status;     /* of orch's own failures, bad usage included; 0 means 1 */
    /* Returns the exit status, or -1 with an error that main prints. */
    int (*run)(const struct invocation *invocation, struct error *err);
    /* In place of `run`, for a command that only makes requests. It implies `calls_api`. */
    int (*call)(const struct api *api, const struct invocation *invocation, struct error *err);
};

/* The flags of every command that calls the API. */
extern const struct flag api_flags[];
/* The flags of every command that lists. */
extern const struct flag list_flags[];

static inline bool command_calls_api(const struct command *command) {
    return command->calls_api || command->call;
}

static inline bool word_is_flag(const char *word) {
    return word[0] == '-' && word[1];
}

/* Adds each `struct flag` that the command takes. */
void command_collect_flags(const struct command *command, struct vec *flags);

/* `words` follow the command's name and end with NULL. Deinit the invocation even on failure. */
MUST_USE int invocation_parse(struct invocation *invocation, const struct command *command,
                              char *const *words, struct error *err);
void invocation_deinit(struct invocation *invocation);

/* As if it had been given last. False if the command has no such flag. */
bool invocation_add_flag(struct invocation *invocation, const char *name, const char *value);
/* NULL if it has none of that name. */
const struct flag *command_flag(const struct command *command, const char *name);

/* Of a flag that is given twice, the last value counts. */
bool flag_given(const struct invocation *invocation, const char *name);
bool flag_bool(const struct invocation *invocation, const char *name, bool otherwise);
const char *flag_string(const struct invocation *invocation, const char *name,
                        const char *otherwise);
/* Never NULL. */
const struct strings *flag_list(const struct invocation *invocation, const char *name);
/* Leaves `*value` as it is if the flag is not given. */
MUST_USE int flag_int(const struct invocation *invocation, const char *name, int64_t min,
                      int64_t max, int64_t *value, struct error *err);
/* Adds the values of a list flag, each of the form KEY=VALUE. */
MUST_USE int flag_pairs(const struct invocation *invocation, const char *name,
                        struct string_map *pairs, struct error *err);

extern const struct command agent_command, alloc_exec_command;
