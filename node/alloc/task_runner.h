/* Takes one task from pending to dead: starts it, restarts it by its policy and stops it.
 *
 * Its callbacks only record what happened and tell the allocation, which saves that and then calls
 * task_runner_step. So nothing is started or forgotten before the disk says so. */
#pragma once

#include "node/alloc/preparation.h"
#include "node/task/driver/driver.h"
#include "node/task/env.h"
#include "node/task/state.h"

/* What the allocation lends to a task. */
struct task_setup {
    struct placement placement;
    struct task_state *state;
    struct task_progress *progress;
    const struct preparation *preparation;
    const char *alloc_dir, *state_dir;
    /* The task wants a step. With `changed`, its state or its progress must be saved. */
    void (*notify)(void *ctx, bool changed);
    void *ctx;
    size_t index; /* among the tasks of its group */
};

/* What the allocation wants of its tasks just now. */
struct task_orders {
    bool may_start; /* by the group's lifecycle */
    bool stop;
    bool sibling_failed, main_tasks_dead; /* reasons to stop */
    bool leave_running;                   /* the agent is shutting down, and the task goes on */
    bool saved;                           /* no change is waiting for the disk */
    const struct error *save_error;
};

/* Recovers the run that `progress` names, if any. */
struct task_runner *task_runner_new(const struct task_setup *setup);
void task_runner_step(struct task_runner *task, const struct task_orders *orders);
/* Whether the task is dead or left running, with no work under way. Only then may the runner be
 * freed. */
bool task_runner_is_done(const struct task_runner *task);
void task_runner_free(struct task_runner *task);

/* Adds a task event that says why the allocation's preparation is delayed. */
void task_runner_report_progress(struct task_runner *task, const char *message);

const char *task_runner_name(const struct task_runner *task);
int64_t task_runner_restarts(const struct task_runner *task);
bool task_runner_is_running(const struct task_runner *task);
/* Whether it has had its turn, and does not run yet. */
bool task_runner_is_starting(const struct task_runner *task);
bool task_runner_runs_image(const struct task_runner *task);
/* Whether it runs on the host as the agent's user or root, and so has the agent's privileges. */
bool task_runner_is_privileged(const struct task_runner *task);

/* Stops a running task and starts it again, or starts one that has ended. Its restart policy does
 * not count this. Not for an allocation that is stopping. `with_all` says that the whole group is
 * being restarted, and goes through its lifecycle again: none of its tasks may be starting. */
void task_runner_restart(struct task_runner *task, bool with_all);
/* For a running task that has been told to restart. `done` is always called, later: when it runs
 * again, is done, or has taken too long for a caller to wait. */
void task_runner_await_restart(struct task_runner *task, signalled_fn *done, void *ctx);

/* For a running task. Unless this fails, `done` is called later with the driver's answer. */
MUST_USE int task_runner_signal(struct task_runner *task, int number, signalled_fn *done, void *ctx,
                                struct error *err);
/* For a running task. `done` is always called, later; with neither `usage` nor `err` if the run
 * ended first. */
typedef void measured_fn(void *ctx, const struct task_usage *usage, const struct error *err);
void task_runner_measure(struct task_runner *task, measured_fn *done, void *ctx);

MUST_USE struct source *task_runner_exec(struct task_runner *task, const struct exec_spec *spec,
                                         bool *reaches_host, struct error *err);
/* Makes the same checks, for a command that another process is to start. */
MUST_USE int task_runner_find_supervisor(struct task_runner *task, const struct exec_spec *spec,
                                         bool *reaches_host, struct supervisor_address *address,
                                         struct error *err);
/* Tells whether the task has a locale: that of its templates if they set one, and otherwise the
 * job's variables, with their references not yet replaced. */
const struct string_map *task_runner_variables(const struct task_runner *task);
/* task_env_expand for this task. */
MUST_USE json_t *task_runner_expand(const struct task_runner *task, json_t *json,
                                    struct error *err);
