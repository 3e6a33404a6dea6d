#include "net/link.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/file.h"
#include "net/budget.h"
#include "net/cipher.h"
#include "net/dial.h"
#include "net/local_user.h"
#include "net/socket.h"

#define READ_BYTES (256 * KIB)
#define LINGER_MS 30000
/* What waits in the kernel cannot be overtaken by a keystroke. */
#define KERNEL_UNSENT_BYTES (128 * 1024)
#define DEAD_AFTER_PROBES 3
#define PROBE_AFTER_S 5
#define MAX_PROBES 30
/* Bounds on the time that one turn of the loop spends on accepted links' TLS handshakes. */
#define MIN_HANDSHAKE_SLICE_NS (2 * MILLISECOND_NS)
#define MAX_HANDSHAKE_SLICE_NS (50 * MILLISECOND_NS)
#define HANDSHAKE_LATE_AFTER_MS 2500 /* a dialler waits at least 4 s */

struct link {
    struct channel channel;
    char *remote_host;
    struct dial *dial;
    int fd;
    struct watch watch;
    struct cipher cipher; /* unused on a plain link */
    struct buf wire;
    struct deferred flush;
    struct timer timeout;              /* for connecting, and for lingering once closed */
    struct usage usage;                /* only of an accepted link */
    struct link **queue, *prev, *next; /* in `handshakes`, while it waits for a turn */
    uint64_t queued_at_ms;
    uint64_t sent_bytes;                                        /* handed to the kernel */
    uint64_t sampled_written_bytes, sampled_acknowledged_bytes; /* see link_backlog_advances */
    uint8_t awaited_marker;
    bool is_accepted, broken, peer_finished, finished;
};

/* Accepted links whose TLS handshake has input. A handshake costs milliseconds, so thousands at
 * once would stall every session; they get a slice of each turn of the loop instead.
 *
 * Handshakes that have begun go first, so that the work spent on them is not lost; then fresh ones,
 * in order. A handshake that has waited long is late, and goes last: strict order would, under
 * overload, begin each handshake just before it times out. */
static struct {
    struct link *begun, *fresh, *late;
    struct deferred slice;
    struct timer next_turn;
    uint64_t yielded_at_ns; /* 0 unless the last slice left some waiting */
} handshakes;

static struct link *link_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct link, channel);
}

static void leave_handshake_queue(struct link *link) {
    if (link->queue)
        DL_DELETE(*link->queue, link);
    link->queue = NULL;
}

static void disconnect(struct link *link) {
    link->broken = true;
    leave_handshake_queue(link);
    timer_stop(&link->timeout);
    if (link->dial)
        dial_cancel(TAKE(link->dial));
    defer_cancel(&link->flush);
    watch_stop(&link->watch);
    fd_close(&link->fd);
    buf_clear(&link->wire);
    usage_release(&link->usage);
    link->usage.disconnect = NULL;
}

static void destroy(void *ctx) {
    struct link *link = ctx;
    disconnect(link);
    cipher_deinit(&link->cipher);
    free_later(link->remote_host);
    free_later(link);
}

static void fail(struct link *link, const struct error *err) {
    if (link->broken)
        return;
    if (link->channel.closed) {
        destroy(link);
        return;
    }
    disconnect(link);
    channel_fail(&link->channel, err);
}

static void evict(struct usage *usage, const struct error *why) {
    struct link *link = CONTAINER_OF(usage, struct link, usage);
    /* Reading what is left lets the link close without a reset, which would lose its last output.
     */
    if (!link->broken && link->channel.closed && !link->wire.len)
        shutdown(link->fd, SHUT_RD);
    else
        fail(link, why);
}

static void fail_with_errno(struct link *link, int number) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "%s", strerror(number));
    fail(link, &err);
}

/* Follows every change of state. */
static void settle(struct link *link) {
    if (link->broken || link->fd < 0)
        return;
    if (link->channel.closed && !link->wire.len) {
        /* Closing with input unread would reset the connection and lose the end of our output. */
        if (link->peer_finished) {
            destroy(link);
            return;
        }
        if (!link->finished)
            shutdown(link->fd, SHUT_WR);
        link->finished = true;
    }
    usage_hold(link->channel.usage, HELD_BY_LINK,
               link->wire.len + link->cipher.plain.len + link->channel.unread.len);
    bool reads = !link->channel.paused && !link->peer_finished && !link->queue;
    /* A short write from on_drained is not a record yet, and no flush is due for it. */
    bool writes =
        link->wire.len || (link->cipher.plain.len && link->cipher.established && !link->flush.run);
    watch_set(&link->watch, (reads ? WATCH_READ : 0) | (writes ? WATCH_WRITE : 0));
}

/* Returns 0 or an errno. */
static int send_some(struct link *link) {
    struct span data = buf_span(&link->wire);
    ssize_t sent = data.len ? send(link->fd, data.data, data.len, MSG_NOSIGNAL) : 0;
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : errno;
    buf_consume(&link->wire, (size_t)sent);
    link->sent_bytes += (size_t)sent;
    return 0;
}

static void announce_open(struct link *link) {
    const struct channel *channel = &link->channel;
    if (channel->events && channel->events->on_open && !channel->closed)
        channel->events->on_open(channel->ctx);
}

static void on_flush(void *ctx);

static void receive_records(struct link *link, struct span records) {
    static uint8_t plain[READ_BYTES + TLS_RECORD_BYTES];
    struct error err;
    uint8_t marker = link->awaited_marker;
    link->awaited_marker = 0;
    if (marker && *span_take(&records, 1).data != marker) {
        error_set(&err, ERR_PROTOCOL, "the peer does not use TLS");
        fail(link, &err);
        return;
    }
    bool was_established = link->cipher.established;
    size_t len;
    int result = cipher_decrypt(&link->cipher, records, plain, &len, &err);
    link->peer_finished |= link->cipher.peer_finished;
    if (link->cipher.established && !was_established)
        announce_open(link);
    if (link->cipher.established)
        channel_deliver(&link->channel, span_of(plain, len));
    if (link->broken)
        return;
    if (result < 0) {
        send_some(link); /* the alert tells the peer why */
        fail(link, &err);
    } else if (link->wire.len) {
        defer(&link->flush, on_flush, link);
    }
}

static void receive(struct link *link) {
    static uint8_t bytes[READ_BYTES];
    ssize_t len = recv(link->fd, bytes, sizeof(bytes), 0);
    if (len < 0 && errno != EAGAIN && errno != EINTR)
        fail_with_errno(link, errno);
    else if (len == 0)
        link->peer_finished = true;
    else if (len > 0 && link->cipher.ssl && !link->channel.closed)
        receive_records(link, span_of(bytes, (size_t)len));
    else if (len > 0)
        channel_deliver(&link->channel, span_of(bytes, (size_t)len));
    if (link->peer_finished)
        channel_end(&link->channel);
}

static void on_flush(void *ctx) {
    struct link *link = ctx;
    if (link->fd < 0)
        return;
    cipher_flush(&link->cipher);
    int number = send_some(link);
    if (number) {
        /* What the peer sent last, such as a TLS alert, says more than the errno. */
        receive(link);
        fail_with_errno(link, number);
    } else if (!link->wire.len && !link->cipher.plain.len) {
        channel_drained(&link->channel);
    }
    settle(link);
}

static void advance_handshake(struct link *link) {
    leave_handshake_queue(link);
    /* A dialler that gave up waiting has left its hello behind, which is not worth a signature. */
    if (!link->sent_bytes && socket_peer_has_hung_up(link->fd))
        fail_with_errno(link, ECONNABORTED);
    else
        receive(link);
    settle(link);
}

static struct link *next_handshake(void) {
    for (struct link *oldest; (oldest = handshakes.fresh) &&
                              loop_now_ms() - oldest->queued_at_ms >= HANDSHAKE_LATE_AFTER_MS;) {
        leave_handshake_queue(oldest);
        oldest->queue = &handshakes.late;
        DL_PREPEND(handshakes.late, oldest);
    }
    return handshakes.begun ?: handshakes.fresh ?: handshakes.late;
}

static void on_handshake_turn(void *ctx);

/* A slice lasts as long as the loop's other work since the last one, so neither starves. */
static void run_handshake_slice(void *ctx) {
    uint64_t began_ns = uv_hrtime();
    uint64_t others_ns = handshakes.yielded_at_ns ? began_ns - handshakes.yielded_at_ns : 0;
    uint64_t slice_ns = MIN(MAX(others_ns, MIN_HANDSHAKE_SLICE_NS), MAX_HANDSHAKE_SLICE_NS);
    handshakes.yielded_at_ns = 0;
    for (struct link *link; (link = next_handshake());) {
        if (uv_hrtime() - began_ns >= slice_ns) {
            handshakes.yielded_at_ns = uv_hrtime();
            timer_start(&handshakes.next_turn, 0, on_handshake_turn, NULL);
            return;
        }
        advance_handshake(link);
    }
}

/* Not from the timer itself: libuv runs a timer that restarts with no delay again without polling.
 */
static void on_handshake_turn(void *ctx) {
    defer(&handshakes.slice, run_handshake_slice, NULL);
}

static void await_handshake_turn(struct link *link) {
    link->queued_at_ms = loop_now_ms();
    link->queue = link->sent_bytes ? &handshakes.begun : &handshakes.fresh;
    DL_APPEND(*link->queue, link);
    if (!timer_is_running(&handshakes.next_turn))
        on_handshake_turn(NULL);
}

static void on_ready(void *ctx, int events) {
    struct link *link = ctx;
    if (events & WATCH_READ && link->is_accepted && link->cipher.ssl && !link->cipher.established)
        await_handshake_turn(link);
    else if (events & WATCH_READ)
        receive(link);
    if (events & WATCH_WRITE)
        on_flush(link);
    settle(link);
}

static void link_write(struct channel *channel, const struct span *parts, size_t count) {
    struct link *link = link_of(channel);
    for (size_t i = 0; i < count; i++) {
        if (link->cipher.ssl)
            cipher_encrypt(&link->cipher, parts[i]);
        else
            buf_append(&link->wire, parts[i]);
    }
    if (!(link->watch.events & WATCH_WRITE))
        defer(&link->flush, on_flush, link);
    else
        settle(link);
}

static size_t link_queued(const struct channel *channel) {
    return link_of(channel)->wire.len + link_of(channel)->cipher.plain.len;
}

static void link_pause_changed(struct channel *channel) {
    settle(link_of(channel));
}

static void link_close(struct channel *channel) {
    struct link *link = link_of(channel);
    link->usage.on_evicted = NULL;
    for (enum holder holder = HELD_BY_PARSER; holder < HOLDER_COUNT; holder++)
        usage_hold(channel->usage, holder, 0);
    if (link->fd < 0 || (link->cipher.ssl && !link->cipher.established)) {
        destroy(link);
        return;
    }
    cipher_finish(&link->cipher);
    timer_start(&link->timeout, LINGER_MS, destroy, link);
    /* At once, since the process may be about to exit. */
    if (send_some(link))
        destroy(link);
    settle(link);
}

static const struct channel_ops link_ops = {link_write, link_queued, link_pause_changed,
                                            link_close};

static void attach(struct link *link, int fd) {
    link->fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
#ifdef TCP_NOTSENT_LOWAT
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){KERNEL_UNSENT_BYTES}, sizeof(int));
#endif
    if (!watch_start(&link->watch, fd, on_ready, link))
        fail_with_errno(link, errno);
    else
        defer(&link->flush, on_flush, link);
}

static void on_dialled(void *ctx, int fd, const struct error *err) {
    struct link *link = ctx;
    link->dial = NULL;
    timer_stop(&link->timeout);
    if (err) {
        fail(link, err);
        return;
    }
    attach(link, fd);
    if (!link->cipher.ssl && !link->broken)
        announce_open(link);
}

static void on_connect_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "no answer in time");
    fail(ctx, &err);
}

static struct link *link_new(const char *remote_host) {
    struct link *link = NEW(struct link);
    link->channel.ops = &link_ops;
    link->remote_host = xstrdup(remote_host);
    link->fd = -1;
    return link;
}

struct channel *link_dial(const struct address *address, const struct link_options *options) {
    struct link *link = link_new(address->host);
    if (options->tls) {
        buf_append(&link->wire, span_of(&options->tls_marker, options->tls_marker ? 1 : 0));
        cipher_init(&link->cipher, options->tls,
                    options->server_name ? options->server_name : address->host, options->alpn,
                    &link->wire);
    }
    link->dial = options->socket_path ? dial_path(options->socket_path, on_dialled, link)
                                      : dial_start(address, options->network, on_dialled, link);
    if (options->connect_timeout_ms)
        timer_start(&link->timeout, options->connect_timeout_ms, on_connect_timeout, link);
    return &link->channel;
}

struct channel *link_accept(int fd, const struct link_options *options) {
    struct sockaddr_storage socket = {.ss_family = AF_INET};
    struct address remote;
    getpeername(fd, (struct sockaddr *)&socket, &(socklen_t){sizeof(socket)});
    address_from_socket(&socket, &remote);
    struct link *link = link_new(remote.host);
    link->is_accepted = true;
    link->usage = (struct usage){.descriptors = 1, .disconnect = evict};
    link->channel.usage = &link->usage;
    if (options->tls) {
        link->awaited_marker = options->tls_marker;
        cipher_init(&link->cipher, options->tls, NULL, NULL, &link->wire);
    }
    attach(link, fd);
    return &link->channel;
}

void link_reset(struct channel *channel) {
    struct link *link = link_of(channel);
    setsockopt(link->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    fail(link, &(struct error){ERR_UNAVAILABLE, "the connection was reset"});
    channel_close(channel);
}

const char *link_remote_host(const struct channel *link) {
    return link_of(link)->remote_host;
}

bool link_peer_names(const struct channel *link, struct strings *names) {
    const SSL *ssl = link_of(link)->cipher.ssl;
    if (ssl)
        tls_names(SSL_get0_peer_certificate(ssl), names);
    return ssl;
}

char *link_peer_fingerprint(const struct channel *link) {
    const SSL *ssl = link_of(link)->cipher.ssl;
    const X509 *certificate = ssl ? SSL_get0_peer_certificate(ssl) : NULL;
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned len;
    if (!certificate || !X509_digest(certificate, EVP_sha256(), digest, &len))
        return NULL;
    char *text = xmalloc(3 * (size_t)len);
    OPENSSL_buf2hexstr_ex(text, 3 * (size_t)len, NULL, digest, len, ':');
    return text;
}

bool link_local_user(const struct channel *link, uid_t *uid) {
    return HAS_AGENT && socket_local_user(link_of(link)->fd, uid);
}

void link_probe_when_idle(struct channel *link, uint64_t silence_ms) {
    if (link->ops != &link_ops)
        return;
    int fd = link_of(link)->fd;
    int probing_s = MAX((int)(silence_ms / 1000) - PROBE_AFTER_S, DEAD_AFTER_PROBES);
    int interval_s = probing_s / MAX_PROBES + 1;
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){PROBE_AFTER_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){probing_s / interval_s}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

bool link_is_dead(const struct channel *link, uint64_t silence_ms) {
    return link->ops == &link_ops &&
           socket_is_unanswered(link_of(link)->fd, silence_ms, DEAD_AFTER_PROBES);
}

bool link_backlog_advances(struct channel *channel) {
    struct link *link = link_of(channel);
    uint64_t acknowledged = link->sent_bytes - socket_unacknowledged_bytes(link->fd);
    bool advances = acknowledged > link->sampled_acknowledged_bytes &&
                    acknowledged < link->sampled_written_bytes;
    link->sampled_acknowledged_bytes = acknowledged;
    link->sampled_written_bytes = link->sent_bytes + link->wire.len;
    return advances;
}
