/* One link between two agents, on which either side may call the other. */
#pragma once

#include "auth/role.h"
#include "mux/yamux.h"
#include "net/link.h"
#include "rpc/serve.h"

struct rpc_peer_events {
    struct rpc_service service; /* without `on_call`, the peer's streams are refused */
    /* Optional: the link is up and the peer's role is verified. */
    void (*on_open)(void *ctx, struct rpc_peer *peer);
    /* The link has failed or could not be made. The peer is already closed. */
    void (*on_closed)(void *ctx, struct rpc_peer *peer, const struct error *err);
    /* Optional: the link counts as dead, but is kept for its patient streams (see
     * yamux_set_patient). Its other streams fail, and it must get no new ones. on_closed follows
     * when the last has ended. Without this event, such a link goes on as a whole. */
    void (*on_stalled)(void *ctx, struct rpc_peer *peer, const struct error *err);
};

struct rpc_peer_options {
    SSL_CTX *tls;             /* NULL for a plain link, on which a role cannot be known */
    const char *region;       /* of the server dialled, or of this one when accepting */
    uint64_t silence_ms;      /* after which the link counts as dead; 0 for 10 s */
    uint64_t open_timeout_ms; /* 0 for 5 s */
    bool is_nomad;
    /* If it is set and not empty, the name that a dialled server must prove in place of its role.
     */
    const char *server_name;
    const struct rpc_peer_events *events;
    void *ctx;
};

struct rpc_peer {
    struct rpc_peer_options options;
    char *remote_host;
    enum role role; /* once open; on a plain link, ROLE_SERVER */
    struct channel *link;
    struct yamux *session; /* NULL until open */
    struct rpc_request *requests;
    struct timer timer;
    bool asks_little; /* set by the owner: it may have only a few small requests open */
    bool has_stalled, closed;
};

/* Accepts only a server of the region. */
struct rpc_peer *rpc_peer_dial(const struct address *address,
                               const struct rpc_peer_options *options);
/* Takes the socket. Accepts any role but none. */
struct rpc_peer *rpc_peer_accept(int fd, const struct rpc_peer_options *options);
/* The peer must be open. */
void rpc_peer_set_silence(struct rpc_peer *peer, uint64_t silence_ms);
/* Cancels incoming requests now; outgoing calls and streams fail later. on_closed is not called. */
void rpc_peer_close(struct rpc_peer *peer);
/* Like rpc_peer_close, but calls on_closed with this error before it returns. */
void rpc_peer_fail(struct rpc_peer *peer, enum error_code code, const char *why);
