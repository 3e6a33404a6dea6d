/* ACL tokens. A token's secret is shown once; only its hash is kept. */
#pragma once

#include "auth/acl_role.h"

#define MAX_TOKEN_NAME_BYTES 256
#define MAX_TOKEN_LINKS 256 /* policies, and as many roles */

enum token_kind {
    TOKEN_CLIENT,
    TOKEN_MANAGEMENT
};

struct token {
    struct stamp stamp;
    char *accessor_id, *secret_hash, *name;
    enum token_kind kind; /* "Type" */
    struct strings policies, role_ids;
    bool global;
    char *origin;      /* of a copy of a global token, the region that made it; otherwise empty */
    char *auth_method; /* of the login that made it; otherwise empty */
    char *person, *person_name; /* of a token from a login: see struct principal */
    int64_t create_time_ns;
    int64_t expiration_time_ns; /* 0 for never */
};

/* What a caller may choose of a token. */
struct token_request {
    char *accessor_id, *name; /* no accessor for a new token */
    enum token_kind kind;
    struct strings policies;
    struct vec roles; /* of struct acl_link; each needs its ID before token_admit */
    bool global;
    char *expiration_time; /* text, so that no time can be mistaken for "never" */
    int64_t lifetime_ns;   /* "ExpirationTTL" */
};

DECLARE_RECORD(token)
DECLARE_RECORD(token_request)

/* Builds the token that a request asks for: a changed copy of `old`, or a new token if `old` is
 * NULL. A new token still needs token_identify. Whether a token is global, and when it expires,
 * never change. */
MUST_USE struct token *token_admit(const struct token_request *request, const struct token *old,
                                   int64_t now_ns, struct error *err);
/* Gives a new token an accessor ID, and the hash of its secret. Set its roles first. */
void token_identify(struct token *token, const char *secret);
/* The SHA-256 of its secret. `secret_hash` is the stored form, which may have a mark before it. */
const char *token_secret_hash(const struct token *token);

/* SHA-256 in hex, to free. Secrets are random, so a slow hash would add nothing. */
char *secret_hash(const char *secret);

static inline bool token_is_expired(const struct token *token, int64_t now_ns) {
    return token->expiration_time_ns && token->expiration_time_ns <= now_ns;
}
