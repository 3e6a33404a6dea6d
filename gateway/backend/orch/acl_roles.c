/* The endpoints of ACL roles. */
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/cluster/members.h"

struct role_request {
    char *id;           /* from the route; may be empty */
    json_t *definition; /* of a write */
};

static const struct field role_request_fields[] = {
    FIELD(role_request, id, "RoleID", FIELD_STRING),
    FIELD(role_request, definition, "Definition", FIELD_JSON),
};
static const struct record_type role_request_type = RECORD_TYPE(role_request, role_request_fields);

static const struct acl_role *requested_role(const struct call *call) {
    return view_acl_role(call->server->view, ((const struct role_request *)call->request)->id);
}

/* Callers may read the roles that they hold. `role` may be NULL. */
static bool may_read(const struct call *call, const struct acl_role *role) {
    const struct token *token = call->rights.token;
    return call_allows(call, CAP_MANAGEMENT, "") ||
           (token && role && strings_contain(&token->role_ids, role->id));
}

static char *roles_with_prefix(const struct call *call) {
    return call_prefix(call, &acl_role_table);
}

static json_t *render_if_readable(const struct call *call, const void *record) {
    return may_read(call, record) ? record_encode(&acl_role_type, record) : NULL;
}

static const struct listing roles = {roles_with_prefix, NULL, render_if_readable};

static json_t *show_role(const struct call *call, const struct acl_role *role, struct error *err) {
    if (!may_read(call, role))
        return deny(err);
    return role ? record_encode(&acl_role_type, role)
                : refuse(err, ERR_NOT_FOUND, "ACL role not found");
}

static json_t *get_role(struct call *call, struct error *err) {
    return show_role(call, requested_role(call), err);
}

static json_t *get_role_by_name(struct call *call, struct error *err) {
    return show_role(call, view_acl_role_by_name(call->server->view, requested_name(call)), err);
}

static int check_names(struct view *view, const struct acl_role *role, struct error *err) {
    const struct acl_role *namesake = view_acl_role_by_name(view, role->name);
    if (namesake && !text_equal(namesake->id, role->id))
        return error_set(err, ERR_INVALID, "role with name %s already exists", role->name);
    VEC_EACH (const struct acl_link, link, &role->policies)
        if (!view_policy(view, link->name))
            return error_set(err, ERR_INVALID, "cannot find policy %s", link->name);
    return 0;
}

static json_t *put_role(struct call *call, struct txn *txn, struct error *err) {
    const struct role_request *request = call->request;
    struct view *view = call->server->view;
    CLEANUP(acl_role_freep)
    struct acl_role *role = decode_body(&acl_role_type, request->definition, "Role", err);
    if (!role || settle_name(&role->id, request->id, "ACL role ID", err) < 0 ||
        members_check_protocol(view, ROLES_SERVER_PROTOCOL, "ACL roles", err) < 0)
        return NULL;
    if (acl_role_admit(role, err) < 0) {
        error_wrap(err, "role 0 invalid");
        return NULL;
    }
    const struct acl_role *old = view_acl_role(view, role->id);
    if (*role->id && !old)
        return refuse(err, ERR_INVALID, "cannot find role %s", role->id);
    if (check_names(view, role, err) < 0)
        return NULL;
    AUTO_FREE char *new_id = id_new();
    text_default(&role->id, new_id);
    role->stamp = old ? old->stamp : (struct stamp){0};
    txn_put(txn, &acl_role_table, role);
    txn_put(txn, &marker_table, &(struct marker){.name = ACL_ROLES_MARKER, .value = role->id});
    return record_encode(&acl_role_type, role);
}

static json_t *delete_role(struct call *call, struct txn *txn, struct error *err) {
    const struct acl_role *role = requested_role(call);
    if (!role)
        return refuse(err, ERR_NOT_FOUND, "ACL role not found");
    txn_delete(txn, &acl_role_table, role);
    return json_null();
}

const struct endpoint acl_role_endpoints[] = {
    {
        .method = "ACL.ListRoles",
        .routes = {"GET /v1/acl/roles"},
        .reply_key = "ACLRoles",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .list = &roles,
    },
    {
        .method = "ACL.GetRoleByID",
        .request = &role_request_type,
        .routes = {"GET /v1/acl/role/{RoleID}"},
        .reply_key = "ACLRole",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .read = get_role,
    },
    {
        .method = "ACL.GetRoleByName",
        .request = &name_request_type,
        .routes = {"GET /v1/acl/role/name/{Name}"},
        .reply_key = "ACLRole",
        .access = ACCESS_ANY_CALLER,
        .acls_only = true,
        .read = get_role_by_name,
    },
    {
        .method = "ACL.UpsertRole",
        .request = &role_request_type,
        .routes = {"PUT /v1/acl/role", "PUT /v1/acl/role/{RoleID}"},
        .body_key = "Definition",
        .reply_key = "ACLRole",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .acls_only = true,
        .may_revoke = true,
        .write = put_role,
        .written = stamp_result,
    },
    {
        .method = "ACL.DeleteRole",
        .request = &role_request_type,
        .routes = {"DELETE /v1/acl/role/{RoleID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .acls_only = true,
        .may_revoke = true,
        .is_stop = true,
        .write = delete_role,
    },
    {0},
};
