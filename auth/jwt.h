/* Whether a JWT is what its provider signed, and is meant for this auth method at this time. No
 * error quotes the JWT. The first signature that is checked loads cjose. */
#pragma once

#include "auth/auth_method.h"

#define MAX_JWT_BYTES (24 * KIB)

/* The claims, if one of `keys`, an array of JWKs, has signed them with one of the method's
 * algorithms. Fails with ERR_NOT_FOUND if newer keys might help, and otherwise with ERR_DENIED,
 * unless cjose is missing. */
MUST_USE json_t *jwt_verify(const char *jwt, const struct auth_method_config *config,
                            const json_t *keys, struct error *err);

struct jwt_context {
    const char *issuer; /* as discovered, or "" */
    const char *nonce;  /* that an ID token must have; NULL for the JWT of a JWT method */
    int64_t now_ns;
};

/* Issuer, audience, times, subject and nonce. Fails with ERR_DENIED. */
MUST_USE int jwt_check_claims(const json_t *claims, const struct auth_method_config *config,
                              const struct jwt_context *context, struct error *err);
