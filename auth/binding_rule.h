/* Binding rules: which rights a login gets, by the claims that its provider vouches for. */
#pragma once

#include "auth/auth_method.h"

struct binding_rule {
    struct stamp stamp;
    char *id, *description, *auth_method;
    char *selector;  /* a filter over "value" and "list"; empty matches everybody */
    char *bind_type; /* "role", "policy" or "management" */
    char *bind_name;
    int64_t create_time_ns, modify_time_ns;
};

DECLARE_RECORD(binding_rule)

/* Fills what `rule` leaves out from `old`, which may be NULL, and checks the result. */
MUST_USE int binding_rule_admit(struct binding_rule *rule, const struct binding_rule *old,
                                int64_t now_ns, struct error *err);

/* Starts zeroed. */
struct bindings {
    bool management; /* then there are no policies or roles */
    /* Names, each once. The caller leaves out those that do not exist. */
    struct strings policies, roles;
    char *token_name; /* short enough for a token */
};

/* `rules` are the method's, and `claims` have been verified. That no rule matches is no error.
 * Call bindings_clear whatever the result. */
MUST_USE int bindings_compute(const struct auth_method *method, const struct vec *rules,
                              const json_t *claims, struct bindings *out, struct error *err);
void bindings_clear(struct bindings *bindings);
