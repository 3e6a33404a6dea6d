#include "model/audit_link.h"

#include <inttypes.h>

#include "base/id.h"
#include "base/text.h"

#define HASH_KEY ",\"Hash\":\""
#define UNHASHED_BYTES (strlen(HASH_KEY) + SHA256_HEX_DIGITS + strlen("\"}"))
#define MAX_SEQ_DIGITS 18

struct audit_link audit_link_origin(void) {
    struct audit_link origin = {0};
    uint64_t id;
    random_fill(&id, sizeof(id));
    AUTO_FREE char *digits = xasprintf("%016" PRIx64, id);
    text_copy(origin.chain, sizeof(origin.chain), digits);
    memset(origin.hash.text, '0', SHA256_HEX_DIGITS);
    return origin;
}

void audit_link_append(struct audit_link *link, struct span object, const char *after,
                       struct buf *out) {
    size_t start = out->len;
    link->seq++;
    link->prev = link->hash;
    buf_append(out, span_of(object.data, object.len - strlen("}")));
    if (after)
        buf_printf(out, ",\"After\":\"%s\"", after);
    buf_printf(out, ",\"Chain\":\"%s\",\"Seq\":%" PRId64 ",\"Prev\":\"%s\"", link->chain, link->seq,
               link->prev.text);
    link->hash = sha256_of(span_of(buf_span(out).data + start, out->len - start));
    buf_printf(out, HASH_KEY "%s\"}\n", link->hash.text);
}

static bool drop_ending(struct span *line, const char *ending) {
    size_t len = strlen(ending);
    if (line->len < len || memcmp(line->data + line->len - len, ending, len) != 0)
        return false;
    line->len -= len;
    return true;
}

/* Moves up to `most` of the last characters to `out`, with a NUL. Returns how many. */
static size_t take_last(struct span *line, const char *allowed, size_t most, char *out) {
    size_t count = 0;
    for (; count < MIN(most, line->len); count++) {
        uint8_t character = line->data[line->len - count - 1];
        if (!character || !strchr(allowed, character))
            break;
    }
    line->len -= count;
    memcpy(out, line->data + line->len, count);
    out[count] = 0;
    return count;
}

static bool take_last_hex(struct span *line, const char *key, size_t digits, char *out) {
    return drop_ending(line, "\"") && take_last(line, "0123456789abcdef", digits, out) == digits &&
           drop_ending(line, key);
}

bool audit_link_read(struct span line, struct audit_link *link) {
    char seq[MAX_SEQ_DIGITS + 1];
    return drop_ending(&line, "}") &&
           take_last_hex(&line, HASH_KEY, SHA256_HEX_DIGITS, link->hash.text) &&
           take_last_hex(&line, ",\"Prev\":\"", SHA256_HEX_DIGITS, link->prev.text) &&
           take_last(&line, "0123456789", MAX_SEQ_DIGITS, seq) &&
           text_to_int(seq, 1, INT64_MAX, &link->seq) && drop_ending(&line, ",\"Seq\":") &&
           take_last_hex(&line, ",\"Chain\":\"", AUDIT_CHAIN_ID_DIGITS, link->chain);
}

bool audit_link_matches(const struct audit_link *link, struct span line) {
    struct sha256_hex hash = sha256_of(span_of(line.data, line.len - UNHASHED_BYTES));
    return text_equal(hash.text, link->hash.text);
}
