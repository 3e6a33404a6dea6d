#include "gateway/scheduler/periodic.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/scheduler/submit.h"
#include "store/reconciler.h"

#define TRIGGER "periodic-job"
/* Timers do not follow the wall clock, so a jump is noticed only by looking again. */
#define MAX_WAIT_S 5
#define REMINDER_MS 600000
/* Launches that cannot be placed, or never end, would otherwise fill the store. */
#define MAX_LIVE_CHILDREN 100

/* A subject is "<namespace>/<job ID>". */
struct launcher {
    struct server *server;
    job_test_fn *is_dead;
    struct reconciler *reconciler;
    struct view_watch *jobs;
};

void periodic_list_children(struct view *view, const struct job *parent, struct vec *children) {
    AUTO_FREE char *prefix =
        xasprintf("%s/%s/%s" LAUNCH_INFIX, job_table.name, parent->namespace, parent->id);
    VIEW_EACH (struct job, job, view, prefix)
        if (text_equal(job->parent_id, parent->id))
            vec_push(children, (void *)job);
}

json_t *periodic_launch(struct view *view, struct txn *txn, const struct job *parent, int64_t time,
                        struct error *err) {
    AUTO_FREE char *id = xasprintf("%s" LAUNCH_INFIX "%jd", parent->id, (intmax_t)time);
    const struct job *namesake = view_job(view, parent->namespace, id);
    if (namesake && !text_equal(namesake->parent_id, parent->id)) {
        error_set(err, ERR_INVALID, "another job has the ID \"%s\"", id);
        return NULL;
    }
    txn_depend(txn, &job_table, parent);
    if (namesake)
        return evaluation_add(txn, parent->namespace, id, TRIGGER, "");
    struct job child = *parent; /* borrows */
    child.id = child.name = id;
    child.parent_id = parent->id;
    child.periodic = NULL;
    return job_submit(view, txn, &child, TRIGGER);
}

static void list_live_children(const struct launcher *launcher, const struct job *job,
                               struct vec *live) {
    CLEANUP(vec_clear) struct vec children = {0};
    periodic_list_children(launcher->server->view, job, &children);
    VEC_EACH (struct job, child, &children)
        if (!launcher->is_dead(launcher->server->view, child))
            vec_push(live, child);
}

static void launch_or_skip(const struct launcher *launcher, const struct job *job, int64_t time,
                           struct txn *txn) {
    CLEANUP(vec_clear) struct vec live = {0};
    list_live_children(launcher, job, &live);
    if (live.count && job->periodic->prohibits_overlap) {
        log_info("skipping a launch of job %s/%s: it prohibits overlap, and %s has not ended",
                 job->namespace, job->id, ((const struct job *)live.items[0])->id);
        return;
    }
    if (live.count >= MAX_LIVE_CHILDREN) {
        log_warn("skipping a launch of job %s/%s: %zu of its launches have not ended",
                 job->namespace, job->id, live.count);
        return;
    }
    struct error err;
    json_auto_t *reply = periodic_launch(launcher->server->view, txn, job, time, &err);
    if (!reply)
        log_warn("skipping a launch of job %s/%s: %s", job->namespace, job->id, err.message);
}

static uint64_t launch_when_due(void *ctx, const char *subject, struct txn *txn) {
    const struct launcher *launcher = ctx;
    struct view *view = launcher->server->view;
    const struct job *job = view_get(view, "%s/%s", job_table.name, subject);
    const struct launch_history *stored =
        view_get(view, "%s/%s", launch_history_table.name, subject);
    if (!job || !job->periodic) {
        if (stored)
            txn_delete(txn, &launch_history_table, stored);
        return RECONCILE_NEVER;
    }
    CLEANUP(launch_history_freep)
    struct launch_history *history = record_copy(
        &launch_history_type,
        stored ?: &(struct launch_history){.namespace = job->namespace, .job_id = job->id});
    int64_t now_ns = clock_now_ns(), now = now_ns / SECOND_NS, due;
    struct error err;
    if (launch_history_advance(history, job, now, &due, &err) < 0) {
        log_error("this server cannot launch job %s: %s", subject, err.message);
        return REMINDER_MS;
    }
    if (due <= now)
        launch_or_skip(launcher, job, due, txn);
    if (!stored || !record_equal(&launch_history_type, stored, history))
        txn_put(txn, &launch_history_table, history);
    if (!job_launches(job))
        return RECONCILE_NEVER;
    return (uint64_t)(MAX(MIN(due, now + MAX_WAIT_S) * SECOND_NS - now_ns, 0) / MILLISECOND_NS) + 1;
}

static void add_job(const struct launcher *launcher, const char *namespace, const char *id) {
    AUTO_FREE char *subject = xasprintf("%s/%s", namespace, id);
    reconciler_add(launcher->reconciler, subject);
}

static void on_job_changed(void *ctx, const void *before, const void *after) {
    const struct job *old = before, *job = view_changed_record(before, after);
    if (job->periodic || (old && old->periodic))
        add_job(ctx, job->namespace, job->id);
}

static bool begin(void *ctx, struct txn *txn) {
    const struct launcher *launcher = ctx;
    return leader_lock_fence(launcher->server, txn);
}

struct launcher *launcher_start(struct server *server, job_test_fn *is_dead) {
    static const struct reconciler_rules rules = {.begin = begin, .look = launch_when_due};
    struct launcher *launcher = NEW(struct launcher);
    *launcher = (struct launcher){server, is_dead, reconciler_new(server->view, &rules, launcher),
                                  view_watch(server->view, &job_table, on_job_changed, launcher)};
    VIEW_EACH (struct job, job, server->view, "job/")
        on_job_changed(launcher, NULL, job);
    VIEW_EACH (struct launch_history, history, server->view, "launch-history/")
        add_job(launcher, history->namespace, history->job_id);
    return launcher;
}

void launcher_stop(struct launcher *launcher) {
    view_watch_cancel(launcher->jobs);
    reconciler_free(launcher->reconciler);
    free(launcher);
}
