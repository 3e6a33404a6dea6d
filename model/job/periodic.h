/* A job's `periodic` block, and the record of which of its launches are done. Times are Unix
 * seconds. */
#pragma once

#include "model/job/cron.h"
#include "model/job/job.h"
#include "model/job/schema.h"

/* Between a periodic job's ID and the time, in the ID of a launch. */
#define LAUNCH_INFIX "/periodic-"

enum periodic_syntax {
    PERIODIC_CRON
};

struct periodic {
    bool is_enabled, prohibits_overlap;
    char *cron;                  /* "Spec"; empty if there are `crons` */
    struct strings crons;        /* "Specs" */
    enum periodic_syntax syntax; /* "SpecType" */
    char *time_zone;             /* empty for UTC */
};

/* Both ends count. */
struct time_range {
    int64_t from, to;
};

/* The times whose launches are done, or skipped on purpose. One latest time would not do: a clock
 * that was a year ahead for a moment would then stop the job for a year. So what a jump or an
 * outage has passed over stays open, in case the clock returns to it. */
struct launch_history {
    struct stamp stamp;
    char *namespace, *job_id;
    struct vec done;    /* of time_range, in order and apart */
    int64_t changed_at; /* an earlier time shows that the clock has gone back */
    /* What the job was when its schedule last began. */
    struct periodic *periodic;
    int64_t job_create_index, job_start_version;
};

DECLARE_RECORD(periodic)
DECLARE_RECORD(launch_history)
extern const struct job_field periodic_schema[];

MUST_USE int periodic_validate(const struct job *job, struct error *err);
/* Sets `*next` to the first launch later than `after`, or to CRON_NEVER. */
MUST_USE int periodic_next(const struct periodic *periodic, int64_t after, int64_t *next,
                           struct error *err);

static inline bool job_launches(const struct job *job) {
    return job->periodic && job->periodic->is_enabled && !job->stop;
}

/* Brings the history of a periodic job up to `now`. Sets `*due` to the time that names the launch
 * to make, if that is not later than `now`; the history then counts it as done. Otherwise `*due` is
 * the time of the next launch, or CRON_NEVER. */
MUST_USE int launch_history_advance(struct launch_history *history, const struct job *job,
                                    int64_t now, int64_t *due, struct error *err);
