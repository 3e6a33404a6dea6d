/* A task's `action` blocks: commands that the job's author has named, for others to run. */
#pragma once

#include "model/job/job.h"

MUST_USE int actions_validate(const struct task *task, struct error *err);
/* Appends the actions of the group's tasks, as Nomad's API lists them: objects with "Name",
 * "Command", "Args", "TaskName" and "TaskGroupName". */
void actions_list(const struct group *group, json_t *list);
/* Adds the words of an action in such a list to `command`. */
MUST_USE int actions_find(const json_t *list, const char *task, const char *name,
                          struct strings *command, struct error *err);
