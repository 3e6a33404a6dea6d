#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/render.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/backend/orch/volumes/host_request.h"
#include "gateway/scheduler/volumes.h"

struct list_request {
    char *type;
    char *node_pool;
};

static const struct field list_fields[] = {
    FIELD(list_request, type, "VolumeType", FIELD_STRING),
    FIELD(list_request, node_pool, "NodePool", FIELD_STRING),
};
static const struct record_type list_request_type = RECORD_TYPE(list_request, list_fields);

struct id_request {
    char *volume_id;
    bool is_forced; /* of a delete */
};

static const struct field id_fields[] = {
    FIELD(id_request, volume_id, "VolumeID", FIELD_STRING),
    FIELD(id_request, is_forced, "Force", FIELD_BOOL),
};
static const struct record_type id_request_type = RECORD_TYPE(id_request, id_fields);

struct spec_request {
    json_t *volume;
};

static const struct field spec_fields[] = {
    FIELD(spec_request, volume, "Volume", FIELD_JSON),
};
static const struct record_type spec_request_type = RECORD_TYPE(spec_request, spec_fields);

static bool is_unset_or(const char *wanted, const char *value) {
    return !*wanted || text_equal(wanted, value);
}

static int check_volume_type(const struct call *call, struct error *err) {
    const struct list_request *request = call->request;
    if (is_unset_or(request->type, "host"))
        return 0;
    return error_set(err, ERR_INVALID, "type must be host or csi");
}

static char *all_volumes(const struct call *call) {
    return xasprintf("%s/", host_volume_table.name);
}

static const char *volume_namespace(const void *record) {
    return ((const struct host_volume *)record)->namespace;
}

static json_t *render_if_wanted(const struct call *call, const void *record) {
    static const char *const keys[] = {
        "ID",         "Name",          "Namespace", "PluginID",    "NodeID",
        "NodePool",   "CapacityBytes", "State",     "CreateIndex", "ModifyIndex",
        "CreateTime", "ModifyTime",    NULL,
    };
    const struct list_request *request = call->request;
    const struct host_volume *volume = record;
    const char *prefix = call->options->prefix;
    if (!is_unset_or(call->options->node_id, volume->node_id) ||
        !(is_unset_or(request->node_pool, volume->node_pool) ||
          is_unset_or(request->node_pool, ALL_POOLS)) ||
        !(text_after(volume->id, prefix) || text_after(volume->name, prefix)))
        return NULL;
    json_auto_t *whole = host_volume_encode(volume);
    return render_part(whole, keys);
}

/* A volume of another namespace counts as missing, and leaves no trace in a query's index. */
static const struct host_volume *find_volume(const struct call *call, struct error *err) {
    const char *id = ((const struct id_request *)call->request)->volume_id;
    AUTO_FREE char *key = xasprintf("%s/%s", host_volume_table.name, id);
    struct view_cursor cursor;
    const struct host_volume *volume = view_first_quietly(call->server->view, &cursor, key, "");
    if (!volume || !text_equal(volume->id, id) ||
        !(text_equal(call->namespace, "*") || text_equal(call->namespace, volume->namespace)) ||
        !call_allows(call, call->endpoint->needs, volume->namespace)) {
        error_set(err, ERR_NOT_FOUND, "volume not found");
        return NULL;
    }
    view_note(call->server->view, volume);
    return volume;
}

static json_t *get_volume(struct call *call, struct error *err) {
    const struct host_volume *volume = find_volume(call, err);
    if (!volume)
        return NULL;
    CLEANUP(vec_clear) struct vec users = {0};
    host_volume_users(call->server->view, volume, &users);
    json_t *json = host_volume_encode(volume), *stubs = json_array();
    VEC_EACH (const struct alloc, alloc, &users) {
        json_t *stub = render_alloc_stub(call, alloc);
        if (!call_allows(call, CAP_READ_JOB, alloc->namespace))
            json_object_del(stub, "TaskStates");
        json_array_append_new(stubs, stub);
    }
    json_object_set_new(json, "Allocations", stubs);
    return json;
}

/* The body's namespace wins over the request's. */
static struct host_volume *read_spec(const struct call *call, struct error *err) {
    const struct spec_request *request = call->request;
    CLEANUP(host_volume_freep)
    struct host_volume *spec = decode_body(&host_volume_type, request->volume, "Volume", err);
    if (!spec)
        return NULL;
    if (!*spec->namespace)
        text_replace(&spec->namespace, call->namespace);
    if (!call_allows(call, call->endpoint->needs, spec->namespace)) {
        error_denied(err);
        return NULL;
    }
    return TAKE(spec);
}

static void provide_volume(struct call *call, enum volume_verb verb) {
    struct error err;
    struct host_volume *spec = read_spec(call, &err);
    if (spec)
        volume_request(call, verb, spec, false);
    else
        call_fail(call, &err);
}

static void create_volume(struct call *call) {
    provide_volume(call, VERB_CREATE);
}

static void register_volume(struct call *call) {
    provide_volume(call, VERB_REGISTER);
}

static void delete_volume(struct call *call) {
    const struct id_request *request = call->request;
    struct error err;
    const struct host_volume *volume = find_volume(call, &err);
    if (volume)
        volume_request(call, VERB_DELETE, record_copy(&host_volume_type, volume),
                       request->is_forced);
    else
        call_fail(call, &err);
}

static const struct listing volumes = {all_volumes, volume_namespace, render_if_wanted};

const struct endpoint host_volume_endpoints[] = {
    {
        .method = "HostVolume.List",
        .request = &list_request_type,
        .routes = {"GET /v1/volumes"},
        .reply_key = "Volumes",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_HOST_VOLUME_READ,
        .list = &volumes,
        .check = check_volume_type,
    },
    {
        .method = "HostVolume.Get",
        .request = &id_request_type,
        .routes = {"GET /v1/volume/host/{VolumeID}"},
        .reply_key = "Volume",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_HOST_VOLUME_READ,
        .read = get_volume,
    },
    {
        .method = "HostVolume.Create",
        .request = &spec_request_type,
        .routes = {"PUT /v1/volume/host/create"},
        .access = ACCESS_ANY_CALLER,
        .needs = CAP_HOST_VOLUME_CREATE,
        .is_exact = true,
        .timeout_ms = VOLUME_REQUEST_TIMEOUT_MS,
        .run = create_volume,
    },
    {
        .method = "HostVolume.Register",
        .request = &spec_request_type,
        .routes = {"PUT /v1/volume/host/register"},
        .access = ACCESS_ANY_CALLER,
        .needs = CAP_HOST_VOLUME_REGISTER,
        .is_exact = true,
        .timeout_ms = VOLUME_REQUEST_TIMEOUT_MS,
        .run = register_volume,
    },
    {
        .method = "HostVolume.Delete",
        .request = &id_request_type,
        .routes = {"DELETE /v1/volume/host/{VolumeID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_HOST_VOLUME_DELETE,
        .is_exact = true,
        .timeout_ms = VOLUME_REQUEST_TIMEOUT_MS,
        .run = delete_volume,
    },
    {0},
};
