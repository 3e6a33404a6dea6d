/* Makes a TCP connection: looks the name up off the loop, then tries each of its addresses.
 * Also paces the attempts to reconnect. */
#pragma once

#include "net/address.h"

/* Gets a connected socket, or -1 and an ERR_UNAVAILABLE. */
typedef void dial_fn(void *ctx, int fd, const struct error *err);

/* Calls `done` once, unless it is cancelled before. The caller bounds the time. `network` is the
 * path of a network namespace to dial in, or NULL or "" for this process's. */
struct dial *dial_start(const struct address *address, const char *network, dial_fn *done,
                        void *ctx);
/* The same for 127.0.0.1, or else ::1. It links no resolver, so the shim can call it. */
struct dial *dial_loopback(uint16_t port, const char *network, dial_fn *done, void *ctx);
/* The same for a Unix socket. */
struct dial *dial_path(const char *path, dial_fn *done, void *ctx);
void dial_cancel(struct dial *dial);

/* How long an attempt waits for TCP to connect, and at first for the server's answer too. */
#define TCP_CONNECT_TIMEOUT_MS 4000

/* Paces the attempts to reconnect to a list of servers. Both the pause and the wait for an answer
 * double with each round in which all have failed: a server that is slow because everybody is
 * coming back then gets fewer attempts, and does not waste handshakes on callers that give up.
 * Starts zeroed; zero it again after a success. */
struct redial {
    unsigned rounds;
    size_t failures; /* in this round */
};

/* Notes a lost connection or a failed attempt. Returns the pause before the next attempt: anything
 * up to the round's limit. */
uint64_t redial_pause_ms(struct redial *redial, size_t server_count);
/* How long the next attempt should wait for an answer. */
uint64_t redial_timeout_ms(const struct redial *redial);
