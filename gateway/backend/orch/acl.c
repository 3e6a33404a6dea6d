#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/global_tokens.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/login/mint.h"
#include "gateway/backend/orch/render.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/cluster/members.h"
#include <errno.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <unistd.h>

#define MAX_FILE_BYTES 256
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"

struct bootstrap_request {
    char *secret; /* empty for a random one */
};

static const struct field bootstrap_fields[] = {
    FIELD(bootstrap_request, secret, "BootstrapSecret", FIELD_STRING),
};
static const struct record_type bootstrap_request_type =
    RECORD_TYPE(bootstrap_request, bootstrap_fields);

struct accessor_request {
    char *accessor_id;
};

static const struct field accessor_fields[] = {
    FIELD(accessor_request, accessor_id, "AccessorID", FIELD_STRING),
};
static const struct record_type accessor_request_type =
    RECORD_TYPE(accessor_request, accessor_fields);

struct put_token_request {
    char *accessor_id; /* from the route; may be empty */
    json_t *token;
};

static const struct field put_token_fields[] = {
    FIELD(put_token_request, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(put_token_request, token, "Token", FIELD_JSON),
};
static const struct record_type put_token_request_type =
    RECORD_TYPE(put_token_request, put_token_fields);

struct put_policy_request {
    char *name;
    json_t *policy;
};

static const struct field put_policy_fields[] = {
    FIELD(put_policy_request, name, "Name", FIELD_STRING),
    FIELD(put_policy_request, policy, "Policy", FIELD_JSON),
};
static const struct record_type put_policy_request_type =
    RECORD_TYPE(put_policy_request, put_policy_fields);

/* Who may bootstrap the ACLs, and the file in data_dir that allows it once more. */

static char *reset_path(const struct server_config *config) {
    return xasprintf("%s/server/acl-bootstrap-reset", config->store.data_dir);
}

/* The file's first word, to free. */
static char *read_word(const char *path, struct error *err) {
    AUTO_BUF struct buf file = {0};
    if (file_read(path, MAX_FILE_BYTES, &file, err) < 0)
        return NULL;
    const char *start = buf_text(&file) + strspn(buf_text(&file), BYTE_ORDER_MARK SPACE);
    return xstrndup(start, strcspn(start, SPACE));
}

static bool is_operators_secret(const struct server_config *config, const char *secret) {
    struct error err;
    if (!*secret || !*config->bootstrap_token_file)
        return false;
    AUTO_FREE char *known = read_word(config->bootstrap_token_file, &err);
    if (!known)
        log_warn("acl.bootstrap_token_file: %s", err.message);
    return known && strlen(known) == strlen(secret) && !CRYPTO_memcmp(known, secret, strlen(known));
}

/* Passes the operator: on the server's machine, or with the secret that the server was given. */
static int bootstrap_check_caller(const struct call *call, const char *secret, struct error *err) {
    bool is_local = call->caller.origin.trust == ORIGIN_AGENT_USER && !call->caller.is_forwarded;
    if (is_local || is_operators_secret(call->server->config, secret))
        return 0;
    return error_set(
        err, ERR_DENIED,
        "Permission denied: bootstrap on the server's machine, as root or the agent's "
        "user and with no proxy between. Or put a UUID in the file that the server's "
        "acl.bootstrap_token_file names, and run \"orch acl bootstrap FILE\" with a copy");
}

static int read_index(const char *path, int64_t *index, struct error *err) {
    AUTO_FREE char *word = read_word(path, err);
    if (!word)
        return -1;
    if (!text_to_int(word, 1, INT64_MAX, index))
        return error_set(err, ERR_INVALID, "%s does not hold a reset index", path);
    return 0;
}

/* Fails, with Nomad's words, unless the file holds `reset_index`. */
static int bootstrap_reset_check(const struct server_config *config, int64_t reset_index,
                                 struct error *err) {
    AUTO_FREE char *path = reset_path(config);
    int64_t specified = 0;
    if (read_index(path, &specified, err) < 0) {
        if (err->code != ERR_NOT_FOUND) /* logged, as the caller may be anyone */
            log_warn("%s", err->message);
        return error_set(err, ERR_INVALID, "ACL bootstrap already done (reset index: %" PRId64 ")",
                         reset_index);
    }
    if (specified != reset_index)
        return error_set(err, ERR_INVALID,
                         "Invalid bootstrap reset index (specified %" PRId64
                         ", reset index: %" PRId64 ")",
                         specified, reset_index);
    return 0;
}

/* A used file must go: a restore numbers the records anew, and its index could match again. */
static void bootstrap_reset_remove(const struct server_config *config) {
    AUTO_FREE char *path = reset_path(config);
    if (unlink(path) == 0)
        log_warn("the ACL bootstrap was reset, and a new management token made");
    else if (errno != ENOENT)
        log_error("remove %s by hand: %s", path, strerror(errno));
}

/* Tokens. */

static char *tokens_with_prefix(const struct call *call) {
    return call_prefix(call, &token_table);
}

static json_t *render_listed(const struct call *call, const void *record) {
    return render_token(call->server->view, record);
}

static json_t *get_own_token(struct call *call, struct error *err) {
    return call->rights.token ? render_token(call->server->view, call->rights.token) : deny(err);
}

static json_t *get_token(struct call *call, struct error *err) {
    const char *accessor_id = ((const struct accessor_request *)call->request)->accessor_id;
    bool own = call->rights.token && text_equal(call->rights.token->accessor_id, accessor_id);
    if (!own && !call_allows(call, CAP_MANAGEMENT, ""))
        return deny(err);
    const struct token *token = view_token(call->server->view, accessor_id);
    return token ? render_token(call->server->view, token)
                 : refuse(err, ERR_NOT_FOUND, "ACL token not found");
}

/* The reply is the only place where the secret is ever shown. */
static json_t *bootstrap(struct call *call, struct txn *txn, struct error *err) {
    const struct marker *done = view_marker(call->server->view, BOOTSTRAP_MARKER);
    if (done && bootstrap_reset_check(call->server->config, done->stamp.modify_index, err) < 0)
        return NULL;
    const char *secret = ((const struct bootstrap_request *)call->request)->secret;
    if (bootstrap_check_caller(call, secret, err) < 0)
        return NULL;
    if (*secret && !id_is_valid(secret))
        return refuse(err, ERR_INVALID, "invalid acl token: it must be a UUID in lower case");
    const struct token *twin = *secret ? view_token_by_secret(call->server->view, secret) : NULL;
    if (twin && !*twin->origin)
        txn_delete(txn, &token_table, twin);

    CLEANUP(token_freep) struct token *token = record_new(&token_type);
    text_replace(&token->name, "Bootstrap Token");
    token->kind = TOKEN_MANAGEMENT;
    token->global = !followed_region(call->server->config);
    token->create_time_ns = clock_now_ns();
    json_t *reply = put_new_token(call->server->view, txn, token, secret);
    txn_put(txn, &marker_table,
            &(struct marker){.name = BOOTSTRAP_MARKER, .value = token->accessor_id});
    return reply;
}

static json_t *refuse_copy(const char *noun, const char *origin, struct error *err) {
    return refuse(err, ERR_INVALID, "this %s is a copy from region %s: use -region %s", noun,
                  origin, origin);
}

/* Gives each link its role's ID. One that has both counts by its ID. */
static int find_roles(struct view *view, const struct vec *links, struct error *err) {
    if (links->count && members_check_protocol(view, ROLES_SERVER_PROTOCOL, "ACL roles", err) < 0)
        return -1;
    VEC_EACH (struct acl_link, link, links) {
        const struct acl_role *role =
            *link->id ? view_acl_role(view, link->id) : view_acl_role_by_name(view, link->name);
        if (!role)
            return error_set(err, ERR_INVALID, "cannot find role %s",
                             *link->id ? link->id : link->name);
        text_replace(&link->id, role->id);
    }
    return 0;
}

static json_t *put_token(struct call *call, struct txn *txn, struct error *err) {
    const struct put_token_request *put = call->request;
    CLEANUP(token_request_freep)
    struct token_request *request = decode_body(&token_request_type, put->token, "Token", err);
    if (!request || settle_name(&request->accessor_id, put->accessor_id, "AccessorID", err) < 0)
        return NULL;
    const struct token *old = view_token(call->server->view, request->accessor_id);
    if (*request->accessor_id && !old)
        return refuse(err, ERR_NOT_FOUND, "ACL token not found");
    if (old && *old->origin)
        return refuse_copy("token", old->origin, err);
    if (!old && request->global && check_makes_global_tokens(call->server->config, err) < 0)
        return NULL;
    if (find_roles(call->server->view, &request->roles, err) < 0)
        return NULL;
    CLEANUP(token_freep) struct token *token = token_admit(request, old, clock_now_ns(), err);
    if (!token) {
        error_wrap(err, "token 0 invalid");
        return NULL;
    }
    if (!old)
        return put_new_token(call->server->view, txn, token, "");
    txn_put(txn, &token_table, token);
    return render_token(call->server->view, token);
}

static void bootstrap_written(struct call *call, json_t *result, int64_t revision) {
    stamp_result(call, result, revision);
    bootstrap_reset_remove(call->server->config);
}

static json_t *delete_token(struct call *call, struct txn *txn, struct error *err) {
    const struct accessor_request *request = call->request;
    const struct token *own = call->rights.token;
    bool logs_out = own && *own->auth_method && text_equal(own->accessor_id, request->accessor_id);
    if (!logs_out && !call_allows(call, CAP_MANAGEMENT, ""))
        return deny(err);
    /* The ID is not repeated in the error: it may be a secret, given by mistake. */
    const struct token *token = view_token(call->server->view, request->accessor_id);
    if (!token)
        return refuse(err, ERR_INVALID, "Cannot delete nonexistent tokens: no such accessor ID");
    if (*token->origin)
        return refuse_copy("token", token->origin, err);
    txn_delete(txn, &token_table, token);
    return json_null();
}

static const struct listing tokens = {tokens_with_prefix, NULL, render_listed};

/* Policies. */

/* Callers may read the policies that apply to them. */
static bool may_read(const struct call *call, const char *name) {
    if (call_allows(call, CAP_MANAGEMENT, ""))
        return true;
    if (!call->rights.token)
        return text_equal(name, ANONYMOUS_POLICY);
    CLEANUP(strings_clear) struct strings names = {0};
    token_policy_names(call->server->view, call->rights.token, &names);
    return strings_contain(&names, name);
}

static char *policies_with_prefix(const struct call *call) {
    return call_prefix(call, &policy_table);
}

static json_t *render_if_readable(const struct call *call, const void *record) {
    const struct policy *policy = record;
    if (!may_read(call, policy->name))
        return NULL;
    json_t *stub = record_encode(&policy_type, policy);
    json_object_del(stub, "Rules");
    return stub;
}

static json_t *get_policy(struct call *call, struct error *err) {
    const char *name = requested_name(call);
    if (!may_read(call, name))
        return deny(err);
    const struct policy *policy = view_policy(call->server->view, name);
    if (!policy)
        return refuse(err, ERR_NOT_FOUND, "ACL policy not found");
    return record_encode(&policy_type, policy);
}

/* An older server gives no rights at all to a token with a policy that it cannot parse. */
static int check_servers_can_read(struct view *view, const struct policy *policy,
                                  struct error *err) {
    static const char *const words[] = {"orch_capabilities", "orch_jobs", "access-request",
                                        "access-approve", "alloc-reverse-forward"};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (strcasestr(policy->rules, words[i]))
            return members_check_protocol(view, SSH_SERVER_PROTOCOL, words[i], err);
    return 0;
}

static json_t *put_policy(struct call *call, struct txn *txn, struct error *err) {
    const struct put_policy_request *request = call->request;
    CLEANUP(policy_freep)
    struct policy *policy = decode_body(&policy_type, request->policy, "Policy", err);
    if (!policy || settle_name(&policy->name, request->name, "Name", err) < 0)
        return NULL;
    const json_t *workload = json_object_get(request->policy, "JobACL");
    if (*json_text_at(workload, "JobID"))
        return refuse(err, ERR_INVALID, "policies for a job's identity (JobACL) are not supported");
    if (policy_validate(policy, err) < 0) {
        error_wrap(err, "policy 0 invalid");
        return NULL;
    }
    if (check_servers_can_read(call->server->view, policy, err) < 0)
        return NULL;
    txn_put(txn, &policy_table, policy);
    return json_null();
}

static json_t *delete_policy(struct call *call, struct txn *txn, struct error *err) {
    const struct policy *policy = view_policy(call->server->view, requested_name(call));
    if (!policy)
        return refuse(err, ERR_NOT_FOUND, "ACL policy not found");
    if (*policy_origin(policy->name))
        return refuse_copy("policy", policy_origin(policy->name), err);
    txn_delete(txn, &policy_table, policy);
    return json_null();
}

static const struct listing policies = {policies_with_prefix, NULL, render_if_readable};

/* All that another region's server may read of this one. */
static json_t *list_global(struct call *call, struct error *err) {
    const struct server_config *config = call->server->config;
    if (!text_equal(config->authoritative_region, config->region))
        return refuse(err, ERR_INVALID, "the servers of %s do not name it as authoritative_region",
                      config->region);
    json_t *global = json_array(), *rules = json_object();
    VIEW_EACH (struct token, token, call->server->view, GLOBAL_TOKENS) {
        /* Roles stay here: a copy holds their policies itself. */
        CLEANUP(strings_clear) struct strings names = {0};
        token_policy_names(call->server->view, token, &names);
        struct token copy = *token;
        copy.policies = names;
        copy.role_ids = (struct strings){0};
        copy.secret_hash = (char *)token_secret_hash(token);
        json_array_append_new(global, record_encode(&token_type, &copy));
        VEC_EACH (char, name, &names) {
            const struct policy *policy = view_policy(call->server->view, name);
            if (policy && !json_object_get(rules, name))
                json_set_text(rules, name, policy->rules);
        }
    }
    return json_pack("{so so}", "Tokens", global, "Policies", rules);
}

const struct endpoint acl_endpoints[] = {
    {
        .method = GLOBAL_TOKENS_METHOD,
        .access = ACCESS_ANY_SERVER,
        .is_exact = true,
        .acls_only = true,
        .read = list_global,
    },
    {
        .method = "ACL.Bootstrap",
        .request = &bootstrap_request_type,
        .routes = {"PUT /v1/acl/bootstrap"},
        .reply_key = "Token",
        .access = ACCESS_ANYONE,
        .acls_only = true,
        .write = bootstrap,
        .written = bootstrap_written,
    },
    {
        .method = "ACL.ListTokens",
        .routes = {"GET /v1/acl/tokens"},
        .reply_key = "Tokens",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .acls_only = true,
        .list = &tokens,
    },
    {
        .method = "ACL.ResolveToken",
        .routes = {"GET /v1/acl/token/self"},
        .reply_key = "Token",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .read = get_own_token,
    },
    {
        .method = "ACL.GetToken",
        .request = &accessor_request_type,
        .routes = {"GET /v1/acl/token/{AccessorID}"},
        .reply_key = "Token",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .read = get_token,
    },
    {
        .method = "ACL.UpsertToken",
        .request = &put_token_request_type,
        .routes = {"PUT /v1/acl/token", "PUT /v1/acl/token/{AccessorID}"},
        .body_key = "Token",
        .reply_key = "Token",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .acls_only = true,
        .may_revoke = true,
        .write = put_token,
        .written = stamp_result,
    },
    {
        .method = "ACL.DeleteToken",
        .request = &accessor_request_type,
        .routes = {"DELETE /v1/acl/token/{AccessorID}"},
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .may_revoke = true,
        .is_stop = true,
        .write = delete_token,
    },
    {
        .method = "ACL.ListPolicies",
        .routes = {"GET /v1/acl/policies"},
        .reply_key = "Policies",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .list = &policies,
    },
    {
        .method = "ACL.GetPolicy",
        .request = &name_request_type,
        .routes = {"GET /v1/acl/policy/{Name}"},
        .reply_key = "Policy",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .read = get_policy,
    },
    {
        .method = "ACL.UpsertPolicy",
        .request = &put_policy_request_type,
        .routes = {"PUT /v1/acl/policy/{Name}"},
        .body_key = "Policy",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .acls_only = true,
        .may_revoke = true,
        .write = put_policy,
    },
    {
        .method = "ACL.DeletePolicy",
        .request = &name_request_type,
        .routes = {"DELETE /v1/acl/policy/{Name}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .acls_only = true,
        .may_revoke = true,
        .is_stop = true,
        .write = delete_policy,
    },
    {0},
};
