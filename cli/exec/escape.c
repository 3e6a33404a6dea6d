#include "cli/exec/escape.h"

char escape_filter(struct escape *escape, struct span typed, struct buf *text) {
    for (const uint8_t *key = typed.data; key < typed.data + typed.len; key++) {
        bool follows_escape = escape->pending;
        escape->pending = !follows_escape && !escape->mid_line && *key == escape->character;
        if (follows_escape && *key && strchr(escape->commands, *key))
            return (char)*key;
        if (follows_escape && *key != escape->character)
            buf_append(text, span_of(&(uint8_t){(uint8_t)escape->character}, 1));
        if (!escape->pending)
            buf_append(text, span_of(key, 1));
        escape->mid_line = *key != '\r' && *key != '\n';
    }
    return 0;
}
