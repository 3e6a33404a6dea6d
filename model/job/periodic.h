/* A job's `periodic` block. */
#pragma once

#include "model/job/job.h"
#include "model/job/schema.h"

struct periodic {
    char *cron;
};

DECLARE_RECORD(periodic)
extern const struct job_field periodic_schema[];

MUST_USE int periodic_validate(const struct job *job, struct error *err);
