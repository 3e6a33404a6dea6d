#include "gateway/audit/search/search.h"

#include "base/log.h"
#include "base/text.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/recording/work_queue.h"
#include "gateway/audit/search/indexing.h"
#include "gateway/audit/search/transcript.h"
#include "store/tables.h"

#define FOLLOW_DELAY_MS 1000
#define RETRY_DELAY_MS 10000
#define MAX_LIVE_IN_ROUND 32
#define MAX_BACKLOG_IN_ROUND 16
#define MAX_LIVE_WAITING 500 /* more take over a few seconds */
#define MAX_LIVE_WAIT_MS 5000
#define MAX_TRIED_IN_ROUND 1000
#define MAX_SEARCHES 8
#define MAX_TRANSCRIPTS 16

/* Names of recordings, which take turns. */
struct rota {
    struct tree names; /* to a uint64_t: since when it waits, in ms of the loop */
    char *last;
};

struct search {
    struct server *server;
    char *path;
    struct work_queue indexing, lookups, transcripts;
    struct quota searches, pages;

    /* What is being written goes before what was there already. */
    struct rota live, backlog;
    bool live_is_due, survey_is_due, rebuild_is_due, round_is_running, is_building;
    bool has_room_measured, has_unlisted;
    int64_t room_bytes;
    struct error problem; /* of the last round, if it failed */
    uint64_t quiet_until_ms;
    struct timer follow_timer, retry_timer, survey_timer;
    struct view_watch *watch;
    struct work_item job;
    struct index_round round;

    atomic_bool is_closing;
    size_t open_queues;
    callback_fn *closed;
    void *ctx;
};

static struct render_request terminal_of(const struct session_info *info) {
    return (struct render_request){info->columns, info->rows, .tty = info->tty};
}

/* Keeping the index up. */

static void rota_add(struct rota *rota, const char *name, uint64_t since_ms) {
    uint64_t *oldest_ms = tree_get(&rota->names, name);
    if (!oldest_ms) {
        oldest_ms = NEW(uint64_t);
        *oldest_ms = since_ms;
        tree_put(&rota->names, name, oldest_ms);
    }
    *oldest_ms = MIN(*oldest_ms, since_ms);
}

/* Nobody could search a recording without its session's record. If that comes, so does this. */
static void take_turns(struct search *search, struct rota *rota, size_t most) {
    for (size_t tried = 0; most && rota->names.count && tried < MAX_TRIED_IN_ROUND; tried++) {
        const struct tree_node *next = tree_first(&rota->names, "", rota->last ? rota->last : "");
        AUTO_FREE char *previous = xstrdup(rota->last ? rota->last : "");
        text_replace(&rota->last, (next ? next : tree_first(&rota->names, "", ""))->key);
        AUTO_FREE uint64_t *since_ms = tree_get(&rota->names, rota->last);
        tree_remove(&rota->names, rota->last);
        const struct session_info *info = session_of_recording(search->server, rota->last);
        if (!info)
            continue;
        struct indexed_recording *recording = NEW(struct indexed_recording);
        *recording = (struct indexed_recording){xstrdup(rota->last),   terminal_of(info),
                                                session_is_live(info), rota,
                                                xstrdup(previous),     *since_ms};
        vec_push(&search->round.recordings, recording);
        most--;
    }
}

static void start_round(struct search *search) {
    search->live_is_due &= search->live.names.count > 0;
    if (search->round_is_running || search->is_closing || !search->has_room_measured ||
        timer_is_running(&search->retry_timer) ||
        !(search->live_is_due || search->survey_is_due || search->backlog.names.count))
        return;
    search->round = (struct index_round){search->path,
                                         recordings_root(search->server->recordings),
                                         &search->is_closing,
                                         search->room_bytes,
                                         search->server->archive,
                                         search->rebuild_is_due,
                                         .surveys = search->survey_is_due};
    search->survey_is_due = search->rebuild_is_due = false;
    /* A survey goes alone, so that its deletions hold even if nothing can be rendered. */
    if (!search->round.surveys) {
        take_turns(search, &search->backlog, 1); /* or slow live ones would starve it */
        take_turns(search, &search->live, search->live_is_due ? MAX_LIVE_IN_ROUND : 0);
        search->live_is_due &= search->live.names.count > 0;
        take_turns(search, &search->backlog, MAX_BACKLOG_IN_ROUND - 1);
    }
    search->round_is_running = true;
    work_queue_add(&search->indexing, &search->job);
}

static void run_round(void *ctx) {
    index_round_run(&((struct search *)ctx)->round);
}

static void on_retry_due(void *search) {
    start_round(search);
}

static void plan_rebuild(struct search *search, const struct error *cause) {
    if (!search->is_building)
        log_info("search: building the index %s: %s", search->path, cause->message);
    const struct tree *archived = archive_sessions(search->server->archive);
    if (archived)
        TREE_EACH (each, archived, SESSIONS_BY_START) {
            AUTO_FREE char *name = recording_name_of(each->value);
            rota_add(&search->backlog, name, uv_now(uv_default_loop()));
        }
    search->rebuild_is_due = search->survey_is_due = search->is_building = true;
}

static void note_failure(struct search *search, const struct error *failure) {
    search->survey_is_due = true;
    if (failure->code == ERR_GONE)
        plan_rebuild(search, failure);
    if (failure->code == ERR_GONE && !search->round.rebuilds)
        return;
    search->problem = *failure;
    if (log_is_due(&search->quiet_until_ms))
        log_error("search: cannot update the index %s: %s", search->path, failure->message);
    timer_start(&search->retry_timer, RETRY_DELAY_MS, on_retry_due, search);
}

static void on_survey_due(void *ctx) {
    ((struct search *)ctx)->survey_is_due = true;
    start_round(ctx);
}

/* What the round had no time for keeps its place in its rota. */
static void put_back_unreached(struct search *search) {
    for (size_t i = search->round.recordings.count; i-- > search->round.reached;) {
        const struct indexed_recording *recording = search->round.recordings.items[i];
        rota_add(recording->rota, recording->name, recording->waits_since_ms);
        text_replace(&recording->rota->last, recording->previous);
        search->live_is_due |= recording->rota == &search->live;
    }
}

static void end_round(void *ctx) {
    struct search *search = ctx;
    struct index_round *round = &search->round;
    search->round_is_running = false;
    recordings_note_index(search->server->recordings, round->index_bytes);
    if (round->failure.code && !search->is_closing) {
        note_failure(search, &round->failure);
    } else {
        search->is_building &= !round->rebuilds && search->rebuild_is_due;
        search->problem.code = 0;
    }
    search->has_unlisted = round->has_unlisted || (search->has_unlisted && !round->surveys);
    if ((round->has_unlisted || round->has_unread) && !search->is_closing &&
        !timer_is_running(&search->survey_timer))
        timer_start(&search->survey_timer, RETRY_DELAY_MS, on_survey_due, search);
    put_back_unreached(search);
    VEC_EACH (char, name, &round->behind)
        rota_add(&search->backlog, name, uv_now(uv_default_loop()));
    strings_clear(&round->behind);
    VEC_EACH (struct indexed_recording, recording, &round->recordings) {
        free(recording->name);
        free(recording->previous);
        free(recording);
    }
    vec_clear(&round->recordings);
    start_round(search);
}

static void on_follow_due(void *ctx) {
    ((struct search *)ctx)->live_is_due = true;
    start_round(ctx);
}

static void on_written(void *ctx, const char *name) {
    struct search *search = ctx;
    rota_add(&search->live, name, uv_now(uv_default_loop()));
    if (!timer_is_running(&search->follow_timer))
        timer_start(&search->follow_timer, FOLLOW_DELAY_MS, on_follow_due, search);
}

static void on_measured(void *ctx, int64_t room_bytes, bool has_swept) {
    struct search *search = ctx;
    search->has_room_measured = true;
    search->room_bytes = room_bytes;
    search->survey_is_due |= has_swept;
    start_round(search);
}

static void on_session_changed(void *ctx, const void *before, const void *after) {
    const struct search *search = ctx;
    const struct session_info *old = before, *info = view_changed_record(before, after);
    /* Once it is not live, what the archive has of it counts too. */
    bool has_ended = old && session_is_live(old) && !(after && session_is_live(info));
    if (!info->records_output || (old && !(has_ended && search->server->archive)))
        return;
    AUTO_FREE char *name = recording_name_of(info);
    if (is_recording_name(name))
        on_written(ctx, name);
}

static void on_archived(void *ctx, const char *name) {
    struct search *search = ctx;
    rota_add(&search->backlog, name, uv_now(uv_default_loop()));
    search->survey_is_due |= !session_of_recording(search->server, name); /* it is gone */
    start_round(search);
}

struct search *search_open(struct server *server) {
    static const struct recordings_observer observer = {on_written, on_measured};
    struct search *search = NEW(struct search);
    search->server = server;
    search->path = xasprintf("%s/search.db", server->config->store.data_dir);
    search->indexing = search->lookups = search->transcripts =
        (struct work_queue){.is_in_background = true};
    search->searches = (struct quota){"searches", .capacity = MAX_SEARCHES};
    search->pages = (struct quota){"reads of transcripts", .capacity = MAX_TRANSCRIPTS};
    search->job = (struct work_item){.work = run_round, .done = end_round, .ctx = search};
    search->watch = view_watch(server->view, &session_table, on_session_changed, search);
    recordings_observe(server->recordings, &observer, search);
    archive_observe(server->archive, on_archived, search);
    return search;
}

static void rota_deinit(struct rota *rota) {
    tree_clear(&rota->names, free);
    free(rota->last);
}

static void on_drained(void *ctx) {
    struct search *search = ctx;
    if (--search->open_queues)
        return;
    rota_deinit(&search->live);
    rota_deinit(&search->backlog);
    quota_deinit(&search->searches);
    quota_deinit(&search->pages);
    free(search->path);
    free_later(search);
    search->closed(search->ctx);
}

void search_close(struct search *search, callback_fn *done, void *ctx) {
    struct work_queue *queues[] = {&search->indexing, &search->lookups, &search->transcripts};
    search->is_closing = true;
    search->closed = done;
    search->ctx = ctx;
    recordings_observe(search->server->recordings, NULL, NULL);
    archive_observe(search->server->archive, NULL, NULL);
    view_watch_cancel(search->watch);
    timer_stop(&search->follow_timer);
    timer_stop(&search->retry_timer);
    timer_stop(&search->survey_timer);
    search->open_queues = ARRAY_SIZE(queues);
    for (size_t i = 0; i < ARRAY_SIZE(queues); i++)
        work_queue_drain(queues[i], on_drained, search);
}

/* Callers' jobs. */

static int admit(struct quota *quota, const char *account, struct charge *charge,
                 struct error *err) {
    if (quota_check(quota, account, 1, err) < 0)
        return -1;
    charge_set(charge, quota, account, 1);
    return 0;
}

int search_admit(struct search *search, const char *account, struct charge *charge,
                 struct error *err) {
    return admit(&search->searches, account, charge, err);
}

int search_admit_transcript(struct search *search, const char *account, struct charge *charge,
                            struct error *err) {
    return admit(&search->pages, account, charge, err);
}

struct search_job {
    struct work_item item;
    struct work_queue *queue;
    struct search *search;
    char *account;
    atomic_bool is_cancelled;
    bool began_behind;
    struct lookup_request *lookup;
    struct render_request terminal;
    struct buf events;
    bool is_last;
    json_t *result;
    struct error failure;
    search_job_fn *done;
    void *ctx;
};

static void job_free(struct search_job *job) {
    lookup_request_freep(&job->lookup);
    free(job->account);
    free(job->terminal.screen);
    buf_clear(&job->events);
    json_decref(job->result);
    free(job);
}

/* Accounts take turns: the other jobs of the one that has had its own go to the back. */
static void yield_turn(const struct search_job *ended) {
    struct vec own = {0};
    for (struct work_item *item = ended->queue->waiting; item; item = item->next)
        if (text_equal(((struct search_job *)item->ctx)->account, ended->account))
            vec_push(&own, item);
    VEC_EACH (struct work_item, item, &own)
        if (work_queue_withdraw(ended->queue, item))
            work_queue_add(ended->queue, item);
    vec_clear(&own);
}

static void end_job(void *ctx) {
    struct search_job *job = ctx;
    yield_turn(job);
    if (!job->is_cancelled)
        job->done(job->ctx, job->result, job->result ? NULL : &job->failure);
    job_free(job);
}

static struct search_job *job_new(struct search *search, struct work_queue *queue,
                                  const char *account, search_job_fn *done, void *ctx) {
    struct search_job *job = NEW(struct search_job);
    job->queue = queue;
    job->account = xstrdup(account);
    job->search = search;
    job->done = done;
    job->ctx = ctx;
    return job;
}

void search_job_cancel(struct search_job *job) {
    if (job && work_queue_withdraw(job->queue, &job->item))
        job_free(job);
    else if (job)
        job->is_cancelled = true;
}

static void run_lookup(void *ctx) {
    struct search_job *job = ctx;
    job->result = lookup_run(job->search->path, job->lookup, &job->is_cancelled, &job->failure);
}

/* Whether a write has waited too long for the index. */
static bool is_behind(const struct search *search) {
    if (search->live.names.count > MAX_LIVE_WAITING)
        return true;
    uint64_t now_ms = uv_now(uv_default_loop()), oldest_ms = now_ms;
    TREE_EACH (each, &search->live.names, "")
        oldest_ms = MIN(oldest_ms, *(const uint64_t *)each->value);
    VEC_EACH (struct indexed_recording, recording, &search->round.recordings)
        if (recording->rota == &search->live)
            oldest_ms = MIN(oldest_ms, recording->waits_since_ms);
    return now_ms - oldest_ms > MAX_LIVE_WAIT_MS;
}

/* A lookup sees the index as it is now, even if that catches up meanwhile. */
static void begin_lookup(void *ctx) {
    struct search_job *job = ctx;
    job->began_behind = is_behind(job->search);
}

static const char *problem_of(const struct search_job *job) {
    const struct search *search = job->search;
    if (search->problem.code)
        return search->problem.message;
    if (search->is_building)
        return "it is being built";
    if (search->has_unlisted)
        return "the files of a recording cannot be listed";
    return job->began_behind ? "recent output is still being indexed" : NULL;
}

static void end_lookup(void *ctx) {
    struct search_job *job = ctx;
    struct search *search = job->search;
    if (!job->result && job->failure.code == ERR_GONE && !search->is_building) {
        plan_rebuild(search, &job->failure);
        start_round(search);
    }
    const char *problem = problem_of(job);
    if (problem && job->result)
        json_set_text(job->result, "Problem", problem);
    else if (problem)
        error_set(&job->failure, ERR_UNAVAILABLE, "its index is not ready: %s", problem);
    end_job(job);
}

struct search_job *search_look_up(struct search *search, const struct lookup_request *request,
                                  search_job_fn *done, void *ctx) {
    struct search_job *job = job_new(search, &search->lookups, request->account, done, ctx);
    job->lookup = record_copy(&lookup_request_type, request);
    job->item = (struct work_item){
        .begin = begin_lookup, .work = run_lookup, .done = end_lookup, .ctx = job};
    work_queue_add(job->queue, &job->item);
    return job;
}

static void run_transcript(void *ctx) {
    struct search_job *job = ctx;
    job->result =
        transcript_page(&job->terminal, buf_span(&job->events), job->is_last, &job->failure);
}

struct search_job *search_transcribe(struct search *search, const char *account,
                                     const struct session_info *info, const char *screen,
                                     struct span events, bool is_last, search_job_fn *done,
                                     void *ctx) {
    struct search_job *job = job_new(search, &search->transcripts, account, done, ctx);
    job->terminal = terminal_of(info);
    job->terminal.shows_input = !info->tty;
    job->terminal.screen = xstrdup(screen);
    buf_append(&job->events, events);
    job->is_last = is_last;
    job->item = (struct work_item){.work = run_transcript, .done = end_job, .ctx = job};
    work_queue_add(job->queue, &job->item);
    return job;
}
