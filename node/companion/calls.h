/* What a companion does for gateways. It reads none of the bytes that it carries. */
#pragma once

#include "node/companion/companion.h"
#include "rpc/serve.h"

/* Set `config`; zero the rest. */
struct companion_calls {
    const struct companion_config *config;
    struct errand *errands;
    size_t count;
};

void companion_serve_call(struct companion_calls *calls, struct rpc_request *request);
/* Takes the stream. */
void companion_serve_stream(struct companion_calls *calls, const struct rpc_request *request,
                            struct channel *stream);
/* After the links have been closed. */
void companion_calls_abort(struct companion_calls *calls);
