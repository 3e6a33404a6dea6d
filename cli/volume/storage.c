#include "cli/volume/storage.h"

#include <inttypes.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/plugin/status.h"
#include "cli/volume/size.h"
#include "model/volume/csi.h"

#define ENTRIES_PER_PAGE 100
#define MAX_PAGES 1000

static const struct column external_columns[] = {
    {"External ID", "ExternalID", CELL_PLAIN},
    {"Capacity", "Size", CELL_PLAIN},
    {"Attached To", "PublishedExternalNodeIDs", CELL_PLAIN},
    {"Condition", "Status", CELL_PLAIN},
    {0},
};

struct api api_for_plugin(const struct api *api) {
    struct api view = *api;
    view.filter = "";
    view.extra_timeout_ms = 2 * CSI_CALL_TIMEOUT_MS; /* a second controller may be tried */
    return view;
}

char *csi_secrets_header(const struct invocation *invocation, struct error *err) {
    CLEANUP(string_map_clear) struct string_map secrets = {0};
    if (flag_pairs(invocation, "secret", &secrets, err) < 0)
        return NULL;
    VEC_EACH (const char, pair, flag_list(invocation, "secret")) {
        AUTO_FREE char *printable = text_printable(pair);
        if (strchr(pair, ',') || !text_equal(pair, printable)) {
            error_set(err, ERR_INVALID,
                      "this command's -secret cannot hold a comma or a control character");
            return NULL;
        }
    }
    return strings_join(flag_list(invocation, "secret"), ",");
}

json_t *csi_fetch_pages(const struct api *api, const struct csi_listing *listing,
                        struct error *err) {
    struct api plugin_api = api_for_plugin(api);
    AUTO_FREE char *size =
        xasprintf("%" PRId64, listing->per_page ? listing->per_page : ENTRIES_PER_PAGE);
    json_auto_t *all = json_pack("{s[]}", listing->member);
    json_set_text(all, "NextToken", listing->page_token);
    for (int count = 0; count < MAX_PAGES; count++) {
        json_auto_t *page =
            api_get(&plugin_api, err, "/v1/volumes/%s?plugin_id=%s&per_page=%s&next_token=%s",
                    listing->route, listing->plugin_id, size, json_text_at(all, "NextToken"));
        if (!page)
            return NULL;
        json_array_extend(json_object_get(all, listing->member),
                          json_object_get(page, listing->member));
        json_set_text(all, "NextToken", json_text_at(page, "NextToken"));
        if (listing->per_page || !*json_text_at(all, "NextToken"))
            return TAKE(all);
    }
    error_set(err, ERR_TOO_LARGE, "the plugin's list has more than %d pages", MAX_PAGES);
    return NULL;
}

static bool lists_volumes(const json_t *plugin) {
    const char *node_id;
    json_t *controller;
    json_object_foreach (json_object_get(plugin, "Controllers"), node_id, controller)
        if (json_bool_at(json_object_get(controller, "ControllerInfo"), "SupportsListVolumes"))
            return true;
    return false;
}

static int print_plugin_volumes(const struct api *api, const struct invocation *invocation,
                                const char *id, struct error *err) {
    json_auto_t *plugin = api_get(api, err, "/v1/plugin/csi/%s", id);
    if (!plugin || !lists_volumes(plugin))
        return plugin ? 0 : -1;
    json_auto_t *all = csi_fetch_pages(
        api, &(struct csi_listing){"external", "Volumes", id, .page_token = ""}, err);
    if (!all)
        return -1;
    json_t *volumes = json_object_get(all, "Volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++)
        size_describe(json_array_get(volumes, i), "CapacityBytes");
    AUTO_FREE char *title = xasprintf("In the storage of plugin \"%s\"", id);
    print_heading(title);
    print_table(invocation, external_columns, volumes, "No volumes");
    return 0;
}

/* One plugin that fails must not hide the others. */
int csi_print_external(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    struct api plugin_api = api_for_plugin(api);
    json_auto_t *plugins = list_csi_plugins(&plugin_api, "", err);
    if (!plugins)
        return err->code == ERR_DENIED && !flag_given(invocation, "type") ? 0 : -1;
    int status = 0;
    for (size_t i = 0; i < json_array_size(plugins); i++) {
        const char *id = json_text_at(json_array_get(plugins, i), "ID");
        if (print_plugin_volumes(&plugin_api, invocation, id, err) == 0)
            continue;
        print_problem("list the volumes of plugin \"%s\": %s", id, err->message);
        status = flag_given(invocation, "type");
    }
    return status;
}
