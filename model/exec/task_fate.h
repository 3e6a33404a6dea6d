/* Reads in an allocation, orch's or Nomad's, why a task has ended under a session. */
#pragma once

#include "model/exec/session.h"

/* Takes the allocation as the API shows it. Returns a constant, so that nobody learns more of the
 * allocation than that; or NULL if nothing has befallen the task since the session's start. */
const char *task_fate(const json_t *alloc, const struct session_info *session);
