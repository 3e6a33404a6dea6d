/* The SQLite file of the index, which docs/formats.md describes. These calls block, and need
 * sqlite_load first.
 *
 * The first failure sticks, and makes every later call do nothing, so callers look once. */
#pragma once

#include <sqlite3.h>
#include <stdatomic.h>

#include "base/buf.h"
#include "base/error.h"

/* A chunk's ID is its recording's, and then this many bits that count its chunks. */
#define CHUNK_NUMBER_BITS 28
/* A chunk's `starts` has, for the first line and for each that has another time than the one
 * before or follows no line feed, 2 bytes of offset and 6 of time. What precedes the first line is
 * the end of the chunk before, where a match may begin. */
#define START_BYTES 8

enum progress {
    PROGRESS_CURRENT,
    PROGRESS_BEHIND,
    PROGRESS_LEFT_OUT, /* for lack of room */
};

struct database {
    sqlite3 *handle;
    struct error failure; /* ERR_GONE if the file is missing, damaged or of another version */
};

/* Setting `is_cancelled` makes a call that is under way fail. Close even after a failure. */
void database_open(struct database *database, const char *path, const atomic_bool *is_cancelled);
/* The same for a new, empty file in the place of whatever is there. */
void database_create(struct database *database, const char *path, const atomic_bool *is_cancelled);
void database_close(struct database *database);

struct query {
    struct database *database;
    sqlite3_stmt *statement;
};

#define AUTO_QUERY CLEANUP(query_end) struct query

/* `types` has a letter for each parameter: i for an int64_t, s for a string, and t or b for a span
 * of text or bytes. They are borrowed. */
struct query query_start(struct database *database, const char *sql, const char *types, ...);
/* Runs it again, with other parameters. */
void query_restart(struct query *query, const char *types, ...);
/* Whether there is another row. */
bool query_next(struct query *query);
int64_t query_int(const struct query *query, int column);
const char *query_text(const struct query *query, int column);
struct span query_span(const struct query *query, int column);
void query_end(struct query *query);
/* Runs a statement, and returns the first value that it gives, or 0. */
int64_t database_run(struct database *database, const char *sql, const char *types, ...);

/* The full-text table of a recording's chunks. Ridding one of deleted text means writing it anew,
 * so each holds the recordings of one day, which retention takes together. */
#define SHARD_COUNT 64
int shard_of(const char *recording_name);
int64_t start_time_of(const char *recording_name);
