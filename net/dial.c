#include "net/dial.h"

#include <errno.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/id.h"
#include "base/loop.h"
#include "base/text.h"
#include "net/socket.h"

#define FIRST_PAUSE_MS 100
#define MAX_PAUSE_MS 4000
#define MAX_TIMEOUT_MS 30000
#define MAX_ROUNDS 8

struct dial {
    struct address address;
    char *network;
    dial_fn *done; /* NULL once cancelled */
    void *ctx;
    bool is_path; /* the address's host is that of a Unix socket */
    bool resolving;
    int resolve_error;
    struct buf untried; /* of struct sockaddr_storage */
    int fd, cause;      /* the errno to report */
    struct watch watch;
    struct deferred start;
};

void dial_cancel(struct dial *dial) {
    dial->done = NULL;
    if (dial->resolving)
        return;
    defer_cancel(&dial->start);
    watch_stop(&dial->watch);
    fd_close(&dial->fd);
    buf_clear(&dial->untried);
    free(dial->network);
    free_later(dial);
}

static void finish(struct dial *dial, const struct error *err) {
    dial_fn *done = dial->done;
    int fd = dial->fd;
    dial->fd = -1;
    dial_cancel(dial);
    done(dial->ctx, fd, err);
}

/* A refusal says more than another address's being unreachable, as IPv6 often is. */
static void note_failure(struct dial *dial, int cause) {
    if (dial->cause != ECONNREFUSED)
        dial->cause = cause;
}

static socklen_t length_of(const struct sockaddr_storage *address) {
    return address->ss_family == AF_INET    ? sizeof(struct sockaddr_in)
           : address->ss_family == AF_INET6 ? sizeof(struct sockaddr_in6)
                                            : sizeof(struct sockaddr_un);
}

static void try_next(void *ctx);

static void on_connected(void *ctx, int events) {
    struct dial *dial = ctx;
    int cause = 0;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof(cause)});
    watch_stop(&dial->watch);
    if (!cause) {
        finish(dial, NULL);
        return;
    }
    note_failure(dial, cause);
    try_next(dial);
}

static void try_next(void *ctx) {
    struct dial *dial = ctx;
    for (fd_close(&dial->fd); dial->untried.len; fd_close(&dial->fd)) {
        struct sockaddr_storage to;
        memcpy(&to, buf_span(&dial->untried).data, sizeof(to));
        buf_consume(&dial->untried, sizeof(to));
        dial->fd = socket_in_network(dial->network, to.ss_family);
        if (dial->fd >= 0 &&
            (connect(dial->fd, (struct sockaddr *)&to, length_of(&to)) == 0 ||
             errno == EINPROGRESS) &&
            watch_start(&dial->watch, dial->fd, on_connected, dial)) {
            watch_set(&dial->watch, WATCH_WRITE);
            return;
        }
        note_failure(dial, errno);
    }
    struct error err;
    AUTO_FREE char *name =
        dial->is_path ? xstrdup(dial->address.host) : address_format(&dial->address);
    error_set(&err, ERR_UNAVAILABLE, "connect to %s: %s", name,
              dial->resolve_error ? gai_strerror(dial->resolve_error) : strerror(dial->cause));
    finish(dial, &err);
}

static void add_address(struct dial *dial, const void *address, size_t len) {
    struct sockaddr_storage padded = {0};
    memcpy(&padded, address, MIN(len, sizeof(padded)));
    buf_append(&dial->untried, span_of(&padded, sizeof(padded)));
}

/* Returns getaddrinfo's result. */
static int add_addresses(struct dial *dial, int flags) {
    struct addrinfo *all;
    int result = address_resolve(&dial->address, flags, &all);
    if (result)
        return result;
    for (const struct addrinfo *found = all; found; found = found->ai_next)
        add_address(dial, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(all);
    return 0;
}

static void resolve(void *ctx) {
    struct dial *dial = ctx;
    dial->resolve_error = add_addresses(dial, 0);
}

static void on_resolved(void *ctx) {
    struct dial *dial = ctx;
    dial->resolving = false;
    if (dial->done)
        try_next(dial);
    else
        dial_cancel(dial);
}

static struct dial *dial_new(const struct address *address, const char *network, dial_fn *done,
                             void *ctx) {
    struct dial *dial = NEW(struct dial);
    *dial = (struct dial){.address = *address,
                          .network = xstrdup(network ? network : ""),
                          .done = done,
                          .ctx = ctx,
                          .fd = -1};
    return dial;
}

struct dial *dial_start(const struct address *address, const char *network, dial_fn *done,
                        void *ctx) {
    struct dial *dial = dial_new(address, network, done, ctx);
    dial->resolving = add_addresses(dial, AI_NUMERICHOST) != 0;
    if (dial->resolving)
        loop_work(resolve, on_resolved, dial);
    else
        defer(&dial->start, try_next, dial);
    return dial;
}

struct dial *dial_loopback(uint16_t port, const char *network, dial_fn *done, void *ctx) {
    struct dial *dial = dial_new(&(struct address){"127.0.0.1", port}, network, done, ctx);
    struct sockaddr_in v4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    add_address(dial, &v4, sizeof(v4));
    add_address(dial, &v6, sizeof(v6));
    defer(&dial->start, try_next, dial);
    return dial;
}

struct dial *dial_path(const char *path, dial_fn *done, void *ctx) {
    struct dial *dial = dial_new(&(struct address){0}, NULL, done, ctx);
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    dial->is_path = true;
    text_copy(dial->address.host, sizeof(dial->address.host), path);
    if (strlen(path) < sizeof(to.sun_path)) {
        memcpy(to.sun_path, path, strlen(path) + 1);
        add_address(dial, &to, sizeof(to));
    } else {
        dial->cause = ENAMETOOLONG;
    }
    defer(&dial->start, try_next, dial);
    return dial;
}

uint64_t redial_pause_ms(struct redial *redial, size_t server_count) {
    uint32_t random, limit_ms = MIN((uint32_t)FIRST_PAUSE_MS << redial->rounds, MAX_PAUSE_MS);
    random_fill(&random, sizeof(random));
    if (redial->failures++ >= server_count) {
        redial->failures = 1;
        redial->rounds = MIN(redial->rounds + 1, MAX_ROUNDS);
    }
    return random % limit_ms;
}

uint64_t redial_timeout_ms(const struct redial *redial) {
    return MIN((uint64_t)TCP_CONNECT_TIMEOUT_MS << redial->rounds, MAX_TIMEOUT_MS);
}
