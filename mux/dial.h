/* Makes a TCP connection: looks the name up off the loop, then tries each of its addresses. */
#pragma once

#include "mux/address.h"

/* Gets a connected socket, or -1 and an ERR_UNAVAILABLE. */
typedef void dial_fn(void *ctx, int fd, const struct error *err);

/* Calls `done` once, unless it is cancelled before. The caller bounds the time. `network` is the
 * path of a network namespace to dial in, or NULL or "" for this process's. */
struct dial *dial_start(const struct address *address, const char *network, dial_fn *done,
                        void *ctx);
void dial_cancel(struct dial *dial);
