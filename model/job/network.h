/* A group's network and its ports. */
#pragma once

#include "model/job/job.h"

/* Also sorts the ports into static and dynamic. */
void network_fill_defaults(struct group *group);
MUST_USE int network_validate(const struct group *group, struct error *err);
/* NULL if the group has no port of that label. */
const struct port_request *group_port(const struct group *group, const char *label);
