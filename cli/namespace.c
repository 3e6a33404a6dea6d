#include "base/record.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/request.h"

static const struct column columns[] = {
    {"Name", "Name", CELL_PLAIN},
    {"Description", "Description", CELL_PLAIN},
    {0},
};

static int apply(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *name = invocation->args.items[0];
    /* A write replaces the whole namespace, so start from what is there. */
    json_auto_t *record = api_get(api, err, "/v1/namespace/%s", name);
    if (!record && err->code != ERR_NOT_FOUND)
        return -1;
    if (!record)
        record = json_object();
    json_set_text(record, "Name", name);
    if (flag_given(invocation, "description"))
        json_set_text(record, "Description", flag_string(invocation, "description", ""));
    return show_done(api_put(api, record, err, "/v1/namespace"), "Namespace", name, "applied");
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    return show_list(invocation, columns, api_get(api, err, "/v1/namespaces"), "No namespaces");
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column fields[] = {
        {"Name", "Name", CELL_PLAIN},
        {"Description", "Description", CELL_PLAIN},
        {"Meta", "Meta", CELL_PLAIN},
        {0},
    };
    return show_object(invocation, fields,
                       api_get(api, err, "/v1/namespace/%s", invocation->args.items[0]));
}

static int delete_namespace(const struct api *api, const struct invocation *invocation,
                            struct error *err) {
    const char *name = invocation->args.items[0];
    return show_done(api_delete(api, err, "/v1/namespace/%s", name), "Namespace", name, "deleted");
}

const struct command namespace_apply_command = {
    .name = "namespace apply",
    .arguments = "NAME",
    .summary = "Create or change a namespace.",
    .flags =
        (const struct flag[]){
            {"description", FLAG_STRING, "TEXT", "What it is for. Kept as it is if not given."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = apply,
};

const struct command namespace_list_command = {
    .name = "namespace list",
    .summary = "List the namespaces.",
    .flags = json_flags,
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
