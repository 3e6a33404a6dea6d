/* A dry run of the scheduler. */
#pragma once

#include "store/tables.h"

/* What submitting the job would do, as Nomad's "Annotations" and "FailedTGAllocs". */
json_t *plan_preview(struct view *view, const struct job *submitted);
