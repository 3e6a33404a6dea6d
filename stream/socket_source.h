/* A TCP connection as a source. Each direction ends by itself, and it exits with 0 once both have.
 * Closing it any earlier resets the connection, so that a cut does not look like an end. */
#pragma once

#include "stream/source.h"

/* Takes the socket. */
struct source *socket_source_adopt(int fd);
/* Connects to 127.0.0.1, or else ::1, in that network (see dial_start). With port 0 it connects to
 * nothing and exits at once. */
struct source *socket_source_dial(uint16_t port, const char *network);
