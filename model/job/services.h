/* The services of a group and its tasks, and their checks. */
#pragma once

#include "model/job/job.h"

void services_fill_defaults(const struct job *job, struct group *group);
MUST_USE int services_validate(const struct group *group, struct error *err);
