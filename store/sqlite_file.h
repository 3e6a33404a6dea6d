/* The database of the SQLite engine. Every call blocks. */
#pragma once

#include "store/store.h"

struct sqlite_write {
    struct store_write *write;
    /* The outcome. */
    int64_t revision;
    bool conflict;
};

/* Locks the directory, makes it private, drops the leased keys of the last run, and adds all others
 * to `entries`. A database or record of a newer format is refused, and no file is changed. */
MUST_USE struct sqlite_file *sqlite_file_open(const char *directory, struct vec *entries,
                                              int64_t *revision, struct error *err);
/* Takes NULL. */
void sqlite_file_close(struct sqlite_file *file);
/* Tries each sqlite_write in order, syncs once, and advances `revision`. An error is that of all
 * the writes, and makes `changes` meaningless. */
MUST_USE int sqlite_file_write(struct sqlite_file *file, const struct vec *writes,
                               struct vec *changes, int64_t *revision, struct error *err);
