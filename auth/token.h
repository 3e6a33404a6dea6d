/* ACL tokens. A token's secret is shown once; only its hash is kept. */
#pragma once

#include "model/stamp.h"

enum token_kind {
    TOKEN_CLIENT,
    TOKEN_MANAGEMENT
};

struct token {
    struct stamp stamp;
    char *accessor_id, *secret_hash, *name;
    enum token_kind kind; /* "Type" */
    struct strings policies;
    bool global;
    int64_t create_time_ns;
    int64_t expiration_time_ns; /* 0 for never */
};

DECLARE_RECORD(token)

/* SHA-256 in hex, to free. Secrets are random, so a slow hash would add nothing. */
char *secret_hash(const char *secret);

static inline bool token_is_expired(const struct token *token, int64_t now_ns) {
    return token->expiration_time_ns && token->expiration_time_ns <= now_ns;
}
