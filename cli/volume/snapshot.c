/* Snapshots of CSI volumes. Only their plugins keep a record of them. */
#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"
#include "cli/plugin/status.h"
#include "cli/volume/find.h"
#include "cli/volume/size.h"
#include "cli/volume/storage.h"

static const struct column columns[] = {
    {"ID", "ID", CELL_PLAIN},         {"External Volume ID", "ExternalSourceVolumeID", CELL_PLAIN},
    {"Size", "Size", CELL_PLAIN},     {"Created", "CreateTimeNs", CELL_TIME},
    {"Ready", "IsReady", CELL_PLAIN}, {0},
};

static void describe(json_t *snapshot) {
    int64_t seconds = json_int_at(snapshot, "CreateTime");
    size_describe(snapshot, "SizeBytes");
    if (seconds > 0 && seconds < INT64_MAX / SECOND_NS)
        json_object_set_new(snapshot, "CreateTimeNs", json_integer(seconds * SECOND_NS));
}

static int set_pairs(json_t *object, const char *key, const struct invocation *invocation,
                     const char *flag, struct error *err) {
    CLEANUP(string_map_clear) struct string_map pairs = {0};
    if (flag_pairs(invocation, flag, &pairs, err) < 0)
        return -1;
    json_t *map = json_object();
    for (size_t i = 0; i < pairs.count; i++)
        json_set_text(map, pairs.pairs[i].key, pairs.pairs[i].value);
    return json_object_set_new(object, key, map);
}

static int create(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *wanted = json_object();
    if (set_pairs(wanted, "Secrets", invocation, "secret", err) < 0 ||
        set_pairs(wanted, "Parameters", invocation, "parameter", err) < 0)
        return -1;
    json_auto_t *entry = volume_find(api, invocation, &csi_volumes, err);
    if (!entry)
        return -1;
    json_set_text(wanted, "SourceVolumeID", json_text_at(entry, "ID"));
    json_set_text(wanted, "Name", invocation->args.items[1]);
    json_auto_t *request = json_pack("{s[O]}", "Snapshots", wanted);
    struct api plugin_api = api_for_plugin(api), within = api_within(&plugin_api, entry);
    json_auto_t *response = api_put(&within, request, err, "/v1/volumes/snapshot");
    json_t *snapshot = json_array_get(json_object_get(response, "Snapshots"), 0);
    if (!snapshot)
        return response ? error_set(err, ERR_PROTOCOL, "the answer holds no snapshot") : -1;
    if (!flag_bool(invocation, "json", false))
        describe(snapshot);
    return show_object(invocation, columns, json_incref(snapshot));
}

/* The caller frees the result. A token may be allowed to use a plugin but not to list plugins. */
static char *plugin_id_of(const struct api *api, const char *given, struct error *err) {
    json_auto_t *plugin = find_csi_plugin(api, given, err);
    if (plugin)
        return xstrdup(json_text_at(plugin, "ID"));
    return err->code == ERR_DENIED ? xstrdup(given) : NULL;
}

static char *only_plugin_id(const struct api *api, struct error *err) {
    json_auto_t *plugins = list_csi_plugins(api, "", err);
    if (json_array_size(plugins) == 1)
        return xstrdup(json_text_at(json_array_get(plugins, 0), "ID"));
    if (plugins)
        error_set(err, ERR_INVALID, "there are %zu CSI plugins; give one with -plugin",
                  json_array_size(plugins));
    return NULL;
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    struct csi_listing listing = {"snapshot", "Snapshots",
                                  .page_token = flag_string(invocation, "page-token", "")};
    AUTO_FREE char *secrets = csi_secrets_header(invocation, err);
    if (!secrets || flag_int(invocation, "per-page", 1, INT32_MAX, &listing.per_page, err) < 0)
        return -1;
    const char *given = flag_string(invocation, "plugin", NULL);
    AUTO_FREE char *plugin_id = given ? plugin_id_of(api, given, err) : only_plugin_id(api, err);
    listing.plugin_id = plugin_id;
    struct api with_secrets = *api;
    with_secrets.csi_secrets = secrets;
    json_auto_t *page = plugin_id ? csi_fetch_pages(&with_secrets, &listing, err) : NULL;
    if (!page)
        return -1;
    if (flag_bool(invocation, "json", false)) {
        print_json(page);
        return 0;
    }
    json_t *snapshots = json_object_get(page, "Snapshots");
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        describe(json_array_get(snapshots, i));
    print_table(invocation, columns, snapshots, "No snapshots");
    if (*json_text_at(page, "NextToken")) {
        print_heading("For the next page, add:");
        print_line("  -page-token %s", json_text_at(page, "NextToken"));
    }
    return 0;
}

static int delete_snapshot(const struct api *api, const struct invocation *invocation,
                           struct error *err) {
    AUTO_FREE char *secrets = csi_secrets_header(invocation, err);
    AUTO_FREE char *plugin_id = secrets ? plugin_id_of(api, invocation->args.items[0], err) : NULL;
    if (!plugin_id)
        return -1;
    const char *id = invocation->args.items[1];
    struct api plugin_api = api_for_plugin(api);
    plugin_api.csi_secrets = secrets;
    return show_done(api_delete(&plugin_api, err,
                                "/v1/volumes/snapshot?plugin_id=%s&snapshot_id=%s", plugin_id, id),
                     "Snapshot", id, "deleted");
}

const struct command volume_snapshot_create_command = {
    .name = "volume snapshot create",
    .arguments = "VOLUME NAME",
    .summary = "Have a CSI volume's plugin take a snapshot of it.",
    .details = CSI_VOLUME_DETAILS
    "The same NAME again gives the same snapshot. The plugin also gets the volume's\n"
    "secrets. To restore a snapshot, create a volume with its ID as snapshot_id.\n",
    .flags =
        (const struct flag[]){
            {"parameter", FLAG_LIST, "KEY=VALUE", "A parameter for the plugin. May be repeated."},
            SECRET_FLAG,
            JSON_FLAG,
            {0},
        },
    .min_args = 2,
    .max_args = 2,
    .call = create,
};

const struct command volume_snapshot_list_command = {
    .name = "volume snapshot list",
    .summary = "List the snapshots that a CSI plugin has.",
    .flags =
        (const struct flag[]){
            {"plugin", FLAG_STRING, "PLUGIN",
             "The plugin's ID, or its start. Needed if there are several."},
            {"per-page", FLAG_STRING, "COUNT", "Show one page of this many, instead of all."},
            {"page-token", FLAG_STRING, "TOKEN", "Go on where an earlier page ended."},
            SECRET_FLAG,
            JSON_FLAG,
            {0},
        },
    .call = list,
};

const struct command volume_snapshot_delete_command = {
    .name = "volume snapshot delete",
    .arguments = "PLUGIN SNAPSHOT",
    .summary = "Have a CSI plugin delete a snapshot.",
    .details = "PLUGIN is a plugin's ID, or the start of it. SNAPSHOT is a whole ID.\n",
    .flags = (const struct flag[]){SECRET_FLAG, {0}},
    .min_args = 2,
    .max_args = 2,
    .call = delete_snapshot,
};
