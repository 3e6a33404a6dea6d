#include "model/namespace.h"

#include "model/check.h"

#define MAX_DESCRIPTION_BYTES 256

static const struct field namespace_fields[] = {
    FIELD(namespace, name, "Name", FIELD_STRING),
    FIELD(namespace, description, "Description", FIELD_STRING),
    FIELD(namespace, meta, "Meta", FIELD_STRING_MAP),
    STAMP_FIELDS(namespace),
};
const struct record_type namespace_type = RECORD_TYPE(namespace, namespace_fields);

int namespace_validate(const struct namespace *namespace, struct error *err) {
    if (check_identifier("name", namespace->name, "-", err) < 0 ||
        check_text("description", namespace->description, MAX_DESCRIPTION_BYTES, err) < 0)
        return -1;
    return check_map("meta", &namespace->meta, err);
}
