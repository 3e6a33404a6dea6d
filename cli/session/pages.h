/* Reads a session's recording from a server, a page at a time. */
#pragma once

#include "cli/core/api.h"

/* The exit status when a recording lacks a part. */
#define STATUS_INCOMPLETE 2

/* Set `api` and `id`, which may be a prefix; zero the rest. */
struct pages {
    const struct api *api;
    const char *id;
    json_t *page; /* the latest */
};

void pages_deinit(struct pages *pages);
/* Returns 1 and the next page's text, valid until the next call; 0 at the end; or -1. */
MUST_USE int pages_next(struct pages *pages, struct span *text, struct error *err);
