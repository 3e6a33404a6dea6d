/* Brings the index into step with the recordings on this server's disk. It blocks. */
#pragma once

#include "gateway/audit/search/database.h"
#include "gateway/audit/search/rendering.h"

struct indexed_recording {
    char *name;
    struct render_request terminal; /* with no screen */
};

/* A second or so of work, in one transaction. */
struct index_round {
    const char *path, *root; /* of the index, and of the recordings */
    const atomic_bool *is_cancelled;
    int64_t room_bytes;
    bool rebuilds;
    bool surveys;          /* looks at every recording: which are gone, and which behind */
    struct vec recordings; /* each is taken a stretch further */

    /* The results. */
    struct strings behind; /* names */
    int64_t index_bytes;
    struct error failure; /* ERR_GONE if the index must be rebuilt */
};

void index_round_run(struct index_round *round);
