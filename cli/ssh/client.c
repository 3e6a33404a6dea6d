#include "cli/ssh/client.h"

#include <unistd.h>
#include <utlist.h>

#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"
#include "cli/core/output.h"

/* OpenSSH tells only a server of that name that nobody reads a command's output any more. */
#define BANNER "OpenSSH_compatible orch"
#define TURN_READ_BYTES (256 * KIB)
#define WRITE_BYTES (128 * KIB) /* the most that waits in libssh, except while keys change */
#define MAX_WAITING_REQUESTS 8192
#define MAX_WAITING_SIGNALS 16
#define REASSURE_MS 500

struct client {
    ssh_session ssh;
    struct ssh_counter_struct traffic;
    int watched_fd; /* a copy, since libssh closes its own when it likes */
    struct watch watch;
    struct deferred turn;
    struct timer reassure;
    const struct client_events *events;
    void *ctx;
    struct vec requests;
    ssh_message unanswered; /* a global request */
    struct client_channel *channels;
    size_t channel_count, channels_opened;
    struct error failure; /* its code is 0 without one */
    bool has_keys, is_in_turn, has_ended;
};

struct client_channel {
    struct client *client;
    struct client_channel *prev, *next;
    ssh_channel ssh;
    struct ssh_channel_callbacks_struct callbacks;
    const struct client_channel_events *events; /* NULL once released */
    void *ctx;
    struct buf input;
    uint32_t held_bytes; /* further input, in libssh */
    struct strings signals;
    bool is_opening, got_eof, got_close, wants_eof, sent_close;
};

static void take_turn(void *ctx);

void client_wake(struct client *client) {
    defer(&client->turn, take_turn, client);
}

/* After a call that may have read packets, or left some to write. A turn sees that by itself. */
static void note_call(struct client *client) {
    if (!client->is_in_turn)
        client_wake(client);
}

/* Channels */

static int on_data(ssh_session session, ssh_channel ssh, void *data, uint32_t len, int is_stderr,
                   void *ctx) {
    struct client_channel *channel = ctx;
    if (is_stderr || channel->sent_close)
        return (int)len;
    channel->held_bytes = len;
    return 0;
}

static void on_eof(ssh_session session, ssh_channel ssh, void *ctx) {
    ((struct client_channel *)ctx)->got_eof = true;
}

static void on_close(ssh_session session, ssh_channel ssh, void *ctx) {
    ((struct client_channel *)ctx)->got_close = true;
}

static void on_signal(ssh_session session, ssh_channel ssh, const char *name, void *ctx) {
    struct client_channel *channel = ctx;
    if (channel->signals.count < MAX_WAITING_SIGNALS)
        strings_add(&channel->signals, name);
}

static struct client_channel *channel_new(struct client *client, ssh_channel ssh) {
    struct client_channel *channel = NEW(struct client_channel);
    *channel = (struct client_channel){client, .ssh = ssh,
                                       .callbacks = {.size = sizeof(channel->callbacks),
                                                     .userdata = channel,
                                                     .channel_data_function = on_data,
                                                     .channel_eof_function = on_eof,
                                                     .channel_close_function = on_close,
                                                     .channel_signal_function = on_signal}};
    libssh.ssh_set_channel_callbacks(ssh, &channel->callbacks);
    DL_APPEND(client->channels, channel);
    client->channel_count++;
    client->channels_opened++;
    client_wake(client);
    return channel;
}

static void channel_free(struct client_channel *channel) {
    DL_DELETE(channel->client->channels, channel);
    channel->client->channel_count--;
    buf_clear(&channel->input);
    strings_clear(&channel->signals);
    free_later(channel);
}

static bool has_room_for_channel(const struct client *client) {
    if (client->channel_count == CLIENT_MAX_CHANNELS)
        print_problem("refused a channel: %d are open, which is the most", CLIENT_MAX_CHANNELS);
    return client->channel_count < CLIENT_MAX_CHANNELS;
}

/* libssh makes the request in the first call, and reports on it in later ones. */
static void follow_opening(struct client_channel *channel, const char *host, uint16_t port,
                           const struct address *origin) {
    int result = libssh.ssh_channel_open_reverse_forward(channel->ssh, host, port, origin->host,
                                                         origin->port);
    channel->is_opening = result == SSH_AGAIN;
    if (result == SSH_ERROR)
        channel->got_close = channel->sent_close = true;
}

struct client_channel *client_open_forwarded(struct client *client, const char *host, uint16_t port,
                                             const struct address *origin) {
    ssh_channel ssh = has_room_for_channel(client) ? libssh.ssh_channel_new(client->ssh) : NULL;
    if (!ssh)
        return NULL;
    struct client_channel *channel = channel_new(client, ssh);
    follow_opening(channel, host, port, origin);
    return channel;
}

void client_channel_listen(struct client_channel *channel,
                           const struct client_channel_events *events, void *ctx) {
    channel->events = events;
    channel->ctx = ctx;
}

/* Any read makes libssh grant a whole new window, so it must take all that libssh holds. */
struct span client_channel_peek(struct client_channel *channel) {
    if (!channel->input.len && channel->held_bytes) {
        uint32_t len = channel->held_bytes;
        channel->held_bytes = 0;
        int got = libssh.ssh_channel_read_nonblocking(channel->ssh,
                                                      buf_reserve(&channel->input, len), len, 0);
        channel->input.len += (size_t)MAX(got, 0);
        if (got != (int)len) { /* the connection has broken, and the input must not seem whole */
            channel->got_eof = false;
            client_end(channel->client);
        }
        note_call(channel->client);
    }
    return buf_span(&channel->input);
}

void client_channel_consume(struct client_channel *channel, size_t len) {
    buf_consume(&channel->input, len);
}

bool client_channel_input_ended(const struct client_channel *channel) {
    return channel->got_eof && !channel->input.len && !channel->held_bytes;
}

bool client_channel_is_cut(const struct client_channel *channel) {
    return channel->client->has_ended ||
           (channel->got_close && !(channel->got_eof && channel->wants_eof));
}

size_t client_channel_write(struct client_channel *channel, enum stream_id stream,
                            struct span data) {
    struct client *client = channel->client;
    if (client_channel_is_cut(channel) || channel->wants_eof)
        return data.len;
    size_t left = data.len;
    while (left && !channel->is_opening &&
           !(libssh.ssh_get_status(client->ssh) & SSH_WRITE_PENDING)) {
        size_t len = MIN(MIN(left, WRITE_BYTES), libssh.ssh_channel_window_size(channel->ssh));
        if (!len)
            break;
        int written =
            (stream == STREAM_STDERR ? libssh.ssh_channel_write_stderr : libssh.ssh_channel_write)(
                channel->ssh, data.data + data.len - left, (uint32_t)len);
        note_call(client);
        if (written <= 0)
            break;
        left -= (size_t)written;
    }
    return data.len - left;
}

/* Sends the EOF and the close that are due, each once. A close needs its EOF sent by an earlier
 * call: libssh leaves the close out if it cannot flush that at once. */
static void send_endings(struct client_channel *channel) {
    if (channel->is_opening || channel->sent_close || channel->client->has_ended)
        return;
    if (channel->wants_eof)
        libssh.ssh_channel_send_eof(channel->ssh);
    if (channel->wants_eof && !channel->events) {
        channel->sent_close = true;
        libssh.ssh_channel_close(channel->ssh);
    }
}

void client_channel_send_eof(struct client_channel *channel) {
    channel->wants_eof = true;
    client_wake(channel->client);
}

/* OpenSSH exits with 255 after an exit-signal alone, as if the connection had failed. */
void client_channel_send_exit(struct client_channel *channel, struct exit_status status) {
    if (client_channel_is_cut(channel))
        return;
    AUTO_FREE char *name = status.signal ? signal_name(status.signal) : NULL;
    if (name)
        libssh.ssh_channel_request_send_exit_signal(channel->ssh, name + strlen("SIG"), 0, "", "");
    libssh.ssh_channel_request_send_exit_status(channel->ssh, status.code);
    note_call(channel->client);
}

void client_channel_close(struct client_channel *channel) {
    channel->events = NULL;
    buf_clear(&channel->input);
    client_channel_send_eof(channel);
}

static void serve_channel(struct client_channel *channel) {
    if (channel->is_opening && !channel->client->has_ended)
        follow_opening(channel, "", 0, &(struct address){.host = ""});
    /* A signal must not overtake the request that starts the command. */
    if (!channel->client->requests.count) {
        CLEANUP(strings_clear) struct strings signals = channel->signals;
        channel->signals = (struct strings){0};
        VEC_EACH (char, name, &signals)
            if (channel->events && channel->events->on_signal)
                channel->events->on_signal(channel->ctx, name);
    }
    if (channel->events)
        channel->events->on_turn(channel->ctx);
    send_endings(channel);
}

/* Only while no request waits, here or in libssh: one may point to its channel. */
static void free_closed_channels(struct client *client) {
    struct client_channel *channel, *next;
    DL_FOREACH_SAFE (client->channels, channel, next) {
        if (channel->events || !channel->got_close || !channel->sent_close)
            continue;
        libssh.ssh_channel_free(channel->ssh);
        channel_free(channel);
    }
}

/* Requests */

/* libssh answers a keep-alive at once, and ssh would take that for the answer that it awaits. It
 * sends none while it hears from us. */
static void reassure(void *ctx) {
    struct client *client = ctx;
    libssh.ssh_send_ignore(client->ssh, "");
    note_call(client);
    timer_start(&client->reassure, REASSURE_MS, reassure, client);
}

static void finish_request(struct client *client, ssh_message request) {
    if (request == client->unanswered) {
        client->unanswered = NULL;
        timer_stop(&client->reassure);
    }
    libssh.ssh_message_free(request);
    client_wake(client);
}

void client_refuse(struct client *client, ssh_message request) {
    if (!client->has_ended)
        libssh.ssh_message_reply_default(request);
    finish_request(client, request);
}

void client_grant(struct client *client, ssh_message global_request, uint16_t bound_port) {
    libssh.ssh_message_global_request_reply_success(global_request, bound_port);
    finish_request(client, global_request);
}

struct client_channel *client_accept(struct client *client, ssh_message request) {
    if (!has_room_for_channel(client)) {
        client_refuse(client, request);
        return NULL;
    }
    ssh_channel ssh = libssh.ssh_message_channel_request_open_reply_accept(request);
    finish_request(client, request);
    return ssh ? channel_new(client, ssh) : NULL;
}

static void answer_channel_request(struct client *client, ssh_message request) {
    ssh_channel ssh = libssh.ssh_message_channel_request_channel(request);
    struct client_channel *channel;
    DL_SEARCH_SCALAR(client->channels, channel, ssh, ssh);
    if (!channel || channel->sent_close)
        return;
    if (channel->events && channel->events->on_request &&
        channel->events->on_request(channel->ctx, request))
        libssh.ssh_message_channel_request_reply_success(request);
    else
        libssh.ssh_message_reply_default(request);
}

static void dispatch(struct client *client, ssh_message request) {
    switch (libssh.ssh_message_type(request)) {
    case SSH_REQUEST_GLOBAL:
        client->unanswered = request;
        timer_start(&client->reassure, REASSURE_MS, reassure, client);
        /* fall through */
    case SSH_REQUEST_CHANNEL_OPEN:
        client->events->on_request(client->ctx, request);
        return;
    case SSH_REQUEST_CHANNEL:
        answer_channel_request(client, request);
        break;
    case SSH_REQUEST_AUTH: /* only the user's own ssh can reach our stdin */
        libssh.ssh_message_auth_reply_success(request, 0);
        break;
    default:
        libssh.ssh_message_reply_default(request);
    }
    libssh.ssh_message_free(request);
}

/* Turns */

static bool is_broken(const struct client *client) {
    return libssh.ssh_get_status(client->ssh) & (SSH_CLOSED | SSH_CLOSED_ERROR);
}

static void exchange_keys(struct client *client) {
    int result = libssh.ssh_handle_key_exchange(client->ssh);
    client->has_keys = result == SSH_OK;
    if (result == SSH_ERROR)
        error_set(&client->failure, ERR_PROTOCOL, "the SSH handshake failed: %s",
                  libssh.ssh_get_error(client->ssh));
}

/* libssh reads a few KiB, and writes what waits, whenever it is asked for a request and has none.
 * So it holds none afterwards. */
static void read_packets(struct client *client) {
    uint64_t limit = client->traffic.in_bytes + TURN_READ_BYTES;
    for (;;) {
        uint64_t before = client->traffic.in_bytes;
        ssh_message request = libssh.ssh_message_get(client->ssh);
        if (request)
            vec_push(&client->requests, request);
        else if (client->traffic.in_bytes == before || client->traffic.in_bytes >= limit)
            return;
        if (client->requests.count > MAX_WAITING_REQUESTS) {
            error_set(&client->failure, ERR_FULL, "ssh has sent over %d requests that wait",
                      MAX_WAITING_REQUESTS);
            return;
        }
    }
}

static void take_turn(void *ctx) {
    struct client *client = ctx;
    client->is_in_turn = true;
    if (!client->has_keys)
        exchange_keys(client);
    if (client->has_keys && !is_broken(client))
        read_packets(client);
    client->has_ended |= client->failure.code || is_broken(client);
    struct ssh_counter_struct before = client->traffic;
    if (!client->requests.count && !client->has_ended)
        free_closed_channels(client);
    while (client->requests.count && !client->unanswered && !client->has_ended) {
        ssh_message request = client->requests.items[0];
        vec_remove(&client->requests, request);
        dispatch(client, request);
    }
    bool is_last = client->has_ended;
    for (struct client_channel *channel = client->channels; channel; channel = channel->next)
        serve_channel(channel);
    if (is_last) {
        client->events->on_ended(client->ctx, client->failure.code ? &client->failure : NULL);
        return;
    }
    client->events->on_turn(client->ctx);
    client->is_in_turn = false;
    if (before.in_bytes != client->traffic.in_bytes ||
        before.out_bytes != client->traffic.out_bytes || is_broken(client))
        client_wake(client);
    bool must_write = libssh.ssh_get_status(client->ssh) & SSH_WRITE_PENDING;
    watch_set(&client->watch, WATCH_READ | (must_write ? WATCH_WRITE : 0));
}

static void on_ready(void *ctx, int events) {
    client_wake(ctx);
}

/* The host key is new each time, and protects nothing: the connection never leaves this machine. */
static int accept_socket(ssh_session session, int fd, struct error *err) {
    ssh_bind bind = libssh.ssh_bind_new();
    ssh_key key = NULL;
    bool is_accepted =
        bind && session && libssh.ssh_pki_generate(SSH_KEYTYPE_ED25519, 0, &key) == SSH_OK &&
        libssh.ssh_bind_options_set(bind, SSH_BIND_OPTIONS_IMPORT_KEY, key) == SSH_OK &&
        libssh.ssh_bind_options_set(bind, SSH_BIND_OPTIONS_BANNER, BANNER) == SSH_OK &&
        libssh.ssh_bind_accept_fd(bind, session, fd) == SSH_OK &&
        libssh.ssh_options_set(session, SSH_OPTIONS_COMPRESSION, "no") == SSH_OK;
    if (!is_accepted)
        error_set(err, ERR_FAILED, "set up libssh: %s", bind ? libssh.ssh_get_error(bind) : "");
    libssh.ssh_bind_free(bind);
    return is_accepted ? 0 : -1;
}

struct client *client_start(int fd, const struct client_events *events, void *ctx,
                            struct error *err) {
    struct client *client = NEW(struct client);
    *client =
        (struct client){libssh.ssh_new(), .watched_fd = dup(fd), .events = events, .ctx = ctx};
    if (!watch_start(&client->watch, client->watched_fd, on_ready, client)) {
        error_errno(err, "watch the connection from ssh");
    } else if (accept_socket(client->ssh, fd, err) == 0) {
        libssh.ssh_set_blocking(client->ssh, 0);
        libssh.ssh_set_counters(client->ssh, &client->traffic, NULL);
        client_wake(client);
        return client;
    }
    client_free(client);
    return NULL;
}

void client_end(struct client *client) {
    client->has_ended = true;
    client_wake(client);
}

void client_free(struct client *client) {
    VEC_EACH (struct ssh_message_struct, request, &client->requests)
        libssh.ssh_message_free(request);
    vec_clear(&client->requests);
    watch_stop(&client->watch);
    fd_close(&client->watched_fd);
    libssh.ssh_free(client->ssh);
    while (client->channels)
        channel_free(client->channels);
    timer_stop(&client->reassure);
    defer_cancel(&client->turn);
    free_later(client);
}

bool client_is_openssh(const struct client *client) {
    return text_after(libssh.ssh_get_clientbanner(client->ssh), "SSH-2.0-OpenSSH");
}

size_t client_channels_opened(const struct client *client) {
    return client->channels_opened;
}
