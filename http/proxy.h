/* Which proxy the environment names for a server, by the rules of Go's net/http. */
#pragma once

#include "http/location.h"
#include "net/tls.h"

struct proxy {
    const char *variable; /* that names it; NULL for no proxy */
    struct location location;
    SSL_CTX *tls; /* for the caller to set, if the proxy's scheme is https */
};

/* `out` is to be cleared in either case. */
MUST_USE int proxy_choose(const struct location *server, struct proxy *out, struct error *err);
void proxy_clear(struct proxy *proxy);
/* Whether a NO_PROXY of `list` exempts the address. Loopback always is exempt. */
bool proxy_is_bypassed(const struct address *address, const char *list);
/* "the proxy URL (VARIABLE)", with no password. To free. */
char *proxy_name(const struct proxy *proxy);
