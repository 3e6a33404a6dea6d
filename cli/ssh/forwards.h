/* -L, -D, -W and -R. Each port in the task has one session, which carries all its connections. */
#pragma once

#include "base/loop.h"
#include "cli/ssh/client.h"
#include "cli/ssh/destination.h"

/* Set the first four; zero the rest. */
struct forwards {
    struct client *client;
    struct destination *destination;
    callback_fn *on_drained; /* each time that `draining` falls */
    void *ctx;
    struct vec all;
    size_t waiting_requests, draining;
};

/* These answer direct-tcpip, tcpip-forward and cancel-tcpip-forward. SSH's refusals carry no cause
 * in libssh, so that is printed. */
void forwards_connect(struct forwards *forwards, ssh_message request);
void forwards_listen(struct forwards *forwards, ssh_message request);
void forwards_cancel(struct forwards *forwards, ssh_message request);
/* Call in each turn. */
void forwards_start_waiting(struct forwards *forwards);
/* Ends all. Those that still deliver their last bytes count as `draining`. */
void forwards_deinit(struct forwards *forwards);
