#include "model/job/refusals.h"

#include "base/text.h"

/* Of an error's message, for the count of the rest and for what callers put in front. */
#define SPARE_BYTES 48

void refusals_add(struct strings *refusals, const char *format, ...) {
    if (refusals->count >= MAX_REFUSALS)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *line = xvasprintf(format, args);
    va_end(args);
    strings_adopt(refusals, text_printable(line));
}

/* What follows the places, each of which is one or two words: `network: port "http": `. */
static const char *cause_of(const char *line) {
    for (const char *colon; (colon = strstr(line, ": ")); line = colon + strlen(": ")) {
        const char *space = strchr(line, ' ');
        if (space < colon && strchr(space + 1, ' ') < colon)
            break;
    }
    return line;
}

int refusals_error(const struct strings *refusals, struct error *err) {
    CLEANUP(strings_clear) struct strings lines = {0};
    CLEANUP(strings_clear) struct strings causes = {0};
    size_t len = SPARE_BYTES;
    VEC_EACH (const char, line, refusals) {
        if (strings_contain(&causes, cause_of(line)) ||
            (lines.count && len + strlen(line) > sizeof(err->message)))
            continue;
        len += strlen(line) + strlen("; ");
        strings_add(&lines, line);
        strings_add(&causes, cause_of(line));
    }
    if (lines.count < refusals->count)
        strings_adopt(&lines,
                      xasprintf("and %s%zu more", refusals->count < MAX_REFUSALS ? "" : "at least ",
                                refusals->count - lines.count));
    AUTO_FREE char *list = strings_join(&lines, "; ");
    return error_set(err, ERR_INVALID, "%s", list);
}
