/* The steps of job_admit: filling in defaults, and validation. */
#pragma once

#include "model/job/job.h"

/* Adds to `refusals` what job_admit would refuse in a submitted job as unsupported. */
void job_list_refusals(const json_t *json, struct strings *refusals);

/* The first step of validating a job whose defaults are filled in. It judges the blocks of which
 * orch carries out only a part, such as `template`, and does not stop at the first. */
void job_find_unsupported(const struct job *job, struct strings *refusals);
/* The second step. */
MUST_USE int job_validate(const struct job *job, struct error *err);

/* A group's network and its ports. */

/* Also sorts the ports into static and dynamic. */
void network_fill_defaults(struct group *group);
MUST_USE int network_check_mode(const struct group *group, struct error *err);
MUST_USE int network_validate(const struct group *group, struct error *err);
/* NULL if the group has no port of that label. */
const struct port_request *group_port(const struct group *group, const char *label);
/* A port of a task's own `network` is its group's port "TASK.LABEL". Returns that label, to free.
 */
char *task_port_label(const char *task, const char *label);
/* Replaces `*label` with that label, if the task has such a port. */
void network_prefer_task_port(const struct group *group, const char *task, char **label);

/* The services of a group and its tasks, and their checks. */

void services_fill_defaults(const struct job *job, struct group *group);
MUST_USE int services_validate(const struct group *group, struct error *err);
