/* Keeps copies of the authoritative region's global tokens, and of the policies that they name, in
 * this region's own tables. A copied token names copied policies (auth/policy.h), so whatever
 * judges or watches tokens needs to know nothing of regions. */
#pragma once

#include "gateway/core/server.h"

/* Answers with "Tokens", a list of records, and "Policies", their rules by name. */
#define GLOBAL_TOKENS_METHOD "ACL.WatchGlobalTokens"

/* The authoritative region, or NULL if there is none or it is this one. */
const char *followed_region(const struct server_config *config);
/* Fails in a region that follows another. */
MUST_USE int check_makes_global_tokens(const struct server_config *config, struct error *err);

/* Also deletes the copies from a region that is no longer followed. */
struct global_tokens *global_tokens_start(struct server *server);
/* For a full store, where no copy can be changed: it only deletes each copied token that differs
 * from its original, or whose policies do. Several servers may do so at once. */
struct global_tokens *global_tokens_start_deleting(struct server *server);
void global_tokens_stop(struct global_tokens *global);
