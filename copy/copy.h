/* Files and trees as a pax tar stream with one top-level entry (docs/copy.md).
 *
 * Packing and unpacking block, so each runs in a process of its own. Names are bytes; in messages
 * they are safe to print.
 */
#pragma once

#include "base/error.h"

#define COPY_BLOCK_BYTES (64 * KIB) /* a copy holds two; small, for the shim */
#define COPY_PIPE_BYTES ((int)MIB)  /* what to ask of a pipe that carries the stream */
#define COPY_MAX_DEPTH 256          /* each level holds a descriptor */

struct copy_events {
    /* Something was left out, and packing goes on. */
    void (*on_skipped)(void *ctx, const char *why);
    /* Optional: `len` more bytes of the file `name` are through, and `done` of `size` in all. */
    void (*on_progress)(void *ctx, const char *name, size_t len, int64_t done, int64_t size);
    void *ctx;
    /* Optional: an archive that is one file has been read to its end. Says whether its sender
     * succeeded; if not, the file is discarded with ERR_GONE. */
    bool (*confirm)(void *ctx);
    /* Optional: a file has holes. Says whether the receiver reads sparse entries. */
    bool (*reads_sparse)(void *ctx);
};

/* Loads libarchive; call it before the functions below. Afterwards nothing more is loaded, so the
 * process may enter a root that it does not trust. */
MUST_USE int copy_load(struct error *err);

/* The name of the top-level entry for `path`, to free: its last component, or ".". */
char *copy_top_name(const char *path);

/* Writes `path` to `fd` as an archive. Follows no link, and fails if a file is rewritten meanwhile.
 * Returns how many entries it skipped, or -1; after a failure the stream lacks its end marker, so
 * that no reader takes it for complete. ERR_GONE if the reader has closed the pipe. */
MUST_USE int copy_pack(const char *path, int fd, const struct copy_events *events,
                       struct error *err);

/* Puts the entry into `destination` if that is a folder, and otherwise in its place. Whatever the
 * stream holds, nothing else is written to. The entry must be named `top_name`, unless that is
 * NULL. With `keeps_modes`, a file that replaces another takes its mode and, if allowed, its owner.
 * Returns how many special files it left out. Stops at the first failure; ERR_GONE if the
 * stream was cut. Takes over SIGHUP, SIGINT, SIGQUIT and SIGTERM, to leave no part of a file
 * behind. */
MUST_USE int copy_unpack(int fd, const char *destination, const char *top_name, bool keeps_modes,
                         const struct copy_events *events, struct error *err);
