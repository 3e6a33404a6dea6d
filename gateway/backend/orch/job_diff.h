/* The difference between two versions of a job, in the shape that Nomad's CLI prints. */
#pragma once

#include "model/job/job.h"

/* `old` may be NULL, and so may `updates`: a dry run's "DesiredTGUpdates". A block's members are
 * fields such as "Resources[CPU]". */
json_t *job_diff(const struct job *old, const struct job *job, const json_t *updates);
