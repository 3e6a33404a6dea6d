/* The browser terminal's files, at /ui/. They are the same for everybody and need no token. */
#pragma once

#include "http/server.h"

bool ui_has_path(const char *path);
/* On success the request has been answered. */
MUST_USE int ui_serve(struct http_request *request, struct error *err);
