/* A group's network, and the services and checks that use its ports. */
#pragma once

#include "model/job.h"

/* Fills in the defaults of the group and its tasks, and sorts ports into static and dynamic. */
void network_fill_defaults(const struct job *job, struct group *group);
MUST_USE int network_validate(const struct group *group, struct error *err);
