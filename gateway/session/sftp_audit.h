/* Names the files of an SFTP session in the audit log. It stands between a caller and the home, and
 * lets no request that needs a line through before that line is on disk. If a line cannot be
 * written, or the input is not SFTP, it ends the session. */
#pragma once

#include "gateway/core/server.h"
#include "home/frame_stream.h"

/* Takes `home`, and returns the stream to use in its place. Unless the stream `starts` the session,
 * input waits until the home has said where in a request it is. */
struct frame_stream *frame_stream_sftp_audited(struct server *server,
                                               const struct session_info *info,
                                               struct frame_stream *home, bool starts);
