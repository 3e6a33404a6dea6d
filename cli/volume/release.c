/* The commands that release a CSI volume without deleting its data. */
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"
#include "cli/volume/find.h"
#include "cli/volume/storage.h"

static int deregister(const struct api *api, const struct invocation *invocation,
                      struct error *err) {
    json_auto_t *entry = volume_find(api, invocation, &csi_volumes, err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    const char *id = json_text_at(entry, "ID");
    return show_done(api_delete(&within, err, "/v1/volume/csi/%s?force=%s", id,
                                flag_string(invocation, "force", "false")),
                     "Volume", id, "deregistered");
}

static int detach(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *entry = volume_find(api, invocation, &csi_volumes, err);
    AUTO_FREE char *node_id = entry ? volume_node_id(api, invocation->args.items[1], err) : NULL;
    if (!node_id)
        return -1;
    struct api plugin_api = api_for_plugin(api), within = api_within(&plugin_api, entry);
    const char *id = json_text_at(entry, "ID");
    AUTO_FREE char *done = xasprintf("detached from node %s", node_id);
    return show_done(api_delete(&within, err, "/v1/volume/csi/%s/detach?node=%s", id, node_id),
                     "Volume", id, done);
}

const struct command volume_deregister_command = {
    .name = "volume deregister",
    .arguments = "VOLUME",
    .summary = "Forget a CSI volume, and keep its data.",
    .details = CSI_VOLUME_DETAILS,
    .flags =
        (const struct flag[]){
            {"force", FLAG_BOOL, NULL, "Even though finished allocations still have claims on it."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = deregister,
};

const struct command volume_detach_command = {
    .name = "volume detach",
    .arguments = "VOLUME NODE",
    .summary = "Release a CSI volume from a node that is down.",
    .details = CSI_VOLUME_DETAILS
    "NODE is a node's ID, or the start of it. The node is not waited for, so be sure\n"
    "that it no longer writes to the volume.\n",
    .min_args = 2,
    .max_args = 2,
    .call = detach,
};
