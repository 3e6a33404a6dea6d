#pragma once

#include "model/job/job.h"

/* Of a job whose defaults are filled in. */
MUST_USE int job_validate(const struct job *job, struct error *err);
