/* The part of fetching an artifact that reads what a server sent: it downloads, verifies and
 * unpacks. It runs without root's rights, and describes the files in a stream of entries. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "model/job/artifact.h"

#define ARTIFACT_MAX_GIB 10 /* of the download, and of all the files in it */
#define ARTIFACT_MAX_BYTES ((int64_t)ARTIFACT_MAX_GIB << 30)
#define ARTIFACT_MAX_ENTRIES 100000
#define ARTIFACT_MAX_MINUTES 30
#define ENTRY_MAX_DATA_BYTES (64 * KIB)

enum entry_kind {
    ENTRY_FILE,
    ENTRY_DATA, /* more of the last file */
    ENTRY_FOLDER,
    ENTRY_SYMLINK,
    ENTRY_HARD_LINK,
    ENTRY_FAILURE, /* the last, with the cause as its data */
};

/* A name follows it, and then data, which for a link is its target. */
struct entry_head {
    uint32_t kind, mode, name_len, data_len;
    int64_t size;     /* of a file, if the archive declares it */
    int64_t modified; /* in Unix seconds; 0 for now */
};

enum packing {
    PACKING_NONE,
    PACKING_COMPRESSED, /* one file */
    PACKING_TAR,
    PACKING_ZIP,
};

struct getter_plan {
    char *url;  /* without the parameters that are meant for the getter */
    char *name; /* of the file, unless it is an archive */
    enum packing packing;
    struct checksum checksum; /* its algorithm is NULL if there is none */
    struct strings headers;
    struct buf authorities; /* in PEM; empty for the system's */
    bool is_insecure;
};

/* For an artifact whose references have been replaced. Clear `plan` even on failure. */
MUST_USE int getter_plan(const struct artifact *artifact, struct getter_plan *plan,
                         struct error *err);
void getter_plan_clear(struct getter_plan *plan);
/* Blocks. `scratch` is an empty file for the download. Describes no file unless the checksum
 * matches. The caller flushes `entries`. */
MUST_USE int getter_run(const struct getter_plan *plan, int scratch, FILE *entries,
                        struct error *err);
void getter_send_failure(FILE *entries, const struct error *err);
