/* First, because a header that it includes has a parameter named callback_fn. */
#include <libwebsockets.h>

#include "base/library.h"
#include "http/lws_adapter.h"

#include <assert.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/process_limits.h"

/* lws allocates this for each connection, and reads no more at once. */
#define READ_BYTES (64 * KIB)
/* What is written to the socket pair at once. Its buffer holds more. */
#define BATCH_BYTES (128 * KIB)
/* lws's tables take 16 bytes for each descriptor that the process may open. */
#define MAX_TABLE_DESCRIPTORS (1024 * 1024)
/* A ping or a pong of six bytes costs three system calls, so a peer may send only so many. */
#define CONTROL_FRAMES_AT_FIRST 64
#define CONTROL_FRAMES_PER_SECOND 20

#define LWS_FUNCTIONS(X)                                                                           \
    X(lws_adopt_socket)                                                                            \
    X(lws_close_reason)                                                                            \
    X(lws_create_context)                                                                          \
    X(lws_frame_is_binary)                                                                         \
    X(lws_get_opaque_user_data)                                                                    \
    X(lws_is_final_fragment)                                                                       \
    X(lws_partial_buffered)                                                                        \
    X(lws_service_fd)                                                                              \
    X(lws_set_log_level)                                                                           \
    X(lws_set_opaque_user_data)                                                                    \
    X(lws_set_timeout)                                                                             \
    X(lws_write)

static struct {
#define MEMBER(name) __typeof__(name) *(name);
    LWS_FUNCTIONS(MEMBER)
    struct lws_context *context; /* lasts as long as the process */
    size_t table_descriptors;
} lib;

enum state {
    UPGRADING,
    OPEN,
    CLOSING, /* lws has sent its close frame, or is about to */
    GONE,    /* lws has freed the connection and closed its end of the pair */
};

struct lws_adapter {
    enum state state;
    struct lws *wsi;
    int own_fd, lws_fd;
    struct channel *link;
    const struct lws_adapter_events *events;
    void *ctx;
    size_t message_limit;
    uint64_t message_bytes;    /* that the current message's frames have declared */
    uint64_t frame_bytes_left; /* of the current frame, yet to be given to lws */
    uint64_t opened_ms;
    int64_t control_frames;    /* received, less the pings that were sent */
    const char *reply_headers; /* during lws_adapter_new */
    struct websocket_end *end; /* during lws_adapter_receive */
};

static int add_reply_headers(const struct lws_adapter *adapter,
                             struct lws_process_html_args *reply) {
    if (strlen(adapter->reply_headers) + strlen("\r\n") >= (size_t)reply->max_len)
        return -1;
    reply->p = stpcpy(reply->p, adapter->reply_headers);
    return 0;
}

/* lws echoes the peer's close frame, but lets some malformed ones pass. */
static int read_close(struct lws_adapter *adapter, struct span payload) {
    adapter->state = CLOSING;
    if (websocket_read_close(payload, adapter->end) == 0)
        return 0;
    lib.lws_close_reason(adapter->wsi, (enum lws_close_status)adapter->end->code, NULL, 0);
    return -1;
}

static int on_lws_event(struct lws *wsi, enum lws_callback_reasons reason, void *user, void *in,
                        size_t len) {
    struct lws_adapter *adapter = wsi ? lib.lws_get_opaque_user_data(wsi) : NULL;
    if (!adapter)
        return 0;
    switch (reason) {
    case LWS_CALLBACK_ADD_HEADERS:
        return add_reply_headers(adapter, in);
    case LWS_CALLBACK_ESTABLISHED:
        adapter->state = OPEN;
        return 0;
    case LWS_CALLBACK_RECEIVE:
        adapter->events->on_payload(adapter->ctx, span_of(in, len), !lib.lws_frame_is_binary(wsi),
                                    lib.lws_is_final_fragment(wsi));
        return 0;
    case LWS_CALLBACK_RECEIVE_PONG:
        adapter->events->on_pong(adapter->ctx, span_of(in, len));
        return 0;
    case LWS_CALLBACK_WS_PEER_INITIATED_CLOSE:
        return read_close(adapter, span_of(in, len));
    case LWS_CALLBACK_WSI_DESTROY:
        adapter->state = GONE;
        return 0;
    default:
        return 0;
    }
}

/* With no event library and no call to lws_service, none of lws's timeouts ever fires. */
static struct lws_context *create_context(void) {
    static const struct lws_protocols protocols[] = {
        {"orch", on_lws_event, .rx_buffer_size = READ_BYTES, .tx_packet_size = BATCH_BYTES}, {0}};
    static const lws_retry_bo_t no_idle_checks;
    /* lws indexes its tables by descriptor without a check, and under a very high limit it makes
     * them 2,560 long. Its own setting for their size turns each lookup into a linear search. */
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    lib.table_descriptors = MIN(limit.rlim_cur, MAX_TABLE_DESCRIPTORS);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){lib.table_descriptors, limit.rlim_max});
    lib.lws_set_log_level(0, NULL);
    struct lws_context *context = lib.lws_create_context(
        &(struct lws_context_creation_info){.port = CONTEXT_PORT_NO_LISTEN_SERVER,
                                            .protocols = protocols,
                                            .gid = -1,
                                            .uid = -1,
                                            .pt_serv_buf_size = READ_BYTES,
                                            .retry_and_idle_policy = &no_idle_checks});
    setrlimit(RLIMIT_NOFILE, &limit);
    return context;
}

int lws_adapter_load(struct error *err) {
#define ROW(name) {#name, (void **)&lib.name},
    static const struct library_function functions[] = {LWS_FUNCTIONS(ROW)};
    if (lib.context)
        return 0;
    if (library_load(LWS_SONAME, functions, ARRAY_SIZE(functions), "a server needs libwebsockets",
                     err) < 0)
        return -1;
    lib.context = create_context();
    return lib.context ? 0 : error_set(err, ERR_FAILED, "libwebsockets did not start");
}

/* Returns false if lws has begun to close the connection. */
static bool service(struct lws_adapter *adapter, short events) {
    struct lws_pollfd ready = {adapter->lws_fd, events, events};
    return adapter->state != GONE && lib.lws_service_fd(lib.context, &ready) == 0;
}

static void move_output_to_link(struct lws_adapter *adapter) {
    static uint8_t bytes[BATCH_BYTES];
    for (;;) {
        ssize_t len = recv(adapter->own_fd, bytes, sizeof(bytes), 0);
        if (len > 0)
            channel_write(adapter->link, span_of(bytes, (size_t)len));
        /* lws drops the header of a frame that is written while it still holds part of another. */
        if (adapter->state != GONE && lib.lws_partial_buffered(adapter->wsi) && len > 0)
            service(adapter, POLLOUT);
        else if (len < (ssize_t)sizeof(bytes))
            return;
    }
}

/* lws sends pongs and close frames only when told that its socket is writable. */
static void send_control_frames(struct lws_adapter *adapter) {
    service(adapter, POLLOUT);
    move_output_to_link(adapter);
}

/* Returns how much of `data` the pair took, which lws has then read; or -1. */
static ssize_t feed(struct lws_adapter *adapter, struct span data) {
    ssize_t sent = send(adapter->own_fd, data.data, data.len, MSG_NOSIGNAL);
    for (ssize_t left = sent; left > 0; left -= (ssize_t)READ_BYTES)
        if (!service(adapter, POLLIN) && adapter->state == OPEN) {
            adapter->state = CLOSING;
            break;
        }
    return sent;
}

static int open_pair(int fds[2], struct error *err) {
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the server", err) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return error_set(err, ERR_FULL, "the server cannot open a WebSocket: %s", strerror(errno));
    if ((size_t)fds[0] < lib.table_descriptors)
        return 0;
    close(fds[0]);
    close(fds[1]);
    return error_set(err, ERR_FULL,
                     "the server is out of file descriptors: its limit for WebSockets is %zu",
                     lib.table_descriptors);
}

struct lws_adapter *lws_adapter_new(const char *key, const char *reply_headers, struct error *err) {
    int fds[2];
    if (lws_adapter_load(err) < 0 || open_pair(fds, err) < 0)
        return NULL;
    struct lws_adapter *adapter = NEW(struct lws_adapter);
    *adapter = (struct lws_adapter){.wsi = lib.lws_adopt_socket(lib.context, fds[0]),
                                    .lws_fd = fds[0],
                                    .own_fd = fds[1],
                                    .opened_ms = loop_now_ms(),
                                    .reply_headers = reply_headers};
    /* Not the caller's own request: lws drops a connection for a long URL or an unknown
     * subprotocol. */
    AUTO_FREE char *request =
        xasprintf("GET / HTTP/1.1\r\nHost: orch\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                  "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n",
                  key);
    if (adapter->wsi) {
        lib.lws_set_opaque_user_data(adapter->wsi, adapter);
        feed(adapter, span_of_text(request));
    } else {
        adapter->state = GONE;
    }
    adapter->reply_headers = NULL;
    if (adapter->state == OPEN)
        return adapter;
    lws_adapter_free(adapter);
    error_set(err, ERR_FAILED, "libwebsockets refused the upgrade");
    return NULL;
}

void lws_adapter_start(struct lws_adapter *adapter, struct channel *link, size_t message_limit,
                       const struct lws_adapter_events *events, void *ctx) {
    adapter->link = link;
    adapter->message_limit = message_limit;
    adapter->events = events;
    adapter->ctx = ctx;
    move_output_to_link(adapter);
}

void lws_adapter_free(struct lws_adapter *adapter) {
    service(adapter, POLLHUP); /* the one way to have lws free a connection in any state */
    assert(adapter->state == GONE);
    close(adapter->own_fd);
    free(adapter);
}

/* lws accepts a frame with no mask, and tells of a frame's length only with its payload. So each
 * header is looked at before lws reads it. Returns as websocket_header_read does. */
static ssize_t check_header(const struct lws_adapter *adapter, struct span data,
                            struct websocket_header *header, struct websocket_end *end) {
    ssize_t size = websocket_header_read(data, header, end);
    size_t limit = adapter->message_limit;
    if (size <= 0)
        return size;
    if (!header->masked)
        return websocket_violation(end, WEBSOCKET_PROTOCOL_ERROR, "a WebSocket frame has no mask");
    if (header->opcode >= WEBSOCKET_CLOSE || !limit ||
        header->length <= limit - adapter->message_bytes)
        return size;
    end->code = WEBSOCKET_TOO_LARGE;
    return error_set(&end->err, ERR_TOO_LARGE, "a message is over %zu bytes", limit);
}

/* Returns how much of `data` is data frames that lws may read in one go. */
static size_t take_data_frames(struct lws_adapter *adapter, struct span data) {
    struct span rest = span_take(&data, BATCH_BYTES);
    size_t offered = rest.len;
    for (;;) {
        struct websocket_header header;
        struct websocket_end ignored;
        adapter->frame_bytes_left -= span_take(&rest, adapter->frame_bytes_left).len;
        ssize_t size = check_header(adapter, rest, &header, &ignored);
        if (size <= 0 || header.opcode >= WEBSOCKET_CLOSE)
            return offered - rest.len;
        adapter->frame_bytes_left = (uint64_t)size + header.length;
        adapter->message_bytes = header.final ? 0 : adapter->message_bytes + header.length;
    }
}

static int count_control_frame(struct lws_adapter *adapter, struct websocket_end *end) {
    uint64_t earned = (loop_now_ms() - adapter->opened_ms) * CONTROL_FRAMES_PER_SECOND / 1000;
    if (++adapter->control_frames <= CONTROL_FRAMES_AT_FIRST + (int64_t)earned)
        return 0;
    return websocket_violation(end, WEBSOCKET_POLICY, "too many WebSocket pings and pongs");
}

static int feed_all(struct lws_adapter *adapter, struct span data) {
    for (enum state before = adapter->state; data.len && adapter->state == before;) {
        ssize_t sent = feed(adapter, data);
        if (sent <= 0)
            return -1;
        span_take(&data, (size_t)sent);
    }
    return 0;
}

ssize_t lws_adapter_receive(struct lws_adapter *adapter, struct span data, bool answers_pings,
                            struct websocket_end *end) {
    /* A control frame goes in alone, since lws forgets all pings but the first of one read. */
    size_t used = take_data_frames(adapter, data);
    bool is_control = !used;
    if (is_control) {
        struct websocket_header header;
        ssize_t size = check_header(adapter, data, &header, end);
        if (size <= 0)
            return size;
        if (header.opcode != WEBSOCKET_CLOSE && count_control_frame(adapter, end) < 0)
            return -1;
        used = (size_t)size + header.length;
        if (header.opcode == WEBSOCKET_PING && !answers_pings)
            return (ssize_t)used;
    }
    enum state before = adapter->state;
    end->code = 0;
    adapter->end = end;
    int result = feed_all(adapter, span_of(data.data, used));
    adapter->end = NULL;
    if (result < 0) {
        end->code = WEBSOCKET_INTERNAL;
        return error_errno(&end->err, "pass a frame to libwebsockets");
    }
    if (before == OPEN && (is_control || adapter->state != OPEN))
        send_control_frames(adapter);
    if (adapter->state == before)
        return (ssize_t)used;
    return end->code ? -1
                     : websocket_violation(end, WEBSOCKET_PROTOCOL_ERROR, "not a WebSocket frame");
}

void lws_adapter_send(struct lws_adapter *adapter, enum websocket_opcode opcode,
                      const struct span *parts, size_t count) {
    static const enum lws_write_protocol kinds[] = {[WEBSOCKET_TEXT] = LWS_WRITE_TEXT,
                                                    [WEBSOCKET_BINARY] = LWS_WRITE_BINARY,
                                                    [WEBSOCKET_PING] = LWS_WRITE_PING,
                                                    [WEBSOCKET_PONG] = LWS_WRITE_PONG};
    if (adapter->state != OPEN)
        return;
    adapter->control_frames -= opcode == WEBSOCKET_PING;
    size_t len = spans_length(parts, count);
    AUTO_FREE uint8_t *frame = xmalloc(LWS_PRE + len); /* lws puts the header before the payload */
    uint8_t *next = frame + LWS_PRE;
    for (size_t i = 0; i < count; i++)
        if (parts[i].len)
            next = mempcpy(next, parts[i].data, parts[i].len);
    bool failed = lib.lws_write(adapter->wsi, frame + LWS_PRE, len, kinds[opcode]) < 0;
    move_output_to_link(adapter);
    if (failed || adapter->state != OPEN || lib.lws_partial_buffered(adapter->wsi))
        channel_fail(adapter->link,
                     &(struct error){ERR_UNAVAILABLE, "libwebsockets could not write a frame"});
}

void lws_adapter_close(struct lws_adapter *adapter, enum websocket_close_code code,
                       const char *reason) {
    if (adapter->state != OPEN)
        return;
    adapter->state = CLOSING;
    lib.lws_close_reason(adapter->wsi, (enum lws_close_status)code, (unsigned char *)reason,
                         strlen(reason));
    /* With a reason set, this only begins the closing handshake. */
    lib.lws_set_timeout(adapter->wsi, PENDING_TIMEOUT_USER_OK, LWS_TO_KILL_SYNC);
    send_control_frames(adapter);
    /* A timeout that never fires would still lengthen lws's sorted list of them. */
    if (adapter->state != GONE)
        lib.lws_set_timeout(adapter->wsi, NO_PENDING_TIMEOUT, 0);
}
