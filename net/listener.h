/* A listening TCP or Unix socket. */
#pragma once

#include "net/address.h"

/* Gets each new connection's socket, unless it is one of the process's last descriptors. */
typedef void listener_fn(void *ctx, int fd);

/* Fills in `address->port` if it is 0. Connections wait until listener_accept. */
MUST_USE struct listener *listener_open(struct address *address, struct error *err);
/* The caller removes the file. */
MUST_USE struct listener *listener_open_unix(const char *path, struct error *err);
void listener_accept(struct listener *listener, listener_fn *accepted, void *ctx);
/* Takes NULL. */
void listener_close(struct listener *listener);
