/* Asks Nomad whose a token is. */
#pragma once

#include "auth/token.h"
#include "rpc/pool.h"

struct nomad_identity {
    const struct token *token; /* NULL for an anonymous caller, and with ACLs off */
    bool is_management;        /* so is everyone, with ACLs off */
};

/* Gets an identity, borrowed, or an error: ERR_DENIED if Nomad does not accept the token. */
typedef void nomad_identified_fn(void *ctx, const struct nomad_identity *who,
                                 const struct error *err);

/* Calls `done` once and later, unless it is cancelled before. */
struct nomad_identify *nomad_identify(struct rpc_pool *pool, const struct rpc_destination *nomad,
                                      const char *secret, nomad_identified_fn *done, void *ctx);
/* Takes NULL. */
void nomad_identify_cancel(struct nomad_identify *identify);
