/* The folders of homes, `client/homes/<id>/`: one for each run of the agent. Each has the socket on
 * which later agents reach that home. Only the agent's user can enter them. All of this blocks. */
#pragma once

#include "net/channel.h"

struct home_folder {
    int directory, listener; /* -1 without one */
};

/* Connects to every home that an earlier agent has left, and removes the folders of those that have
 * ended. `adopt` takes the descriptor of the folder and the channel. */
void home_folders_recover(const char *data_dir,
                          void (*adopt)(void *ctx, int directory, struct channel *transport),
                          void *ctx);

/* Makes the folder for this run. After a failure, `folder` is valid and has none. */
MUST_USE int home_folder_make(struct home_folder *folder, const char *data_dir, struct error *err);
/* Starts a home, and returns the channel to it. Without a folder, no later agent can reach it. */
MUST_USE struct channel *home_folder_spawn(const struct home_folder *folder, struct error *err);
void home_folder_close(struct home_folder *folder);
