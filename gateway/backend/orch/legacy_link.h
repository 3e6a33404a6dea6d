/* All that it takes to serve a node of the first release.
 *
 * Such a node destroys every allocation that its list leaves out. So it gets no list until it has
 * reported all that it has, and the list then includes the allocations that the servers do not
 * know. It is sent no orders to destroy, and confirms none. */
#pragma once

#include "gateway/core/endpoint.h"

/* For a node of any release that has just linked. `is_deferred` if a full store could not take its
 * description. */
void legacy_link_reset(struct backend *backend, const char *node_id, int64_t protocol,
                       bool is_deferred);
/* NULL unless the calling node is of the first release. */
struct legacy_link *legacy_link_of(const struct call *call);

/* Fails while a list would make the node destroy what it has not reported. */
MUST_USE int legacy_link_allow_list(struct legacy_link *link, const struct call *call,
                                    struct error *err);
/* Whether the node is destroying an unknown allocation that it reports, because a list lacked it.
 */
bool legacy_link_is_destroying(const struct legacy_link *link, const struct call *call,
                               const char *alloc_id);
/* Completes the write of a batch of reports. `all_fit` if every unknown allocation was noted. */
void legacy_link_reported(struct legacy_link *link, const struct call *call, bool all_fit,
                          struct txn *txn);
/* That write is visible. */
void legacy_link_written(struct legacy_link *link, bool is_batch_full);
