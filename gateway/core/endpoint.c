#include "gateway/core/endpoint.h"

#include "base/text.h"

static const struct endpoint *const tables[] = {
    exec_endpoints,        lifecycle_endpoints,  logs_endpoints,         acl_endpoints,
    alloc_endpoints,       client_endpoints,     evaluation_endpoints,   job_endpoints,
    namespace_endpoints,   metrics_endpoints,    node_pool_endpoints,    node_endpoints,
    operator_endpoints,    recording_endpoints,  session_endpoints,      status_endpoints,
    host_volume_endpoints, csi_volume_endpoints, csi_external_endpoints, csi_controller_endpoints,
};

const struct endpoint *const *all_endpoints(void) {
    static struct vec rows;
    if (rows.count)
        return (const struct endpoint *const *)rows.items;
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        for (const struct endpoint *row = tables[i]; row->method; row++)
            vec_push(&rows, (void *)row);
    vec_push(&rows, NULL);
    return (const struct endpoint *const *)rows.items;
}

const struct endpoint *endpoint_named(const char *method) {
    const struct endpoint *const *row = all_endpoints();
    while (*row && !text_equal((*row)->method, method))
        row++;
    return *row;
}

int error_denied(struct error *err) {
    return error_set(err, ERR_DENIED, "Permission denied");
}
