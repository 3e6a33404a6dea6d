/* Brings the index into step with the recordings on this server's disk and in the archive. It
 * blocks. */
#pragma once

#include "gateway/audit/search/database.h"
#include "gateway/audit/search/rendering.h"

struct indexed_recording {
    char *name;
    struct render_request terminal; /* with no screen */
    bool is_live;                   /* so its keepers index it, and the archive is left alone */
    /* The caller's, to put it back if the round does not reach it. */
    struct rota *rota;
    char *previous;
    uint64_t waits_since_ms;
};

/* A second or so of work, in one transaction. */
struct index_round {
    const char *path, *root; /* of the index, and of the recordings */
    const atomic_bool *is_cancelled;
    int64_t room_bytes;
    struct archive *archive; /* may be NULL */
    bool rebuilds;
    bool surveys;          /* looks at every recording: which are gone, and which behind */
    struct vec recordings; /* each is taken a stretch further */

    /* The results. */
    size_t reached;                /* how many of the recordings there was time for */
    struct strings behind;         /* names */
    bool has_unlisted, has_unread; /* a folder, or a file: a later survey takes it up again */
    int64_t index_bytes;
    struct error failure; /* ERR_GONE if the index must be rebuilt */
};

void index_round_run(struct index_round *round);
