#include "node/companion/companion.h"

#include <openssl/ssl.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/record.h"
#include "base/text.h"
#include "net/dial.h"
#include "node/companion/calls.h"
#include "rpc/call.h"
#include "rpc/wire.h"
#include "shim/protocol.h"

#define REGISTER_TIMEOUT_MS 15000
#define REGISTER_EVERY_MS 5000 /* which is how it learns of new gateways */
#define MAX_GATEWAYS 64

struct gateway {
    struct companion *companion;
    struct gateway *prev, *next;
    char *address;
    char *id; /* empty while it is not linked */
    bool is_configured;
    struct rpc_peer *peer;
    struct rpc_call *registration;
    struct redial redial;
    struct timer pause;
    struct error last_logged;
};

struct companion {
    const struct companion_config *config;
    char *node_id;
    SSL_CTX *tls;
    struct gateway *gateways;
    size_t gateway_count;
    struct companion_calls calls;
};

static void hang_up(struct gateway *gateway) {
    rpc_call_cancel(TAKE(gateway->registration));
    timer_stop(&gateway->pause);
    if (gateway->peer)
        rpc_peer_close(TAKE(gateway->peer));
    text_replace(&gateway->id, "");
}

static void gateway_free(struct gateway *gateway) {
    hang_up(gateway);
    DL_DELETE(gateway->companion->gateways, gateway);
    gateway->companion->gateway_count--;
    free(gateway->address);
    free(gateway->id);
    free_later(gateway);
}

static void dial(void *ctx);

static void dial_later(struct gateway *gateway, const struct error *err) {
    hang_up(gateway);
    if (!text_equal(err->message, gateway->last_logged.message))
        log_warn("no link to gateway %s: %s", gateway->address, err->message);
    gateway->last_logged = *err;
    timer_start(&gateway->pause, redial_pause_ms(&gateway->redial, 1), dial, gateway);
}

static void gateway_add(struct companion *companion, const char *address, bool is_configured) {
    struct gateway *gateway = NEW(struct gateway);
    *gateway = (struct gateway){companion, .address = xstrdup(address), .id = xstrdup(""),
                                .is_configured = is_configured};
    DL_APPEND(companion->gateways, gateway);
    companion->gateway_count++;
    dial(gateway);
}

static bool is_same(const struct gateway *gateway, const json_t *member) {
    return text_equal(gateway->id, json_text_at(member, "ID")) ||
           text_equal(gateway->address, json_text_at(member, "Address"));
}

/* Of those that it has learnt of, drops a second link to `teller`, and any that is gone for good.
 */
static void follow_members(const struct gateway *teller, const json_t *members) {
    struct companion *companion = teller->companion;
    size_t index;
    const json_t *member;
    for (struct gateway *each = companion->gateways, *next; each; each = next) {
        next = each->next;
        bool is_listed = false;
        json_array_foreach (members, index, member)
            is_listed |= is_same(each, member);
        bool is_spare = *each->id ? text_equal(each->id, teller->id) : !is_listed;
        if (is_spare && each != teller && !each->is_configured)
            gateway_free(each);
    }
    json_array_foreach (members, index, member) {
        bool is_known = false;
        for (const struct gateway *each = companion->gateways; each; each = each->next)
            is_known |= is_same(each, member);
        if (!is_known && companion->gateway_count < MAX_GATEWAYS)
            gateway_add(companion, json_text_at(member, "Address"), false);
    }
}

static void send_registration(void *ctx);

static void on_registered(void *ctx, json_t *reply, const struct error *err) {
    struct gateway *gateway = ctx;
    gateway->registration = NULL;
    if (err) {
        dial_later(gateway, err);
        return;
    }
    if (*gateway->id) /* the link has lasted */
        gateway->redial = (struct redial){0};
    else
        log_info("linked to gateway %s", gateway->address);
    gateway->last_logged = (struct error){0};
    text_replace(&gateway->id, json_text_at(reply, "ID"));
    timer_start_roughly(&gateway->pause, REGISTER_EVERY_MS, send_registration, gateway);
    follow_members(gateway, json_object_get(reply, "Gateways"));
}

static void send_registration(void *ctx) {
    struct gateway *gateway = ctx;
    const struct companion *companion = gateway->companion;
    json_auto_t *args =
        json_pack("{ss ss}", "NodeID", companion->node_id, "Region", companion->config->region);
    gateway->registration = rpc_call(gateway->peer, COMPANION_REGISTER, args, REGISTER_TIMEOUT_MS,
                                     on_registered, gateway);
}

static void on_open(void *ctx, struct rpc_peer *peer) {
    send_registration(ctx);
}

static void on_closed(void *ctx, struct rpc_peer *peer, const struct error *err) {
    dial_later(ctx, err);
}

static void on_call(void *ctx, struct rpc_request *request) {
    companion_serve_call(&((struct gateway *)ctx)->companion->calls, request);
}

static bool has_stream(void *ctx, const char *method) {
    return text_equal(method, COMPANION_REACH);
}

static void on_stream(void *ctx, const struct rpc_request *request, struct channel *stream) {
    companion_serve_stream(&((struct gateway *)ctx)->companion->calls, request, stream);
}

static void dial(void *ctx) {
    static const struct rpc_peer_events events = {
        {on_call, has_stream, on_stream}, .on_open = on_open, .on_closed = on_closed};
    struct gateway *gateway = ctx;
    struct rpc_peer_options options = {.tls = gateway->companion->tls,
                                       .region = gateway->companion->config->region,
                                       .open_timeout_ms = redial_timeout_ms(&gateway->redial),
                                       .events = &events,
                                       .ctx = gateway};
    struct address address;
    struct error err;
    if (address_parse(gateway->address, RPC_PORT, &address, &err) < 0)
        dial_later(gateway, &err);
    else
        gateway->peer = rpc_peer_dial(&address, &options);
}

static char *read_node_id(const char *data_dir, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/client/client-id", data_dir);
    AUTO_BUF struct buf text = {0};
    if (file_read(path, KIB, &text, err) < 0) {
        error_wrap(err, "nomad_data_dir must be the data_dir of a Nomad client, and the companion "
                        "must run as root");
        return NULL;
    }
    AUTO_FREE char *id = xstrndup(buf_text(&text), strcspn(buf_text(&text), " \r\n"));
    if (id_is_valid(id))
        return TAKE(id);
    error_set(err, ERR_INVALID, "%s does not hold a node's ID", path);
    return NULL;
}

struct companion *companion_start(const struct companion_config *config, struct error *err) {
    AUTO_FREE char *node_id = read_node_id(config->nomad_data_dir, err);
    SSL_CTX *tls = NULL;
    if (!node_id || (config->tls && !(tls = tls_context_new(config->tls, TLS_DIAL, err))))
        return NULL;
    umask(022); /* any task's user must be able to run what it places */
    struct companion *companion = NEW(struct companion);
    *companion = (struct companion){config, TAKE(node_id), tls, .calls.config = config};
    VEC_EACH (char, address, config->servers)
        gateway_add(companion, address, true);
    return companion;
}

void companion_stop(struct companion *companion) {
    while (companion->gateways)
        gateway_free(
            companion->gateways); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
    companion_calls_abort(&companion->calls);
    SSL_CTX_free(companion->tls);
    free(companion->node_id);
    free(companion);
}
