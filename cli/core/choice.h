/* Lets a person at a terminal choose where a command's target is ambiguous. The answer is added to
 * the command line, as if they had typed it. */
#pragma once

#include "cli/core/api.h"

/* Before a command with -job and no -group, which would take an allocation of any group. */
MUST_USE int choose_group(const struct api *api, struct invocation *invocation, struct error *err);
/* After a command has failed with `err`. True if that was for want of a choice which has now been
 * made, so that the command is to be run again. */
bool choose_after_failure(const struct api *api, struct invocation *invocation,
                          const struct error *err);
