#include "model/namespace.h"

static const struct field namespace_fields[] = {
    FIELD(namespace, name, "Name", FIELD_STRING),
    FIELD(namespace, description, "Description", FIELD_STRING),
    FIELD(namespace, meta, "Meta", FIELD_STRING_MAP),
    STAMP_FIELDS(namespace),
};
const struct record_type namespace_type = RECORD_TYPE(namespace, namespace_fields);
