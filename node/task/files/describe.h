/* An allocation's files in the form of Nomad's API. Both block, and return NULL with an error. */
#pragma once

#include "model/exec/file_query.h"

MUST_USE json_t *file_describe(const char *alloc_dir, const struct file_query *query,
                               struct error *err);
/* Sorted by name. A link is described, not followed. */
MUST_USE json_t *folder_describe(const char *alloc_dir, const struct file_query *query,
                                 struct error *err);
