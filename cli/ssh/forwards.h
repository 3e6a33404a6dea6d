/* -L, -D, -W and -R. Each port in the task has one session, which carries all its connections. */
#pragma once

#include "cli/ssh/client.h"
#include "cli/ssh/destination.h"

/* Set the first two; zero the rest. */
struct forwards {
    struct client *client;
    struct destination *destination;
    struct vec all;
    size_t waiting_requests;
};

/* These answer direct-tcpip, tcpip-forward and cancel-tcpip-forward. SSH's refusals carry no cause
 * in libssh, so that is printed. */
void forwards_connect(struct forwards *forwards, ssh_message request);
void forwards_listen(struct forwards *forwards, ssh_message request);
void forwards_cancel(struct forwards *forwards, ssh_message request);
/* Call in each turn. */
void forwards_start_waiting(struct forwards *forwards);
/* Hangs all up. */
void forwards_deinit(struct forwards *forwards);
