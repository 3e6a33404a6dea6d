/* The paths that templates and artifacts name. */
#pragma once

#include "base/error.h"

/* Takes a path that starts in the task's folder, with or without a leading slash. Returns it as
 * seen from the allocation's folder, with no "." or "..": "<task>/..." or "alloc/...". To free.
 * Fails if it leads anywhere else, or to the logs. */
MUST_USE char *task_path_resolve(const char *task, const char *path, struct error *err);
/* The same test, for a field of a submitted job. */
MUST_USE int task_path_check(const char *what, const char *task, const char *path,
                             struct error *err);
/* What follows `folder` in `path`, with no leading slash; NULL if `path` is not at or below it. */
const char *path_within(const char *path, const char *folder);
