#include "model/node_pool.h"

#include "model/check.h"

#define MAX_DESCRIPTION_BYTES 256

static const struct field node_pool_fields[] = {
    FIELD(node_pool, name, "Name", FIELD_STRING),
    FIELD(node_pool, description, "Description", FIELD_STRING),
    FIELD(node_pool, meta, "Meta", FIELD_STRING_MAP),
    STAMP_FIELDS(node_pool),
};
const struct record_type node_pool_type = RECORD_TYPE(node_pool, node_pool_fields);

int node_pool_validate(const struct node_pool *pool, struct error *err) {
    if (check_identifier("name", pool->name, "-_", err) < 0 ||
        check_text("description", pool->description, MAX_DESCRIPTION_BYTES, err) < 0)
        return -1;
    return check_map("meta", &pool->meta, err);
}
