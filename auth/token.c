#include "auth/token.h"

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
