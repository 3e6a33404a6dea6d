/* Puts a recording's lines into the index, a few KiB in each row, and takes them out. */
#pragma once

#include "gateway/audit/search/database.h"
#include "gateway/audit/search/rendering.h"

struct chunk_writer {
    struct database *database;
    int64_t recording_id;
    int shard;
    int64_t count; /* of the recording's chunks, before the one that is being filled */
    int64_t added_bytes;
    struct buf text, starts;
    enum line_ending last_ending;
    int64_t last_time_ms;
};

/* Goes on after the recording's first `count` chunks. Those that come out as they are stored are
 * not written again. */
struct chunk_writer chunks_begin(struct database *database, int64_t recording_id, int shard,
                                 int64_t count);
void chunks_add(struct chunk_writer *writer, const struct line *line);
/* Stores the last chunk, and deletes any after it. */
void chunks_end(struct chunk_writer *writer);
/* Until this is called, the shard still tells which runs of three characters a deleted chunk had.
 */
void chunks_purge(struct database *database, int shard);
