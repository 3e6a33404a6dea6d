#include "gateway/dispatch/arrival.h"

#include <utlist.h>

#include "gateway/dispatch/dispatch.h"
#include "gateway/route/resumer.h"
#include "stream/port.h"

#define START_TIMEOUT_MS 10000

struct arrival {
    struct arrival *prev, *next;
    struct call request;
    struct call *call; /* once it is dispatched */
    char *source;
    struct timer timeout;
    struct lobby_place place;
};

/* Without an error, the port has been taken. */
static void finish(void *ctx, const struct error *err) {
    struct arrival *arrival = ctx;
    if (arrival->call)
        call_cancel(arrival->call);
    if (err)
        port_fail(arrival->request.port, err);
    timer_stop(&arrival->timeout);
    lobby_leave(&arrival->place);
    json_decref(arrival->request.args);
    free(arrival->source);
    DL_DELETE(arrival->request.server->arrivals, arrival);
    free_later(arrival);
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct arrival *arrival = ctx;
    arrival->call = NULL;
    finish(arrival, answer->err);
}

static void run(struct arrival *arrival) {
    timer_stop(&arrival->timeout);
    lobby_leave(&arrival->place);
    port_pause(arrival->request.port, true);
    if (arrival->request.port->cannot_resume) {
        resumer_start(&arrival->request);
        finish(arrival, NULL);
        return;
    }
    arrival->call = call_new(&arrival->request, on_answer, arrival);
    call_run(arrival->call);
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct arrival *arrival = ctx;
    struct error err;
    error_set(&err, ERR_INVALID, "the first frame must be a start frame");
    json_auto_t *fields = frame->type == FRAME_START ? frame_fields(frame, &err) : NULL;
    if (!fields) {
        finish(arrival, &err);
        return;
    }
    json_object_update(arrival->request.args, fields);
    run(arrival);
}

static void on_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the first message did not come within %d s",
              START_TIMEOUT_MS / 1000);
    finish(ctx, &err);
}

void arrival_start(const struct call *request, bool awaits_start, struct lobby *lobby) {
    static const struct port_events events = {.on_frame = on_frame, .on_end = finish};
    struct arrival *arrival = NEW(struct arrival);
    arrival->request = *request;
    if (awaits_start) /* the stream may outlive it */
        arrival->request.peer = NULL;
    arrival->request.source = arrival->source = xstrdup(request->source);
    json_incref(request->args);
    DL_APPEND(request->server->arrivals, arrival);
    port_listen(request->port, &events, arrival);
    arrival->place = (struct lobby_place){.on_expelled = finish, .ctx = arrival};
    if (awaits_start && lobby)
        lobby_enter(lobby, &arrival->place);
    if (awaits_start)
        timer_start(&arrival->timeout, START_TIMEOUT_MS, on_timeout, arrival);
    else
        run(arrival);
}

void arrivals_abort(struct server *server, const struct error *err) {
    while (server->arrivals)
        finish(server->arrivals, err);
    resumers_abort(server, err);
}
