#include "base/id.h"
#include "base/record.h"
#include "cli/acl/edit.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"

static const struct column columns[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Name", "Name", CELL_PLAIN},
    {"Description", "Description", CELL_PLAIN},
    {"Policies", "Policies", CELL_PLAIN},
    {0},
};

static const struct text_flag text_flags[] = {
    {"name", "Name", true},
    {"description", "Description", false},
    {0},
};

static int show(const struct invocation *invocation, json_t *role) {
    return show_object(invocation, columns, with_link_names(invocation, role, "Policies"));
}

static json_t *fetch(const struct api *api, const struct invocation *invocation, bool is_name,
                     struct error *err) {
    const char *word = invocation->args.items[0];
    return is_name || !id_is_valid(word) ? api_get(api, err, "/v1/acl/role/name/%s", word)
                                         : api_get(api, err, "/v1/acl/role/%s", word);
}

static void apply_flags(json_t *role, const struct invocation *invocation) {
    apply_text_flags(role, invocation, text_flags);
    add_links(json_object_get(role, "Policies"), "Name", flag_list(invocation, "policy"));
}

/* A role of nothing but what the flags say. */
static json_t *new_role(const struct invocation *invocation, struct error *err) {
    if (require_text_flags(invocation, text_flags, err) < 0)
        return NULL;
    if (!flag_list(invocation, "policy")->count) {
        error_set(err, ERR_INVALID, "give a -policy");
        return NULL;
    }
    json_t *role = json_pack("{s[]}", "Policies");
    apply_flags(role, invocation);
    return role;
}

static int create(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *role = new_role(invocation, err);
    return role ? show(invocation, api_put(api, role, err, "/v1/acl/role")) : -1;
}

static int update(const struct api *api, const struct invocation *invocation, struct error *err) {
    if (require_a_change(invocation, err) < 0)
        return -1;
    json_auto_t *old = fetch(api, invocation, false, err);
    if (!old)
        return -1;
    json_auto_t *role =
        flag_bool(invocation, "no-merge", false) ? new_role(invocation, err) : json_deep_copy(old);
    if (!role)
        return -1;
    apply_flags(role, invocation);
    const char *id = json_text_at(old, "ID");
    json_set_text(role, "ID", id);
    return show(invocation, api_put(api, role, err, "/v1/acl/role/%s", id));
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_t *roles = with_link_names(invocation, api_get(api, err, "/v1/acl/roles"), "Policies");
    return show_list(invocation, columns, roles, "No roles");
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    return show(invocation, fetch(api, invocation, flag_bool(invocation, "by-name", false), err));
}

static int delete_role(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    json_auto_t *role = fetch(api, invocation, false, err);
    if (!role)
        return -1;
    return show_done(api_delete(api, err, "/v1/acl/role/%s", json_text_at(role, "ID")), "Role",
                     json_text_at(role, "Name"), "deleted");
}

const struct command acl_role_create_command = {
    .name = "acl role create",
    .summary = "Create a role: a named set of policies.",
    .details = "  orch acl role create -name developer -policy staging -policy ask-for-prod\n",
    .flags =
        (const struct flag[]){
            {"name", FLAG_STRING, "NAME", "Letters, digits and '-'."},
            {"description", FLAG_STRING, "TEXT", "What it is for."},
            {"policy", FLAG_LIST, "NAME", "A policy, which must exist. May be repeated."},
            JSON_FLAG,
            {0},
        },
    .call = create,
};

const struct command acl_role_update_command = {
    .name = "acl role update",
    .arguments = "ROLE",
    .summary = "Change a role, given by its ID or name.",
    .details = "The tokens that hold it have its new rights at once.\n",
    .flags =
        (const struct flag[]){
            {"name", FLAG_STRING, "NAME", "Its new name."},
            {"description", FLAG_STRING, "TEXT", "What it is for."},
            {"policy", FLAG_LIST, "NAME", "A policy to add. May be repeated."},
            {"no-merge", FLAG_BOOL, NULL, "Keep nothing but what the other flags say."},
            JSON_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = update,
};

const struct command acl_role_list_command = {
    .name = "acl role list",
    .summary = "List the roles.",
    .flags = json_flags,
    .lists = true,
    .call = list,
};

const struct command acl_role_info_command = {
    .name = "acl role info",
    .arguments = "ROLE",
    .summary = "Show a role, given by its ID or name.",
    .flags =
        (const struct flag[]){
            {"by-name", FLAG_BOOL, NULL, "ROLE is a name, even if it looks like an ID."},
            JSON_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = info,
};

const struct command acl_role_delete_command = {
    .name = "acl role delete",
    .arguments = "ROLE",
    .summary = "Delete a role, given by its ID or name.",
    .min_args = 1,
    .max_args = 1,
    .call = delete_role,
};
