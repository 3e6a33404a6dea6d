/* The node's files: records in JSON, beside a format version. Reading and writing block.
 * docs/formats.md lists them. A new kind also needs a row in `versioned_files`.
 */
#pragma once

#include "model/alloc.h"
#include "model/job/job.h"

struct identity {
    char *id, *secret;
};

/* What is saved of a task besides the state that is reported. */
struct task_progress {
    char *name;
    char *run_id; /* saved before the run starts, and emptied once its end is recorded */
    /* Of the restart policy. */
    int64_t interval_start_ns, attempts, restart_at_ns;
    bool restart_ordered;      /* by a user, so the end of this run is no failure */
    bool awaits_turn;          /* all tasks were restarted, so its next run follows the lifecycle */
    int64_t fetched_artifacts; /* how many, from the first */
    struct string_map locale;  /* the variables of it that templates have set */
};

struct saved_alloc {
    struct alloc *alloc;
    struct job *job;
    struct vec progress;
    /* The IP of its ports. Tasks go on listening there when the node's address changes. */
    char *address;
    /* The allocation's folders are gone. This record stays while servers know the allocation, so
     * that they still learn how it ended and it is never started again. */
    bool collected;
    /* The servers' last list lacked the allocation, so its files stay until they order otherwise.
     */
    bool unknown;
};

DECLARE_RECORD(identity)
DECLARE_RECORD(task_progress)
DECLARE_RECORD(saved_alloc)

/* What state_write takes. Made on the loop, so that the record may change meanwhile. */
json_t *state_encode(const struct record_type *type, const void *record);
MUST_USE int state_write(const char *path, const json_t *encoded, struct error *err);
/* ERR_NOT_FOUND if there is no such file. */
MUST_USE void *state_read(const char *path, const struct record_type *type, struct error *err);

/* Makes the names in a folder durable. */
MUST_USE int state_sync_folder(const char *path, struct error *err);

/* The node remembers how its last 10,000 destroyed allocations ended, at least, so that servers
 * with an older state cannot have one run again. A key is an allocation's ID or its batch slot.
 * Both are safe on any thread. */
MUST_USE int destroyed_log_add(const char *data_dir, const char *key, bool completed,
                               struct error *err);
/* CLIENT_COMPLETE or CLIENT_FAILED; CLIENT_PENDING if it is not there. */
enum client_status destroyed_log_find(const char *data_dir, const char *key);

/* The ID of a run, which names its folder, ends in the task's place in its group. So the runs of an
 * allocation can be found without its state.json. */
char *state_new_run_id(size_t task_index);
/* NULL if that task has no folder in `state_dir`. */
char *state_find_run_id(const char *state_dir, size_t task_index, size_t task_count);

/* The folder of one run of a task has one version for all that its driver and supervisor keep
 * there. So has the folder of a home of sessions. */
MUST_USE int state_make_run_folder(const char *folder, struct error *err);
/* ERR_UNSUPPORTED if a newer release made it. */
MUST_USE int state_check_run_folder(const char *folder, struct error *err);

/* ERR_UNSUPPORTED if a newer release wrote any file. It changes nothing, and comes first: a node
 * that went on without such a file would start its task again, or remove what that task uses. */
MUST_USE int state_check_formats(const char *data_dir, struct error *err);
/* Makes the folders and returns a descriptor that keeps other agents out of them. */
MUST_USE int state_lock(const char *data_dir, struct error *err);
/* Creates the identity on first use. */
MUST_USE struct identity *identity_load(const char *data_dir, struct error *err);
