/* The steps of job_admit: filling in defaults, and validation. */
#pragma once

#include "model/job/job.h"

/* Validates a job whose defaults are filled in. */
MUST_USE int job_validate(const struct job *job, struct error *err);

/* A group's network and its ports. */

/* Also sorts the ports into static and dynamic. */
void network_fill_defaults(struct group *group);
MUST_USE int network_validate(const struct group *group, struct error *err);
/* NULL if the group has no port of that label. */
const struct port_request *group_port(const struct group *group, const char *label);

/* The services of a group and its tasks, and their checks. */

void services_fill_defaults(const struct job *job, struct group *group);
MUST_USE int services_validate(const struct group *group, struct error *err);
