#include "gateway/scheduler/node_leftovers.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"

#define UNKNOWN_MARKER "unknown-alloc/%s/%s"
#define DESTROY_MARKER "destroy-alloc/%s/%s"
#define MAX_TEXT_BYTES 128

json_t *unknown_allocs_of(struct view *view, const char *node_id) {
    AUTO_FREE char *prefix = xasprintf("marker/" UNKNOWN_MARKER, node_id, "");
    json_t *summaries = json_object();
    VIEW_EACH (struct marker, marker, view, prefix) {
        json_t *summary = json_loads(marker->value, 0, NULL);
        json_object_set_new(summaries, json_text_at(summary, "ID"), summary);
    }
    return summaries;
}

size_t unknown_allocs_count(struct view *view, const char *node_id) {
    AUTO_FREE char *prefix = xasprintf("marker/" UNKNOWN_MARKER, node_id, "");
    size_t count = 0;
    VIEW_EACH (struct marker, marker, view, prefix)
        count++;
    return count;
}

bool unknown_alloc_is_noted(struct view *view, const char *node_id, const char *alloc_id) {
    return view_get(view, "marker/" UNKNOWN_MARKER, node_id, alloc_id);
}

static char *summarize(const struct alloc *report) {
    const char *const members[][2] = {
        {"ID", report->id},
        {"Namespace", report->namespace},
        {"JobID", report->job_id},
        {"TaskGroup", report->group},
        {"ClientStatus", client_status_name(report->status)},
    };
    json_auto_t *summary = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        AUTO_FREE char *text = text_cut(members[i][1], MAX_TEXT_BYTES);
        json_set_text(summary, members[i][0], text);
    }
    return json_dumps(summary, JSON_COMPACT);
}

bool unknown_alloc_note(struct view *view, struct txn *txn, const char *node_id,
                        const struct alloc *report, size_t *count) {
    AUTO_FREE char *order = xasprintf(DESTROY_MARKER, node_id, report->id);
    if (!id_is_valid(report->id) || view_marker(view, order))
        return true;
    AUTO_FREE char *name = xasprintf(UNKNOWN_MARKER, node_id, report->id);
    AUTO_FREE char *summary = summarize(report);
    const struct marker *known = view_marker(view, name);
    if (known && text_equal(known->value, summary))
        return true;
    if (!known && *count >= MAX_UNKNOWN_ALLOCS)
        return false;
    if (!known && ++*count == 1)
        log_warn("node %s has allocations that this region's state does not hold, and keeps them. "
                 "If state was lost, restore it; see \"orch node status %.8s\"",
                 node_id, node_id);
    txn_put(txn, &marker_table, &(struct marker){.name = name, .value = summary});
    /* This server's view may lag behind that of the server that the node last used. */
    txn_depend(txn, &alloc_table, report);
    txn_depend(txn, &marker_table, &(struct marker){.name = order});
    return true;
}

int unknown_alloc_purge(struct view *view, struct txn *txn, const char *node_id,
                        const char *alloc_id, struct error *err) {
    AUTO_FREE char *name = xasprintf(UNKNOWN_MARKER, node_id, alloc_id);
    const struct marker *marker = view_marker(view, name);
    if (!marker)
        return error_set(err, ERR_NOT_FOUND, "the node has no unknown allocation \"%s\"", alloc_id);
    txn_delete(txn, &marker_table, marker);
    destroy_order_add(txn, node_id, alloc_id);
    return 0;
}

void destroy_order_add(struct txn *txn, const char *node_id, const char *alloc_id) {
    AUTO_FREE char *name = xasprintf(DESTROY_MARKER, node_id, alloc_id);
    txn_put(txn, &marker_table, &(struct marker){.name = name, .value = (char *)alloc_id});
}

void destroy_order_complete(struct view *view, struct txn *txn, const char *node_id,
                            const char *alloc_id) {
    AUTO_FREE char *order = xasprintf(DESTROY_MARKER, node_id, alloc_id);
    AUTO_FREE char *unknown = xasprintf(UNKNOWN_MARKER, node_id, alloc_id);
    const struct marker *marker = view_marker(view, order) ?: view_marker(view, unknown);
    if (marker)
        txn_delete(txn, &marker_table, marker);
}

char *destroy_orders_of(const char *node_id) {
    return xasprintf("marker/" DESTROY_MARKER, node_id, "");
}
