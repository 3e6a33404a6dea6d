#include "model/job/periodic.h"

#include "base/clock.h"
#include "model/check.h"

#define MAX_CRONS 100
#define MAX_CRON_BYTES 1024
#define MAX_PARENT_ID_BYTES (MAX_NAME_BYTES - (sizeof(LAUNCH_INFIX "4102444800") - 1))
#define MAX_DONE_RANGES 16
/* A launch that is later than this is named after the time at which it is made up, as in Nomad. */
#define MAX_DELAY_S 60

static const char *const syntaxes[] = {"cron", NULL};

static const struct field periodic_fields[] = {
    FIELD(periodic, is_enabled, "Enabled", FIELD_BOOL, .initial = true),
    FIELD(periodic, cron, "Spec", FIELD_STRING),
    FIELD(periodic, crons, "Specs", FIELD_STRINGS),
    FIELD(periodic, syntax, "SpecType", FIELD_ENUM, .names = syntaxes),
    FIELD(periodic, prohibits_overlap, "ProhibitOverlap", FIELD_BOOL),
    FIELD(periodic, time_zone, "TimeZone", FIELD_STRING),
};
const struct record_type periodic_type = RECORD_TYPE(periodic, periodic_fields);

static const struct field time_range_fields[] = {
    FIELD(time_range, from, "From", FIELD_INT),
    FIELD(time_range, to, "To", FIELD_INT),
};
static const struct record_type time_range_type = RECORD_TYPE(time_range, time_range_fields);

static const struct field launch_history_fields[] = {
    FIELD(launch_history, namespace, "Namespace", FIELD_STRING),
    FIELD(launch_history, job_id, "JobID", FIELD_STRING),
    FIELD(launch_history, done, "Done", FIELD_RECORDS, .type = &time_range_type),
    FIELD(launch_history, changed_at, "ChangedAt", FIELD_INT),
    FIELD(launch_history, periodic, "Periodic", FIELD_RECORD, .type = &periodic_type),
    FIELD(launch_history, job_create_index, "JobCreateIndex", FIELD_INT),
    FIELD(launch_history, job_start_version, "JobStartVersion", FIELD_INT),
    STAMP_FIELDS(launch_history),
};
const struct record_type launch_history_type = RECORD_TYPE(launch_history, launch_history_fields);

const struct job_field periodic_schema[] = {
    ROW_VALUE("cron", "Spec", HCL_STRING),
    ROW_VALUE("crons", "Specs", HCL_STRINGS),
    ROW_VALUE("enabled", "Enabled", HCL_BOOL),
    ROW_VALUE("prohibit_overlap", "ProhibitOverlap", HCL_BOOL),
    ROW_VALUE("time_zone", "TimeZone", HCL_STRING),
    ROW_VALUE(NULL, "SpecType", HCL_STRING),
    {0},
};

static int lower_to_next(const char *text, const struct time_zone *zone, int64_t after,
                         int64_t *next, struct error *err) {
    struct cron cron;
    if (strlen(text) > MAX_CRON_BYTES)
        return error_set(err, ERR_INVALID, "a cron spec is longer than %d bytes", MAX_CRON_BYTES);
    if (cron_parse(text, &cron, err) < 0)
        return error_wrap(err, "Invalid cron spec \"%.128s\"", text);
    int64_t own = cron_next(&cron, zone, after);
    *next = MIN(*next, own);
    return 0;
}

int periodic_next(const struct periodic *periodic, int64_t after, int64_t *next,
                  struct error *err) {
    const struct time_zone *zone = time_zone_named(periodic->time_zone, err);
    *next = CRON_NEVER;
    if (!zone || (*periodic->cron && lower_to_next(periodic->cron, zone, after, next, err) < 0))
        return -1;
    VEC_EACH (const char, text, &periodic->crons)
        if (lower_to_next(text, zone, after, next, err) < 0)
            return -1;
    return 0;
}

static int check_schedule(const struct periodic *periodic, struct error *err) {
    int64_t next;
    if (*periodic->cron && periodic->crons.count)
        return error_set(err, ERR_INVALID, "Only cron or crons may be used");
    if (!*periodic->cron && !periodic->crons.count)
        return error_set(err, ERR_INVALID, "Must specify a spec, as cron or crons");
    if (check_range("the number of crons", (int64_t)periodic->crons.count, 0, MAX_CRONS, err) < 0)
        return -1;
    return periodic_next(periodic, CRON_NEVER, &next, err);
}

int periodic_validate(const struct job *job, struct error *err) {
    if (!job->periodic)
        return 0;
    if (!job_is_batch(job))
        return error_set(err, ERR_INVALID,
                         "Periodic can only be used with \"batch\" or \"sysbatch\" scheduler");
    if (strlen(job->id) > MAX_PARENT_ID_BYTES)
        return error_set(
            err, ERR_INVALID,
            "a periodic job's ID may have %zu bytes, since its launches' IDs add to it",
            MAX_PARENT_ID_BYTES);
    /* Nomad takes any schedule while it is disabled. */
    if (job->periodic->is_enabled && check_schedule(job->periodic, err) < 0)
        return error_wrap(err, "periodic");
    return 0;
}

/* The last range that starts no later than `time`, or NULL. */
static struct time_range *range_before(const struct launch_history *history, int64_t time) {
    struct time_range *found = NULL;
    VEC_EACH (struct time_range, range, &history->done)
        if (range->from <= time)
            found = range;
    return found;
}

static int earliest_first(const void *a, const void *b) {
    const struct time_range *const *first = a, *const *second = b;
    return ((*first)->from > (*second)->from) - ((*first)->from < (*second)->from);
}

static void mark_done(struct launch_history *history, int64_t time) {
    const struct time_range *before = range_before(history, time);
    struct vec *done = &history->done;
    if (before && before->to >= time)
        return;
    vec_push(done, record_copy(&time_range_type, &(struct time_range){time, time}));
    qsort(done->items, done->count, sizeof(*done->items), earliest_first);
    if (done->count <= MAX_DONE_RANGES)
        return;
    /* Closing the narrowest gap costs the fewest launches, should the clock return to it. */
    struct time_range **ranges = (struct time_range **)done->items;
    size_t at = 1;
    for (size_t i = 2; i < done->count; i++)
        if (ranges[i]->from - ranges[i - 1]->to < ranges[at]->from - ranges[at - 1]->to)
            at = i;
    struct time_range *merged = ranges[at];
    ranges[at - 1]->to = merged->to;
    vec_remove(done, merged);
    record_free(&time_range_type, merged);
}

/* A schedule counts from when it was submitted, so nothing is made up for the time in which the job
 * was stopped or had another. */
static void follow_job(struct launch_history *history, const struct job *job, int64_t now) {
    if (history->periodic && record_equal(&periodic_type, history->periodic, job->periodic) &&
        history->job_create_index == job->stamp.create_index &&
        history->job_start_version == job->start_version)
        return;
    record_free(&periodic_type, history->periodic);
    history->periodic = record_copy(&periodic_type, job->periodic);
    history->job_create_index = job->stamp.create_index;
    history->job_start_version = job->start_version;
    history->changed_at = now;
    mark_done(history, MIN(job->submit_time_ns / SECOND_NS, now));
}

int launch_history_advance(struct launch_history *history, const struct job *job, int64_t now,
                           int64_t *due, struct error *err) {
    *due = CRON_NEVER;
    bool has_gone_back = now < history->changed_at;
    follow_job(history, job, now);
    /* What the clock has returned to was made up already, or the job did not run then. */
    if (has_gone_back || !range_before(history, now)) {
        history->changed_at = now;
        mark_done(history, now);
    }
    if (!job_launches(job))
        return 0;
    struct time_range *last = range_before(history, now);
    int64_t following;
    if (periodic_next(job->periodic, last->to, due, err) < 0 ||
        periodic_next(job->periodic, *due, &following, err) < 0)
        return -1;
    if (*due > now)
        return 0;
    last->to = *due;
    history->changed_at = now;
    if (following <= now || now - *due > MAX_DELAY_S) { /* one launch for all that were missed */
        mark_done(history, now);
        *due = now;
    }
    return 0;
}
