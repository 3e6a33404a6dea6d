/* What only Linux can do with a socket, or tell of it. A build with no agent has socket_posix.c,
 * where whatever cannot be told is false or 0. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Both make a non-blocking stream socket that is closed on exec, or return -1 with errno. `network`
 * is the path of a namespace, or "" for this process's. */
int socket_in_network(const char *network, int family);
int socket_accept(int listener);

bool socket_peer_has_hung_up(int fd);
/* Whether the peer's kernel has answered nothing for this long, and was asked this often. */
bool socket_is_unanswered(int fd, uint64_t silence_ms, unsigned tries);
size_t socket_unacknowledged_bytes(int fd);
