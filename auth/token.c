#include "auth/token.h"

#include <openssl/sha.h>
#include <stdio.h>

#include "auth/policy.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"

#define MAX_NAME_BYTES 256
#define MAX_POLICIES 256

static const char *const token_kinds[] = {"client", "management", NULL};

static const struct field token_fields[] = {
    FIELD(token, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(token, secret_hash, "SecretHash", FIELD_STRING),
    FIELD(token, name, "Name", FIELD_STRING),
    FIELD(token, kind, "Type", FIELD_ENUM, .names = token_kinds),
    FIELD(token, policies, "Policies", FIELD_STRINGS),
    FIELD(token, global, "Global", FIELD_BOOL),
    FIELD(token, origin, "Origin", FIELD_STRING),
    FIELD(token, person, "Person", FIELD_STRING),
    FIELD(token, person_name, "PersonName", FIELD_STRING),
    FIELD(token, create_time_ns, "CreateTime", FIELD_TIME),
    FIELD(token, expiration_time_ns, "ExpirationTime", FIELD_TIME),
    STAMP_FIELDS(token),
};
const struct record_type token_type = RECORD_TYPE(token, token_fields);

static const struct field token_request_fields[] = {
    FIELD(token_request, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(token_request, name, "Name", FIELD_STRING),
    FIELD(token_request, kind, "Type", FIELD_ENUM, .names = token_kinds),
    FIELD(token_request, policies, "Policies", FIELD_STRINGS),
    FIELD(token_request, roles, "Roles", FIELD_JSON),
    FIELD(token_request, global, "Global", FIELD_BOOL),
    FIELD(token_request, expiration_time, "ExpirationTime", FIELD_STRING),
    FIELD(token_request, lifetime_ns, "ExpirationTTL", FIELD_DURATION),
};
const struct record_type token_request_type = RECORD_TYPE(token_request, token_request_fields);

static int check_rights(const struct token_request *request, struct error *err) {
    if (json_array_size(request->roles))
        return error_set(err, ERR_INVALID, "roles are not supported: name policies instead");
    if (request->kind == TOKEN_MANAGEMENT && request->policies.count)
        return error_set(err, ERR_INVALID, "management token cannot be associated with policies");
    if (request->kind == TOKEN_CLIENT && !request->policies.count)
        return error_set(err, ERR_INVALID, "client token missing policies");
    if (request->policies.count > MAX_POLICIES)
        return error_set(err, ERR_INVALID, "a token has at most %d policies", MAX_POLICIES);
    VEC_EACH (char, name, &request->policies)
        if (policy_check_name(name, err) < 0)
            return error_wrap(err, "Policies");
    return 0;
}

/* Leaves `*expiry_ns` alone if the request sets no expiry. ExpirationTime wins over
 * ExpirationTTL. */
static int read_expiry(const struct token_request *request, int64_t created_ns, int64_t *expiry_ns,
                       struct error *err) {
    if (*request->expiration_time) {
        if (time_parse(request->expiration_time, expiry_ns, err) < 0)
            return error_wrap(err, "ExpirationTime");
    } else if (!request->lifetime_ns) {
        return 0;
    } else if (__builtin_add_overflow(created_ns, request->lifetime_ns, expiry_ns)) {
        return error_set(err, ERR_INVALID, "ExpirationTTL is too long");
    }
    if (*expiry_ns <= created_ns)
        return error_set(err, ERR_INVALID, "expiration time cannot be before create time");
    return 0;
}

static int check_fixed_parts(const struct token *token, const struct token *old,
                             struct error *err) {
    if (token->global != old->global)
        return error_set(err, ERR_INVALID, "cannot toggle global mode");
    if (token->expiration_time_ns != old->expiration_time_ns)
        return error_set(err, ERR_INVALID, "cannot update expiration time");
    return 0;
}

struct token *token_admit(const struct token_request *request, const struct token *old,
                          int64_t now_ns, struct error *err) {
    if (strlen(request->name) > MAX_NAME_BYTES) {
        error_set(err, ERR_INVALID, "the name is over %d bytes", MAX_NAME_BYTES);
        return NULL;
    }
    CLEANUP(token_freep)
    struct token *token = old ? record_copy(&token_type, old) : record_new(&token_type);
    if (!old)
        token->create_time_ns = now_ns;
    text_replace(&token->name, request->name);
    token->kind = request->kind;
    token->global = request->global;
    if (check_rights(request, err) < 0 ||
        read_expiry(request, token->create_time_ns, &token->expiration_time_ns, err) < 0 ||
        (old && check_fixed_parts(token, old, err) < 0))
        return NULL;
    strings_clear(&token->policies);
    VEC_EACH (char, name, &request->policies)
        strings_add(&token->policies, name);
    return TAKE(token);
}

void token_identify(struct token *token, const char *secret) {
    free(token->accessor_id);
    free(token->secret_hash);
    token->accessor_id = id_new();
    token->secret_hash = secret_hash(secret);
}

char *secret_hash(const char *secret) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)secret, strlen(secret), digest))
        abort(); /* only when memory runs out */
    char *hex = xmalloc(2 * sizeof(digest) + 1);
    for (size_t i = 0; i < sizeof(digest); i++)
        (void)snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return hex;
}
