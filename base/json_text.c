#include "base/json_text.h"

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
