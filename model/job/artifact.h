/* A task's `artifact` block. */
#pragma once

#include "model/job/job.h"
#include "model/job/schema.h"

struct artifact {
    char *source;
};

DECLARE_RECORD(artifact)
extern const struct job_field artifact_schema[];

MUST_USE int artifacts_validate(const struct task *task, struct error *err);
