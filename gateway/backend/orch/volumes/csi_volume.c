/* CSI volumes and plugins, as the store and the nodes' reports have them. */
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/backend/orch/volumes/csi_render.h"
#include "gateway/backend/orch/volumes/csi_request.h"
#include "gateway/scheduler/csi_plugins.h"
#include "gateway/storage/csi/records.h"
#include "gateway/storage/csi/rights.h"

struct plugin_request {
    char *plugin_id;
};

static const struct field plugin_fields[] = {
    FIELD(plugin_request, plugin_id, "PluginID", FIELD_STRING),
};
static const struct record_type plugin_request_type = RECORD_TYPE(plugin_request, plugin_fields);

struct id_request {
    char *volume_id;
    struct string_map secrets;
    bool is_forced;
};

static const struct field id_fields[] = {
    FIELD(id_request, volume_id, "VolumeID", FIELD_STRING),
    FIELD(id_request, secrets, "Secrets", FIELD_STRING_MAP),
    FIELD(id_request, is_forced, "Force", FIELD_BOOL),
};
static const struct record_type id_request_type = RECORD_TYPE(id_request, id_fields);

struct spec_request {
    char *volume_id; /* from the route */
    json_t *volumes;
};

static const struct field spec_fields[] = {
    FIELD(spec_request, volume_id, "VolumeID", FIELD_STRING),
    FIELD(spec_request, volumes, "Volumes", FIELD_JSON),
};
static const struct record_type spec_request_type = RECORD_TYPE(spec_request, spec_fields);

static char *volumes_with_prefix(const struct call *call) {
    return text_equal(call->namespace, "*")
               ? xstrdup("csi-volume/")
               : xasprintf("csi-volume/%s/%s", call->namespace, call->options->prefix);
}

static bool is_claimed_on(struct view *view, const struct csi_volume *volume, const char *node_id) {
    AUTO_FREE char *prefix = csi_claims_of_volume(volume->namespace, volume->id);
    VIEW_EACH (struct csi_claim, claim, view, prefix)
        if (text_equal(claim->node_id, node_id))
            return true;
    return false;
}

static json_t *render_if_wanted(const struct call *call, const void *record) {
    const struct csi_volume *volume = record;
    const struct plugin_request *request = call->request;
    const char *plugin_id = request->plugin_id, *node_id = call->options->node_id;
    if (volume->state == CSI_VOLUME_FAILED || !csi_may_list(call, volume->namespace) ||
        !text_after(volume->id, call->options->prefix) ||
        (*plugin_id && !text_equal(plugin_id, volume->plugin_id)) ||
        (*node_id && !is_claimed_on(call->server->view, volume, node_id)))
        return NULL;
    return render_csi_volume_stub(call, volume);
}

static json_t *get_volume(struct call *call, struct error *err) {
    const struct id_request *request = call->request;
    const struct csi_volume *volume =
        view_csi_volume(call->server->view, call->namespace, request->volume_id);
    return volume ? render_csi_volume_with_allocs(call, volume)
                  : refuse(err, ERR_NOT_FOUND, "volume not found");
}

/* The body's namespace wins over the request's. */
static struct csi_volume *read_spec(const struct call *call, struct error *err) {
    const struct spec_request *request = call->request;
    if (json_array_size(request->volumes) != 1) {
        error_set(err, ERR_INVALID, "Volumes must be a list of one volume");
        return NULL;
    }
    CLEANUP(csi_volume_freep)
    struct csi_volume *spec =
        record_decode(&csi_volume_type, json_array_get(request->volumes, 0), err);
    if (!spec || settle_name(&spec->id, request->volume_id, "VolumeID", err) < 0)
        return NULL;
    if (!*spec->namespace)
        text_replace(&spec->namespace, call->namespace);
    if (csi_may_write(call, spec->namespace))
        return TAKE(spec);
    error_denied(err);
    return NULL;
}

static void provide(struct call *call, enum csi_verb verb) {
    struct error err;
    struct csi_volume *spec = read_spec(call, &err);
    if (spec)
        csi_request(call, verb, spec, false);
    else
        call_fail(call, &err);
}

static void create_volume(struct call *call) {
    provide(call, CSI_CREATE);
}

static void register_volume(struct call *call) {
    provide(call, CSI_REGISTER);
}

static void change(struct call *call, enum csi_verb verb) {
    const struct id_request *request = call->request;
    struct csi_volume *spec = record_new(&csi_volume_type);
    text_replace(&spec->id, request->volume_id);
    text_replace(&spec->namespace, call->namespace);
    string_map_merge(&spec->secrets, &request->secrets);
    csi_request(call, verb, spec, request->is_forced);
}

static void delete_volume(struct call *call) {
    change(call, CSI_DELETE);
}

static void deregister_volume(struct call *call) {
    change(call, CSI_DEREGISTER);
}

static void detach_volume(struct call *call) {
    change(call, CSI_DETACH);
}

static json_t *list_plugins(struct call *call, struct error *err) {
    CLEANUP(strings_clear) struct strings ids = {0};
    csi_plugin_ids(call->server->view, call->options->prefix, &ids);
    json_t *stubs = json_array();
    VEC_EACH (char, id, &ids)
        json_array_append_new(stubs, render_csi_plugin_stub(call, id));
    return stubs;
}

static json_t *get_plugin(struct call *call, struct error *err) {
    const char *id = ((const struct plugin_request *)call->request)->plugin_id;
    return csi_plugin_find(call->server->view, id, err) ? render_csi_plugin(call, id) : NULL;
}

static json_t *get_claims(struct call *call, struct error *err) {
    struct view *view = call->server->view;
    const char *id = call->options->alloc_id;
    const struct alloc *alloc = view_alloc(view, id);
    /* A node stops a recovered task that has no claim, so an empty list would be an order. */
    if (!alloc || strcmp(alloc->node_id, call->node_id) != 0 || alloc_may_return(alloc))
        return refuse(err, ERR_UNAVAILABLE, "the servers do not know that the allocation runs");
    AUTO_FREE char *prefix = csi_claims_on_node(call->node_id, id);
    json_t *claims = json_array();
    VIEW_EACH (struct csi_claim, claim, view, prefix) {
        const struct csi_volume *volume = view_csi_volume(view, claim->namespace, claim->volume_id);
        if (volume && !csi_claim_is_over(view, claim))
            json_array_append_new(claims, csi_claim_arguments(view, volume, claim));
    }
    return claims;
}

static const struct listing volumes = {volumes_with_prefix, NULL, render_if_wanted};

#define WRITES .is_exact = true, .timeout_ms = CSI_REQUEST_TIMEOUT_MS

const struct endpoint csi_volume_endpoints[] = {
    {.method = "CSIVolume.List",
     .request = &plugin_request_type,
     .routes = {"GET /v1/volumes?type=csi"},
     .reply_key = "Volumes",
     .access = ACCESS_CAPABILITY,
     .allows = csi_may_list,
     .list = &volumes},
    {.method = "CSIVolume.Get",
     .request = &id_request_type,
     .routes = {"GET /v1/volume/csi/{VolumeID}"},
     .reply_key = "Volume",
     .access = ACCESS_CAPABILITY,
     .allows = csi_may_read,
     .read = get_volume},
    {.method = "CSIVolume.Create",
     .request = &spec_request_type,
     .routes = {"PUT /v1/volume/csi/{VolumeID}/create"},
     .access = ACCESS_CAPABILITY,
     .allows = csi_may_write_somewhere,
     WRITES,
     .run = create_volume},
    {.method = "CSIVolume.Register",
     .request = &spec_request_type,
     .routes = {"PUT /v1/volume/csi/{VolumeID}"},
     .access = ACCESS_CAPABILITY,
     .allows = csi_may_write_somewhere,
     WRITES,
     .run = register_volume},
    {.method = "CSIVolume.Delete",
     .request = &id_request_type,
     .routes = {"DELETE /v1/volume/csi/{VolumeID}/delete"},
     .access = ACCESS_CAPABILITY,
     .allows = csi_may_write,
     WRITES,
     .run = delete_volume},
    {.method = "CSIVolume.Deregister",
     .request = &id_request_type,
     .routes = {"DELETE /v1/volume/csi/{VolumeID}"},
     .access = ACCESS_CAPABILITY,
     .needs = CAP_CSI_WRITE_VOLUME,
     WRITES,
     .run = deregister_volume},
    {.method = "CSIVolume.Unpublish",
     .request = &id_request_type,
     .routes = {"DELETE /v1/volume/csi/{VolumeID}/detach"},
     .access = ACCESS_CAPABILITY,
     .allows = csi_may_mount,
     WRITES,
     .run = detach_volume},
    {.method = "CSIPlugin.List",
     .routes = {"GET /v1/plugins"},
     .reply_key = "Plugins",
     .access = ACCESS_CAPABILITY,
     .needs = CAP_PLUGIN_LIST,
     .read = list_plugins},
    {.method = "CSIPlugin.Get",
     .request = &plugin_request_type,
     .routes = {"GET /v1/plugin/csi/{PluginID}"},
     .reply_key = "Plugin",
     .access = ACCESS_CAPABILITY,
     .needs = CAP_PLUGIN_READ,
     .read = get_plugin},
    {.method = CSI_CLAIMS_METHOD,
     .reply_key = "Claims",
     .access = ACCESS_NODE,
     .is_exact = true,
     .read = get_claims},
    {0},
};
