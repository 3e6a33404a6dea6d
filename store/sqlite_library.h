/* SQLite, which is loaded only by the commands that open a database. */
#pragma once

#include <sqlite3.h>

#include "base/error.h"

#define SQLITE_FUNCTIONS(X)                                                                        \
    X(bind_blob)                                                                                   \
    X(bind_int)                                                                                    \
    X(bind_int64)                                                                                  \
    X(bind_text)                                                                                   \
    X(busy_timeout)                                                                                \
    X(close)                                                                                       \
    X(column_blob)                                                                                 \
    X(column_bytes)                                                                                \
    X(column_int64)                                                                                \
    X(column_text)                                                                                 \
    X(db_config)                                                                                   \
    X(errmsg)                                                                                      \
    X(exec)                                                                                        \
    X(finalize)                                                                                    \
    X(open_v2)                                                                                     \
    X(prepare_v2)                                                                                  \
    X(progress_handler)                                                                            \
    X(reset)                                                                                       \
    X(step)

/* Each is sqlite3_NAME, once sqlite_load has succeeded. */
extern struct sqlite_functions {
#define SQLITE_MEMBER(name) __typeof__(sqlite3_##name) *(name);
    SQLITE_FUNCTIONS(SQLITE_MEMBER)
} sqlite;

/* Safe twice, and on any thread. */
MUST_USE int sqlite_load(struct error *err);
