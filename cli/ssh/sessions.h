/* SSH's session channels: each shell, command or SFTP conversation is a session of orch's. */
#pragma once

#include "base/loop.h"
#include "cli/ssh/client.h"
#include "cli/ssh/destination.h"

/* Set the first four; zero the rest. */
struct channel_sessions {
    struct client *client; /* not used once all channels are closed */
    struct destination *destination;
    callback_fn *on_none_left;
    void *ctx;
    struct channel_session *all; /* also those that await the end of a hang-up */
};

/* Answers a request to open a session channel. */
void channel_sessions_open(struct channel_sessions *sessions, ssh_message request);
/* Stops waiting for hang-ups. All channels must be closed. */
void channel_sessions_deinit(struct channel_sessions *sessions);
