/* The connection from the user's ssh, and its channels: libssh on the loop.
 *
 * Almost any call to libssh may read packets and run its callbacks. So those only take notes, and
 * all work is done in turns. In a turn, every channel's owner is asked to do what it can. */
#pragma once

#include "cli/ssh/library.h"
#include "home/source.h"
#include "net/address.h"

#define CLIENT_MAX_CHANNELS 1024

struct client;
struct client_channel;

struct client_events {
    /* A request to open a channel, or a global one. Answer it with one of the three functions
     * below, now or later. Requests that follow a global one wait for its answer. */
    void (*on_request)(void *ctx, ssh_message request);
    void (*on_turn)(void *ctx);
    /* The last event. Every channel has had a turn in which it was cut. `err` is NULL if ssh
     * simply left. */
    void (*on_ended)(void *ctx, const struct error *err);
};

struct client_channel_events {
    void (*on_turn)(void *ctx);
    /* Optional. Returns whether the request is granted. */
    bool (*on_request)(void *ctx, ssh_message request);
    /* Optional: with a name such as "INT". */
    void (*on_signal)(void *ctx, const char *name);
};

/* Takes the socket. */
MUST_USE struct client *client_start(int fd, const struct client_events *events, void *ctx,
                                     struct error *err);
void client_free(struct client *client);
/* Asks for a turn. */
void client_wake(struct client *client);
/* Ends the connection in the next turn. */
void client_end(struct client *client);
bool client_is_openssh(const struct client *client);
/* How many channels there have been. */
size_t client_channels_opened(const struct client *client);

/* Each frees the request. The first gives NULL if it had to refuse. */
struct client_channel *client_accept(struct client *client, ssh_message request);
void client_grant(struct client *client, ssh_message global_request, uint16_t bound_port);
void client_refuse(struct client *client, ssh_message request);

/* A channel for a connection to a port that ssh had asked for with this host. It takes no output
 * until ssh accepts it, and is cut if ssh refuses. NULL if there are too many. */
struct client_channel *client_open_forwarded(struct client *client, const char *host, uint16_t port,
                                             const struct address *origin);

/* Call before returning to the loop. */
void client_channel_listen(struct client_channel *channel,
                           const struct client_channel_events *events, void *ctx);
/* What ssh has sent. It may send more once all of that is consumed: at most 3 MiB wait. */
struct span client_channel_peek(struct client_channel *channel);
void client_channel_consume(struct client_channel *channel, size_t len);
/* Whether ssh has sent EOF, and all input is consumed. */
bool client_channel_input_ended(const struct client_channel *channel);
/* Whether ssh has left, or closed it before both sides had sent EOF. After both, a ControlMaster
 * closes it at once and still awaits the exit status. Input can be consumed either way. */
bool client_channel_is_cut(const struct client_channel *channel);
/* Returns how many bytes it took; try the rest in a later turn. After EOF or a close, it drops
 * all. */
size_t client_channel_write(struct client_channel *channel, enum stream_id stream,
                            struct span data);
/* Ends both streams. */
void client_channel_send_eof(struct client_channel *channel);
void client_channel_send_exit(struct client_channel *channel, struct exit_status status);
/* Releases it; no event follows. */
void client_channel_close(struct client_channel *channel);
