#include "store/tables.h"

#include <inttypes.h>
#include <string.h>

#define JOB_VERSION_KEY "%s/%s" JOB_ID_END "%" PRId64

static const struct field marker_fields[] = {
    FIELD(marker, name, "Name", FIELD_STRING),
    FIELD(marker, value, "Value", FIELD_STRING),
    STAMP_FIELDS(marker),
};
const struct record_type marker_type = RECORD_TYPE(marker, marker_fields);

static const struct field lock_fields[] = {
    FIELD(lock, name, "Name", FIELD_STRING),
    FIELD(lock, server_id, "ServerID", FIELD_STRING),
    FIELD(lock, address, "Address", FIELD_STRING),
    STAMP_FIELDS(lock),
};
const struct record_type lock_type = RECORD_TYPE(lock, lock_fields);

static const struct field member_fields[] = {
    FIELD(member, id, "ID", FIELD_STRING),
    FIELD(member, name, "Name", FIELD_STRING),
    FIELD(member, datacenter, "Datacenter", FIELD_STRING),
    FIELD(member, rpc_address, "RPCAddress", FIELD_STRING),
    FIELD(member, http_address, "HTTPAddress", FIELD_STRING),
    FIELD(member, version, "Version", FIELD_STRING),
    FIELD(member, protocol, "Protocol", FIELD_INT),
    STAMP_FIELDS(member),
};
const struct record_type member_type = RECORD_TYPE(member, member_fields);

static const struct field node_link_fields[] = {
    FIELD(node_link, node_id, "NodeID", FIELD_STRING),
    FIELD(node_link, server_id, "ServerID", FIELD_STRING),
    STAMP_FIELDS(node_link),
};
const struct record_type node_link_type = RECORD_TYPE(node_link, node_link_fields);

static const struct field login_fields[] = {
    FIELD(login, secret_hash, "SecretHash", FIELD_STRING),
    FIELD(login, region, "Region", FIELD_STRING),
    FIELD(login, method, "Method", FIELD_STRING),
    FIELD(login, person, "Person", FIELD_STRING),
    FIELD(login, person_name, "PersonName", FIELD_STRING),
    FIELD(login, expiration_time_ns, "ExpirationTime", FIELD_TIME),
    STAMP_FIELDS(login),
};
const struct record_type login_type = RECORD_TYPE(login, login_fields);

/* Defines <owner>_key for a record whose key is one of its members. */
#define KEYED_BY(owner, member)                                                                    \
    static char *owner##_key(const void *record) {                                                 \
        return xstrdup(((const struct owner *)record)->member);                                    \
    }

KEYED_BY(namespace, name)
KEYED_BY(node_pool, name)
KEYED_BY(alloc, id)
KEYED_BY(evaluation, id)
KEYED_BY(deployment, id)
KEYED_BY(node, id)
KEYED_BY(node_link, node_id)
KEYED_BY(policy, name)
KEYED_BY(acl_role, id)
KEYED_BY(auth_method, name)
KEYED_BY(binding_rule, id)
KEYED_BY(token, accessor_id)
KEYED_BY(marker, name)
KEYED_BY(login, secret_hash)
KEYED_BY(lock, name)
KEYED_BY(member, id)
KEYED_BY(host_volume, id)
KEYED_BY(session_info, id)
KEYED_BY(access_request, id)
KEYED_BY(csi_snapshot_intent, id)

static char *job_key(const void *record) {
    const struct job *job = record;
    return xasprintf("%s/%s", job->namespace, job->id);
}

static bool has_novelty(const void *job) {
    return job_novelty(job);
}

static char *job_version_key(const void *record) {
    const struct job *job = record;
    return xasprintf(JOB_VERSION_KEY, job->namespace, job->id, job->version);
}

static char *launch_history_key(const void *record) {
    const struct launch_history *history = record;
    return xasprintf("%s/%s", history->namespace, history->job_id);
}

char *allocs_of_job(const char *namespace, const char *job_id) {
    return xasprintf("alloc-by-job/%s/%s" JOB_ID_END, namespace, job_id);
}

char *allocs_of_namespace(const char *namespace) {
    return xasprintf("alloc-by-job/%s/", namespace);
}

char *allocs_of_node(const char *node_id) {
    return xasprintf("alloc-by-node/%s/", node_id);
}

char *host_volumes_of_node(const char *node_id) {
    return xasprintf("host-volume-by-node/%s/", node_id);
}

char *csi_claims_of_volume(const char *namespace, const char *id) {
    return xasprintf("csi-claim/%s/%s/", namespace, id);
}

char *csi_claims_on_node(const char *node_id, const char *alloc_id) {
    return xasprintf("csi-claim-by-node/%s/%s%s", node_id, alloc_id ?: "", alloc_id ? "/" : "");
}

char *evaluations_of_job(const char *namespace, const char *job_id) {
    return xasprintf("evaluation-by-job/%s/%s" JOB_ID_END, namespace, job_id);
}

char *deployments_of_job(const char *namespace, const char *job_id) {
    return xasprintf("deployment-by-job/%s/%s" JOB_ID_END, namespace, job_id);
}

char *versions_of_job(const char *namespace, const char *job_id) {
    return xasprintf("job-version/%s/%s" JOB_ID_END, namespace, job_id);
}

char *binding_rules_of_method(const char *method) {
    return xasprintf("binding-rule-by-method/%s/", method);
}

/* Takes `prefix`. */
static void add_key(struct strings *keys, char *prefix, const char *id) {
    strings_adopt(keys, xasprintf("%s%s", prefix, id));
    free(prefix);
}

static void index_alloc(const void *record, struct strings *keys) {
    const struct alloc *alloc = record;
    add_key(keys, allocs_of_job(alloc->namespace, alloc->job_id), alloc->id);
    add_key(keys, allocs_of_node(alloc->node_id), alloc->id);
}

static void index_deployment(const void *record, struct strings *keys) {
    const struct deployment *deployment = record;
    add_key(keys, deployments_of_job(deployment->namespace, deployment->job_id), deployment->id);
}

static void index_evaluation(const void *record, struct strings *keys) {
    const struct evaluation *evaluation = record;
    add_key(keys, evaluations_of_job(evaluation->namespace, evaluation->job_id), evaluation->id);
}

static void index_acl_role(const void *record, struct strings *keys) {
    strings_adopt(keys, xasprintf("acl-role-by-name/%s", ((const struct acl_role *)record)->name));
}

static void index_binding_rule(const void *record, struct strings *keys) {
    const struct binding_rule *rule = record;
    add_key(keys, binding_rules_of_method(rule->auth_method), rule->id);
}

static void index_token(const void *record, struct strings *keys) {
    const struct token *token = record;
    /* Apart, because two regions may have been bootstrapped with one secret. */
    strings_adopt(keys, xasprintf("token-by-secret/%s/%s", *token->origin ? "copy" : "own",
                                  token_secret_hash(token)));
    if (token->global)
        strings_adopt(keys, xasprintf("%s%s", *token->origin ? COPIED_TOKENS : GLOBAL_TOKENS,
                                      token->accessor_id));
}

static void index_session(const void *record, struct strings *keys) {
    const struct session_info *info = record;
    strings_adopt(
        keys, xasprintf(SESSIONS_BY_START "%019jd/%s", (intmax_t)info->start_time_ns, info->id));
    if (session_is_live(info))
        strings_adopt(keys, xasprintf("session-by-node/%s/%s",
                                      info->is_in_nomad ? "nomad" : info->node_id, info->id));
}

const struct table session_table = {"session", &session_info_type, .key = session_info_key,
                                    .index = index_session};

char *access_requests_of_person(const char *region, const char *person) {
    return xasprintf("access-request-by-person/%s/%s" JOB_ID_END, region, person);
}

static void index_access_request(const void *record, struct strings *keys) {
    const struct access_request *request = record;
    add_key(keys, access_requests_of_person(request->region, request->person), request->id);
    strings_adopt(keys, xasprintf(ACCESS_REQUESTS_BY_TIME "%016jx/%s",
                                  (uintmax_t)request->create_time_ns, request->id));
}

const struct table access_request_table = {"access-request", &access_request_type,
                                           .key = access_request_key,
                                           .index = index_access_request};

char *logins_of_person(const char *region, const char *person) {
    return xasprintf("login-by-person/%s/%s" JOB_ID_END, region, person);
}

static void index_login(const void *record, struct strings *keys) {
    const struct login *login = record;
    add_key(keys, logins_of_person(login->region, login->person), login->secret_hash);
    strings_adopt(keys, xasprintf(LOGINS_BY_EXPIRY "%019jd/%s", (intmax_t)login->expiration_time_ns,
                                  login->secret_hash));
}

const struct table login_table = {"login", &login_type, .key = login_key, .index = index_login};

static void index_host_volume(const void *record, struct strings *keys) {
    const struct host_volume *volume = record;
    strings_adopt(keys, xasprintf("host-volume-by-node/%s/%s", volume->node_id, volume->name));
}

const struct table host_volume_table = {"host-volume", &host_volume_type, .key = host_volume_key,
                                        .index = index_host_volume};

static char *csi_volume_key(const void *record) {
    const struct csi_volume *volume = record;
    return xasprintf("%s/%s", volume->namespace, volume->id);
}

static char *csi_claim_key(const void *record) {
    const struct csi_claim *claim = record;
    return xasprintf("%s/%s/%s/%s", claim->namespace, claim->volume_id, claim->node_id,
                     claim->alloc_id);
}

static void index_csi_claim(const void *record, struct strings *keys) {
    const struct csi_claim *claim = record;
    add_key(keys, csi_claims_on_node(claim->node_id, claim->alloc_id), claim->volume_id);
}

static void index_node(const void *record, struct strings *keys) {
    const struct node *node = record;
    VEC_EACH (const struct csi_instance, instance, &node->csi_instances) {
        AUTO_FREE char *key = xasprintf("node-by-csi-plugin/%s/%s", instance->plugin_id, node->id);
        if (!strings_contain(keys, key))
            strings_add(keys, key);
    }
}

const struct table csi_volume_table = {"csi-volume", &csi_volume_type, .key = csi_volume_key};
const struct table csi_claim_table = {"csi-claim", &csi_claim_type, .key = csi_claim_key,
                                      .index = index_csi_claim};
const struct table csi_snapshot_intent_table = {"csi-snapshot-intent", &csi_snapshot_intent_type,
                                                .key = csi_snapshot_intent_key};
const struct table namespace_table = {"namespace", &namespace_type, .key = namespace_key};
const struct table node_pool_table = {"node-pool", &node_pool_type, .key = node_pool_key};
const struct table job_table = {"job", &job_type, .key = job_key, .needs_format_2 = has_novelty};
const struct table job_version_table = {"job-version", &job_type, .key = job_version_key,
                                        .needs_format_2 = has_novelty};
const struct table launch_history_table = {"launch-history", &launch_history_type,
                                           .key = launch_history_key};
const struct table alloc_table = {"alloc", &alloc_type, .key = alloc_key, .index = index_alloc};
const struct table evaluation_table = {"evaluation", &evaluation_type, .key = evaluation_key,
                                       .index = index_evaluation};
const struct table deployment_table = {"deployment", &deployment_type, .key = deployment_key,
                                       .index = index_deployment};
const struct table node_table = {"node", &node_type, .key = node_key, .index = index_node};
const struct table node_link_table = {"node-link", &node_link_type, .key = node_link_key,
                                      .leased = true};
const struct table policy_table = {"policy", &policy_type, .key = policy_key};
const struct table acl_role_table = {"acl-role", &acl_role_type, .key = acl_role_key,
                                     .index = index_acl_role};
const struct table auth_method_table = {"auth-method", &auth_method_type, .key = auth_method_key};
const struct table binding_rule_table = {"binding-rule", &binding_rule_type,
                                         .key = binding_rule_key, .index = index_binding_rule};
const struct table token_table = {"token", &token_type, .key = token_key, .index = index_token};
const struct table marker_table = {"marker", &marker_type, .key = marker_key};
const struct table member_table = {"member", &member_type, member_key, .leased = true};
const struct table past_member_table = {"past-member", &member_type, member_key,
                                        .is_unsaved = true};
const struct table lock_table = {"lock", &lock_type, .key = lock_key, .leased = true};

const struct table *const all_tables[] = {
    &namespace_table,
    &node_pool_table,
    &job_table,
    &job_version_table,
    &launch_history_table,
    &alloc_table,
    &evaluation_table,
    &deployment_table,
    &node_table,
    &node_link_table,
    &policy_table,
    &acl_role_table,
    &auth_method_table,
    &binding_rule_table,
    &token_table,
    &marker_table,
    &lock_table,
    &member_table,
    &past_member_table,
    &session_table,
    &login_table,
    &access_request_table,
    &host_volume_table,
    &csi_volume_table,
    &csi_claim_table,
    &csi_snapshot_intent_table,
    NULL,
};

const struct namespace *view_namespace(struct view *view, const char *name) {
    return view_get(view, "namespace/%s", name);
}

const struct job *view_job(struct view *view, const char *namespace, const char *id) {
    /* Namespace "a/b" and job "c" would spell a key of namespace "a". */
    return strchr(namespace, '/') ? NULL : view_get(view, "job/%s/%s", namespace, id);
}

const struct job *view_job_version(struct view *view, const char *namespace, const char *id,
                                   int64_t version) {
    return view_get(view, "job-version/" JOB_VERSION_KEY, namespace, id, version);
}

const struct job *view_job_of(struct view *view, const struct alloc *alloc) {
    return view_job_version(view, alloc->namespace, alloc->job_id, alloc->job_version);
}

const struct deployment *view_deployment_of(struct view *view, const struct job *job) {
    AUTO_FREE char *prefix = deployments_of_job(job->namespace, job->id);
    VIEW_EACH (struct deployment, deployment, view, prefix)
        if (deployment->job_version == job->version &&
            deployment->create_time_ns == job->submit_time_ns) /* not a purged namesake's */
            return deployment;
    return NULL;
}

const struct alloc *view_alloc(struct view *view, const char *id) {
    return view_get(view, "alloc/%s", id);
}

const struct evaluation *view_evaluation(struct view *view, const char *id) {
    return view_get(view, "evaluation/%s", id);
}

const struct node *view_node(struct view *view, const char *id) {
    return view_get(view, "node/%s", id);
}

const struct node_link *view_node_link(struct view *view, const char *node_id) {
    return view_get(view, "node-link/%s", node_id);
}

const struct member *view_member(struct view *view, const char *id) {
    return view_get(view, "member/%s", id);
}

const struct session_info *view_session(struct view *view, const char *id) {
    return view_get(view, "session/%s", id);
}

const struct host_volume *view_host_volume(struct view *view, const char *id) {
    return view_get(view, "host-volume/%s", id);
}

const struct host_volume *view_host_volume_on(struct view *view, const char *node_id,
                                              const char *name) {
    return view_get(view, "host-volume-by-node/%s/%s", node_id, name);
}

const struct csi_volume *view_csi_volume(struct view *view, const char *namespace, const char *id) {
    const struct csi_volume *volume = view_get(view, "csi-volume/%s/%s", namespace, id);
    return volume && volume->state != CSI_VOLUME_FAILED ? volume : NULL;
}

const struct policy *view_policy(struct view *view, const char *name) {
    return view_get(view, "policy/%s", name);
}

const struct access_request *view_access_request(struct view *view, const char *id) {
    return view_get(view, "access-request/%s", id);
}

const struct acl_role *view_acl_role(struct view *view, const char *id) {
    return view_get(view, "acl-role/%s", id);
}

const struct acl_role *view_acl_role_by_name(struct view *view, const char *name) {
    return view_get(view, "acl-role-by-name/%s", name);
}

const struct auth_method *view_auth_method(struct view *view, const char *name) {
    return view_get(view, "auth-method/%s", name);
}

const struct binding_rule *view_binding_rule(struct view *view, const char *id) {
    return view_get(view, "binding-rule/%s", id);
}

void token_policy_names(struct view *view, const struct token *token, struct strings *out) {
    struct tree names = {0};
    VEC_EACH (char, name, &token->policies)
        tree_put(&names, name, name);
    VEC_EACH (char, id, &token->role_ids) {
        const struct acl_role *role = view_acl_role(view, id);
        for (size_t i = 0; role && i < role->policies.count; i++) {
            struct acl_link *link = role->policies.items[i];
            tree_put(&names, link->name, link->name);
        }
    }
    TREE_EACH (each, &names, "")
        strings_add(out, each->key);
    tree_clear(&names, NULL);
}

const struct token *view_token(struct view *view, const char *accessor_id) {
    return view_get(view, "token/%s", accessor_id);
}

const struct token *view_token_by_secret(struct view *view, const char *secret) {
    AUTO_FREE char *hash = secret_hash(secret);
    const struct token *own = view_get(view, "token-by-secret/own/%s", hash);
    return own ? own : view_get(view, "token-by-secret/copy/%s", hash);
}

const struct marker *view_marker(struct view *view, const char *name) {
    return view_get(view, "marker/%s", name);
}
