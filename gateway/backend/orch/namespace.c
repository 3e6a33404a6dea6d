#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/backend/orch/requests.h"

static char *namespaces_with_prefix(const struct call *call) {
    return call_prefix(call, &namespace_table);
}

static json_t *render_if_usable(const struct call *call, const void *record) {
    const struct namespace *namespace = record;
    if (!call_allows(call, CAP_ANY_IN_NAMESPACE, namespace->name))
        return NULL;
    return record_encode(&namespace_type, namespace);
}

static const struct namespace *find_namespace(const struct call *call, struct error *err) {
    const struct namespace *found = view_namespace(call->server->view, requested_name(call));
    if (!found)
        error_set(err, ERR_NOT_FOUND, "Namespace not found");
    return found;
}

static json_t *get_namespace(struct call *call, struct error *err) {
    if (!call_allows(call, CAP_ANY_IN_NAMESPACE, requested_name(call)))
        return deny(err);
    const struct namespace *namespace = find_namespace(call, err);
    return namespace ? record_encode(&namespace_type, namespace) : NULL;
}

static bool has_entries(const json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (json_array_size(value) || json_string_length(value))
            return true;
    return false;
}

/* Dropped in silence, these would leave a namespace less restricted than its owner believes. */
static int check_no_restrictions(const json_t *definition, struct error *err) {
    const json_t *pools = json_object_get(definition, "NodePoolConfiguration");
    const json_t *allowed = json_object_get(pools, "Allowed");
    /* Nomad takes it for the default pool alone, and a record could not tell it from no list. */
    if (json_is_array(allowed) && !json_array_size(allowed) &&
        !json_array_size(json_object_get(pools, "Denied")))
        return error_set(err, ERR_INVALID, "allowed is empty: list the pools, or leave it out");
    const char *pool = json_text_at(pools, "Default");
    const char *found = *json_text_at(definition, "Quota") ? "Quota" : NULL;
    if (has_entries(json_object_get(definition, "Capabilities")))
        found = "Capabilities";
    if (*pool && !text_equal(pool, "default"))
        found = "default node pool";
    return found ? error_set(err, ERR_INVALID, "a namespace's %s is not supported", found) : 0;
}

static json_t *put_namespace(struct call *call, struct txn *txn, struct error *err) {
    const struct definition_request *request = call->request;
    CLEANUP(namespace_freep)
    struct namespace *namespace =
        decode_body(&namespace_type, request->definition, "Definition", err);
    if (!namespace || settle_name(&namespace->name, request->name, "Name", err) < 0 ||
        namespace_validate(namespace, err) < 0 ||
        check_no_restrictions(request->definition, err) < 0)
        return NULL;
    struct namespace stored = *namespace;
    if (stored.pools && !stored.pools->allowed.count && !stored.pools->denied.count)
        stored.pools = NULL;
    txn_put(txn, &namespace_table, &stored);
    return json_null();
}

/* The ID of a job that runs or may yet, or NULL. A purged job's allocations outlast its record. */
static const char *find_live_job(struct view *view, const char *namespace) {
    AUTO_FREE char *jobs = xasprintf("%s/%s/", job_table.name, namespace);
    VIEW_EACH (struct job, job, view, jobs)
        if (!job_is_dead(view, job))
            return job->id;
    AUTO_FREE char *allocs = allocs_of_namespace(namespace);
    VIEW_EACH (struct alloc, alloc, view, allocs)
        if (!alloc_is_finished(alloc))
            return alloc->job_id;
    return NULL;
}

static json_t *delete_namespace(struct call *call, struct txn *txn, struct error *err) {
    if (text_equal(requested_name(call), DEFAULT_NAMESPACE))
        return refuse(err, ERR_INVALID, "can not delete default namespace");
    const struct namespace *namespace = find_namespace(call, err);
    if (!namespace)
        return NULL;
    const char *live = find_live_job(call->server->view, namespace->name);
    if (live)
        return refuse(err, ERR_INVALID, "namespace \"%s\" has non-terminal jobs, such as \"%s\"",
                      namespace->name, live);
    VIEW_EACH (struct host_volume, volume, call->server->view, "host-volume/")
        if (text_equal(volume->namespace, namespace->name))
            return refuse(err, ERR_INVALID, "namespace \"%s\" has volumes, such as \"%s\"",
                          namespace->name, volume->name);
    AUTO_FREE char *csi_volumes = xasprintf("csi-volume/%s/", namespace->name);
    VIEW_EACH (struct csi_volume, volume, call->server->view, csi_volumes)
        if (volume->state != CSI_VOLUME_FAILED)
            return refuse(err, ERR_INVALID, "namespace \"%s\" has volumes, such as \"%s\"",
                          namespace->name, volume->id);
    AUTO_FREE char *marker = xasprintf(REGISTRATIONS_MARKER, namespace->name);
    txn_delete(txn, &marker_table, &(struct marker){.name = marker});
    txn_delete(txn, &namespace_table, namespace);
    return json_null();
}

static const struct listing namespaces = {namespaces_with_prefix, NULL, render_if_usable};

const struct endpoint namespace_endpoints[] = {
    {
        .method = "Namespace.ListNamespaces",
        .routes = {"GET /v1/namespaces"},
        .reply_key = "Namespaces",
        .access = ACCESS_ANY_CALLER,
        .list = &namespaces,
    },
    {
        .method = "Namespace.GetNamespace",
        .request = &name_request_type,
        .routes = {"GET /v1/namespace/{Name}"},
        .reply_key = "Namespace",
        .access = ACCESS_ANY_CALLER,
        .read = get_namespace,
    },
    {
        .method = "Namespace.UpsertNamespace",
        .request = &definition_request_type,
        .routes = {"PUT /v1/namespace", "PUT /v1/namespace/{Name}"},
        .body_key = "Definition",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .write = put_namespace,
    },
    {
        .method = "Namespace.DeleteNamespace",
        .request = &name_request_type,
        .routes = {"DELETE /v1/namespace/{Name}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .write = delete_namespace,
    },
    {0},
};
