/* The address that a caller has behind the proxies that this server trusts. */
#pragma once

#include "http/server.h"

/* Of an entry in trusted_proxies: an IP address or a CIDR block. */
MUST_USE int proxy_check(const char *text, struct error *err);
/* The rightmost address that is not trusted, of X-Forwarded-For and then the peer's. To free. */
char *source_of(const struct http_request *request, const struct strings *trusted);
/* Whether the request shows any sign of a proxy, whose connection says nothing of its caller. */
bool is_proxied(const struct http_request *request);
