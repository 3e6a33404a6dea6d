#include <sys/stat.h>

#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/named.h"
#include "cli/core/spec.h"

#define POOL_RULES_KEY "NodePoolConfiguration"

static const struct job_field pool_rules_schema[] = {
    ROW_VALUE("allowed", "Allowed", HCL_STRINGS),
    ROW_VALUE("denied", "Denied", HCL_STRINGS),
    ROW_REFUSED("default", "Default"),
    {0},
};

static const struct job_field schema[] = {
    ROW_VALUE("name", "Name", HCL_STRING),
    ROW_VALUE("description", "Description", HCL_STRING),
    ROW_VALUE("meta", "Meta", HCL_STRING_MAP),
    ROW_BLOCK("node_pool_config", POOL_RULES_KEY, pool_rules_schema),
    ROW_REFUSED("capabilities", "Capabilities"),
    ROW_REFUSED("quota", "Quota"),
    ROW_DROPPED("CreateIndex"),
    ROW_DROPPED("ModifyIndex"),
    {0},
};

static int check_pool_rules(const struct hcl_item *item, json_t *namespace, struct error *err) {
    json_t *rules = json_object_get(namespace, POOL_RULES_KEY);
    json_t *allowed = json_object_get(rules, "Allowed"), *denied = json_object_get(rules, "Denied");
    if (json_array_size(allowed) && json_array_size(denied))
        return hcl_error(item, err, "give \"allowed\" or \"denied\", not both");
    /* To the server an empty list is no limit, which is the opposite of what it says. */
    if (allowed && !json_array_size(allowed) && !denied)
        return hcl_error(item, err,
                         "\"allowed\" is empty; to allow no pool, write denied = [\"*\"]");
    return 0;
}

static const struct column fields[] = {
    {"Name", "Name", CELL_PLAIN},
    {"Description", "Description", CELL_PLAIN},
    {"Meta", "Meta", CELL_PLAIN},
    {"Allowed Node Pools", POOL_RULES_KEY ".Allowed", CELL_PLAIN},
    {"Denied Node Pools", POOL_RULES_KEY ".Denied", CELL_PLAIN},
    {0},
};

static const struct named_kind namespaces = {
    .noun = "Namespace",
    .if_none = "No namespaces",
    .list_path = "/v1/namespaces",
    .item_path = "/v1/namespace/%s",
    .write_path = "/v1/namespace",
    .fields = fields,
};

/* No name holds a dot or a slash, so a mistyped path is reported as one. */
static bool is_file(const char *argument) {
    struct stat info;
    return text_equal(argument, "-") || strpbrk(argument, "./") ||
           (stat(argument, &info) == 0 && S_ISREG(info.st_mode));
}

static int apply(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct spec_format format = {"namespace", schema, .finish_item = check_pool_rules};
    const char *argument = invocation->args.items[0];
    if (!is_file(argument))
        return named_apply(&namespaces, api, invocation, err);
    CLEANUP(hcl_freep) struct hcl_item *file = spec_load(argument, err);
    json_auto_t *namespace = file ? spec_read(&format, file, err) : NULL;
    return namespace ? named_write(&namespaces, api, invocation, namespace, err) : -1;
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    return named_list(&namespaces, api, invocation, err);
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    return named_show(&namespaces, api, invocation, err);
}

static int delete_namespace(const struct api *api, const struct invocation *invocation,
                            struct error *err) {
    return named_delete(&namespaces, api, invocation, err);
}

const struct command namespace_apply_command = {
    .name = "namespace apply",
    .arguments = "NAME|FILE",
    .summary = "Create or change a namespace.",
    .details = "FILE is HCL or JSON, or - for standard input, and replaces the whole namespace:\n\n"
               "  name = \"prod\"\n"
               "  node_pool_config { allowed = [\"prod-*\"] }\n",
    .flags = description_flags,
    .min_args = 1,
    .max_args = 1,
    .call = apply,
};

const struct command namespace_list_command = {
    .name = "namespace list",
    .summary = "List the namespaces.",
    .flags = json_flags,
    .lists = true,
    .call = list,
};

const struct command namespace_status_command = {
    .name = "namespace status",
    .arguments = "NAME",
    .summary = "Show a namespace.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = status,
};

const struct command namespace_delete_command = {
    .name = "namespace delete",
    .arguments = "NAME",
    .summary = "Delete a namespace in which no job runs.",
    .min_args = 1,
    .max_args = 1,
    .call = delete_namespace,
};
