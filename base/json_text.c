#include "base/json_text.h"

#include <string.h>

/* As jansson allocates them, a member's key included. */
#define VALUE_BYTES 80
#define CONTAINER_BYTES 240

size_t json_parsed_size(struct span text) {
    size_t size = text.len;
    bool in_string = false;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (byte == '"')
            in_string = !in_string;
        else if (in_string)
            i += byte == '\\';
        else if (byte == ',' || byte == ':')
            size += VALUE_BYTES;
        else if (byte == '{' || byte == '[')
            size += CONTAINER_BYTES;
    }
    return size;
}

size_t json_held_size(json_t *value) {
    if (!json_is_array(value) && !json_is_object(value))
        return VALUE_BYTES + json_string_length(value);
    size_t size = CONTAINER_BYTES, index;
    const char *key;
    json_t *member;
    json_array_foreach (value, index, member)
        size += json_held_size(member);
    json_object_foreach (value, key, member)
        size += VALUE_BYTES + strlen(key) + json_held_size(member);
    return size;
}
