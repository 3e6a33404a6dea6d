/* Where a group's ports are. */
#pragma once

#include "model/job/job.h"
#include "model/node.h"

/* The IP that an allocation of the group gets if it starts on that node now. */
const char *network_address(const struct group *group, const struct node *node);
