/* orch.exec.v1 towards a home with little memory. Input waits here, in the gateway, until it fits
 * the window that the home has announced, so that a caller need not know of that window. */
#pragma once

#include "home/frame_stream.h"

/* Takes the stream. Other frames overtake input that waits. */
struct frame_stream *frame_stream_paced(struct frame_stream *home);
