#include "cli/ssh/channel_source.h"

#include "base/loop.h"

struct channel_source {
    struct source source;
    struct client *client;
    struct client_channel *channel; /* NULL once the source is closed */
    bool is_stdio, is_paused, wants_write, input_ended, output_ended, has_finished;
};

static struct channel_source *self_of(struct source *source) {
    return CONTAINER_OF(source, struct channel_source, source);
}

static void pass_output(struct channel_source *self) {
    const struct source *source = &self->source;
    while (self->channel && !self->is_paused && !self->output_ended) {
        struct span waiting = client_channel_peek(self->channel);
        struct span part = span_take(&waiting, source->read_limit ? source->read_limit : SIZE_MAX);
        if (part.len) {
            source->events->on_output(source->ctx, STREAM_STDOUT, part);
            if (self->channel)
                client_channel_consume(self->channel, part.len);
        } else if (client_channel_input_ended(self->channel)) {
            self->output_ended = true;
            source->events->on_output_end(source->ctx, STREAM_STDOUT);
        } else {
            return;
        }
    }
}

static void on_turn(void *ctx) {
    struct channel_source *self = ctx;
    const struct source *source = &self->source;
    if (self->wants_write) {
        self->wants_write = false;
        source->events->on_writable(source->ctx);
    }
    pass_output(self);
    if (!self->channel || self->has_finished)
        return;
    bool is_whole = self->input_ended && self->output_ended;
    self->has_finished =
        is_whole ||
        (client_channel_is_cut(self->channel) && !client_channel_peek(self->channel).len &&
         (self->output_ended || !client_channel_input_ended(self->channel)));
    if (is_whole)
        source->events->on_exit(source->ctx, (struct exit_status){0});
    else if (self->has_finished)
        source->events->on_failure(source->ctx,
                                   &(struct error){ERR_GONE, "ssh closed the connection"});
}

static size_t write_input(struct source *source, struct span data) {
    struct channel_source *self = self_of(source);
    size_t taken = client_channel_write(self->channel, STREAM_STDOUT, data);
    self->wants_write = taken < data.len;
    return taken;
}

static void end_input(struct source *source) {
    self_of(source)->input_ended = true;
    client_channel_send_eof(self_of(source)->channel);
}

static void pause_output(struct source *source, bool paused) {
    struct channel_source *self = self_of(source);
    if (self->is_paused && !paused)
        client_wake(self->client);
    self->is_paused = paused;
}

static void close_source(struct source *source) {
    struct channel_source *self = self_of(source);
    if (self->is_stdio && !self->has_finished && client_channels_opened(self->client) == 1)
        client_end(self->client);
    client_channel_close(TAKE(self->channel));
    free_later(self);
}

struct source *channel_source_new(struct client *client, struct client_channel *channel,
                                  bool is_stdio) {
    /* All that a multiplexer asks of a connection. */
    static const struct source_ops ops = {write_input, end_input, pause_output,
                                          .close = close_source};
    static const struct client_channel_events events = {.on_turn = on_turn};
    struct channel_source *self = NEW(struct channel_source);
    *self = (struct channel_source){{.ops = &ops}, client, channel, .is_stdio = is_stdio};
    client_channel_listen(channel, &events, self);
    return &self->source;
}
