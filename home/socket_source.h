/* A TCP connection as a source. Each direction ends by itself, and it exits with 0 once both have.
 * Closing it any earlier resets the connection, so that a cut does not look like an end. */
#pragma once

#include "home/source.h"

#define SOCKET_READ_BYTES (128 * KIB)

/* Takes the socket. */
struct source *socket_source_adopt(int fd);
/* Connects to 127.0.0.1, or else ::1, in that network (see dial_start). With port 0 it connects to
 * nothing and exits at once. */
struct source *socket_source_dial(uint16_t port, const char *network);
/* Gives at most this much in one event, if it is less than SOCKET_READ_BYTES. */
void socket_source_limit_reads(struct source *source, size_t bytes);
