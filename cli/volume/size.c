#include "cli/volume/size.h"

#include <ctype.h>

#include "base/record.h"
#include "base/text.h"

#define DIGITS "0123456789"

static const char prefixes[] = "KMGTP";

bool size_parse(const char *text, int64_t *bytes) {
    text += strspn(text, " ");
    const char *unit = text + strspn(text, DIGITS);
    if (unit == text)
        return false;
    if (*unit == '.')
        unit += 1 + strspn(unit + 1, DIGITS);
    AUTO_FREE char *number = xstrndup(text, (size_t)(unit - text));
    long double size = strtold(number, NULL);
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bool is_binary = unit[1] == 'i' || unit[1] == 'I';
        for (const char *step = prefixes; step <= prefix; step++)
            size *= is_binary ? 1024 : 1000;
        unit += is_binary ? 2 : 1;
    }
    if (*unit == 'B' || *unit == 'b')
        unit++;
    if (unit[strspn(unit, " ")] || size >= (long double)INT64_MAX)
        return false;
    *bytes = (int64_t)(size + 0.5L);
    return prefix || (long double)*bytes == size; /* "1.5" lacks its unit */
}

/* "1.5 GiB", to free. */
static char *size_format(int64_t bytes) {
    double size = (double)bytes;
    size_t steps = 0;
    for (; size >= 1024 && prefixes[steps]; steps++)
        size /= 1024;
    return steps ? xasprintf("%.4g %ciB", size, prefixes[steps - 1]) : xasprintf("%.0f B", size);
}

void size_describe(json_t *object, const char *key) {
    int64_t bytes = json_int_at(object, key);
    AUTO_FREE char *size = size_format(bytes);
    json_set_text(object, "Size", bytes ? size : "");
}
