/* Auth methods: the identity providers whose word gets a caller a token. */
#pragma once

#include "model/stamp.h"

#define AUTH_METHOD_OIDC "OIDC"
#define AUTH_METHOD_JWT "JWT"

struct auth_method_config {
    char *discovery_url;
    struct strings discovery_ca_pems;
    char *client_id, *client_secret;
    struct strings scopes, audiences, issuers, redirect_uris;
    char *jwks_url, *jwks_ca_pem;
    struct strings public_keys; /* PEM */
    struct strings algorithms;  /* all asymmetric; empty for the default */
    /* 0 is the default leeway, and a negative one is none. */
    int64_t expiration_leeway_ns, not_before_leeway_ns, clock_skew_leeway_ns;
    /* From a claim's name or JSON pointer to the name under "value." or "list.". */
    struct string_map claim_mappings, list_claim_mappings;
    bool disable_user_info, enable_pkce;
};

struct auth_method {
    struct stamp stamp;
    char *name;
    char *kind;           /* "Type": AUTH_METHOD_OIDC or AUTH_METHOD_JWT */
    char *token_locality; /* "local" or "global" */
    char *token_name_format;
    int64_t token_lifetime_ns; /* "MaxTokenTTL" */
    bool is_default;
    struct auth_method_config *config; /* never NULL once admitted */
    int64_t create_time_ns, modify_time_ns;
};

DECLARE_RECORD(auth_method_config)
DECLARE_RECORD(auth_method)

/* Decodes a request's body, and refuses the settings that orch cannot honour. */
MUST_USE struct auth_method *auth_method_read(const json_t *body, struct error *err);
/* Fills what `method` leaves out from `old`, which may be NULL, and checks the result. */
MUST_USE int auth_method_admit(struct auth_method *method, const struct auth_method *old,
                               int64_t now_ns, struct error *err);
/* As the API shows it: durations are text, and the client secret is hidden. */
json_t *auth_method_render(const struct auth_method *method);

bool auth_method_is_oidc(const struct auth_method *method);
bool auth_method_makes_global_tokens(const struct auth_method *method);
