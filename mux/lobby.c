#include "mux/lobby.h"

#include <sys/socket.h>
#include <utlist.h>

#include "base/descriptors.h"
#include "base/log.h"

#define SHARE_OF_DESCRIPTORS 4
#define WARNING_INTERVAL_MS 60000

void lobby_leave(struct lobby_place *place) {
    struct lobby *lobby = TAKE(place->lobby);
    if (!lobby)
        return;
    DL_DELETE(lobby->places, place);
    lobby->count--;
}

void lobby_expel(struct lobby_place *place, const struct error *why) {
    /* A failed link's descriptor is closed, and may be another's by now. */
    if (place->link && !place->link->failure)
        shutdown(place->fd, SHUT_RD);
    place->on_expelled(place->ctx, why);
}

static void expel_oldest(struct lobby *lobby, size_t capacity) {
    struct error why;
    error_set(&why, ERR_FULL, "over %zu connections %s", capacity, lobby->state);
    if (loop_now_ms() >= lobby->quiet_until_ms) {
        log_warn("%s; closing the oldest", why.message);
        lobby->quiet_until_ms = loop_now_ms() + WARNING_INTERVAL_MS;
    }
    lobby_expel(lobby->places, &why);
}

void lobby_enter(struct lobby *lobby, struct lobby_place *place) {
    size_t share = MAX(descriptors_limit() / SHARE_OF_DESCRIPTORS, 1);
    size_t capacity = lobby->capacity ? MIN(lobby->capacity, share) : share;
    lobby_leave(place);
    while (lobby->count >= capacity)
        expel_oldest(lobby, capacity);
    place->lobby = lobby;
    DL_APPEND(lobby->places, place);
    lobby->count++;
}
