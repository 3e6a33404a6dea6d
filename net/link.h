/* A TCP connection, plain or TLS, as a channel. */
#pragma once

#include "net/address.h"
#include "net/channel.h"
#include "net/tls.h"

/* How long a connection that cannot be resumed may be silent. It must outlast a minute's outage,
 * after which TCP's doubling pauses can put the next retransmission another minute away. */
#define LINK_PATIENCE_MS 150000

struct link_options {
    SSL_CTX *tls;            /* NULL for plain TCP */
    const char *server_name; /* to verify when dialling; NULL for the address's host */
    const char *alpn;        /* to offer when dialling, or NULL */
    const char *network;     /* see dial_start */
    const char *socket_path; /* of a Unix socket to dial in place of the address, or NULL */
    uint8_t tls_marker;      /* if not 0, the dialler sends this byte ahead of TLS */
    /* If not 0, dialling fails unless TCP, without the handshake, connects within this time. */
    uint64_t connect_timeout_ms;
};

/* Both can be written to at once. The owner bounds the time until on_open. */
struct channel *link_dial(const struct address *address, const struct link_options *options);
/* Takes the socket. */
struct channel *link_accept(int fd, const struct link_options *options);

/* Closes it so that the peer sees an error, and not an end. What is queued is lost. */
void link_reset(struct channel *channel);

/* The peer's IP address, or the host that was dialled. */
const char *link_remote_host(const struct channel *link);
/* Adds the names in the peer's certificate. False on a plain link. */
bool link_peer_names(const struct channel *link, struct strings *names);
/* The SHA-256 of the peer's certificate, to free; NULL if it has shown none. */
char *link_peer_fingerprint(const struct channel *link);
/* See socket_local_user. */
bool link_local_user(const struct channel *link, uid_t *uid);
/* Makes the kernel probe an idle link, and break it after this long without an answer. */
void link_probe_when_idle(struct channel *link, uint64_t silence_ms);
/* Whether the peer's kernel has not answered for this long. A peer that only does not read still
 * answers. */
bool link_is_dead(const struct channel *link, uint64_t silence_ms);
/* Call at a steady interval. True if the link is still sending what it had queued at the previous
 * call, and the peer has taken some of that: a ping is then late because the link is slow. */
bool link_backlog_advances(struct channel *link);
