/* The reader of Nomad's policy language. */
#pragma once

#include <jansson.h>

#include "auth/capability.h"
#include "base/error.h"
#include "base/vec.h"

#define MAX_ACL_NAME_BYTES 128

/* What a namespace block grants only through orch, and perhaps only in some jobs. */
struct job_grants {
    json_t *jobs;         /* the patterns of orch_jobs; NULL for every job */
    bool held[CAP_COUNT]; /* by orch_capabilities */
    json_t *commands;     /* the patterns of allow_exec, or NULL */
};

/* One block of a policy. */
struct rule {
    enum rule_kind kind;
    char *label; /* empty for a kind that has none */
    bool denied; /* outweighs the rest */
    bool held[CAP_COUNT];
    struct job_grants in_jobs;
};

/* Adds to `rules`, also when it fails. Errors start with "<policy_name>:line:column: ".
 *
 * With `orch_fault`, the policy is one that Nomad has accepted. Names that orch does not know are
 * then skipped, and a fault in orch's own attributes is put there, and does not fail the rest. */
MUST_USE int rules_parse(const char *policy_name, const char *text, struct vec *rules,
                         struct error *orch_fault, struct error *err);
void job_grants_clear(struct job_grants *grants);
void rules_clear(struct vec *rules);

bool rule_kind_has_label(enum rule_kind kind);
/* Whether `text` is 1 to MAX_ACL_NAME_BYTES letters, digits and characters of `punctuation`. */
bool is_acl_name(const char *text, const char *punctuation);
