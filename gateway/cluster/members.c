#include "gateway/cluster/members.h"

#include "base/text.h"
#include "store/reconciler.h"

#define MAX_PAST_MEMBERS 32

struct membership {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watch;
};

/* Takes the place of the earlier record with this address, or else of the oldest of too many. */
static void remember(struct view *view, const struct member *own, struct txn *txn) {
    const struct member *same = NULL, *oldest = NULL;
    size_t count = 0;
    VIEW_EACH (struct member, past, view, "past-member/") {
        count++;
        if (text_equal(past->rpc_address, own->rpc_address))
            same = past;
        if (!view_member(view, past->id) &&
            (!oldest || past->stamp.modify_index < oldest->stamp.modify_index))
            oldest = past;
    }
    if (same || (oldest && count >= MAX_PAST_MEMBERS))
        txn_delete(txn, &past_member_table, same ?: oldest);
    txn_put(txn, &past_member_table, own);
}

static uint64_t announce(void *ctx, const char *id, struct txn *txn) {
    const struct server *server = ((struct membership *)ctx)->server;
    if (view_member(server->view, id))
        return RECONCILE_NEVER;
    AUTO_FREE char *rpc = address_format(&server->rpc_advertise);
    AUTO_FREE char *http = address_format(&server->http_advertise);
    const struct member own = {.id = server->id,
                               .name = (char *)server->config->name,
                               .datacenter = (char *)server->config->datacenter,
                               .rpc_address = rpc,
                               .http_address = http,
                               .version = ORCH_VERSION,
                               .protocol = SERVER_PROTOCOL};
    txn_put(txn, &member_table, &own);
    if (server->config->store.etcd)
        remember(server->view, &own, txn);
    return RECONCILE_NEVER;
}

/* A lost lease takes the record. */
static void on_changed(void *ctx, const void *before, const void *after) {
    struct membership *membership = ctx;
    reconciler_add(membership->reconciler, membership->server->id);
}

struct membership *membership_start(struct server *server) {
    static const struct reconciler_rules rules = {.look = announce};
    struct membership *membership = NEW(struct membership);
    membership->server = server;
    membership->reconciler = reconciler_new(server->view, &rules, membership);
    membership->watch = view_watch(server->view, &member_table, on_changed, membership);
    reconciler_add(membership->reconciler, server->id);
    return membership;
}

void membership_stop(struct membership *membership) {
    view_watch_cancel(membership->watch);
    reconciler_free(membership->reconciler);
    free(membership);
}

static bool is_on_loopback(const char *text) {
    struct address address;
    struct error ignored;
    return address_parse(text, 0, &address, &ignored) == 0 && address_is_loopback(&address);
}

/* Servers on different machines can have the same loopback address, and a restarted one may listen
 * for RPC on another free port. */
static bool have_same_place(const struct member *a, const struct member *b) {
    bool has_same_name = text_equal(a->name, b->name);
    if (text_equal(a->rpc_address, b->rpc_address))
        return has_same_name || !is_on_loopback(a->rpc_address);
    return has_same_name && text_equal(a->http_address, b->http_address);
}

bool member_is_present(struct view *view, const char *id) {
    const struct member *member = view_member(view, id);
    if (!member)
        return false;
    VIEW_EACH (struct member, other, view, "member/")
        if (other->stamp.create_index > member->stamp.create_index &&
            have_same_place(other, member))
            return false;
    return true;
}

void members_list_others(const struct server *server, struct vec *others) {
    CLEANUP(strings_clear) struct strings addresses = {0};
    strings_adopt(&addresses, address_format(&server->rpc_advertise));
    VIEW_EACH (struct member, member, server->view, "member/") {
        strings_add(&addresses, member->rpc_address);
        if (!text_equal(member->id, server->id))
            vec_push(others, (void *)member);
    }
    if (!view_is_full(server->view))
        return;
    VIEW_EACH (struct member, past, server->view, "past-member/")
        if (!strings_contain(&addresses, past->rpc_address))
            vec_push(others, (void *)past);
}

static struct rpc_destination destination_of(struct server *server, const char *id,
                                             struct strings *addresses) {
    const struct member *member =
        view_member(server->view, id) ?: view_get(server->view, "past-member/%s", id);
    if (member)
        strings_add(addresses, member->rpc_address);
    return (struct rpc_destination){server->config->region, addresses, .tls = server->dial_tls};
}

struct rpc_connect *member_connect(struct server *server, const char *id, rpc_connected_fn *done,
                                   void *ctx) {
    CLEANUP(strings_clear) struct strings addresses = {0};
    struct rpc_destination destination = destination_of(server, id, &addresses);
    return rpc_pool_connect(server->pool, &destination, done, ctx);
}

struct rpc_pool_call *member_call(struct server *server, const char *id, const char *method,
                                  json_t *args, uint64_t timeout_ms, rpc_done_fn *done, void *ctx) {
    CLEANUP(strings_clear) struct strings addresses = {0};
    struct rpc_destination destination = destination_of(server, id, &addresses);
    return rpc_pool_call(server->pool, &destination, method, args, timeout_ms, done, ctx);
}

int members_check_protocol(struct view *view, int64_t protocol, const char *what,
                           struct error *err) {
    VIEW_EACH (struct member, member, view, "member/")
        if (member->protocol < protocol)
            return error_set(err, ERR_UNSUPPORTED, "server %s is too old for %s: it runs orch %s",
                             member->name, what, member->version);
    return 0;
}
