/* Forwarded ports, in the home. */
#pragma once

#include "model/exec/session.h"
#include "node/sessions/protocol.h"

struct source *forward_open(const struct session_info *info, const struct exec_spec *spec,
                            const struct source_plan *plan);
MUST_USE struct source *forward_listen(const struct session_info *info,
                                       const struct exec_spec *spec, const struct source_plan *plan,
                                       struct error *err);
/* Ends the task's listens. */
void forwards_note_task_ended(const char *alloc_id, const char *task);
/* Ends the allocation's listens. Its forwards make no new connection, because another may own its
 * ports by now. */
void forwards_note_alloc_ended(const char *alloc_id);
