/* The engine for a single server. One call at a time works on the database, off the loop; the
 * writes that arrive meanwhile share the next call's one sync to disk. */
#pragma once

#include "store/store.h"

struct store *sqlite_store_open(const char *data_dir, const struct store_events *events, void *ctx);
