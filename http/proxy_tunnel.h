/* Asks a proxy for a connection to a server, with HTTP's CONNECT or with SOCKS 5. */
#pragma once

#include "http/proxy.h"
#include "net/channel.h"

/* Gets the channel, which now leads to the server and has no owner; or NULL and an error. That is
 * ERR_UNAVAILABLE if another try may work. */
typedef void proxy_tunnel_fn(void *ctx, struct channel *channel, const struct error *err);

/* Takes `link`, which leads to the proxy. The proxy looks up the server's name. Calls `done` once,
 * unless it is cancelled before. The caller bounds the time. */
struct proxy_tunnel *proxy_tunnel_open(struct channel *link, const struct proxy *proxy,
                                       const struct address *server, proxy_tunnel_fn *done,
                                       void *ctx);
void proxy_tunnel_cancel(struct proxy_tunnel *tunnel);
/* Sets `err` to what a proxy means by this HTTP status. Returns -1. */
int proxy_refusal(int status, bool sent_password, struct error *err);
