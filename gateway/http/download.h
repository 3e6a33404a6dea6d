/* The HTTP edge of a log stream: a port that writes its frames as a chunked body. */
#pragma once

#include "http/server.h"
#include "stream/port.h"

/* On success the request is the port's to answer. The body is Nomad's JSON frames, or with
 * `is_plain` the bytes alone. Only an exit frame completes it. */
MUST_USE struct port *download_to_port(struct http_request *request, bool is_plain,
                                       struct error *err);
