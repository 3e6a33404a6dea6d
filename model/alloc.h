/* An allocation: one instance of a job's group, placed on a node. */
#pragma once

#include "model/job/job.h"

enum desired_status {
    DESIRED_RUN,
    DESIRED_STOP
};
enum client_status {
    CLIENT_PENDING,
    CLIENT_RUNNING,
    CLIENT_COMPLETE,
    CLIENT_FAILED,
    CLIENT_LOST
};
enum task_phase {
    TASK_PENDING,
    TASK_RUNNING,
    TASK_DEAD
};

enum health {
    HEALTH_UNJUDGED, /* its group does not roll out, or did not when it was placed */
    HEALTH_PENDING,
    HEALTH_HEALTHY,
    HEALTH_UNHEALTHY /* it has failed, or missed its deadline and may yet become healthy */
};

#define MAX_TASK_EVENTS 10
/* The last event of a batch task whose node cannot tell whether it has run. It is not retried. */
#define EVENT_OUTCOME_UNKNOWN "Outcome Unknown"
/* The "DesiredStatus" that tells a node to stop an allocation and delete its files. */
#define DESIRED_DESTROY "destroy"

struct task_event {
    char *type, *message; /* "Type", "DisplayMessage" */
    int64_t time_ns, exit_code, signal;
    bool oom_killed;
};

struct task_state {
    char *name;
    enum task_phase phase; /* "State" */
    bool failed;
    int64_t restarts, started_at_ns, finished_at_ns, last_restart_ns;
    struct vec events;
};

struct alloc {
    struct stamp stamp;
    char *id, *name, *namespace, *node_id, *node_name, *job_id, *group, *eval_id;
    char *previous_id; /* "PreviousAllocation": the allocation that this one replaces */
    int64_t retries;   /* how many predecessors in a row failed or were lost */
    int64_t job_version, index, create_time_ns, modify_time_ns;
    enum desired_status desired;
    char *desired_description;
    struct vec ports; /* of port_request, each with its number; assigned with the node */
    enum health health;
    /* By the servers' clock, since when its tasks have run, and its checks passed too; or 0. They
     * are followed only until it is healthy. */
    int64_t running_since_ns, passing_since_ns;

    /* Reported by the node. */
    enum client_status status;
    char *status_description;
    struct vec task_states;
};

DECLARE_RECORD(task_event)
DECLARE_RECORD(task_state)
DECLARE_RECORD(alloc)

/* Whether no task of the allocation runs any more, or will run. */
static inline bool alloc_is_finished(const struct alloc *alloc) {
    return alloc->status >= CLIENT_COMPLETE;
}

/* Whether the allocation is running or pending, and has not been told to stop. */
static inline bool alloc_is_live(const struct alloc *alloc) {
    return alloc->desired == DESIRED_RUN && !alloc_is_finished(alloc);
}

/* Whether the allocation was lost with its node, and has been neither replaced nor stopped since.
 * The scheduler revives it if the node returns. */
static inline bool alloc_may_return(const struct alloc *alloc) {
    return alloc->desired == DESIRED_RUN && alloc->status == CLIENT_LOST;
}

static inline bool alloc_awaits_health(const struct alloc *alloc) {
    return alloc->health == HEALTH_PENDING || alloc->health == HEALTH_UNHEALTHY;
}

/* Whether the allocation's ports and volumes are still reserved. */
static inline bool alloc_holds_resources(const struct alloc *alloc) {
    return !alloc_is_finished(alloc) || alloc_may_return(alloc);
}

const char *desired_status_name(enum desired_status status);
const char *client_status_name(enum client_status status);
/* NULL if the node has not reported that task. */
const struct task_state *alloc_task_state(const struct alloc *alloc, const char *task);
/* The number that a label, or a number's text, stands for; 0 if none. */
uint16_t alloc_find_port(const struct alloc *alloc, const char *name);
bool alloc_owns_port(const struct alloc *alloc, uint16_t number);

bool alloc_has_failed_task(const struct alloc *alloc);
bool alloc_are_tasks_dead(const struct alloc *alloc);
/* Sets the allocation's status from the states of its tasks. */
void alloc_derive_status(struct alloc *alloc);

/* Whether an allocation in the API's form is running, has not been told to stop, and has `task`
 * (unless that is ""). */
bool alloc_json_runs(const json_t *alloc, const char *task);
