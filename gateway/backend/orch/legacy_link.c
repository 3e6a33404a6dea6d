#include "gateway/backend/orch/legacy_link.h"

#include "gateway/backend/orch/private.h"
#include "gateway/cluster/node_links.h"
#include "gateway/scheduler/node_leftovers.h"

#define FIRST_RELEASE_PROTOCOL 4
/* The node does not say that it has no more to report. A batch that is not full shows that, or
 * else this much silence. */
#define SILENCE_MS 5000
#define RESEND_MS 35000 /* by then the node has sent again a report whose write failed */

struct legacy_link {
    enum {
        LINK_REPORTING, /* until `list_from_ms` */
        LINK_LISTED,
        LINK_OVERFULL, /* the node has more unknown allocations than the store notes */
    } state;
    uint64_t list_from_ms;
    int64_t seen_index; /* of the last list that the node has acted on */
};

void legacy_link_reset(struct backend *backend, const char *node_id, int64_t protocol,
                       bool is_deferred) {
    struct tree *links = &orch_backend_of(backend)->legacy_links;
    free(tree_remove(links, node_id));
    if (protocol != FIRST_RELEASE_PROTOCOL)
        return;
    if (is_deferred) /* the node ignores that, and describes itself again only on a new link */
        node_links_cut_once_store_has_room(backend->server->node_links, node_id);
    struct legacy_link *link = NEW(struct legacy_link);
    link->list_from_ms = loop_now_ms() + SILENCE_MS;
    tree_put(links, node_id, link);
}

struct legacy_link *legacy_link_of(const struct call *call) {
    return tree_get(&orch_backend_of(call->backend)->legacy_links, call->node_id);
}

int legacy_link_allow_list(struct legacy_link *link, const struct call *call, struct error *err) {
    if (link->state == LINK_OVERFULL)
        return error_set(err, ERR_UNAVAILABLE,
                         "the node has more than %d allocations that the servers do not know: "
                         "restore their state, or upgrade the node",
                         MAX_UNKNOWN_ALLOCS);
    if (link->state == LINK_REPORTING && loop_now_ms() < link->list_from_ms)
        return error_set(err, ERR_UNAVAILABLE, "the server is waiting for the node's reports");
    link->state = LINK_LISTED;
    link->seen_index = call->options->min_index;
    return 0;
}

bool legacy_link_is_destroying(const struct legacy_link *link, const struct call *call,
                               const char *alloc_id) {
    return link->state == LINK_LISTED &&
           !unknown_alloc_is_noted(call->server->view, call->node_id, alloc_id);
}

void legacy_link_reported(struct legacy_link *link, const struct call *call, bool all_fit,
                          struct txn *txn) {
    if (!all_fit)
        link->state = LINK_OVERFULL;
    link->list_from_ms = loop_now_ms() + RESEND_MS;
    /* The node has acted on every list that it has seen. */
    AUTO_FREE char *orders = destroy_orders_of(call->node_id);
    VIEW_EACH (struct marker, order, call->server->view, orders)
        if (order->stamp.modify_index <= link->seen_index && txn_ops_left(txn))
            destroy_order_complete(call->server->view, txn, call->node_id, order->value);
}

void legacy_link_written(struct legacy_link *link, bool is_batch_full) {
    link->list_from_ms = is_batch_full ? loop_now_ms() + SILENCE_MS : 0;
}
