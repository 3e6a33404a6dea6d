/* A volume's record in the store, with what must change together with it. */
#pragma once

#include "store/tables.h"

/* Conflicts with another volume of that name on the node, and with its namespace's deletion. */
void volume_add(struct txn *txn, const struct host_volume *volume);
void volume_remove(struct txn *txn, const struct host_volume *volume);
/* Removes a volume although its node still has it, and leaves a marker that lets the node give its
 * name to a later volume. */
void volume_forget(struct txn *txn, const struct host_volume *volume);
/* That marker, or NULL. */
const struct marker *volume_forgotten_namesake(struct view *view, const struct host_volume *volume);
/* Stores a changed copy, with the time and the state that it is then in. */
void volume_put(struct view *view, struct txn *txn, struct host_volume changed);

enum host_volume_state volume_due_state(struct view *view, const struct host_volume *volume);
bool volume_node_is_gone(struct view *view, const struct host_volume *volume);
/* Fails, and names the allocations, if any use the volume. */
MUST_USE int volume_check_unused(struct view *view, const struct host_volume *volume,
                                 struct error *err);
