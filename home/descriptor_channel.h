/* A channel on descriptors: a Unix socket, or a pipe for each direction. Short writes of one turn
 * of the loop go out together. SIGPIPE must be ignored. */
#pragma once

#include "net/channel.h"

/* Takes both, which must be two descriptors even for one socket. Closing gives what is queued
 * `linger_ms` to go out. */
struct channel *descriptor_channel_new(int input, int output, uint64_t linger_ms);
