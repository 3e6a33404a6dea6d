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
    /* A write replaces the whole node pool, so start from what is there. */
    json_auto_t *record = api_get(api, err, "/v1/node/pool/%s", name);
    if (!record && err->code != ERR_NOT_FOUND)
        return -1;
    if (!record)
        record = json_object();
    json_set_text(record, "Name", name);
    if (flag_given(invocation, "description"))
        json_set_text(record, "Description", flag_string(invocation, "description", ""));
    return show_done(api_put(api, record, err, "/v1/node/pools"), "Node pool", name, "applied");
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    return show_list(invocation, columns, api_get(api, err, "/v1/node/pools"), "No node pools");
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column fields[] = {
        {"Name", "Name", CELL_PLAIN},
        {"Description", "Description", CELL_PLAIN},
        {"Meta", "Meta", CELL_PLAIN},
        {0},
    };
    return show_object(invocation, fields,
                       api_get(api, err, "/v1/node/pool/%s", invocation->args.items[0]));
}

static int delete_pool(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    const char *name = invocation->args.items[0];
    return show_done(api_delete(api, err, "/v1/node/pool/%s", name), "Node pool", name, "deleted");
}

const struct command node_pool_apply_command = {
    .name = "node pool apply",
    .arguments = "NAME",
    .summary = "Create or change a node pool.",
    .flags =
        (const struct flag[]){
            {"description", FLAG_STRING, "TEXT", "What it is for. Kept as it is if not given."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = apply,
};

const struct command node_pool_list_command = {
    .name = "node pool list",
    .summary = "List the node pools.",
    .flags = json_flags,
    .call = list,
};

const struct command node_pool_info_command = {
    .name = "node pool info",
    .arguments = "NAME",
    .summary = "Show a node pool.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = info,
};

const struct command node_pool_delete_command = {
    .name = "node pool delete",
    .arguments = "NAME",
    .summary = "Delete a node pool that has no nodes and no live jobs.",
    .min_args = 1,
    .max_args = 1,
    .call = delete_pool,
};
