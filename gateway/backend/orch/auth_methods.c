/* The endpoints of auth methods and their binding rules. */
#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/access/global_tokens.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/cluster/members.h"

/* One transaction deletes a method and all its rules. */
#define MAX_RULES_OF_METHOD 120
_Static_assert(MAX_RULES_OF_METHOD + 2 <= STORE_MAX_OPS, "with the method and the marker");

struct rule_request {
    char *id;     /* from the route; may be empty */
    json_t *rule; /* of a write */
};

static const struct field rule_request_fields[] = {
    FIELD(rule_request, id, "BindingRuleID", FIELD_STRING),
    FIELD(rule_request, rule, "BindingRule", FIELD_JSON),
};
static const struct record_type rule_request_type = RECORD_TYPE(rule_request, rule_request_fields);

static void put_marker(struct txn *txn, char *method) {
    txn_put(txn, &marker_table, &(struct marker){.name = AUTH_METHODS_MARKER, .value = method});
}

/* Methods. */

static char *methods_with_prefix(const struct call *call) {
    return call_prefix(call, &auth_method_table);
}

/* Anyone may read this much, in order to sign in. */
static json_t *render_method_stub(const struct call *call, const void *record) {
    const struct auth_method *method = record;
    return json_pack("{ss ss sb sI sI}", "Name", method->name, "Type", method->kind, "Default",
                     method->is_default, "CreateIndex", (json_int_t)method->stamp.create_index,
                     "ModifyIndex", (json_int_t)method->stamp.modify_index);
}

static const struct listing methods = {methods_with_prefix, NULL, render_method_stub};

static json_t *get_method(struct call *call, struct error *err) {
    const struct auth_method *method = view_auth_method(call->server->view, requested_name(call));
    return method ? auth_method_render(method)
                  : refuse(err, ERR_NOT_FOUND, "ACL auth-method not found");
}

static int check_fits_region(const struct server *server, const struct auth_method *method,
                             struct error *err) {
    if (auth_method_makes_global_tokens(method) &&
        check_makes_global_tokens(server->config, err) < 0)
        return -1;
    VIEW_EACH (struct auth_method, other, server->view, "auth-method/")
        if (method->is_default && other->is_default && !text_equal(other->name, method->name))
            return error_set(err, ERR_INVALID, "default method already exists: %s", other->name);
    return members_check_protocol(server->view, ROLES_SERVER_PROTOCOL, "auth methods", err);
}

static json_t *put_method(struct call *call, struct txn *txn, struct error *err) {
    const struct definition_request *request = call->request;
    CLEANUP(auth_method_freep)
    struct auth_method *method = auth_method_read(request->definition, err);
    if (method && settle_name(&method->name, request->name, "ACL auth-method name", err) < 0)
        return NULL;
    const struct auth_method *old =
        method ? view_auth_method(call->server->view, method->name) : NULL;
    if (!method || auth_method_admit(method, old, clock_now_ns(), err) < 0) {
        error_wrap(err, "auth method 0 invalid");
        return NULL;
    }
    if (check_fits_region(call->server, method, err) < 0)
        return NULL;
    method->stamp = old ? old->stamp : (struct stamp){0};
    txn_put(txn, &auth_method_table, method);
    put_marker(txn, method->name);
    return auth_method_render(method);
}

static json_t *delete_method(struct call *call, struct txn *txn, struct error *err) {
    const struct auth_method *method = view_auth_method(call->server->view, requested_name(call));
    if (!method)
        return refuse(err, ERR_NOT_FOUND, "ACL auth method not found");
    AUTO_FREE char *keys = binding_rules_of_method(method->name);
    VIEW_EACH (struct binding_rule, rule, call->server->view, keys)
        txn_delete(txn, &binding_rule_table, rule);
    txn_delete(txn, &auth_method_table, method);
    put_marker(txn, method->name);
    return json_null();
}

/* Rules. */

static char *rules_with_prefix(const struct call *call) {
    return call_prefix(call, &binding_rule_table);
}

static json_t *render_rule(const struct call *call, const void *record) {
    return record_encode(&binding_rule_type, record);
}

static const struct listing rules = {rules_with_prefix, NULL, render_rule};

static const struct binding_rule *find_rule(const struct call *call, struct error *err) {
    const struct rule_request *request = call->request;
    const struct binding_rule *rule = view_binding_rule(call->server->view, request->id);
    if (!rule)
        error_set(err, ERR_NOT_FOUND, "ACL binding rule not found");
    return rule;
}

static json_t *get_rule(struct call *call, struct error *err) {
    const struct binding_rule *rule = find_rule(call, err);
    return rule ? render_rule(call, rule) : NULL;
}

static int check_takes_rule(struct view *view, const char *method, struct error *err) {
    if (!view_auth_method(view, method))
        return error_set(err, ERR_INVALID, "ACL auth method %s not found", method);
    AUTO_FREE char *keys = binding_rules_of_method(method);
    size_t count = 0;
    VIEW_EACH (struct binding_rule, rule, view, keys)
        count++;
    if (count >= MAX_RULES_OF_METHOD)
        return error_set(err, ERR_INVALID, "an auth method has at most %d binding rules",
                         MAX_RULES_OF_METHOD);
    return 0;
}

static json_t *put_rule(struct call *call, struct txn *txn, struct error *err) {
    const struct rule_request *request = call->request;
    struct view *view = call->server->view;
    CLEANUP(binding_rule_freep)
    struct binding_rule *rule = decode_body(&binding_rule_type, request->rule, "BindingRule", err);
    if (!rule || settle_name(&rule->id, request->id, "ACL binding rule ID", err) < 0)
        return NULL;
    const struct binding_rule *old = view_binding_rule(view, rule->id);
    if (*rule->id && !old)
        return refuse(err, ERR_INVALID, "cannot find binding rule %s", rule->id);
    if (binding_rule_admit(rule, old, clock_now_ns(), err) < 0) {
        error_wrap(err, "binding rule 0 invalid");
        return NULL;
    }
    if (!old && check_takes_rule(view, rule->auth_method, err) < 0)
        return NULL;
    AUTO_FREE char *new_id = id_new();
    text_default(&rule->id, new_id);
    rule->stamp = old ? old->stamp : (struct stamp){0};
    txn_put(txn, &binding_rule_table, rule);
    put_marker(txn, rule->auth_method);
    return render_rule(call, rule);
}

static json_t *delete_rule(struct call *call, struct txn *txn, struct error *err) {
    const struct binding_rule *rule = find_rule(call, err);
    if (!rule)
        return NULL;
    txn_delete(txn, &binding_rule_table, rule);
    return json_null();
}

#define FOR_MANAGEMENT .access = ACCESS_CAPABILITY, .needs = CAP_MANAGEMENT, .acls_only = true

const struct endpoint auth_method_endpoints[] = {
    {
        .method = "ACL.ListAuthMethods",
        .routes = {"GET /v1/acl/auth-methods"},
        .reply_key = "AuthMethods",
        .access = ACCESS_ANYONE,
        .acls_only = true,
        .list = &methods,
    },
    {
        .method = "ACL.GetAuthMethod",
        .request = &name_request_type,
        .routes = {"GET /v1/acl/auth-method/{Name}"},
        .reply_key = "AuthMethod",
        FOR_MANAGEMENT,
        .read = get_method,
    },
    {
        .method = "ACL.UpsertAuthMethod",
        .request = &definition_request_type,
        .routes = {"PUT /v1/acl/auth-method", "PUT /v1/acl/auth-method/{Name}"},
        .body_key = "Definition",
        .reply_key = "AuthMethod",
        FOR_MANAGEMENT,
        .may_revoke = true,
        .write = put_method,
        .written = stamp_result,
    },
    {
        .method = "ACL.DeleteAuthMethod",
        .request = &name_request_type,
        .routes = {"DELETE /v1/acl/auth-method/{Name}"},
        FOR_MANAGEMENT,
        .may_revoke = true,
        .is_stop = true,
        .write = delete_method,
    },
    {
        .method = "ACL.ListBindingRules",
        .routes = {"GET /v1/acl/binding-rules"},
        .reply_key = "ACLBindingRules",
        FOR_MANAGEMENT,
        .list = &rules,
    },
    {
        .method = "ACL.GetBindingRule",
        .request = &rule_request_type,
        .routes = {"GET /v1/acl/binding-rule/{BindingRuleID}"},
        .reply_key = "ACLBindingRule",
        FOR_MANAGEMENT,
        .read = get_rule,
    },
    {
        .method = "ACL.UpsertBindingRule",
        .request = &rule_request_type,
        .routes = {"PUT /v1/acl/binding-rule", "PUT /v1/acl/binding-rule/{BindingRuleID}"},
        .body_key = "BindingRule",
        .reply_key = "ACLBindingRule",
        FOR_MANAGEMENT,
        .may_revoke = true,
        .write = put_rule,
        .written = stamp_result,
    },
    {
        .method = "ACL.DeleteBindingRule",
        .request = &rule_request_type,
        .routes = {"DELETE /v1/acl/binding-rule/{BindingRuleID}"},
        FOR_MANAGEMENT,
        .may_revoke = true,
        .is_stop = true,
        .write = delete_rule,
    },
    {0},
};
