/* A client for the routes of an allocation's files, on orch's nodes and on Nomad's. */
#pragma once

#include "cli/alloc/reading.h"

struct alloc_files {
    struct api api;
    const char *alloc_id;
};

MUST_USE json_t *files_stat(const struct alloc_files *files, const char *path, struct error *err);
/* The folder's next entries, in order; none after the last. `*after` starts as NULL, and is the
 * caller's to free. */
MUST_USE json_t *files_next_page(const struct alloc_files *files, const char *path, char **after,
                                 struct error *err);
/* These two return as fetch_body does. A read fails unless exactly `size` bytes come. */
MUST_USE int files_read(const struct alloc_files *files, const char *path, int64_t offset,
                        int64_t size, struct sink sink, struct error *err);
MUST_USE int files_follow(const struct alloc_files *files, const char *path, int64_t offset,
                          struct sink sink, struct error *err);
