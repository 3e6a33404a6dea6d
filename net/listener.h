/* A listening TCP or Unix socket. */
#pragma once

#include "net/address.h"

/* Gets each new connection's socket, unless it is one of the process's last descriptors. */
typedef void listener_fn(void *ctx, int fd);

/* Fills in `address->port` if it is 0. Connections wait until listener_accept. */
MUST_USE struct listener *listener_open(struct address *address, struct error *err);
#define LOOPBACK_COUNT 2
/* Listens on one port of 127.0.0.1 and ::1 in that network (see dial_start). The second listener is
 * NULL where there is no ::1. Fills in `*port` if it is 0. Links no resolver. */
MUST_USE int listeners_open_loopback(uint16_t *port, const char *network,
                                     struct listener *listeners[LOOPBACK_COUNT], struct error *err);
/* The caller removes the file. */
MUST_USE struct listener *listener_open_unix(const char *path, struct error *err);
void listener_accept(struct listener *listener, listener_fn *accepted, void *ctx);
/* Takes NULL. */
void listener_close(struct listener *listener);
