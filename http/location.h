/* URLs that name a server: an agent's, a proxy's, or where a redirect leads. */
#pragma once

#include "net/address.h"

struct location {
    char scheme[8]; /* in lower case: http, https, socks5 or socks5h */
    struct address address;
    char *credentials; /* "user:password", decoded; NULL if there are none */
    char *target;      /* the path, which starts with a slash, and the query; escaped */
};

/* There is no message, so that none can quote a password. `out` is to be cleared in either case. */
MUST_USE bool location_parse(const char *url, struct location *out);
/* The same for a `reference` that may be relative to `base`, whose credentials it never gets. */
MUST_USE bool location_resolve(const struct location *base, const char *reference,
                               struct location *out);
void location_clear(struct location *location);
/* Whether an @ follows the host. In what a user typed, that "host" may be part of a password. */
bool location_may_split_password(const char *url);

bool location_is_http(const struct location *location); /* or https */
bool location_uses_tls(const struct location *location);
bool location_same_origin(const struct location *a, const struct location *b);
/* "scheme://host:port", to free. */
char *location_origin(const struct location *location);
/* The value of an Authorization header, to free. */
char *basic_authorization(const char *credentials);
