#include "cli/ssh/forwards.h"

#include <strings.h>

#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/forward/tunnel.h"
#include "cli/ssh/channel_source.h"

#define STDIO_ORIGIN_PORT 65535 /* what OpenSSH gives for -W */
/* A session holds memory in the task, so ports that are no longer used give theirs up. */
#define IDLE_MS 15000

struct forward {
    struct forwards *owner;
    char *listen_host; /* as ssh spelled it; NULL unless the task's end listens */
    uint16_t port;
    struct tunnel *tunnel; /* NULL while the allocation is being picked */
    struct vec requests;   /* that wait for the session */
    struct timer idle;
    bool has_started;
};

static bool is_loopback(const char *host) {
    return strcasecmp(host, "localhost") == 0 || text_equal(host, "127.0.0.1") ||
           text_equal(host, "::1");
}

static void refuse(struct forwards *forwards, ssh_message request, const char *host, int port,
                   const char *cause) {
    AUTO_FREE char *safe = text_printable(host);
    print_problem("%s:%d: %s", safe, port, cause);
    client_refuse(forwards->client, request);
}

static ssh_message next_request(struct forward *forward) {
    if (!forward->requests.count)
        return NULL;
    ssh_message request = forward->requests.items[0];
    vec_remove(&forward->requests, request);
    forward->owner->waiting_requests--;
    return request;
}

static void on_drained(void *ctx) {
    struct forwards *forwards = ctx;
    forwards->draining--;
    forwards->on_drained(forwards->ctx);
}

static void forward_free(struct forward *forward) {
    struct forwards *owner = forward->owner;
    destination_release(owner->destination, forward, NULL);
    timer_stop(&forward->idle);
    /* A listen that has not been granted yet would still report its port. */
    if (forward->tunnel && forward->has_started && !forward->requests.count) {
        owner->draining++;
        tunnel_drain(forward->tunnel, on_drained, owner);
    } else if (forward->tunnel) {
        tunnel_close(forward->tunnel);
    }
    for (ssh_message request; (request = next_request(forward));)
        client_refuse(owner->client, request);
    vec_remove(&owner->all, forward);
    vec_clear(&forward->requests);
    free(forward->listen_host);
    free_later(forward);
}

static void end_if_idle(void *ctx) {
    struct forward *forward = ctx;
    if (tunnel_is_idle(forward->tunnel))
        forward_free(forward);
    else
        timer_start(&forward->idle, IDLE_MS, end_if_idle, forward);
}

static void join(struct forward *forward, ssh_message request) {
    struct client *client = forward->owner->client;
    bool is_stdio =
        libssh.ssh_message_channel_request_open_originator_port(request) == STDIO_ORIGIN_PORT;
    struct client_channel *channel = client_accept(client, request);
    AUTO_FREE char *port = xasprintf("%d", forward->port);
    timer_start(&forward->idle, IDLE_MS, end_if_idle, forward);
    if (channel)
        tunnel_connect(forward->tunnel, port, channel_source_new(client, channel, is_stdio));
}

static void on_started(void *ctx, const json_t *fields) {
    struct forward *forward = ctx;
    forward->has_started = true;
    destination_settle(forward->owner->destination, fields);
    for (ssh_message request; !forward->listen_host && (request = next_request(forward));)
        join(forward, request);
    client_wake(forward->owner->client);
}

static void on_ended(void *ctx, bool had_started, const struct error *err) {
    struct forward *forward = ctx;
    forward->tunnel = NULL;
    timer_stop(&forward->idle);
    client_wake(forward->owner->client);
    if (destination_release(forward->owner->destination, forward, err))
        return;
    AUTO_FREE char *safe = text_printable(err->message);
    print_problem("%sport %d: %s", forward->listen_host ? "listen on " : "", forward->port, safe);
    forward_free(forward);
}

static void on_listening(void *ctx, uint16_t port) {
    struct forward *forward = ctx;
    forward->port = port;
    client_grant(forward->owner->client, next_request(forward), port);
}

static struct source *accept_connection(void *ctx, const struct address *origin,
                                        struct error *err) {
    const struct forward *forward = ctx;
    struct client *client = forward->owner->client;
    struct client_channel *channel =
        client_open_forwarded(client, forward->listen_host, forward->port, origin);
    if (channel)
        return channel_source_new(client, channel, false);
    error_set(err, ERR_FULL, "no channel could be opened");
    return NULL;
}

static void start(struct forward *forward) {
    static const struct tunnel_events connecting = {on_started, .on_ended = on_ended};
    static const struct tunnel_events listening = {
        on_started, on_ended, {on_listening, accept_connection}};
    struct destination *destination = forward->owner->destination;
    json_auto_t *fields = destination_claim(destination, forward);
    if (!fields)
        return;
    AUTO_FREE char *port = xasprintf("%d", forward->port);
    json_set_text(fields, "Kind", forward->listen_host ? "listen" : "forward");
    json_object_set_new(fields, "Ports", json_pack("[s]", port));
    json_object_del(fields, "User");
    forward->tunnel = tunnel_open(&destination->api, fields,
                                  forward->listen_host ? &listening : &connecting, forward);
}

void forwards_start_waiting(struct forwards *forwards) {
    VEC_EACH (struct forward, forward, &forwards->all)
        if (!forward->tunnel)
            start(forward);
}

static struct forward *find(const struct forwards *forwards, bool listens, int port) {
    VEC_EACH (struct forward, forward, &forwards->all)
        if (forward->port == port && listens == !!forward->listen_host)
            return forward;
    return NULL;
}

static void add_request(struct forwards *forwards, ssh_message request, bool listens,
                        const char *host, int port) {
    struct forward *forward = listens ? NULL : find(forwards, false, port);
    if (!is_loopback(host)) {
        refuse(forwards, request, host, port,
               "only the task's loopback is forwarded; use localhost");
    } else if (port < !listens || port > UINT16_MAX) {
        refuse(forwards, request, host, port, "there is no such port");
    } else if (forward && forward->has_started) {
        join(forward, request);
    } else if (forwards->waiting_requests == CLIENT_MAX_CHANNELS ||
               (!forward && forwards->all.count == MAX_FORWARDED_PORTS)) {
        refuse(forwards, request, host, port, "too many ports or connections are being forwarded");
    } else {
        if (!forward) {
            forward = NEW(struct forward);
            *forward =
                (struct forward){forwards, listens ? xstrdup(host) : NULL, .port = (uint16_t)port};
            vec_push(&forwards->all, forward);
        }
        vec_push(&forward->requests, request);
        forwards->waiting_requests++;
    }
}

void forwards_connect(struct forwards *forwards, ssh_message request) {
    add_request(forwards, request, false,
                libssh.ssh_message_channel_request_open_destination(request),
                libssh.ssh_message_channel_request_open_destination_port(request));
}

void forwards_listen(struct forwards *forwards, ssh_message request) {
    add_request(forwards, request, true, libssh.ssh_message_global_request_address(request),
                libssh.ssh_message_global_request_port(request));
}

void forwards_cancel(struct forwards *forwards, ssh_message request) {
    struct forward *forward = find(forwards, true, libssh.ssh_message_global_request_port(request));
    if (!forward) {
        client_refuse(forwards->client, request);
        return;
    }
    forward_free(forward);
    client_grant(forwards->client, request, 0);
}

void forwards_deinit(struct forwards *forwards) {
    while (forwards->all.count)
        forward_free(forwards->all.items[0]);
    vec_clear(&forwards->all);
}
