/* From verified claims to a token. */
#pragma once

#include "auth/auth_method.h"
#include "gateway/core/endpoint.h"

/* Refuses a method whose tokens cannot be made in this region. */
MUST_USE int mint_check_method(const struct server *server, const struct auth_method *method,
                               struct error *err);
/* Puts the token that the method's binding rules give. Returns it as the API shows it, with its
 * secret. Fails if `method` is no longer as it is stored. */
MUST_USE json_t *mint_token(struct server *server, const struct auth_method *method,
                            const json_t *claims, struct txn *txn, struct error *err);
/* Gives the token its IDs, and returns the one reply that shows its secret. */
json_t *put_new_token(struct view *view, struct txn *txn, struct token *token,
                      const char *chosen_secret);
