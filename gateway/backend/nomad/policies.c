/* Reads a token's policies from Nomad, with that token, so that the gateway can judge them. */
#include "base/text.h"
#include "gateway/access/acl_cache.h"
#include "gateway/backend/nomad/backend_private.h"

#define ANSWER_TIMEOUT_MS 10000

struct fetch {
    struct nomad_backend *nomad;
    char *secret;
    struct strings names;
    struct rpc_pool_call *question;
    struct operation *operation;
    policies_fn *done;
    void *ctx;
};

static void fetch_free(void *ctx) {
    struct fetch *fetch = ctx;
    fetch->operation->cancel = NULL;
    rpc_pool_call_cancel(fetch->question);
    strings_clear(&fetch->names);
    free(fetch->secret);
    free_later(fetch);
}

/* Takes `args`. */
static void ask(struct fetch *fetch, const char *method, json_t *args, rpc_done_fn *answered) {
    const struct nomad_backend *nomad = fetch->nomad;
    json_set_text(args, "Region", nomad->backend.region);
    json_set_text(args, "AuthToken", fetch->secret);
    fetch->question = rpc_pool_call(nomad->backend.server->pool, nomad->servers, method, args,
                                    ANSWER_TIMEOUT_MS, answered, fetch);
    json_decref(args);
}

static void on_policies(void *ctx, json_t *reply, const struct error *err) {
    struct fetch *fetch = ctx;
    json_auto_t *rules = json_object();
    const char *name;
    const json_t *policy;
    fetch->question = NULL;
    nomad_repair_text(reply);
    json_object_foreach (json_object_get(reply, "Policies"), name, policy)
        json_set_text(rules, name, json_text_at(policy, "Rules"));
    fetch_free(fetch);
    fetch->done(fetch->ctx, err ? NULL : rules, err);
}

static void add_name(struct fetch *fetch, const char *name) {
    if (name && !strings_contain(&fetch->names, name))
        strings_add(&fetch->names, name);
}

static void on_roles(void *ctx, json_t *reply, const struct error *err) {
    struct fetch *fetch = ctx;
    const char *id;
    const json_t *role, *link;
    size_t index;
    fetch->question = NULL;
    json_object_foreach (json_object_get(reply, "ACLRoles"), id, role)
        json_array_foreach (json_object_get(role, "Policies"), index, link)
            add_name(fetch, json_text_at(link, "Name"));
    if (err || !fetch->names.count)
        on_policies(fetch, NULL, err);
    else
        ask(fetch, "ACL.GetPolicies", json_pack("{so}", "Names", json_from_strings(&fetch->names)),
            on_policies);
}

void nomad_fetch_policies(struct nomad_backend *nomad, const char *secret, const json_t *token,
                          struct operation *operation, policies_fn *done, void *ctx) {
    struct fetch *fetch = NEW(struct fetch);
    *fetch =
        (struct fetch){nomad, xstrdup(secret), .operation = operation, .done = done, .ctx = ctx};
    *operation = (struct operation){fetch_free, fetch};
    json_auto_t *role_ids = json_array();
    const json_t *each;
    size_t index;
    json_array_foreach (json_object_get(token, "Policies"), index, each)
        add_name(fetch, json_string_value(each));
    json_array_foreach (json_object_get(token, "Roles"), index, each)
        json_array_append(role_ids, json_object_get(each, "ID"));
    if (!token)
        ask(fetch, "ACL.GetClaimPolicies", json_object(), on_policies);
    else if (json_array_size(role_ids))
        ask(fetch, "ACL.GetRolesByID", json_pack("{sO}", "ACLRoleIDs", role_ids), on_roles);
    else
        on_roles(fetch, NULL, NULL);
}

const struct acl *nomad_acl_of(const struct nomad_backend *nomad,
                               const struct principal *principal) {
    const struct acl *known = principal->is_management
                                  ? acl_cache_management(nomad->acls)
                                  : acl_cache_get(nomad->acls, principal->policies_digest);
    if (known)
        return known;
    struct acl *acl = acl_new(false);
    size_t text_bytes = 0;
    const char *name;
    const json_t *rules;
    if (json_is_string(principal->policies))
        acl_lack_policy(acl, json_string_value(principal->policies));
    json_object_foreach (principal->policies, name, rules) {
        acl_add_nomad_policy(
            acl, &(struct policy){.name = (char *)name, .rules = (char *)json_string_value(rules)});
        text_bytes += json_string_length(rules);
    }
    return acl_cache_put(nomad->acls, principal->policies_digest, acl, text_bytes);
}
