/* Prints the endpoint table as JSON, for tests/e2e/access/test_access.py. It says how to call each
 * row, and leaves out who may: the test must know that by itself. */
#include <stdio.h>

#include "gateway/core/endpoint.h"
#include "gateway/server.h"

int main(void) {
    json_auto_t *rows = json_array();
    CLEANUP(vec_clear) struct vec endpoints = {0};
    server_list_endpoints(&endpoints);
    VEC_EACH (const struct endpoint, row, &endpoints) {
        json_t *routes = json_array();
        for (size_t i = 0; i < ARRAY_SIZE(row->routes) && row->routes[i]; i++)
            json_array_append_new(routes, json_string(row->routes[i]));
        json_array_append_new(rows, json_pack("{ss so ss? sb sb}", "method", row->method, "routes",
                                              routes, "body_key", row->body_key, "is_stream",
                                              row->is_stream, "is_download", row->is_download));
    }
    return json_dumpf(rows, stdout, JSON_INDENT(1)) < 0;
}
