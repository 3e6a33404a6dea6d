#include "home/multiplexer.h"

#include <signal.h>
#include <utlist.h>

#include "base/file.h"
#include "base/text.h"
#include "home/outbox.h"
#include "home/socket_source.h"
#include "mux/yamux.h"
#include "net/listener.h"

#define MAX_LINE_BYTES KIB
/* Windows start small, so that thousands of stalled connections hold little. A busy connection's
 * window grows, out of a budget of which the large ones may take only half. */
#define FIRST_WINDOW_BYTES (32 * KIB)
#define MEDIUM_WINDOW_BYTES (512 * KIB)
#define GROWTH_BUDGET_BYTES (64 * MIB)
#define GROWTH_PARTS_OF_SHARE                                                                      \
    4 /* growth takes one part, and leaves the rest for new connections                            \
       */
#define GROWTH_FACTOR 4
#define BUSY_WITHIN_MS 1000
/* yamux queues less data than this, so only replies to a caller who does not read can reach it. */
#define MAX_OUTPUT_BYTES (512 * KIB)

struct multiplexer {
    struct source source;
    struct channel transport; /* yamux's view of the source's input and output */
    struct yamux *yamux;
    struct buf output;
    struct deferred flush, finish;
    struct connection *connections;
    size_t count, grown_bytes;
    const struct multiplexer_server *server;     /* only at the task's end */
    struct listener *listeners[LOOPBACK_COUNT];  /* only at the task's end of a listen */
    const struct multiplexer_acceptor *acceptor; /* only at the caller's end of a listen */
    char bound_port[sizeof("65535")];            /* the line that precedes yamux there */
    void *ctx;
    char *account;
    multiplexer_problem_fn *on_problem; /* only at the caller's end */
    struct error failure;               /* its code is 0 without one */
    int exit_code;
    bool takes_streams, awaits_port, is_paused, is_ending, is_closed, has_refused_input;
};

/* Each end's first bytes on a stream are a line. The opener's names the port, or in a listen the
 * connection's origin. The other's is empty or says why the connection failed. */
struct connection {
    struct multiplexer *owner;
    struct connection *prev, *next;
    struct channel *stream;
    struct source *socket; /* NULL before the opener's line, and after it has exited */
    char *port;
    size_t window, recent_bytes;
    uint64_t recent_since_ms;
    struct charge descriptor, memory;
    bool awaits_line, must_send_line, has_sent_end, has_exited;
};

static struct multiplexer *multiplexer_of(const struct source *source) {
    return CONTAINER_OF(source, struct multiplexer, source);
}

static void stop_listening(struct multiplexer *self) {
    for (size_t i = 0; i < LOOPBACK_COUNT; i++)
        listener_close(TAKE(self->listeners[i]));
}

static void on_finish(void *ctx) {
    struct multiplexer *self = ctx;
    const struct source *source = &self->source;
    stop_listening(self);
    if (self->failure.code)
        source->events->on_failure(source->ctx, &self->failure);
    else
        source->events->on_exit(source->ctx, (struct exit_status){.code = self->exit_code});
}

static void finish_if_drained(struct multiplexer *self) {
    if (self->is_ending && !self->connections && !self->output.len && !self->is_closed)
        defer(&self->finish, on_finish, self);
}

static void fail(void *ctx, const struct error *err) {
    struct multiplexer *self = ctx;
    if (!self->failure.code)
        self->failure = *err;
    defer(&self->finish, on_finish, self);
}

void multiplexer_fail(struct source *multiplexer, const struct error *err) {
    fail(multiplexer_of(multiplexer), err);
}

/* Connections */

static size_t read_bytes(size_t window) {
    return MIN(window / 2, SOCKET_READ_BYTES);
}

/* A window in the paused stream, and one read on its way out. */
static size_t most_buffered(size_t window) {
    return window + read_bytes(window);
}

static void write_line(struct channel *stream, const char *text) {
    AUTO_FREE char *line = xasprintf("%.*s\n", (int)strcspn(text, "\n"), text);
    channel_write(stream, span_of_text(line));
}

static void close_socket(struct connection *connection) {
    struct source *socket = TAKE(connection->socket);
    if (socket)
        socket->ops->close(socket);
}

static void connection_close(struct connection *connection) {
    struct multiplexer *owner = connection->owner;
    DL_DELETE(owner->connections, connection);
    owner->count--;
    owner->grown_bytes -= most_buffered(connection->window) - most_buffered(FIRST_WINDOW_BYTES);
    close_socket(connection);
    channel_close(connection->stream);
    charge_release(&connection->descriptor);
    charge_release(&connection->memory);
    free(connection->port);
    free_later(connection);
    finish_if_drained(owner);
}

static void connection_abort(struct connection *connection, const char *cause) {
    if (connection->must_send_line)
        write_line(connection->stream, cause);
    else
        yamux_reset(connection->stream);
    connection_close(connection);
}

static void connection_fail(struct connection *connection, const char *cause) {
    if (connection->owner->on_problem)
        connection->owner->on_problem(connection->port, cause);
    connection_abort(connection, cause);
}

static size_t growth_budget(const struct multiplexer *self) {
    int64_t share = self->server ? quota_share(self->server->memory, self->account) : INT64_MAX;
    return MIN(GROWTH_BUDGET_BYTES, (size_t)share / GROWTH_PARTS_OF_SHARE);
}

static void grow_window(struct connection *connection) {
    struct multiplexer *owner = connection->owner;
    size_t window = MIN(connection->window * GROWTH_FACTOR, PIPE_WINDOW_BYTES);
    size_t more = most_buffered(window) - most_buffered(connection->window);
    if (owner->grown_bytes + more > growth_budget(owner) / (window > MEDIUM_WINDOW_BYTES ? 2 : 1))
        return;
    if (owner->server) {
        struct error ignored;
        if (quota_check(owner->server->memory, owner->account, (int64_t)more, &ignored) < 0)
            return;
        charge_set(&connection->memory, owner->server->memory, owner->account,
                   (int64_t)most_buffered(window));
    }
    owner->grown_bytes += more;
    connection->window = window;
    yamux_widen(connection->stream, (uint32_t)window);
    connection->socket->read_limit = read_bytes(window);
}

static void note_traffic(struct connection *connection, size_t bytes) {
    if (loop_now_ms() - connection->recent_since_ms > BUSY_WITHIN_MS) {
        connection->recent_since_ms = loop_now_ms();
        connection->recent_bytes = 0;
    }
    connection->recent_bytes += bytes;
    if (connection->recent_bytes >= connection->window && connection->window < PIPE_WINDOW_BYTES)
        grow_window(connection);
}

static void send_success_line(struct connection *connection) {
    if (connection->must_send_line)
        write_line(connection->stream, "");
    connection->must_send_line = false;
}

/* A stream is closed only after it has drained, because yamux flushes a closed stream for a limited
 * time. */
static void update_flow(void *ctx) {
    struct connection *connection = ctx;
    bool is_queued = channel_queued(connection->stream);
    if (connection->socket)
        connection->socket->ops->pause(connection->socket, is_queued);
    else if (!is_queued && connection->has_exited)
        connection_close(connection);
}

static void on_socket_output(void *ctx, enum stream_id id, struct span data) {
    struct connection *connection = ctx;
    send_success_line(connection);
    channel_write(connection->stream, data);
    note_traffic(connection, data.len);
    update_flow(connection);
}

static void on_socket_output_end(void *ctx, enum stream_id id) {
    struct connection *connection = ctx;
    connection->has_sent_end = true;
    send_success_line(connection);
    yamux_end(connection->stream);
}

/* The stream stays paused until the socket has taken all that it holds. Unpausing gives credit for
 * a whole window, however much is unread. */
static void on_socket_writable(void *ctx) {
    struct connection *connection = ctx;
    if (connection->awaits_line)
        return;
    struct span held = channel_peek(connection->stream);
    size_t taken = held.len ? connection->socket->ops->write(connection->socket, held) : 0;
    channel_skip(connection->stream, taken);
    channel_pause(connection->stream, taken < held.len);
    note_traffic(connection, taken);
}

static void on_socket_exit(void *ctx, struct exit_status status) {
    struct connection *connection = ctx;
    connection->has_exited = true;
    send_success_line(connection);
    close_socket(connection);
    update_flow(connection);
}

static void on_socket_failure(void *ctx, const struct error *err) {
    struct connection *connection = ctx;
    /* Nobody else would tell the caller that its own end could not connect. */
    if (connection->must_send_line)
        connection_fail(connection, err->message);
    else
        connection_abort(connection, err->message);
}

static void adopt_socket(struct connection *connection, struct source *socket) {
    static const struct source_events events = {on_socket_output, on_socket_output_end,
                                                on_socket_writable, on_socket_exit,
                                                on_socket_failure};
    connection->socket = socket;
    socket->events = &events;
    socket->ctx = connection;
    socket->read_limit = read_bytes(connection->window);
}

static void dial(struct connection *connection, const char *port) {
    struct multiplexer *owner = connection->owner;
    struct error err;
    struct source *socket = owner->server->dial(owner->ctx, port, &err);
    if (socket) {
        adopt_socket(connection, socket);
        return;
    }
    if (err.code == ERR_INVALID)
        fail(owner, &err);
    connection_abort(connection, err.message);
}

static void accept_from(struct connection *connection, const char *line) {
    const struct multiplexer *owner = connection->owner;
    struct address origin;
    struct error err;
    struct source *local = address_parse(line, 0, &origin, &err) < 0
                               ? NULL
                               : owner->acceptor->accept(owner->ctx, &origin, &err);
    if (local)
        adopt_socket(connection, local);
    else
        connection_fail(connection, err.message);
}

static size_t read_line(struct connection *connection, struct span data) {
    const uint8_t *end = memchr(data.data, '\n', MIN(data.len, MAX_LINE_BYTES));
    if (!end) {
        if (data.len >= MAX_LINE_BYTES)
            connection_fail(connection, "the stream's first line is too long");
        return 0;
    }
    size_t len = (size_t)(end - data.data);
    AUTO_FREE char *line = xstrndup((const char *)data.data, len);
    connection->awaits_line = false;
    if (connection->owner->acceptor)
        accept_from(connection, line);
    else if (connection->owner->takes_streams)
        dial(connection, line);
    else if (len)
        connection_fail(connection, line);
    return len + 1;
}

static size_t on_stream_data(void *ctx, struct span data) {
    struct connection *connection = ctx;
    if (connection->awaits_line)
        return read_line(connection, data);
    if (connection->has_exited)
        return data.len;
    size_t taken = connection->socket->ops->write(connection->socket, data);
    channel_pause(connection->stream, taken < data.len);
    note_traffic(connection, taken);
    return taken;
}

static void on_stream_end(void *ctx, const struct error *err) {
    struct connection *connection = ctx;
    if (err)
        connection_fail(connection, "the connection was reset");
    else if (connection->awaits_line)
        connection_fail(connection, "the stream ended before its first line");
    else if (!connection->has_exited)
        connection->socket->ops->end_input(connection->socket);
}

static struct connection *connection_new(struct multiplexer *owner, struct channel *stream,
                                         const char *port) {
    static const struct channel_events events = {
        .on_data = on_stream_data, .on_end = on_stream_end, .on_drained = update_flow};
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){owner, .stream = stream, .window = FIRST_WINDOW_BYTES,
                                      .awaits_line = true, .must_send_line = owner->takes_streams};
    connection->port = xstrdup(port);
    if (owner->server) {
        charge_set(&connection->descriptor, owner->server->descriptors, owner->account, 1);
        charge_set(&connection->memory, owner->server->memory, owner->account,
                   (int64_t)most_buffered(FIRST_WINDOW_BYTES));
    }
    DL_APPEND(owner->connections, connection);
    owner->count++;
    channel_listen(stream, &events, connection);
    return connection;
}

static int check_count(const struct multiplexer *self, struct error *err) {
    if (self->count < MULTIPLEXER_MAX_CONNECTIONS)
        return 0;
    return error_set(err, ERR_FULL, "refused a connection: %d are open, which is the most",
                     MULTIPLEXER_MAX_CONNECTIONS);
}

static int check_share(const struct multiplexer *self, const struct quota *quota, int64_t amount,
                       struct error *err) {
    if (quota_check(quota, self->account, amount, err) == 0)
        return 0;
    return error_set(err, ERR_FULL, "refused a connection: this caller has its share of %s",
                     quota->resource);
}

static int check_room(const struct multiplexer *self, struct error *err) {
    const struct multiplexer_server *server = self->server;
    if (check_count(self, err) < 0)
        return -1;
    if (!server)
        return 0;
    if (check_share(self, server->descriptors, 1, err) < 0)
        return -1;
    return check_share(self, server->memory, (int64_t)most_buffered(FIRST_WINDOW_BYTES), err);
}

static void on_stream(void *ctx, struct channel *stream) {
    struct multiplexer *self = ctx;
    struct error err;
    if (!self->takes_streams || self->is_ending) {
        yamux_reset(stream);
    } else if (check_room(self, &err) < 0) {
        write_line(stream, err.message);
        channel_close(stream);
    } else {
        connection_new(self, stream, self->bound_port);
    }
}

static void open_stream(struct multiplexer *self, const char *line, struct source *local) {
    struct error err;
    if (check_room(self, &err) < 0) {
        if (self->on_problem)
            self->on_problem(line, err.message);
        local->ops->close(local);
        return;
    }
    struct connection *connection = connection_new(self, yamux_open(self->yamux), line);
    write_line(connection->stream, line);
    adopt_socket(connection, local);
}

void multiplexer_connect(struct source *multiplexer, const char *port, struct source *local) {
    open_stream(multiplexer_of(multiplexer), port, local);
}

static void on_accepted(void *ctx, int fd) {
    struct sockaddr_storage peer = {0};
    struct address origin;
    if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) < 0) {
        fd_close(&fd); /* it has been reset already */
        return;
    }
    address_from_socket(&peer, &origin);
    AUTO_FREE char *line = address_format(&origin);
    open_stream(ctx, line, socket_source_adopt(fd));
}

/* The transport */

static void on_flush(void *ctx) {
    struct multiplexer *self = ctx;
    const struct source *source = &self->source;
    while (self->output.len && !self->is_paused) {
        struct span rest = buf_span(&self->output), part = span_take(&rest, FRAME_DATA_BYTES);
        source->events->on_output(source->ctx, STREAM_STDOUT, part);
        if (self->is_closed)
            return;
        buf_consume(&self->output, part.len);
    }
    if (self->output.len)
        return;
    channel_drained(&self->transport);
    finish_if_drained(self);
    if (self->has_refused_input) {
        self->has_refused_input = false;
        source->events->on_writable(source->ctx);
    }
}

static void transport_write(struct channel *channel, const struct span *parts, size_t count) {
    struct multiplexer *self = CONTAINER_OF(channel, struct multiplexer, transport);
    for (size_t i = 0; i < count; i++)
        buf_append(&self->output, parts[i]);
    defer(&self->flush, on_flush, self);
}

static size_t transport_queued(const struct channel *channel) {
    return CONTAINER_OF(channel, struct multiplexer, transport)->output.len;
}

/* yamux never pauses its transport, and the transport is freed with the source. */
static void transport_ignore(struct channel *channel) {
}

/* The source */

/* Returns how much of `data` belongs to the line with the bound port. */
static size_t read_port(struct multiplexer *self, struct span data) {
    const uint8_t *end = memchr(data.data, '\n', data.len);
    size_t len = end ? (size_t)(end - data.data) : data.len, known = strlen(self->bound_port);
    bool fits = known + len < sizeof(self->bound_port);
    int64_t port = 0;
    if (fits)
        memcpy(self->bound_port + known, data.data, len);
    if (!fits || (end && !text_to_int(self->bound_port, 1, UINT16_MAX, &port)))
        fail(self, &(struct error){ERR_PROTOCOL, "the task did not say on which port it listens"});
    if (!port || self->failure.code)
        return data.len;
    self->awaits_port = false;
    self->acceptor->on_listening(self->ctx, (uint16_t)port);
    return len + 1;
}

/* The caller's end always takes input, or the two ends could wait for each other. */
static size_t multiplexer_write(struct source *source, struct span data) {
    struct multiplexer *self = multiplexer_of(source);
    if (self->server && self->output.len > MAX_OUTPUT_BYTES) {
        self->has_refused_input = true;
        return 0;
    }
    struct span rest = data;
    if (self->awaits_port)
        span_take(&rest, read_port(self, data));
    if (rest.len)
        channel_deliver(&self->transport, rest);
    return data.len;
}

/* Whoever made a connection that has ended both ways counts on its last bytes. At the caller's end,
 * a local end that has not exited may be about to go away. */
static void multiplexer_end_input(struct source *source) {
    struct multiplexer *self = multiplexer_of(source);
    struct connection *each, *next;
    self->is_ending = true;
    stop_listening(self);
    DL_FOREACH_SAFE (self->connections, each, next)
        if (!each->has_exited && !(self->server && each->has_sent_end && each->stream->ended))
            connection_abort(each, "the session is ending");
    finish_if_drained(self);
}

static void multiplexer_pause(struct source *source, bool paused) {
    struct multiplexer *self = multiplexer_of(source);
    self->is_paused = paused;
    if (!paused && self->output.len)
        defer(&self->flush, on_flush, self);
}

static void multiplexer_resize(struct source *source, uint16_t rows, uint16_t columns) {
}

static void multiplexer_hang_up(struct source *source) {
    struct multiplexer *self = multiplexer_of(source);
    self->exit_code = 128 + SIGHUP;
    defer(&self->finish, on_finish, self);
}

bool multiplexer_is_idle(const struct source *multiplexer) {
    return !multiplexer_of(multiplexer)->connections;
}

static void multiplexer_close(struct source *source) {
    struct multiplexer *self = multiplexer_of(source);
    self->is_closed = true;
    stop_listening(self);
    yamux_close(self->yamux);
    while (self->connections)
        connection_close(self->connections);
    defer_cancel(&self->flush);
    defer_cancel(&self->finish);
    free_later(self->output.memory); /* the owner may be inside on_output */
    if (self->server)
        self->server->release(self->ctx);
    free(self->account);
    free_later(self);
}

static void on_yamux_failure(void *ctx, const struct error *cause) {
    struct error err = *cause;
    error_wrap(&err, "the forwarded connections");
    fail(ctx, &err);
}

static struct multiplexer *multiplexer_start(bool is_caller_end) {
    static const struct source_ops ops = {
        multiplexer_write,  multiplexer_end_input,          multiplexer_pause,
        multiplexer_resize, .hang_up = multiplexer_hang_up, .close = multiplexer_close};
    static const struct channel_ops transport_ops = {transport_write, transport_queued,
                                                     transport_ignore, transport_ignore};
    static const struct yamux_events events = {.on_stream = on_stream,
                                               .on_failure = on_yamux_failure};
    struct multiplexer *self = NEW(struct multiplexer);
    *self = (struct multiplexer){.source.ops = &ops, .transport.ops = &transport_ops};
    self->yamux = yamux_new(&self->transport, is_caller_end, &events, self);
    yamux_set_initial_window(self->yamux, FIRST_WINDOW_BYTES);
    return self;
}

struct source *multiplexer_serve(const struct multiplexer_server *server, const char *account,
                                 void *ctx) {
    struct multiplexer *self = multiplexer_start(false);
    self->server = server;
    self->account = xstrdup(account);
    self->ctx = ctx;
    self->takes_streams = true;
    return &self->source;
}

struct source *multiplexer_listen(const struct multiplexer_server *server, const char *account,
                                  void *ctx, uint16_t port, const char *network,
                                  struct error *err) {
    struct listener *listeners[LOOPBACK_COUNT];
    if (listeners_open_loopback(&port, network, listeners, err) < 0)
        return NULL;
    struct multiplexer *self = multiplexer_of(multiplexer_serve(server, account, ctx));
    self->takes_streams = false;
    for (size_t i = 0; i < LOOPBACK_COUNT; i++)
        if ((self->listeners[i] = listeners[i]))
            listener_accept(listeners[i], on_accepted, self);
    buf_printf(&self->output, "%d\n", port);
    defer(&self->flush, on_flush, self);
    return &self->source;
}

struct source *multiplexer_new(multiplexer_problem_fn *on_problem) {
    struct multiplexer *self = multiplexer_start(true);
    self->on_problem = on_problem;
    return &self->source;
}

struct source *multiplexer_accept(const struct multiplexer_acceptor *acceptor, void *ctx,
                                  multiplexer_problem_fn *on_problem) {
    struct multiplexer *self = multiplexer_of(multiplexer_new(on_problem));
    self->acceptor = acceptor;
    self->ctx = ctx;
    self->takes_streams = self->awaits_port = true;
    return &self->source;
}
