/* libwebsockets (lws) as the server's side of one WebSocket: the upgrade's reply and all frames.
 *
 * lws cannot take over a TLS connection that it did not make, so it serves one end of a socket
 * pair. The loop never watches the pair: each call here moves bytes in, runs lws, and moves what
 * lws wrote to the link. So nothing waits in the pair, and the link's queue is the only one. All
 * that orch knows about lws, and every workaround for it, is in lws_adapter.c. */
#pragma once

#include "http/websocket_frame.h"
#include "net/channel.h"

#define LWS_ADAPTER_DESCRIPTORS 2

struct lws_adapter;

/* Called from inside lws, so they must not call the adapter. */
struct lws_adapter_events {
    void (*on_payload)(void *ctx, struct span piece, bool is_text, bool ends_message);
    void (*on_pong)(void *ctx, struct span payload);
};

/* Loads lws, once, so that commands that serve nothing do not pay for it. Raise the limit of open
 * files first: lws sizes its tables by it. */
MUST_USE int lws_adapter_load(struct error *err);

/* Has lws accept an upgrade with this Sec-WebSocket-Key, and add the lines `reply_headers` to its
 * reply. Fails with ERR_FULL when descriptors run out. */
MUST_USE struct lws_adapter *lws_adapter_new(const char *key, const char *reply_headers,
                                             struct error *err);
/* Sends the reply on `link`, which must outlive the adapter. `message_limit` may be 0 for none. */
void lws_adapter_start(struct lws_adapter *adapter, struct channel *link, size_t message_limit,
                       const struct lws_adapter_events *events, void *ctx);
void lws_adapter_free(struct lws_adapter *adapter);

/* Returns how much of the link's data it used, or -1 once the peer has closed or broken a rule. */
MUST_USE ssize_t lws_adapter_receive(struct lws_adapter *adapter, struct span data,
                                     bool answers_pings, struct websocket_end *end);
/* Sends a text or binary message, a ping or a pong. */
void lws_adapter_send(struct lws_adapter *adapter, enum websocket_opcode opcode,
                      const struct span *parts, size_t count);
/* Sends a close frame, unless lws has sent one. Nothing is sent afterwards. */
void lws_adapter_close(struct lws_adapter *adapter, enum websocket_close_code code,
                       const char *reason);
