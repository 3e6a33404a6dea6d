#include "net/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>

#include "base/file.h"
#include "base/id.h"
#include "base/loop.h"

#define FIRST_PAUSE_MS 100
#define MAX_PAUSE_MS 4000
#define MAX_TIMEOUT_MS 30000
#define MAX_ROUNDS 8

struct dial {
    struct address address;
    char *network;
    dial_fn *done; /* NULL once cancelled */
    void *ctx;
    bool resolving;
    int resolve_error;
    struct addrinfo *all, *next;
    int fd, last_errno;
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
    if (dial->all)
        freeaddrinfo(dial->all);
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

/* A socket stays in the namespace that its thread was in when it was made. */
static int socket_in(const char *network, int family) {
    int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    if (!*network)
        return socket(family, type, 0);
    AUTO_CLOSE int home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int there = open(network, O_RDONLY | O_CLOEXEC);
    if (home < 0 || there < 0 || setns(there, CLONE_NEWNET) < 0)
        return -1;
    int fd = socket(family, type, 0);
    if (setns(home, CLONE_NEWNET) < 0)
        abort(); /* the agent must not go on in a task's network */
    return fd;
}

static void try_next(void *ctx);

static void on_connected(void *ctx, int events) {
    struct dial *dial = ctx;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &dial->last_errno, &(socklen_t){sizeof(int)});
    watch_stop(&dial->watch);
    if (dial->last_errno)
        try_next(dial);
    else
        finish(dial, NULL);
}

static void try_next(void *ctx) {
    struct dial *dial = ctx;
    for (fd_close(&dial->fd); dial->next; fd_close(&dial->fd)) {
        const struct addrinfo *to = dial->next;
        dial->next = to->ai_next;
        dial->fd = socket_in(dial->network, to->ai_family);
        if (dial->fd >= 0 &&
            (connect(dial->fd, to->ai_addr, to->ai_addrlen) == 0 || errno == EINPROGRESS) &&
            watch_start(&dial->watch, dial->fd, on_connected, dial)) {
            watch_set(&dial->watch, WATCH_WRITE);
            return;
        }
        dial->last_errno = errno;
    }
    struct error err;
    AUTO_FREE char *name = address_format(&dial->address);
    error_set(&err, ERR_UNAVAILABLE, "connect to %s: %s", name,
              dial->resolve_error ? gai_strerror(dial->resolve_error) : strerror(dial->last_errno));
    finish(dial, &err);
}

static void resolve(void *ctx) {
    struct dial *dial = ctx;
    dial->resolve_error = address_resolve(&dial->address, 0, &dial->all);
}

static void on_resolved(void *ctx) {
    struct dial *dial = ctx;
    dial->resolving = false;
    dial->next = dial->all;
    if (dial->done)
        try_next(dial);
    else
        dial_cancel(dial);
}

struct dial *dial_start(const struct address *address, const char *network, dial_fn *done,
                        void *ctx) {
    struct dial *dial = NEW(struct dial);
    *dial = (struct dial){.address = *address,
                          .network = xstrdup(network ? network : ""),
                          .done = done,
                          .ctx = ctx,
                          .fd = -1};
    dial->resolving = address_resolve(address, AI_NUMERICHOST, &dial->all) != 0;
    if (dial->resolving)
        loop_work(resolve, on_resolved, dial);
    else
        defer(&dial->start, on_resolved, dial);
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
