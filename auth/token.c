#include "auth/token.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

static const char *const token_kinds[] = {"client", "management", NULL};

static const struct field token_fields[] = {
    FIELD(token, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(token, secret_hash, "SecretHash", FIELD_STRING),
    FIELD(token, name, "Name", FIELD_STRING),
    FIELD(token, kind, "Type", FIELD_ENUM, .names = token_kinds),
    FIELD(token, policies, "Policies", FIELD_STRINGS),
    FIELD(token, global, "Global", FIELD_BOOL),
    FIELD(token, create_time_ns, "CreateTime", FIELD_TIME),
    FIELD(token, expiration_time_ns, "ExpirationTime", FIELD_TIME),
    STAMP_FIELDS(token),
};
const struct record_type token_type = RECORD_TYPE(token, token_fields);

char *secret_hash(const char *secret) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)secret, strlen(secret), digest))
        abort(); /* only when memory runs out */
    char *hex = xmalloc(2 * sizeof(digest) + 1);
    for (size_t i = 0; i < sizeof(digest); i++)
        (void)snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return hex;
}
