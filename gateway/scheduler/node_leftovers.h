/* Allocations that a node still has although the store holds no record of them. Each is a marker:
 *
 *   unknown-alloc/<node>/<id>   Reported by the node, and left alone until an operator purges it.
 *   destroy-alloc/<node>/<id>   An order to destroy the allocation, until the node has done so.
 *
 * A store that is empty, old or another region's holds no such order, so it destroys nothing.
 */
#pragma once

#include "store/tables.h"

/* For each node. Further allocations are left alone all the same, but not listed. */
#define MAX_UNKNOWN_ALLOCS 2048

/* A summary of each unknown allocation, by ID. */
json_t *unknown_allocs_of(struct view *view, const char *node_id);
size_t unknown_allocs_count(struct view *view, const char *node_id);
bool unknown_alloc_is_noted(struct view *view, const char *node_id, const char *alloc_id);
/* Notes a report on an allocation that the store does not have for that node, unless its
 * destruction is ordered. `*count` is the number noted for the node so far. False if that is at its
 * limit. */
bool unknown_alloc_note(struct view *view, struct txn *txn, const char *node_id,
                        const struct alloc *report, size_t *count);
/* Orders an unknown allocation destroyed. ERR_NOT_FOUND if it is not listed. */
MUST_USE int unknown_alloc_purge(struct view *view, struct txn *txn, const char *node_id,
                                 const char *alloc_id, struct error *err);

/* For the write that deletes an allocation's record. */
void destroy_order_add(struct txn *txn, const char *node_id, const char *alloc_id);
/* The node no longer has the allocation. */
void destroy_order_complete(struct view *view, struct txn *txn, const char *node_id,
                            const char *alloc_id);
/* A prefix for VIEW_EACH, to free: markers whose values are the allocations' IDs. */
char *destroy_orders_of(const char *node_id);
