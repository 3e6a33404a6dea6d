/* The writes that give the scheduler work. */
#pragma once

#include "store/tables.h"

/* Stores `job` as a new version, unless it stands so already. Adds an evaluation unless the job is
 * periodic, and a deployment if it rolls out. Returns Nomad's reply, in which a "JobModifyIndex" of
 * 0 stands for this write's. */
json_t *job_submit(struct view *view, struct txn *txn, struct job *job, const char *trigger);
/* Returns the reply that names the evaluation. */
json_t *evaluation_add(struct txn *txn, const char *namespace, const char *job_id,
                       const char *trigger, const char *deployment_id);
#define DRAINED "its node is being drained"
/* Tells an allocation to stop. If its job still asks for it, the scheduler replaces it. */
void alloc_order_stop(struct txn *txn, const struct alloc *alloc, const char *why);

/* Whether submitting `job` would leave `old`, which may be NULL, as it is. */
bool job_stands(struct view *view, const struct job *job, const struct job *old);
/* Sets what servers set in the version that follows `old`. */
void job_take_next_version(struct view *view, struct job *job, const struct job *old);
/* Fills `versions` with the job's history, the newest first: its last few, and its last stable one.
 */
void job_list_versions(struct view *view, const struct job *job, struct vec *versions);
