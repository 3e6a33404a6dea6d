#include "stream/port.h"

#include "mux/budget.h"
#include "rpc/pack.h"

void port_listen(struct port *port, const struct port_events *events, void *ctx) {
    port->events = events;
    port->ctx = ctx;
    port_pause(port, false);
}

void port_pause(struct port *port, bool paused) {
    if (port->paused == paused || port->closed)
        return;
    port->paused = paused;
    port->ops->pause_changed(port);
}

void port_send(struct port *port, const struct frame *frame) {
    if (port->closed)
        return;
    if (frame->type == FRAME_STARTED)
        usage_promote(port->channel->usage);
    port->ops->send(port, frame);
}

void port_send_fields(struct port *port, enum frame_type type, const json_t *fields) {
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, fields);
    port_send(port, &(struct frame){type, .data = buf_span(&bytes)});
}

void port_close(struct port *port) {
    if (!port || port->closed)
        return;
    port->closed = true;
    channel_close(port->channel);
    port->ops->release(port);
}

void port_fail(struct port *port, const struct error *err) {
    if (!port)
        return;
    port_send(port,
              &(struct frame){FRAME_ERROR, .code = err->code, .data = span_of_text(err->message)});
    port_close(port);
}

void port_on_channel_end(void *ctx, const struct error *err) {
    struct port *port = ctx;
    struct error closed;
    error_set(&closed, ERR_UNKNOWN_OUTCOME, "the peer closed the stream");
    port->events->on_end(port->ctx, err ? err : &closed);
}

void port_on_channel_drained(void *ctx) {
    struct port *port = ctx;
    if (port->events->on_drained)
        port->events->on_drained(port->ctx);
}
