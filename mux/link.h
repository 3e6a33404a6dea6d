/* A TCP connection, plain or TLS, as a channel. */
#pragma once

#include "mux/address.h"
#include "mux/channel.h"
#include "mux/tls.h"

struct link_options {
    SSL_CTX *tls;            /* NULL for plain TCP */
    const char *server_name; /* to verify when dialling; NULL for the address's host */
    const char *alpn;        /* to offer when dialling, or NULL */
    const char *network;     /* see dial_start */
    uint8_t tls_marker;      /* if not 0, the dialler sends this byte ahead of TLS */
};

/* Both can be written to at once. The owner bounds the time until on_open. */
struct channel *link_dial(const struct address *address, const struct link_options *options);
/* Takes the socket. */
struct channel *link_accept(int fd, const struct link_options *options);

/* The peer's IP address, or the host that was dialled. */
const char *link_remote_host(const struct channel *link);
/* Adds the names in the peer's certificate. False on a plain link. */
bool link_peer_names(const struct channel *link, struct strings *names);
/* Makes the kernel break an idle link within 9 s of the peer's last sign of life. */
void link_probe_when_idle(struct channel *link);
/* Whether the peer's kernel has stopped answering. One that only does not read still answers. */
bool link_is_dead(const struct channel *link);
