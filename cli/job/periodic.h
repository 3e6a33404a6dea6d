/* What the job commands show of a periodic job. `job` is as the API gives it. */
#pragma once

#include "cli/core/output.h"

bool job_json_is_periodic(const json_t *job);
/* Says when the job next launches, or why it does not. */
void print_next_launch(const json_t *job);
/* Shows the job's `fields`, its next launch and its children: with -json, as "Launches". */
MUST_USE int show_with_launches(const struct api *api, const struct invocation *invocation,
                                const struct column *fields, json_t *job, struct error *err);
