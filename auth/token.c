#include "auth/token.h"

#include <stdio.h>

#include "auth/policy.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/sha256.h"
#include "base/text.h"

/* Before the stored hash of a token with roles. A release that knows no roles then knows no such
 * token, instead of taking it without a role that holds a "deny". */
#define ROLES_MARK "roles:"

static const char *const token_kinds[] = {"client", "management", NULL};

static const struct field token_fields[] = {
    FIELD(token, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(token, secret_hash, "SecretHash", FIELD_STRING),
    FIELD(token, name, "Name", FIELD_STRING),
    FIELD(token, kind, "Type", FIELD_ENUM, .names = token_kinds),
    FIELD(token, policies, "Policies", FIELD_STRINGS),
    FIELD(token, role_ids, "RoleIDs", FIELD_STRINGS),
    FIELD(token, global, "Global", FIELD_BOOL),
    FIELD(token, origin, "Origin", FIELD_STRING),
    FIELD(token, auth_method, "AuthMethod", FIELD_STRING),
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
    FIELD(token_request, roles, "Roles", FIELD_RECORDS, .type = &acl_link_type),
    FIELD(token_request, global, "Global", FIELD_BOOL),
    FIELD(token_request, expiration_time, "ExpirationTime", FIELD_STRING),
    FIELD(token_request, lifetime_ns, "ExpirationTTL", FIELD_DURATION),
};
const struct record_type token_request_type = RECORD_TYPE(token_request, token_request_fields);

static int check_rights(const struct token_request *request, struct error *err) {
    bool has_links = request->policies.count || request->roles.count;
    if (request->kind == TOKEN_MANAGEMENT && has_links)
        return error_set(err, ERR_INVALID,
                         "management token cannot be associated with policies or roles");
    if (request->kind == TOKEN_CLIENT && !has_links)
        return error_set(err, ERR_INVALID, "client token missing policies or roles");
    if (request->policies.count > MAX_TOKEN_LINKS || request->roles.count > MAX_TOKEN_LINKS)
        return error_set(err, ERR_INVALID, "a token has at most %d policies, and as many roles",
                         MAX_TOKEN_LINKS);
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

const char *token_secret_hash(const struct token *token) {
    return text_after(token->secret_hash, ROLES_MARK) ?: token->secret_hash;
}

static void store_hash(struct token *token, const char *hash) {
    char *stored = xasprintf("%s%s", token->role_ids.count ? ROLES_MARK : "", hash);
    free(token->secret_hash);
    token->secret_hash = stored;
}

struct token *token_admit(const struct token_request *request, const struct token *old,
                          int64_t now_ns, struct error *err) {
    if (strlen(request->name) > MAX_TOKEN_NAME_BYTES) {
        error_set(err, ERR_INVALID, "the name is over %d bytes", MAX_TOKEN_NAME_BYTES);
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
    strings_clear(&token->role_ids);
    VEC_EACH (const struct acl_link, role, &request->roles)
        if (!strings_contain(&token->role_ids, role->id))
            strings_add(&token->role_ids, role->id);
    store_hash(token, token_secret_hash(token));
    return TAKE(token);
}

void token_identify(struct token *token, const char *secret) {
    AUTO_FREE char *hash = secret_hash(secret);
    free(token->accessor_id);
    token->accessor_id = id_new();
    store_hash(token, hash);
}

char *secret_hash(const char *secret) {
    struct sha256_hex hash = sha256_of(span_of_text(secret));
    return xstrdup(hash.text);
}
