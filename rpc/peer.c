#include "rpc/peer.h"

#include "net/dial.h"
#include "rpc/wire.h"

#define OPEN_TIMEOUT_MS 5000
#define DEFAULT_SILENCE_MS 10000
/* Silence is counted in ticks, so that a stall of this process does not count against the peer. */
#define SILENT_TICKS 4

void rpc_peer_close(struct rpc_peer *peer) {
    if (peer->closed)
        return;
    peer->closed = true;
    timer_stop(&peer->timer);
    rpc_serve_stop(peer);
    if (peer->session)
        yamux_close(peer->session);
    else
        channel_close(peer->link);
    free_later(peer->remote_host);
    free_later(peer);
}

static void on_failure(void *ctx, const struct error *err) {
    struct rpc_peer *peer = ctx;
    rpc_peer_close(peer);
    peer->options.events->on_closed(peer->options.ctx, peer, err);
}

void rpc_peer_fail(struct rpc_peer *peer, enum error_code code, const char *why) {
    struct error err;
    error_set(&err, code, "%s", why);
    on_failure(peer, &err);
}

static void on_tick(void *ctx);

static uint64_t tick_ms(const struct rpc_peer *peer) {
    return (peer->options.silence_ms ?: DEFAULT_SILENCE_MS) / (SILENT_TICKS + 1);
}

static void await_tick(struct rpc_peer *peer) {
    timer_start_roughly(&peer->timer, tick_ms(peer), on_tick, peer);
}

static void on_tick(void *ctx) {
    struct rpc_peer *peer = ctx;
    static const struct error silent = {ERR_UNKNOWN_OUTCOME, "the peer stopped answering"};
    if (link_backlog_advances(peer->link))
        yamux_note_progress(peer->session);
    unsigned silent_ticks = yamux_tick(peer->session);
    bool is_silent = silent_ticks >= SILENT_TICKS;
    if (yamux_has_patient_streams(peer->session) ? silent_ticks * tick_ms(peer) >= LINK_PATIENCE_MS
                                                 : is_silent || peer->has_stalled) {
        rpc_peer_fail(peer, ERR_UNAVAILABLE, silent.message);
        return;
    }
    await_tick(peer);
    if (is_silent && !peer->has_stalled && peer->options.events->on_stalled) {
        peer->has_stalled = true;
        yamux_fail_impatient_streams(peer->session, &silent);
        peer->options.events->on_stalled(peer->options.ctx, peer, &silent);
    }
}

void rpc_peer_set_silence(struct rpc_peer *peer, uint64_t silence_ms) {
    peer->options.silence_ms = silence_ms;
    await_tick(peer);
}

static void on_stream(void *ctx, struct channel *stream) {
    rpc_serve(ctx, stream);
}

static bool names_server(const struct rpc_peer_options *options) {
    return options->server_name && *options->server_name;
}

static void open_session(struct rpc_peer *peer, bool dialled) {
    static const struct yamux_events events = {on_stream, on_failure};
    CLEANUP(strings_clear) struct strings names = {0};
    bool has_role = !names_server(&peer->options) && link_peer_names(peer->link, &names);
    peer->role = has_role ? role_from_names(&names, peer->options.region) : ROLE_SERVER;
    if (peer->role == ROLE_NONE || (dialled && peer->role != ROLE_SERVER)) {
        struct error err;
        AUTO_FREE char *list = strings_join(&names, ", ");
        error_set(&err, ERR_DENIED, "the peer's certificate (%s) is not that of a %s of region %s",
                  list, dialled ? "server" : "server or node", peer->options.region);
        on_failure(peer, &err);
        return;
    }
    peer->session = yamux_new(peer->link, dialled, &events, peer);
    await_tick(peer);
    if (peer->options.events->on_open)
        peer->options.events->on_open(peer->options.ctx, peer);
}

static void on_dialled(void *ctx) {
    open_session(ctx, true);
}

static size_t on_first_byte(void *ctx, struct span data) {
    if (data.data[0] == RPC_MULTIPLEX)
        open_session(ctx, false);
    else
        rpc_peer_fail(ctx, ERR_PROTOCOL,
                      data.data[0] == RPC_TLS ? "the peer uses TLS, but this agent has tls.rpc off"
                                              : "the peer does not speak multiplexed RPC");
    return 1;
}

static void on_early_end(void *ctx, const struct error *err) {
    if (err)
        on_failure(ctx, err);
    else
        rpc_peer_fail(ctx, ERR_UNAVAILABLE,
                      "the peer closed the connection before the link was up");
}

static void on_open_timeout(void *ctx) {
    rpc_peer_fail(ctx, ERR_UNAVAILABLE, "no answer in time");
}

static struct rpc_peer *peer_new(struct channel *link, const struct channel_events *events,
                                 const struct rpc_peer_options *options) {
    struct rpc_peer *peer = NEW(struct rpc_peer);
    peer->options = *options;
    peer->link = link;
    peer->remote_host = xstrdup(link_remote_host(link));
    channel_listen(link, events, peer);
    timer_start(&peer->timer, options->open_timeout_ms ?: OPEN_TIMEOUT_MS, on_open_timeout, peer);
    return peer;
}

struct rpc_peer *rpc_peer_dial(const struct address *address,
                               const struct rpc_peer_options *options) {
    /* Nothing is read before on_open. */
    static const struct channel_events events = {.on_end = on_early_end, .on_open = on_dialled};
    AUTO_FREE char *name = names_server(options) ? xstrdup(options->server_name)
                                                 : xasprintf("server.%s.nomad", options->region);
    struct link_options link_options = {.tls = options->tls,
                                        .server_name = name,
                                        .tls_marker = RPC_TLS,
                                        .connect_timeout_ms = TCP_CONNECT_TIMEOUT_MS};
    struct channel *link = link_dial(address, &link_options);
    channel_write(link, span_of(&(uint8_t){RPC_MULTIPLEX}, 1));
    return peer_new(link, &events, options);
}

struct rpc_peer *rpc_peer_accept(int fd, const struct rpc_peer_options *options) {
    static const struct channel_events events = {.on_data = on_first_byte, .on_end = on_early_end};
    struct link_options link_options = {.tls = options->tls, .tls_marker = RPC_TLS};
    return peer_new(link_accept(fd, &link_options), &events, options);
}
