/* A task's `template` block. */
#pragma once

#include "model/job/job.h"
#include "model/job/schema.h"

struct template {
    char *destination;
};

DECLARE_RECORD(template)
extern const struct job_field template_schema[];

MUST_USE int templates_validate(const struct task *task, struct error *err);
