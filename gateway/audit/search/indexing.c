#include "gateway/audit/search/indexing.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <uv.h>

#include "base/clock.h"
#include "base/log.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/disk.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/search/chunks.h"

/* A recording is rendered in stretches of so many bytes of events. The last one is rendered again
 * whenever it has grown, since what is on the screen may yet change. */
#define STRETCH_BYTES (256 * KIB)
/* What a recording is taken to need in the index, for each byte of its files. */
#define GROWTH_FACTOR 3
/* Searches see nothing of a round until it ends. */
#define ROUND_NS SECOND_NS
#define MIN_IN_ROUND 2 /* one of the backlog, and a live one */

struct indexer {
    struct index_round *round;
    struct database database;
    bool needs_purge[SHARD_COUNT];
    struct downloader downloader; /* has no bucket while the archive is down */
};

struct files {
    int64_t first_entry, count, bytes;
    int64_t archived_bytes;
};

struct entry {
    int64_t id; /* 0 if the index lacks it */
    enum progress progress;
    struct files files;
};

struct listing {
    struct files files;
    struct error problem;
};

static void add_file(void *ctx, const char *folder, struct segment_name name) {
    struct listing *listing = ctx;
    struct files *files = &listing->files;
    AUTO_FREE char *path = disk_path(folder, name);
    struct stat status;
    if (stat(path, &status) < 0) {
        if (errno != ENOENT)
            error_errno(&listing->problem, "examine a file");
        return;
    }
    files->first_entry = files->count++ ? MIN(files->first_entry, name.first) : name.first;
    files->bytes += status.st_size;
}

static bool list_files(struct indexer *indexer, const char *name, struct files *files) {
    AUTO_FREE char *folder = xasprintf("%s/%s", indexer->round->root, name);
    struct listing listing = {0};
    if (disk_list(folder, add_file, &listing, &listing.problem) < 0 || listing.problem.code) {
        log_warn("search: cannot index %s: %s", folder, listing.problem.message);
        indexer->round->has_unlisted = true;
        return false;
    }
    *files = listing.files;
    return true;
}

static struct entry find_entry(struct indexer *indexer, const char *name) {
    AUTO_QUERY row =
        query_start(&indexer->database,
                    "SELECT id, progress, first_entry, file_count, file_bytes, archived_bytes"
                    " FROM recordings WHERE name = ?",
                    "s", name);
    if (!query_next(&row))
        return (struct entry){0};
    return (struct entry){
        query_int(&row, 0),
        (enum progress)query_int(&row, 1),
        {query_int(&row, 2), query_int(&row, 3), query_int(&row, 4), query_int(&row, 5)}};
}

static void store_entry(struct indexer *indexer, const struct entry *entry) {
    database_run(&indexer->database,
                 "UPDATE recordings SET progress = ?, first_entry = ?, file_count = ?,"
                 " file_bytes = ?, archived_bytes = ? WHERE id = ?",
                 "iiiiii", (int64_t)entry->progress, entry->files.first_entry, entry->files.count,
                 entry->files.bytes, entry->files.archived_bytes, entry->id);
}

static void rewind_text(struct indexer *indexer, int64_t id, const char *name) {
    struct database *database = &indexer->database;
    struct chunk_writer writer = chunks_begin(database, id, shard_of(name), 0);
    chunks_end(&writer);
    database_run(database, "DELETE FROM checkpoints WHERE id = ?", "i", id);
    database_run(database, "UPDATE recordings SET text_bytes = 0, has_gap = 0 WHERE id = ?", "i",
                 id);
}

/* For text that must leave no trace. */
static void forget_text(struct indexer *indexer, int64_t id, const char *name) {
    rewind_text(indexer, id, name);
    indexer->needs_purge[shard_of(name)] = true;
}

/* Whether the archive has no more than a copy of the files on this disk. */
static bool is_all_here(const struct files *files, struct holding holding) {
    return holding.segments == 1 && !files->first_entry && files->bytes >= holding.bytes;
}

static int64_t needed_bytes(const struct files *files) {
    return GROWTH_FACTOR * MAX(files->bytes, files->archived_bytes);
}

/* Makes a recording's entry agree with its files, and with the archive as far as it may. What has
 * lost a part, or got one that may come earlier, is indexed anew. */
static struct entry reconcile(struct indexer *indexer, const char *name, bool takes_archive) {
    struct entry entry = find_entry(indexer, name);
    const struct files *old = &entry.files;
    struct files files;
    if (!list_files(indexer, name, &files))
        return entry;
    struct holding holding = archive_holding(indexer->round->archive, name);
    files.archived_bytes = holding.bytes < 0 ? old->archived_bytes
                           : takes_archive   ? holding.bytes
                                             : MIN(holding.bytes, old->archived_bytes);
    if (memcmp(&files, old, sizeof(files)) == 0)
        return entry;
    bool has_lost_file = files.count < old->count || files.bytes < old->bytes ||
                         files.first_entry != old->first_entry;
    if (entry.id &&
        (files.archived_bytes < old->archived_bytes || (has_lost_file && !files.archived_bytes)))
        forget_text(indexer, entry.id, name);
    else if (entry.id && files.archived_bytes > old->archived_bytes &&
             !is_all_here(&files, holding))
        rewind_text(indexer, entry.id, name);
    else if (has_lost_file && files.archived_bytes == old->archived_bytes &&
             files.bytes < old->bytes) {
        entry.files = files; /* its text stays, as the archive has it */
        store_entry(indexer, &entry);
        return entry;
    }
    if (!files.count && !files.archived_bytes) {
        database_run(&indexer->database, "DELETE FROM recordings WHERE id = ?", "i", entry.id);
        return (struct entry){0};
    }
    if (!entry.id)
        entry.id = database_run(&indexer->database,
                                "INSERT INTO recordings (name) VALUES (?) RETURNING id", "s", name);
    entry.files = files;
    entry.progress = MAX(entry.progress, PROGRESS_BEHIND);
    store_entry(indexer, &entry);
    return entry;
}

static int64_t used_bytes(struct indexer *indexer) {
    return database_run(&indexer->database,
                        "SELECT (page_count - freelist_count) * page_size"
                        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                        "");
}

static void survey(struct indexer *indexer) {
    struct tree names = {0};
    DIR *directory = opendir(indexer->round->root);
    if (!directory) {
        error_errno(&indexer->database.failure, "list the recordings");
        return;
    }
    for (const struct dirent *each; (each = readdir(directory));)
        if (is_recording_name(each->d_name))
            tree_put(&names, each->d_name, indexer);
    closedir(directory);
    AUTO_QUERY known = query_start(&indexer->database, "SELECT name FROM recordings", "");
    while (query_next(&known))
        tree_put(&names, query_text(&known, 0), indexer);
    int64_t spare_bytes = indexer->round->room_bytes - used_bytes(indexer);
    TREE_EACH (each, &names, "") {
        if (indexer->database.failure.code || *indexer->round->is_cancelled)
            break;
        struct entry entry = reconcile(indexer, each->key, false);
        if (entry.progress == PROGRESS_LEFT_OUT && needed_bytes(&entry.files) < spare_bytes) {
            entry.progress = PROGRESS_BEHIND;
            store_entry(indexer, &entry);
        }
        if (entry.progress == PROGRESS_BEHIND) {
            spare_bytes -= needed_bytes(&entry.files);
            strings_add(&indexer->round->behind, each->key);
        }
    }
    tree_clear(&names, NULL);
}

static bool is_passing(const struct error *problem) {
    return problem->code && problem->code != ERR_INVALID && problem->code != ERR_UNSUPPORTED &&
           problem->code != ERR_TOO_LARGE;
}

static void prefer_archive(struct indexer *indexer, const char *name, int64_t from,
                           struct excerpt *best) {
    struct excerpt excerpt = {0};
    if (indexer->downloader.s3.bucket)
        download_excerpt(&indexer->downloader, name, from, &excerpt);
    if (!indexer->downloader.s3.bucket || is_passing(&excerpt.problem)) {
        indexer->downloader.s3.bucket = NULL;
        error_set(&best->problem, ERR_UNAVAILABLE, "the archive cannot be read");
    } else if (excerpt.problem.code) {
        best->problem = excerpt.problem;
    }
    if (excerpt.entries.len && excerpt_precedes(excerpt.name, best)) {
        buf_clear(&best->entries);
        best->name = excerpt.name;
        best->entries = excerpt.entries;
    } else {
        buf_clear(&excerpt.entries);
    }
}

/* The one place that knows where a recording's entries are. Those that it lacks are on other
 * servers. A damaged file is a gap. Fails if a file could not be read, but may be later. */
static int read_stretch(struct indexer *indexer, const char *name, const struct files *files,
                        struct cast *cast, struct buf *events, bool *has_gap, struct error *err) {
    AUTO_FREE char *folder = xasprintf("%s/%s", indexer->round->root, name);
    bool needs_archive = files->archived_bytes &&
                         !is_all_here(files, archive_holding(indexer->round->archive, name));
    for (int64_t before = -1; events->len < STRETCH_BYTES && cast->offset > before;) {
        struct excerpt excerpt = {0};
        disk_read(folder, before = cast->offset, &excerpt);
        if (needs_archive && !is_passing(&excerpt.problem))
            prefer_archive(indexer, name, before, &excerpt);
        *err = excerpt.problem;
        if (is_passing(err)) {
            buf_clear(&excerpt.entries);
            return -1;
        }
        *has_gap |= err->code != 0;
        if (excerpt.entries.len) {
            cast->offset = excerpt.name.first;
            cast_write_entries(cast, buf_span(&excerpt.entries), STRETCH_BYTES, events);
        }
        buf_clear(&excerpt.entries);
    }
    return 0;
}

/* Returns 1 if there may be another stretch, 0 if not, and -1 if it has changed nothing. */
static int index_stretch(struct indexer *indexer, const struct entry *entry,
                         const struct indexed_recording *recording) {
    int64_t id = entry->id;
    struct database *database = &indexer->database;
    AUTO_QUERY checkpoint = query_start(
        database, "SELECT chunk_count, cursor, screen FROM checkpoints WHERE id = ?", "i", id);
    bool has_checkpoint = query_next(&checkpoint);
    struct cast cast = {0};
    struct error err;
    if (has_checkpoint && cast_from_cursor(&cast, query_text(&checkpoint, 1), &err) < 0)
        error_set(&database->failure, ERR_GONE, "a checkpoint is damaged");
    if (database->failure.code)
        return -1;
    int64_t chunk_count = has_checkpoint ? query_int(&checkpoint, 0) : 0;
    AUTO_FREE char *screen_before = xstrdup(has_checkpoint ? query_text(&checkpoint, 2) : "");
    query_end(&checkpoint);

    AUTO_BUF struct buf events = {0}, lines = {0};
    bool has_gap = false;
    if (read_stretch(indexer, recording->name, &entry->files, &cast, &events, &has_gap, &err) < 0) {
        if (err.code != ERR_UNAVAILABLE) /* the archive's outage is logged once, not for each */
            log_warn("search: session %.36s: %s", recording->name, err.message);
        indexer->round->has_unread = true;
        return -1;
    }
    bool is_full = events.len >= STRETCH_BYTES;
    struct render_request request = recording->terminal;
    request.screen = screen_before;
    if (render(&request, buf_span(&events), &lines, &err) < 0) {
        if (err.code != ERR_INVALID) {
            database->failure = err;
            return -1;
        }
        log_warn("search: session %.36s: %s", recording->name, err.message);
        has_gap = true;
    }

    struct chunk_writer writer = chunks_begin(database, id, shard_of(recording->name), chunk_count);
    struct span rest = buf_span(&lines), screen = span_of_text("");
    for (struct line line; !(is_full && screen.len) && line_take(&rest, &line);) {
        if (line.kind == LINE_SCREEN)
            screen = line.text;
        else if (line.kind == LINE_OUTPUT)
            chunks_add(&writer, &line);
    }
    chunks_end(&writer);
    database_run(database,
                 "UPDATE recordings SET text_bytes = text_bytes + ?, has_gap = has_gap OR ?"
                 " WHERE id = ?",
                 "iii", writer.added_bytes, (int64_t)has_gap, id);
    AUTO_FREE char *cursor = cast_to_cursor(&cast);
    if (is_full)
        database_run(database, "REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", "iist", id,
                     writer.count, cursor, screen);
    return is_full;
}

static void advance(struct indexer *indexer, const struct indexed_recording *recording) {
    struct entry entry = reconcile(indexer, recording->name, !recording->is_live);
    if (entry.progress != PROGRESS_BEHIND)
        return;
    if (used_bytes(indexer) >= indexer->round->room_bytes) {
        entry.progress = PROGRESS_LEFT_OUT;
    } else {
        int has_more = index_stretch(indexer, &entry, recording);
        if (has_more > 0)
            strings_add(&indexer->round->behind, recording->name);
        else if (!has_more)
            entry.progress = PROGRESS_CURRENT;
    }
    store_entry(indexer, &entry);
}

/* Recordings have first call on the disk. The largest leave the index, so a flood goes first. A
 * tenth more is freed, lest every round do this. */
static void make_room(struct indexer *indexer) {
    struct database *database = &indexer->database;
    int64_t room_bytes = indexer->round->room_bytes, excess = used_bytes(indexer) - room_bytes;
    if (excess <= 0)
        return;
    CLEANUP(strings_clear) struct strings largest = {0};
    AUTO_QUERY row = query_start(
        database,
        "SELECT name, text_bytes FROM recordings WHERE text_bytes ORDER BY text_bytes DESC", "");
    for (excess += room_bytes / 10; excess > 0 && query_next(&row); excess -= query_int(&row, 1))
        strings_add(&largest, query_text(&row, 0));
    query_end(&row);
    VEC_EACH (char, name, &largest) {
        struct entry entry = find_entry(indexer, name);
        forget_text(indexer, entry.id, name);
        entry.progress = PROGRESS_LEFT_OUT;
        store_entry(indexer, &entry);
        log_warn("search: session %.36s leaves the index, for lack of room", name);
    }
}

void index_round_run(struct index_round *round) {
    struct indexer indexer = {
        .round = round,
        .downloader.s3 = {archive_bucket(round->archive), {.is_cancelled = round->is_cancelled}}};
    struct database *database = &indexer.database;
    (round->rebuilds ? database_create : database_open)(database, round->path, round->is_cancelled);
    database_run(database, "BEGIN IMMEDIATE", "");
    if (round->surveys && !database->failure.code)
        survey(&indexer);
    uint64_t deadline_ns = uv_hrtime() + ROUND_NS;
    while (round->reached < round->recordings.count && !database->failure.code &&
           !*round->is_cancelled && (round->reached < MIN_IN_ROUND || uv_hrtime() < deadline_ns))
        advance(&indexer, round->recordings.items[round->reached++]);
    make_room(&indexer);
    bool has_purged = false;
    for (int shard = 0; shard < SHARD_COUNT; shard++) {
        if (indexer.needs_purge[shard])
            chunks_purge(database, shard);
        has_purged |= indexer.needs_purge[shard];
    }
    database_run(database, "COMMIT", "");
    if (has_purged) /* closing does this too, but not while a search has the file open */
        database_run(database, "PRAGMA wal_checkpoint(TRUNCATE)", "");
    round->failure = database->failure;
    database_close(database);
    downloader_deinit(&indexer.downloader);
    struct stat status;
    round->index_bytes = stat(round->path, &status) == 0 ? status.st_size : 0;
}
