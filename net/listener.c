#include "net/listener.h"

#include <errno.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/process_limits.h"
#include "net/socket.h"

#define ACCEPTS_PER_TURN 64
#define REST_MS 250
#define MAX_FREE_PORT_TRIES 16

struct listener {
    int fd;
    struct watch watch;
    struct timer rest;
    listener_fn *accepted;
    void *ctx;
    uint64_t quiet_until_ms;
};

static void on_rested(void *ctx) {
    struct listener *listener = ctx;
    watch_set(&listener->watch, WATCH_READ);
}

static void warn(struct listener *listener, const char *cause) {
    if (log_is_due(&listener->quiet_until_ms))
        log_warn("cannot accept a connection: %s", cause);
}

static void hand_over(struct listener *listener, int fd) {
    struct error err;
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_CONNECTIONS, "this process", &err) == 0) {
        listener->accepted(listener->ctx, fd);
        return;
    }
    warn(listener, err.message);
    fd_close(&fd);
}

static void on_readable(void *ctx, int events) {
    struct listener *listener = ctx;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = socket_accept(listener->fd);
        if (fd >= 0) {
            hand_over(listener, fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            /* Out of descriptors: the socket stays readable, so waiting on it would spin. */
            warn(listener, strerror(errno));
            watch_set(&listener->watch, 0);
            timer_start(&listener->rest, REST_MS, on_rested, listener);
            return;
        }
    }
}

/* Takes `fd`, a new socket or -1. Returns an errno. */
static int bind_socket(struct listener *listener, int fd, const struct addrinfo *where) {
    listener->fd = fd;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        !watch_start(&listener->watch, fd, on_readable, listener))
        return errno;
    return 0;
}

static int bind_to(struct listener *listener, const struct addrinfo *where) {
    return bind_socket(listener, socket_in_network("", where->ai_family), where);
}

static uint16_t bound_port(const struct listener *listener) {
    struct sockaddr_storage socket = {0};
    struct address bound;
    getsockname(listener->fd, (struct sockaddr *)&socket, &(socklen_t){sizeof(socket)});
    address_from_socket(&socket, &bound);
    return bound.port;
}

struct listener *listener_open(struct address *address, struct error *err) {
    AUTO_FREE char *name = address_format(address);
    struct addrinfo *found;
    int resolve_error = address_resolve(address, AI_PASSIVE, &found);
    if (resolve_error) {
        error_set(err, ERR_INVALID, "listen on %s: %s", name, gai_strerror(resolve_error));
        return NULL;
    }
    struct listener *listener = NEW(struct listener);
    int number = bind_to(listener, found);
    freeaddrinfo(found);
    if (number) {
        error_set(err, ERR_FAILED, "listen on %s: %s", name, strerror(number));
        listener_close(listener);
        return NULL;
    }
    address->port = bound_port(listener);
    return listener;
}

/* Returns an errno, and then leaves NULL in `*out`. */
static int bind_loopback(int family, uint16_t port, const char *network, struct listener **out) {
    struct sockaddr_in v4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    struct addrinfo where = {.ai_addr = family == AF_INET ? (void *)&v4 : (void *)&v6,
                             .ai_addrlen = family == AF_INET ? sizeof(v4) : sizeof(v6)};
    *out = NEW(struct listener);
    int number = bind_socket(*out, socket_in_network(network, family), &where);
    if (number)
        listener_close(TAKE(*out));
    return number;
}

static int bind_loopbacks(uint16_t port, const char *network,
                          struct listener *listeners[LOOPBACK_COUNT]) {
    int number = bind_loopback(AF_INET, port, network, &listeners[0]);
    if (number)
        return number;
    number = bind_loopback(AF_INET6, bound_port(listeners[0]), network, &listeners[1]);
    if (!number || number == EAFNOSUPPORT || number == EADDRNOTAVAIL)
        return 0;
    listener_close(TAKE(listeners[0]));
    return number;
}

int listeners_open_loopback(uint16_t *port, const char *network,
                            struct listener *listeners[LOOPBACK_COUNT], struct error *err) {
    int number = EADDRINUSE;
    /* The port that the kernel picks for 127.0.0.1 may be taken on ::1. */
    for (int tries = *port ? 1 : MAX_FREE_PORT_TRIES; tries && number == EADDRINUSE; tries--)
        number = bind_loopbacks(*port, network, listeners);
    if (number)
        return error_set(err,
                         number == EADDRINUSE ? ERR_CONFLICT
                         : number == EACCES   ? ERR_DENIED
                                              : ERR_FAILED,
                         "listen on port %d: %s", *port, strerror(number));
    *port = bound_port(listeners[0]);
    return 0;
}

struct listener *listener_open_unix(const char *path, struct error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct addrinfo where = {.ai_family = AF_UNIX,
                             .ai_addr = (struct sockaddr *)&address,
                             .ai_addrlen = sizeof(address)};
    if (strlen(path) >= sizeof(address.sun_path)) {
        error_set(err, ERR_INVALID, "%s is too long for the path of a socket", path);
        return NULL;
    }
    memcpy(address.sun_path, path, strlen(path));
    struct listener *listener = NEW(struct listener);
    int number = bind_to(listener, &where);
    if (!number)
        return listener;
    error_set(err, ERR_FAILED, "listen on %s: %s", path, strerror(number));
    listener_close(listener);
    return NULL;
}

void listener_accept(struct listener *listener, listener_fn *accepted, void *ctx) {
    listener->accepted = accepted;
    listener->ctx = ctx;
    watch_set(&listener->watch, WATCH_READ);
}

void listener_close(struct listener *listener) {
    if (!listener)
        return;
    timer_stop(&listener->rest);
    watch_stop(&listener->watch);
    fd_close(&listener->fd);
    free_later(listener);
}
