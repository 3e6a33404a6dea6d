/* Asks every server of the region for what it has of a recording from one offset on, and then
 * the archive, unless their answers leave no doubt. */
#pragma once

#include "gateway/audit/recording/disk.h"
#include "gateway/core/server.h"

#define EXCERPT_METHOD "Session.ReadExcerpt"
#define GATHER_STEP_MS 10000 /* for the servers, and again for the archive */
#define GATHER_TIMEOUT_MS (2 * GATHER_STEP_MS)

struct gathered {
    struct excerpt best;  /* the excerpt that starts first; empty if no server has any */
    char *best_server_id; /* NULL unless a server has it */
    /* For each server that may hold more, why it gave none: "server s1 is not running". */
    struct strings obstacles;
    bool is_busy; /* a server had too many reads waiting: ask again */
};

/* `done` borrows the result. `keepers` names the servers that are known to hold parts. */
typedef void gathered_fn(void *ctx, const struct gathered *gathered);
struct gather *gather_start(struct server *server, const char *account, const char *recording_name,
                            int64_t from, const struct strings *keepers, gathered_fn *done,
                            void *ctx);
/* Only before `done` is called. */
void gather_cancel(struct gather *gather);

/* The reply to EXCERPT_METHOD, whose arguments are "Recording", "Offset" and "Format". */
json_t *excerpt_encode(const struct excerpt *excerpt);
