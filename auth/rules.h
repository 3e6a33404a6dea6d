/* The reader of Nomad's policy language. */
#pragma once

#include <jansson.h>

#include "auth/capability.h"
#include "base/error.h"
#include "base/vec.h"

#define MAX_ACL_NAME_BYTES 128

struct grants {
    bool denied; /* outweighs the rest */
    bool held[CAP_COUNT];
    json_t *commands; /* the patterns of allow_exec; owned, and may be NULL */
};

/* One block of a policy. */
struct rule {
    enum rule_kind kind;
    char *label; /* empty for a kind that has none */
    struct grants grants;
};

/* Adds to `rules`, also when it fails. Errors start with "<policy_name>:line:column: ". */
MUST_USE int rules_parse(const char *policy_name, const char *text, struct vec *rules,
                         struct error *err);
void rules_clear(struct vec *rules);

bool rule_kind_has_label(enum rule_kind kind);
/* Whether `text` is 1 to MAX_ACL_NAME_BYTES letters, digits and characters of `punctuation`. */
bool is_acl_name(const char *text, const char *punctuation);
