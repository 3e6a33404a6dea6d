/* All of a region's records at one revision, but for those about its servers, as a JSON document:
 *
 *   {"Format": 1, "SHA256": <of "State" as compact JSON>,
 *    "State": {"Region", "Index", "Records": [{"Table", "CreateIndex", "Value": <as stored>}]}}
 */
#pragma once

#include "store/snapshot_check.h"
#include "store/view.h"

struct snapshot_record {
    const struct table *table;
    struct stamp *record; /* only its create_index is set */
    size_t position, bytes;
};

struct snapshot {
    struct vec records; /* in the order of their creation */
};

MUST_USE json_t *snapshot_take(struct view *view, const char *region, struct error *err);

/* Verifies the document, checks that it is of `region`, and decodes every record. `snapshot` starts
 * zeroed; deinit it even on failure. */
MUST_USE int snapshot_read(struct snapshot *snapshot, const json_t *document, const char *region,
                           struct error *err);
void snapshot_deinit(struct snapshot *snapshot);
