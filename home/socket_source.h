/* A TCP connection as a source. The two directions end separately, and the source exits with 0 once
 * both have. Closing the source earlier resets the connection, so that the peer does not mistake a
 * cut for a clean end. */
#pragma once

#include "home/source.h"

#define SOCKET_READ_BYTES (128 * KIB)

/* Takes the socket. */
struct source *socket_source_adopt(int fd);
/* Connects to 127.0.0.1, or else ::1, in that network (see dial_start). With port 0 it connects to
 * nothing and exits at once. */
struct source *socket_source_dial(uint16_t port, const char *network);
/* Connects to an IP address of this machine, or else as above: a task may listen on either. */
struct source *socket_source_dial_address(const char *ip, uint16_t port);
