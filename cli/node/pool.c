#include "cli/core/commands.h"
#include "cli/core/named.h"

static const struct column fields[] = {
    {"Name", "Name", CELL_PLAIN},
    {"Description", "Description", CELL_PLAIN},
    {"Meta", "Meta", CELL_PLAIN},
    {0},
};

static const struct named_kind pools = {
    .noun = "Node pool",
    .if_none = "No node pools",
    .list_path = "/v1/node/pools",
    .item_path = "/v1/node/pool/%s",
    .write_path = "/v1/node/pools",
    .fields = fields,
};

static int apply(const struct api *api, const struct invocation *invocation, struct error *err) {
    return named_apply(&pools, api, invocation, err);
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    return named_list(&pools, api, invocation, err);
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    return named_show(&pools, api, invocation, err);
}

static int delete_pool(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    return named_delete(&pools, api, invocation, err);
}

const struct command node_pool_apply_command = {
    .name = "node pool apply",
    .arguments = "NAME",
    .summary = "Create or change a node pool.",
    .flags = description_flags,
    .min_args = 1,
    .max_args = 1,
    .call = apply,
};

const struct command node_pool_list_command = {
    .name = "node pool list",
    .summary = "List the node pools.",
    .flags = json_flags,
    .lists = true,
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
