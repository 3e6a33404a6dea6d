/* The HTTP edge of a log or a file: a stream that writes its frames as a chunked body. */
#pragma once

#include "home/frame_stream.h"
#include "http/server.h"

/* On success the request is the stream's to answer. The body is Nomad's JSON frames, or with
 * `is_plain`, or if the started frame says "PlainText", the bytes alone. Only an exit frame
 * completes it. */
MUST_USE struct frame_stream *download_to_frames(struct http_request *request, bool is_plain,
                                                 struct error *err);
