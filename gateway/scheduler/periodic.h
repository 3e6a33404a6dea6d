/* Launches periodic jobs. A launch is a child job, written together with its parent's history. So
 * it happens once, whichever server leads and whether or not the child is still on record. */
#pragma once

#include "gateway/core/server.h"
#include "store/tables.h"

typedef bool job_test_fn(struct view *view, const struct job *job);

/* `is_dead` tells which children no longer count for `prohibit_overlap`. */
struct launcher *launcher_start(struct server *server, job_test_fn *is_dead);
void launcher_stop(struct launcher *launcher);

/* Adds the child for that Unix second, and returns the reply that names its evaluation. If the
 * child is there already, it only gets the evaluation. Fails if another job has its ID. */
MUST_USE json_t *periodic_launch(struct view *view, struct txn *txn, const struct job *parent,
                                 int64_t time, struct error *err);
/* Adds the children that are on record. */
void periodic_list_children(struct view *view, const struct job *parent, struct vec *children);
