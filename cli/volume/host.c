/* Host volumes. */
#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/request.h"
#include "cli/volume/size.h"
#include "cli/volume/type.h"

#define MAX_WAIT_MINUTES 5

static const struct column columns[] = {
    {"ID", "ID", CELL_ID},
    {"Name", "Name", CELL_PLAIN},
    {"Namespace", "Namespace", CELL_PLAIN},
    {"Plugin", "PluginID", CELL_PLAIN},
    {"Node", "NodeID", CELL_ID},
    {"Node Pool", "NodePool", CELL_PLAIN},
    {"Capacity", "Size", CELL_PLAIN},
    {"State", "State", CELL_PLAIN},
    {0},
};

static const struct column fields[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Name", "Name", CELL_PLAIN},
    {"Namespace", "Namespace", CELL_PLAIN},
    {"State", "State", CELL_PLAIN},
    {"Plugin", "PluginID", CELL_PLAIN},
    {"Node ID", "NodeID", CELL_PLAIN},
    {"Node Pool", "NodePool", CELL_PLAIN},
    {"Host Path", "HostPath", CELL_PLAIN},
    {"Capacity", "Size", CELL_PLAIN},
    {"Capabilities", "RequestedCapabilities", CELL_PLAIN},
    {"Created", "CreateTime", CELL_TIME},
    {0},
};

static json_t *submit(const struct api *api, const char *verb, json_t *spec, bool *is_update,
                      struct error *err) {
    *is_update = *json_text_at(spec, "ID");
    json_auto_t *request = json_pack("{sO}", "Volume", spec);
    json_auto_t *response = api_put(api, request, err, "/v1/volume/host/%s", verb);
    if (!response)
        return NULL;
    if (*json_text_at(response, "Warnings"))
        print_problem("warning: %s", json_text_at(response, "Warnings"));
    json_t *volume = json_object_get(response, "Volume");
    if (!volume)
        error_set(err, ERR_PROTOCOL, "the answer holds no volume");
    return json_incref(volume);
}

static json_t *await_ready(const struct api *api, const char *id, struct error *err) {
    int64_t index = 0, deadline_ns = clock_now_ns() + MAX_WAIT_MINUTES * MINUTE_NS;
    for (;;) {
        json_auto_t *volume = api_await(api, &index, err, "/v1/volume/host/%s", id);
        if (!volume) {
            error_wrap(err, "wait for volume %s", id);
            return NULL;
        }
        const char *state = json_text_at(volume, "State");
        if (text_equal(state, "ready"))
            return TAKE(volume);
        if (!text_equal(state, "pending") || clock_now_ns() > deadline_ns) {
            error_set(err, ERR_CONFLICT, "volume %s is stored, but is %s; check its node, %s", id,
                      state, json_text_at(volume, "NodeID"));
            return NULL;
        }
    }
}

static void announce(const json_t *volume, const char *done) {
    print_line("Volume \"%s\" %s with ID %s", json_text_at(volume, "Name"), done,
               json_text_at(volume, "ID"));
}

static void describe(json_t *volume) {
    size_describe(volume, "CapacityBytes");
}

static json_t *delete_volume(const struct api *api, const struct invocation *invocation,
                             const char *id, struct error *err) {
    if (flag_given(invocation, "secret")) {
        error_set(err, ERR_INVALID, "-secret is for CSI volumes");
        return NULL;
    }
    return api_delete(api, err, "/v1/volume/host/%s?force=%s", id,
                      flag_string(invocation, "force", "false"));
}

const struct volume_type host_volumes = {
    .name = "host",
    .title = "Host volumes",
    .handle_key = "Name",
    .spec = &host_volume_spec,
    .columns = columns,
    .fields = fields,
    .submit = submit,
    .announce = announce,
    .await = await_ready,
    .describe = describe,
    .delete = delete_volume,
};
