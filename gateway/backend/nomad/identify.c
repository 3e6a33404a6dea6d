/* Asks Nomad whose a token is. */
#include "auth/jwk.h"
#include "base/clock.h"
#include "base/text.h"
#include "gateway/access/origin.h"
#include "gateway/backend/nomad/backend_private.h"

#define ANSWER_TIMEOUT_MS 10000
#define MAX_RECALLED 4096
/* Shorter than a restart of Nomad, which it takes to turn its ACLs off. */
#define IDENTITY_MS 1000

/* Whose a token was a moment ago. For a passed request that is enough: Nomad judges it anyway. */
struct identity {
    struct principal *principal; /* NULL if ACLs are off */
    uint64_t known_at_ms;
};

struct identification {
    struct nomad_backend *nomad;
    char *secret;
    char *passed_to;       /* or NULL */
    struct origin *origin; /* NULL for a caller who was admitted earlier */
    bool is_remembered, wants_rights;
    struct principal *principal; /* while its policies are being fetched */
    struct operation fetch;
    struct rpc_pool_call *question;
    bool has_asked_again, has_come_home;
    struct operation *operation;
    authenticated_fn *done;
    void *ctx;
};

static void identification_free(void *ctx) {
    struct identification *identification = ctx;
    identification->operation->cancel = NULL;
    rpc_pool_call_cancel(identification->question);
    operation_cancel(&identification->fetch);
    record_free(&principal_type, TAKE(identification->principal));
    free_later(identification->secret);
    free_later(identification->passed_to);
    free_later(identification->origin);
    free_later(identification);
}

/* With a NULL `cause`, the token is denied. */
static void reject(struct identification *identification, const struct error *cause) {
    struct error err;
    if (cause)
        error_set(&err, cause->code == ERR_DENIED ? ERR_DENIED : ERR_UNAVAILABLE, "%s",
                  cause->message);
    else
        error_denied(&err);
    identification_free(identification);
    identification->done(identification->ctx, NULL, &err);
}

static char *identity_key(const char *region, const char *secret) {
    AUTO_FREE char *hash = secret_hash(secret);
    return xasprintf("%s/%s", hash, region);
}

static void identity_free(void *value) {
    struct identity *identity = value;
    if (identity)
        principal_freep(&identity->principal);
    free(identity);
}

void nomad_forget_identities(struct nomad_backend *nomad) {
    tree_clear(&nomad->identities, identity_free);
    tree_clear(&nomad->recalled, free);
}

static void remember(struct identification *identification, const struct principal *principal) {
    struct tree *identities = &identification->nomad->identities;
    if (!identification->passed_to || identification->is_remembered)
        return;
    if (identities->count == MAX_RECALLED)
        tree_clear(identities, identity_free);
    struct identity *identity = NEW(struct identity);
    *identity = (struct identity){principal ? record_copy(&principal_type, principal) : NULL,
                                  loop_now_ms()};
    AUTO_FREE char *key = identity_key(identification->passed_to, identification->secret);
    identity_free(tree_put(identities, key, identity));
}

static void admit(struct identification *identification, struct principal principal) {
    struct tree *recalled = &identification->nomad->recalled;
    bool has_expired = principal.expires_at_ns && principal.expires_at_ns <= clock_now_ns();
    if (has_expired && !identification->passed_to) {
        reject(identification, NULL);
        return;
    }
    if (has_expired)
        principal = nobody;
    principal.secret = "";
    remember(identification,
             principal.is_management && !*principal.accessor_id ? NULL : &principal);
    principal.secret = identification->secret;
    principal.policies_digest = principal.policies_digest ?: "";
    nomad_find_person(identification->nomad, &principal);
    if (recalled->count == MAX_RECALLED)
        tree_clear(recalled, free);
    AUTO_FREE char *hash = secret_hash(principal.secret);
    if (*principal.accessor_id)
        free(tree_put(recalled, hash, xstrdup(principal_account(&principal))));
    identification_free(identification);
    identification->done(identification->ctx, &principal, NULL);
}

const char *nomad_recall(struct backend *backend, const char *secret) {
    AUTO_FREE char *hash = secret_hash(secret);
    return tree_get(&nomad_backend_of(backend)->recalled, hash);
}

static void admit_without_acls(struct identification *identification) {
    const struct nomad_backend *nomad = identification->nomad;
    struct error err;
    if (identification->origin &&
        origin_check_for_gateway(identification->origin, nomad->backend.server->config,
                                 nomad->servers->tls, &err) < 0)
        reject(identification, &err);
    else
        admit(identification,
              (struct principal){.accessor_id = "", .name = "", .is_management = true});
}

/* Whether Nomad finds fault with the token, and not with itself. Its errors are only text; all but
 * the first of these are for a secret that it has read as a workload identity. */
static bool blames_token(const struct error *err) {
    static const char *const patterns[] = {
        "ACL token *",        "failed to verify*", "failed to parse signed token*",
        "missing key ID*",    "allocation *",      "invalid claims*",
        "invalid signature*", "*token is expired*"};
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        if (text_matches(err->message, patterns[i]))
            return true;
    return err->code == ERR_DENIED;
}

static void ask_who(struct identification *identification);

/* The token may have changed since Nomad named its policies, so a refusal gets a second try. */
static void on_policies(void *ctx, json_t *rules, const struct error *failure) {
    struct identification *identification = ctx;
    CLEANUP(principal_freep) struct principal *principal = TAKE(identification->principal);
    if (failure && failure->code != ERR_DENIED && failure->code != ERR_TOO_LARGE &&
        !blames_token(failure)) {
        reject(identification, failure);
        return;
    }
    if (failure && !identification->has_asked_again) {
        identification->has_asked_again = true;
        ask_who(identification);
        return;
    }
    principal->policies =
        failure ? json_sprintf("Nomad does not give out the token's policies: %s", failure->message)
                : json_incref(rules);
    AUTO_FREE char *text = json_dumps(principal->policies, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    free(principal->policies_digest);
    principal->policies_digest = secret_hash(text);
    admit(identification, *principal);
}

/* `token` is as nomad_fetch_policies takes it. */
static void admit_with_policies(struct identification *identification, struct principal principal,
                                const json_t *token) {
    if (identification->wants_rights && principal.is_management)
        principal.policies_digest = "management";
    if (!identification->wants_rights || principal.is_management) {
        admit(identification, principal);
        return;
    }
    identification->principal = record_copy(&principal_type, &principal);
    nomad_fetch_policies(identification->nomad, identification->secret, token,
                         &identification->fetch, on_policies, identification);
}

static void admit_token(struct identification *identification, const json_t *token) {
    struct principal principal = {.accessor_id = (char *)json_text_at(token, "AccessorID"),
                                  .name = (char *)json_text_at(token, "Name"),
                                  .is_management =
                                      text_equal(json_text_at(token, "Type"), "management")};
    const char *expiry = json_text_at(token, "ExpirationTime");
    struct error err;
    if (*expiry && time_parse(expiry, &principal.expires_at_ns, &err) < 0)
        reject(identification, &err);
    else
        admit_with_policies(identification, principal, token);
}

json_t *jwt_payload(const char *jwt) {
    const char *start = strchrnul(jwt, '.');
    start += *start != '\0';
    AUTO_BUF struct buf payload = {0};
    return base64url_decode(&payload, span_of(start, strcspn(start, ".")))
               ? json_loads(buf_text(&payload), 0, NULL)
               : NULL;
}

/* Read from the JWT, which Nomad has verified, as its versions report the expiry differently. */
static int64_t expiry_of_jwt(const char *jwt) {
    json_auto_t *claims = jwt_payload(jwt);
    return MIN(json_int_at(claims, "exp"), INT64_MAX / SECOND_NS) * SECOND_NS;
}

static void admit_workload(struct identification *identification, const json_t *claims) {
    const char *task = json_text_at(claims, "TaskName");
    AUTO_FREE char *accessor = xasprintf("%s/%s", json_text_at(claims, "AllocationID"), task);
    AUTO_FREE char *name = xasprintf("task %s of job %s", task, json_text_at(claims, "JobID"));
    admit_with_policies(identification,
                        (struct principal){.accessor_id = accessor,
                                           .name = name,
                                           .expires_at_ns = expiry_of_jwt(identification->secret)},
                        NULL);
}

static bool is_asking_afar(const struct identification *identification) {
    return identification->passed_to && !identification->has_come_home &&
           !text_equal(identification->passed_to, identification->nomad->backend.region);
}

static void ask(struct identification *identification, const char *method, const char *key,
                const char *value, rpc_done_fn *answered) {
    const struct nomad_backend *nomad = identification->nomad;
    json_auto_t *request = json_object();
    json_set_text(request, "Region",
                  is_asking_afar(identification) ? identification->passed_to
                                                 : nomad->backend.region);
    /* An operator who repairs a cluster that has no leader must get through. */
    bool is_leaderless = !rpc_pool_is_ready(nomad->backend.server->pool, nomad->servers);
    json_object_set_new(request, "AllowStale",
                        json_boolean(identification->passed_to && is_leaderless));
    json_set_text(request, key, value);
    identification->question = rpc_pool_call(nomad->backend.server->pool, nomad->servers, method,
                                             request, ANSWER_TIMEOUT_MS, answered, identification);
}

static void on_acls_known(void *ctx, json_t *reply, const struct error *err) {
    struct identification *identification = ctx;
    identification->question = NULL;
    if (err && text_ends_with(err->message, "ACL support disabled"))
        admit_without_acls(identification);
    else if (identification->passed_to && !(err && err->code >= ERR_PROTOCOL))
        admit(identification, nobody);
    else
        reject(identification, err && err->code >= ERR_PROTOCOL ? err : NULL);
}

static void on_identity(void *ctx, json_t *reply, const struct error *err) {
    struct identification *identification = ctx;
    identification->question = NULL;
    nomad_repair_text(reply);
    const json_t *identity = json_object_get(reply, "Identity");
    const json_t *token = json_object_get(identity, "ACLToken");
    const json_t *claims = json_object_get(identity, "Claims");
    const char *accessor = json_text_at(token, "AccessorID");
    /* A server that has just started looks the token up before it has its state, and answers only
     * once it has. So one that was good before gets a second question. */
    bool is_unknown = err ? blames_token(err) : !*accessor && !json_is_object(claims);
    if ((err || is_unknown) && is_asking_afar(identification)) {
        /* Nomad serves some calls here, whichever region they name. */
        identification->has_come_home = true;
        ask_who(identification);
    } else if (is_unknown && !identification->has_asked_again &&
               nomad_recall(&identification->nomad->backend, identification->secret)) {
        identification->has_asked_again = true;
        ask_who(identification);
    } else if (err && !(identification->passed_to && blames_token(err)))
        reject(identification, blames_token(err) ? NULL : err);
    else if (text_equal(accessor, "acls-disabled"))
        admit_without_acls(identification);
    else if (text_equal(accessor, "anonymous"))
        admit_with_policies(identification, nobody, token);
    else if (*accessor)
        admit_token(identification, token);
    else if (*json_text_at(claims, "AllocationID"))
        admit_workload(identification, claims);
    else /* a node's secret, an unknown one, or Nomad 1.6 with ACLs off: only a refusal tells */
        ask(identification, "ACL.ResolveToken", "SecretID", NIL_UUID, on_acls_known);
}

static void ask_who(struct identification *identification) {
    ask(identification, "ACL.WhoAmI", "AuthToken", identification->secret, on_identity);
}

void nomad_authenticate(struct backend *backend, const struct credentials *credentials,
                        struct operation *operation, authenticated_fn *done, void *ctx) {
    struct identification *identification = NEW(struct identification);
    *identification = (struct identification){nomad_backend_of(backend),
                                              xstrdup(credentials->secret),
                                              .wants_rights = credentials->wants_rights,
                                              .operation = operation,
                                              .done = done,
                                              .ctx = ctx};
    if (credentials->origin) {
        identification->origin = NEW(struct origin);
        *identification->origin = *credentials->origin;
    }
    *operation = (struct operation){identification_free, identification};
    const struct identity *known = NULL;
    if (credentials->passed_to) {
        AUTO_FREE char *key = identity_key(credentials->passed_to, credentials->secret);
        identification->passed_to = xstrdup(credentials->passed_to);
        known = tree_get(&identification->nomad->identities, key);
    }
    identification->is_remembered = known && loop_now_ms() - known->known_at_ms < IDENTITY_MS;
    if (!identification->is_remembered)
        ask_who(identification);
    else if (known->principal)
        admit(identification, *known->principal);
    else
        admit_without_acls(identification);
}
