/* The files of recordings: <data_dir>/recordings/<session>/<segment_name>. The folder also has a
 * file that names the account to charge, and perhaps a flood marker (see retention.h). These calls
 * block. */
#pragma once

#include "base/vec.h"
#include "gateway/audit/recording/segment.h"

/* What even the smallest file takes, with its folder. */
#define FILE_OVERHEAD_BYTES (8 * (int64_t)KIB)
#define ACCOUNT_FILE_BYTES (4 * (int64_t)KIB)

struct segment_writer {
    char *folder;
    struct segment_name name;
    size_t size;      /* of the file being filled; 0 before the first */
    size_t full_size; /* at most SEGMENT_FULL_BYTES */
    char *account;
    int64_t stamp_ns; /* by clock_stamp_ns: what the files that it writes are dated */
    bool has_marks;   /* so its files are of that version. Setting it takes a new file */
};

/* Appends whole entries, the first of which has the offset `first`. Adds to `unsynced` the paths
 * that it has changed. */
MUST_USE int disk_append(struct segment_writer *writer, struct span entries, uint64_t first,
                         struct strings *unsynced, struct error *err);

/* The account that the recording is charged to, or NULL if none is stored. The caller frees it. */
char *disk_read_account(const char *folder);
void disk_mark_flood(const char *folder);
bool disk_is_flood(const char *folder);

/* Beside a file that the archive has some of, "<file>.archived" is as long as that part. */
int64_t disk_archived_bytes(const char *path);
/* Also true if there is no such file. */
bool disk_is_archived(const char *path);
MUST_USE int disk_mark_archived(const char *path, int64_t bytes, struct error *err);
/* Whether the archive has each of the session's records that is in the folder. */
bool disk_has_archived_records(const char *folder);

/* Removes a file, and its mark. */
MUST_USE int disk_remove(const char *path, struct error *err);
/* Removes the folder unless it has a file of entries. */
void disk_remove_if_empty(const char *folder);

/* Calls `on_file` for each file of a session's folder. A missing folder has none. */
typedef void segment_fn(void *ctx, const char *folder, struct segment_name name);
MUST_USE int disk_list(const char *folder, segment_fn *on_file, void *ctx, struct error *err);
/* The caller frees the result. */
char *disk_path(const char *folder, struct segment_name name);

/* Reads and checks the header, as segment_take_header does. Returns 1, or 0 if it is incomplete. */
MUST_USE int disk_take_header(int fd, struct error *err);

/* Consecutive entries of one file. */
struct excerpt {
    struct segment_name name; /* `first` is the offset of the first entry here */
    struct buf entries;
    struct error problem; /* has a code if some file could not be read */
};

/* The entries from the offset `from` on, or else the nearest after it; none at the end. Where
 * segments overlap the oldest counts, so a node cannot rewrite what it has sent. */
void disk_read(const char *folder, int64_t from, struct excerpt *excerpt);

struct segment_names {
    struct segment_name *items; /* to free */
    size_t count;
};

void segment_names_add(struct segment_names *names, struct segment_name name);
MUST_USE int disk_list_names(const char *folder, struct segment_names *names, struct error *err);

/* The same as disk_read, for files that are anywhere. `read` gives all that follows a header. */
typedef int segment_read_fn(void *ctx, struct segment_name name, struct buf *entries,
                            struct error *err);
void excerpt_choose(struct segment_names *names, int64_t from, segment_read_fn *read, void *ctx,
                    struct excerpt *excerpt);
/* Whether one that has entries and starts at `name` goes before `other`. */
bool excerpt_precedes(struct segment_name name, const struct excerpt *other);
