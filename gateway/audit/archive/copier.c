#include "gateway/audit/archive/copier.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/audit/archive/upload.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/recording/work_queue.h"
#include "store/tables.h"

#define TICK_MS 500
#define AUDIT_INTERVAL_MS 5000
#define LIVE_DELAY_MS 30000
#define MAX_RETRY_MS 10000
#define STOP_PATIENCE_MS 3000
#define MAX_IN_ROUND 64
#define MAX_TRIED_IN_ROUND 2000
#define ROUND_NS SECOND_NS

/* A recording of which the archive may lack something. */
struct debt {
    char *name;
    uint64_t due_ms;
    struct session_info *info; /* the last that the store had; may be NULL */
    bool has_failed;           /* for a cause of its own */
    bool is_paid;
};

struct copier {
    struct server *server;
    struct spool *spool;
    char *root;
    struct view_watch *sessions;
    struct tree debts;                  /* by name, but for those of the round */
    char *last_name;                    /* they take turns */
    size_t failed_debts, retried_debts; /* the second are those of them in the round */
    uint64_t audit_due_ms, retry_ms, quiet_until_ms;
    bool has_surveyed, is_running, is_down, has_audit_failed, was_failing;
    int64_t written_objects;
    struct timer tick, patience;
    struct work_queue work_queue;
    struct work_item job;
    struct { /* belongs to the worker while `is_running` */
        struct uploader uploader;
        bool surveys, takes_audit;
        struct vec debts;
        struct strings surveyed;
        bool has_audit_failed;
        struct error failure;
    } round;
    atomic_bool is_cancelled;
    callback_fn *stopped;
    void *ctx;
};

static void debt_free(void *ctx) {
    struct debt *debt = ctx;
    session_info_freep(&debt->info);
    free(debt->name);
    free(debt);
}

static struct debt *owe(struct copier *copier, const char *name, uint64_t due_ms) {
    struct debt *debt = tree_get(&copier->debts, name);
    if (!debt) {
        debt = NEW(struct debt);
        *debt = (struct debt){xstrdup(name), .due_ms = due_ms};
        tree_put(&copier->debts, name, debt);
    }
    debt->due_ms = MIN(debt->due_ms, due_ms);
    return debt;
}

static void keep_record(struct debt *debt, const struct session_info *info) {
    session_info_freep(&debt->info);
    debt->info = session_info_for_store(info);
}

static const struct session_info *stored_record(const struct copier *copier, const char *name) {
    AUTO_FREE char *id = xstrndup(name, strcspn(name, "."));
    const struct session_info *info = view_session(copier->server->view, id);
    AUTO_FREE char *its_name = info ? recording_name_of(info) : NULL;
    return info && text_equal(its_name, name) ? info : NULL;
}

/* On the worker. */

static bool is_down(const struct copier *copier) {
    return copier->round.failure.code == ERR_UNAVAILABLE;
}

static void run_round(void *ctx) {
    struct copier *copier = ctx;
    struct uploader *uploader = &copier->round.uploader;
    struct error *failure = &copier->round.failure, err;
    if (copier->round.surveys && upload_survey(uploader, &copier->round.surveyed, &err) < 0) {
        *failure = err;
        failure->code = ERR_UNAVAILABLE;
    }
    VEC_EACH (struct debt, debt, &copier->round.debts) {
        debt->is_paid = !debt->info || upload_save_record(uploader, debt->info, &err) == 0;
        if (!debt->is_paid && !is_down(copier))
            *failure = err;
    }
    if (copier->round.takes_audit && !is_down(copier)) {
        copier->round.has_audit_failed = upload_audit_log(uploader, copier->spool, &err) < 0;
        if (copier->round.has_audit_failed)
            *failure = err;
    }
    uint64_t deadline_ns = uv_hrtime() + ROUND_NS;
    VEC_EACH (struct debt, debt, &copier->round.debts) {
        /* Once its files were archived, retention would take the folder that the record needs. */
        if (!debt->is_paid) {
            debt->has_failed = true;
            continue;
        }
        if (is_down(copier) || uv_hrtime() > deadline_ns) {
            debt->is_paid = !upload_has_folder(uploader, debt->name);
            continue;
        }
        int result = upload_recording(uploader, debt->name, &err);
        if (result < 0)
            *failure = err;
        debt->has_failed = result < 0 && !is_down(copier);
        debt->is_paid = result == 0;
    }
}

/* On the loop. */

static void take_due(struct copier *copier) {
    size_t most = MIN(copier->debts.count, MAX_TRIED_IN_ROUND);
    for (size_t tried = 0; tried < most && copier->round.debts.count < MAX_IN_ROUND; tried++) {
        struct tree_node *next = tree_first(&copier->debts, "", copier->last_name);
        if (next && text_equal(next->key, copier->last_name))
            next = tree_next(next, "");
        struct debt *debt = (next ?: tree_first(&copier->debts, "", ""))->value;
        text_replace(&copier->last_name, debt->name);
        if (debt->due_ms > loop_now_ms() && (!copier->stopped || debt->has_failed))
            continue;
        const struct session_info *info = stored_record(copier, debt->name);
        if (info)
            keep_record(debt, info);
        tree_remove(&copier->debts, debt->name);
        vec_push(&copier->round.debts, debt);
        copier->retried_debts += debt->has_failed;
    }
}

static void on_drained(void *ctx) {
    struct copier *copier = ctx;
    fetcher_deinit(&copier->round.uploader.s3.fetcher);
    tree_clear(&copier->debts, debt_free);
    free(copier->last_name);
    free(copier->root);
    free_later(copier);
    copier->stopped(copier->ctx);
}

static void finish(struct copier *copier) {
    timer_stop(&copier->patience);
    work_queue_drain(&copier->work_queue, on_drained, copier);
}

static void start_round(void *ctx) {
    struct copier *copier = ctx;
    take_due(copier);
    copier->round.surveys = !copier->has_surveyed;
    copier->round.takes_audit =
        spool_bytes(copier->spool) > 0 &&
        (copier->stopped ? !copier->has_audit_failed
                         : copier->is_down || loop_now_ms() >= copier->audit_due_ms);
    if (copier->round.takes_audit)
        copier->audit_due_ms = loop_now_ms() + AUDIT_INTERVAL_MS;
    copier->is_running =
        copier->round.debts.count || copier->round.surveys || copier->round.takes_audit;
    if (copier->is_running)
        work_queue_add(&copier->work_queue, &copier->job);
    else if (copier->stopped)
        finish(copier);
    else
        timer_start(&copier->tick, TICK_MS, start_round, copier);
}

static void put_back(struct copier *copier, struct debt *tried) {
    if (!tried->is_paid) {
        struct debt *debt =
            owe(copier, tried->name, tried->has_failed ? loop_now_ms() + MAX_RETRY_MS : 0);
        debt->has_failed = tried->has_failed;
        copier->failed_debts += debt->has_failed;
        if (!debt->info)
            debt->info = TAKE(tried->info);
    }
    debt_free(tried);
}

static bool is_failing(const struct copier *copier) {
    return copier->is_down || copier->has_audit_failed || copier->failed_debts;
}

static void report(struct copier *copier, const struct error *failure) {
    if (failure->code && (log_is_due(&copier->quiet_until_ms) || !copier->was_failing))
        log_error("archive: cannot write to it, so nothing that it lacks is deleted here: %s",
                  failure->message);
    else if (copier->was_failing && !is_failing(copier))
        log_info("archive: it is written to again");
    copier->was_failing = is_failing(copier);
}

static void end_round(void *ctx) {
    struct copier *copier = ctx;
    copier->is_running = false;
    copier->is_down = is_down(copier);
    copier->has_surveyed |= !copier->is_down || copier->round.surveyed.count;
    copier->has_audit_failed = copier->round.has_audit_failed;
    copier->written_objects = copier->round.uploader.written_objects;
    copier->failed_debts -= copier->retried_debts;
    copier->retried_debts = 0;
    VEC_EACH (struct debt, debt, &copier->round.debts)
        put_back(copier, debt);
    vec_clear(&copier->round.debts);
    VEC_EACH (char, name, &copier->round.surveyed)
        owe(copier, name, 0);
    strings_clear(&copier->round.surveyed);
    report(copier, &copier->round.failure);
    copier->round.failure.code = 0;
    copier->retry_ms = copier->is_down ? MIN(2 * copier->retry_ms + TICK_MS, MAX_RETRY_MS) : 0;
    if (copier->stopped && (copier->is_down || copier->is_cancelled))
        finish(copier);
    else
        timer_start(&copier->tick, copier->retry_ms, start_round, copier);
}

void copier_note_written(struct copier *copier, const char *recording_name) {
    const struct session_info *info = stored_record(copier, recording_name);
    owe(copier, recording_name, !info || session_is_live(info) ? loop_now_ms() + LIVE_DELAY_MS : 0);
}

/* Any server may hold a part: one that crashed need not be listed as a keeper. */
static void on_session_changed(void *ctx, const void *before, const void *after) {
    struct copier *copier = ctx;
    const struct session_info *old = before, *info = view_changed_record(before, after);
    if (!info->records_output || (old && after && record_stage_of(old) == record_stage_of(info)))
        return;
    AUTO_FREE char *name = recording_name_of(info);
    if (!is_recording_name(name))
        return;
    /* A new session waits a moment, for its first output. */
    struct debt *debt = owe(copier, name, session_is_live(info) ? loop_now_ms() + 2 * TICK_MS : 0);
    if (!after)
        keep_record(debt, info);
}

struct copier *copier_start(struct server *server, const struct bucket *bucket,
                            struct spool *spool) {
    struct copier *copier = NEW(struct copier);
    copier->server = server;
    copier->spool = spool;
    copier->root = xstrdup(recordings_root(server->recordings));
    copier->last_name = xstrdup("");
    copier->work_queue.is_in_background = true;
    copier->job = (struct work_item){.work = run_round, .done = end_round, .ctx = copier};
    copier->round.uploader =
        (struct uploader){.s3 = {bucket, {.is_cancelled = &copier->is_cancelled}},
                          .root = copier->root,
                          .server_name = server->config->name};
    copier->sessions = view_watch(server->view, &session_table, on_session_changed, copier);
    timer_start(&copier->tick, 0, start_round, copier);
    return copier;
}

static void give_up(void *copier) {
    ((struct copier *)copier)->is_cancelled = true;
}

void copier_stop(struct copier *copier, callback_fn *done, void *ctx) {
    copier->stopped = done;
    copier->ctx = ctx;
    view_watch_cancel(copier->sessions);
    timer_start(&copier->patience, STOP_PATIENCE_MS, give_up, copier);
    if (!copier->is_running)
        timer_start(&copier->tick, 0, start_round, copier);
}

struct copier_status copier_status(const struct copier *copier) {
    return (struct copier_status){is_failing(copier),
                                  (int64_t)(copier->debts.count + copier->round.debts.count),
                                  spool_bytes(copier->spool), copier->written_objects};
}
