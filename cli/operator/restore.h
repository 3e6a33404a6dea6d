/* Writes a snapshot into a store that no server has used.
 *
 * That takes many writes. From the first to the last, RESTORE_MARKER keeps servers from leading,
 * and the lack of the default namespace keeps them from serving. So nothing acts on a part of the
 * state, and another restore may clear it and start over.
 */
#pragma once

#include "store/snapshot.h"

/* Runs the loop until it is done. */
MUST_USE int restore_snapshot(const struct snapshot *snapshot, const struct store_config *store,
                              struct error *err);
