/* Network addresses as users write them: "host", "host:port", "[v6]:port". */
#pragma once

#include "base/error.h"

struct address {
    char host[256];
    uint16_t port;
};

MUST_USE int address_parse(const char *text, uint16_t default_port, struct address *out,
                           struct error *err);
/* "host:port", to free. */
char *address_format(const struct address *address);
/* By its spelling alone: "localhost" or a loopback IP address. */
bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
