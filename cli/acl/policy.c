#include "base/record.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/core/spec.h"

static const struct column columns[] = {
    {"Name", "Name", CELL_PLAIN},
    {"Description", "Description", CELL_PLAIN},
    {0},
};

static int apply(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *name = invocation->args.items[0], *path = invocation->args.items[1];
    AUTO_BUF struct buf rules = {0};
    if (input_read(path, &rules, err) < 0)
        return -1;
    /* Cut short at a NUL, a policy could lose the rule that denies. */
    if (strlen(buf_text(&rules)) != rules.len)
        return error_set(err, ERR_INVALID, "%s is not UTF-8 text", input_name(path));
    json_auto_t *policy = json_object();
    json_set_text(policy, "Name", name);
    json_set_text(policy, "Description", flag_string(invocation, "description", ""));
    json_set_text(policy, "Rules", buf_text(&rules));
    return show_done(api_put(api, policy, err, "/v1/acl/policy/%s", name), "Policy", name,
                     "applied");
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    return show_list(invocation, columns, api_get(api, err, "/v1/acl/policies"), "No policies");
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *policy = api_get(api, err, "/v1/acl/policy/%s", invocation->args.items[0]);
    if (show_object(invocation, columns, json_incref(policy)) < 0)
        return -1;
    if (!flag_bool(invocation, "json", false)) {
        print_heading("Rules");
        print_text(json_text_at(policy, "Rules"));
    }
    return 0;
}

static int delete_policy(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    const char *name = invocation->args.items[0];
    /* Deleting a mistyped name would succeed, and leave the rights that were meant to go. */
    json_auto_t *policy = api_get(api, err, "/v1/acl/policy/%s", name);
    if (!policy)
        return -1;
    return show_done(api_delete(api, err, "/v1/acl/policy/%s", name), "Policy", name, "deleted");
}

const struct command acl_policy_apply_command = {
    .name = "acl policy apply",
    .arguments = "NAME FILE",
    .summary = "Create or replace a policy.",
    .details = "FILE holds its rules, or is - for standard input. To allow exec in one namespace:\n"
               "\n"
               "  namespace \"web\" {\n"
               "    capabilities = [\"read-job\", \"alloc-exec\", \"alloc-node-exec\"]\n"
               "  }\n",
    .flags =
        (const struct flag[]){
            {"description", FLAG_STRING, "TEXT", "What it is for."},
            {0},
        },
    .min_args = 2,
    .max_args = 2,
    .call = apply,
};

const struct command acl_policy_list_command = {
    .name = "acl policy list",
    .summary = "List the policies.",
    .flags = json_flags,
    .lists = true,
    .call = list,
};

const struct command acl_policy_info_command = {
    .name = "acl policy info",
    .arguments = "NAME",
    .summary = "Show a policy and its rules.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = info,
};

const struct command acl_policy_delete_command = {
    .name = "acl policy delete",
    .arguments = "NAME",
    .summary = "Delete a policy.",
    .min_args = 1,
    .max_args = 1,
    .call = delete_policy,
};
