/* Following a change to a job until it has taken effect. */
#pragma once

#include "cli/core/request.h"

#define EXIT_UNPLACED 2

#define DETACH_FLAG                                                                                \
    { "detach", FLAG_BOOL, NULL, "Return once the change is stored, without waiting." }

/* Each takes the API's response to the change, prints progress, and returns the command's
 * result. */
int follow_job_start(const struct api *api, const char *job_id, const json_t *response,
                     struct error *err);
int follow_job_stop(const struct api *api, const char *job_id, const json_t *response,
                    struct error *err);

typedef PRINTF(1) void print_fn(const char *format, ...);
/* Prints one member of an evaluation's "FailedTGAllocs". */
void explain_unplaced(const char *group, const json_t *metrics, print_fn *print);
void print_deployment(const json_t *deployment, print_fn *print);
