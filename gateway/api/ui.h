/* The browser terminal's files, at /ui/. They are the same for everybody and need no token. */
#pragma once

#include "http/server.h"

/* In front of Nomad, all else under /ui/ belongs to Nomad's web UI. */
bool ui_has_path(const char *path, bool fronts_nomad);
MUST_USE int ui_serve(struct http_request *request, bool fronts_nomad, struct error *err);
