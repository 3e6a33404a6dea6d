/* Deletes tokens that have been expired for the threshold of garbage collection. */
#pragma once

#include "gateway/core/server.h"

struct token_expiry *token_expiry_start(struct server *server);
void token_expiry_stop(struct token_expiry *expiry);
