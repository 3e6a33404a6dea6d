/* Connections that a stranger can keep waiting. When there are too many, the one that has waited
 * longest goes: refusing the newest would let silent connections lock everybody out. */
#pragma once

#include "mux/channel.h"

/* Starts zeroed but for the first two. */
struct lobby {
    const char *state; /* completes "over N connections " */
    size_t capacity;   /* 0 for no limit but a quarter of the process's descriptors */
    size_t count;
    struct lobby_place *places; /* oldest first */
    uint64_t quiet_until_ms;
};

/* Part of a connection. Starts zeroed but for the first four. */
struct lobby_place {
    struct channel *link; /* from link_accept; NULL to let it linger when it is expelled */
    int fd;               /* the link's */
    /* Must leave the lobby and close the link, to which it may still write. */
    void (*on_expelled)(void *ctx, const struct error *why);
    void *ctx;
    struct lobby *lobby; /* while it is in one */
    struct lobby_place *prev, *next;
};

/* Or moves to the back. Others may be expelled before this returns. */
void lobby_enter(struct lobby *lobby, struct lobby_place *place);
/* Safe if it is in none. */
void lobby_leave(struct lobby_place *place);
/* Calls on_expelled before it returns. The place's link will not wait for its peer to close. */
void lobby_expel(struct lobby_place *place, const struct error *why);
