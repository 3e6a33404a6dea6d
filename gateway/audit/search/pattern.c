#include "gateway/audit/search/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/text.h"

#define CONTEXT_BYTES ((size_t)200) /* on each side */

struct pattern {
    pcre2_code *code;
    pcre2_match_data *found;
};

struct pattern *pattern_new(const char *text, struct error *err) {
    AUTO_FREE char *printable = text_printable(text);
    int problem;
    PCRE2_SIZE at;
    pcre2_code *code =
        *text && strlen(text) <= PATTERN_MAX_BYTES && text_equal(text, printable)
            ? pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                            PCRE2_LITERAL | PCRE2_CASELESS | PCRE2_UTF | PCRE2_MATCH_INVALID_UTF,
                            &problem, &at, NULL)
            : NULL;
    if (!code) {
        error_set(err, ERR_INVALID,
                  "the text to search for must be 1 to %d bytes of one line, with no control "
                  "characters",
                  PATTERN_MAX_BYTES);
        return NULL;
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    struct pattern *pattern = NEW(struct pattern);
    *pattern = (struct pattern){code, pcre2_match_data_create(1, NULL)};
    return pattern;
}

void pattern_freep(struct pattern **pattern) {
    if (!*pattern)
        return;
    pcre2_match_data_free((*pattern)->found);
    pcre2_code_free((*pattern)->code);
    free(*pattern);
}

bool pattern_find(struct pattern *pattern, struct span text, size_t from, struct match *match) {
    if (pcre2_match(pattern->code, text.data, text.len, from, 0, pattern->found, NULL) < 0)
        return false;
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(pattern->found);
    *match = (struct match){ends[0], ends[1]};
    return true;
}

char *match_in_context(struct span line, struct match match) {
    size_t context = line.len > 2 * CONTEXT_BYTES ? CONTEXT_BYTES : line.len;
    size_t start = match.start - MIN(match.start, context);
    size_t end = MIN(match.end + context, line.len);
    while (start < match.start && (line.data[start] & 0xc0) == 0x80)
        start++;
    while (end > match.end && end < line.len && (line.data[end] & 0xc0) == 0x80)
        end--;
    return xasprintf("%s%.*s%s", start ? "..." : "", (int)(end - start), line.data + start,
                     end < line.len ? "..." : "");
}
