#include "base/record.h"
#include "base/text.h"
#include "cli/acl/edit.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"

static const struct column columns[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Auth Method", "AuthMethod", CELL_PLAIN},
    {"Bind Type", "BindType", CELL_PLAIN},
    {"Bind Name", "BindName", CELL_PLAIN},
    {"Selector", "Selector", CELL_PLAIN},
    {"Description", "Description", CELL_PLAIN},
    {0},
};

static const struct text_flag text_flags[] = {
    {"bind-type", "BindType", true},
    {"bind-name", "BindName", false},
    {"selector", "Selector", false},
    {"description", "Description", false},
    {0},
};

static int create(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct text_flag method_flag[] = {{"auth-method", "AuthMethod", true}, {0}};
    if (require_text_flags(invocation, method_flag, err) < 0 ||
        require_text_flags(invocation, text_flags, err) < 0)
        return -1;
    if (!*flag_string(invocation, "selector",
                      "absent")) /* as from a shell variable that is unset */
        return error_set(err, ERR_INVALID, "-selector is empty; to match everybody, leave it out");
    json_auto_t *rule = json_object();
    apply_text_flags(rule, invocation, method_flag);
    apply_text_flags(rule, invocation, text_flags);
    return show_object(invocation, columns, api_put(api, rule, err, "/v1/acl/binding-rule"));
}

static int update(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *id = invocation->args.items[0];
    bool replaces = flag_bool(invocation, "no-merge", false);
    if (require_a_change(invocation, err) < 0 ||
        (replaces && require_text_flags(invocation, text_flags, err) < 0))
        return -1;
    /* An unset shell variable must not open a rule to everybody. */
    if (!replaces && !*flag_string(invocation, "selector", "unchanged"))
        return error_set(err, ERR_INVALID, "-selector is empty; to match everybody, use -no-merge");
    json_auto_t *rule = api_get(api, err, "/v1/acl/binding-rule/%s", id);
    if (!rule)
        return -1;
    for (const struct text_flag *each = text_flags; replaces && each->flag; each++)
        json_object_del(rule, each->key);
    if (text_equal(flag_string(invocation, "bind-type", ""), "management"))
        json_object_del(rule, "BindName");
    apply_text_flags(rule, invocation, text_flags);
    return show_object(invocation, columns, api_put(api, rule, err, "/v1/acl/binding-rule/%s", id));
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *rules = api_get(api, err, "/v1/acl/binding-rules");
    /* Nomad's list leaves out what a rule binds, and an empty cell would read as "everybody". */
    static const struct column stub_columns[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Auth Method", "AuthMethod", CELL_PLAIN},
        {"Description", "Description", CELL_PLAIN},
        {0},
    };
    bool is_whole = json_object_get(json_array_get(rules, 0), "BindType");
    return show_list(invocation, is_whole ? columns : stub_columns, json_incref(rules),
                     "No binding rules");
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    return show_object(invocation, columns,
                       api_get(api, err, "/v1/acl/binding-rule/%s", invocation->args.items[0]));
}

static int delete_rule(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    const char *id = invocation->args.items[0];
    return show_done(api_delete(api, err, "/v1/acl/binding-rule/%s", id), "Binding rule", id,
                     "deleted");
}

#define RULE_FLAGS                                                                                 \
    {"selector", FLAG_STRING, "FILTER", "Whom it applies to; without it, to everybody."},          \
        {"bind-type", FLAG_STRING, "TYPE", "role, policy or management."},                         \
        {"bind-name", FLAG_STRING, "NAME", "The role or policy. May hold '${value.NAME}'."},       \
        {"description", FLAG_STRING, "TEXT", "What it is for."}, JSON_FLAG

const struct command acl_binding_rule_create_command = {
    .name = "acl binding-rule create",
    .summary = "Give rights to those who sign in with an auth method.",
    .details = "  orch acl binding-rule create -auth-method sso -bind-type role \\\n"
               "    -bind-name developer -selector '\"engineering\" in list.groups'\n",
    .flags =
        (const struct flag[]){
            {"auth-method", FLAG_STRING, "NAME", "The method that it belongs to."},
            RULE_FLAGS,
            {0},
        },
    .call = create,
};

const struct command acl_binding_rule_update_command = {
    .name = "acl binding-rule update",
    .arguments = "ID",
    .summary = "Change a binding rule, for later logins.",
    .flags =
        (const struct flag[]){
            {"no-merge", FLAG_BOOL, NULL, "Keep nothing but what the other flags say."},
            RULE_FLAGS,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = update,
};

const struct command acl_binding_rule_list_command = {
    .name = "acl binding-rule list",
    .summary = "List the binding rules.",
    .flags = json_flags,
    .lists = true,
    .call = list,
};

const struct command acl_binding_rule_info_command = {
    .name = "acl binding-rule info",
    .arguments = "ID",
    .summary = "Show a binding rule.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = info,
};

const struct command acl_binding_rule_delete_command = {
    .name = "acl binding-rule delete",
    .arguments = "ID",
    .summary = "Delete a binding rule.",
    .min_args = 1,
    .max_args = 1,
    .call = delete_rule,
};
