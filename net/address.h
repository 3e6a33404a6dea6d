/* Network addresses as users write them: "host", "host:port", "[v6]:port". */
#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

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
/* Where clouds serve a host's credentials: a link-local IP address, or AWS's fd00:ec2::254. */
bool address_is_link_local(const struct sockaddr_storage *socket);

void address_from_socket(const struct sockaddr_storage *socket, struct address *out);
/* getaddrinfo for TCP, and its result. It blocks, unless `flags` has AI_NUMERICHOST. */
MUST_USE int address_resolve(const struct address *address, int flags, struct addrinfo **out);
/* Whom a stranger at this IP address is charged as, to free. One IPv6 host has a whole /64. */
char *address_account(const char *host);
