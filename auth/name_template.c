#include "auth/name_template.h"

#include <ctype.h>

#include "base/buf.h"
#include "base/text.h"

#define MAX_TEMPLATE_BYTES 1024
#define MAX_NAME_BYTES (64 * KIB)

/* Reads what follows a "${", and moves `*at` past its "}". To free. */
static char *read_variable(const char **at, struct error *err) {
    const char *start = *at + strspn(*at, " "), *end = start;
    while (isalnum((unsigned char)*end) || (*end && strchr("._-", *end)))
        end++;
    const char *close = end + strspn(end, " ");
    if (end == start || *close != '}') {
        error_set(err, ERR_INVALID, "\"${\" takes one variable and a \"}\", as in ${value.team}");
        return NULL;
    }
    *at = close + 1;
    return xstrndup(start, (size_t)(end - start));
}

/* Without `variables`, every variable is empty. */
static int fill(const char *at, const struct string_map *variables, struct buf *out,
                struct error *err) {
    while (*at) {
        if (text_after(at, "$${")) {
            buf_printf(out, "${");
            at += strlen("$${");
        } else if (text_after(at, "${")) {
            at += strlen("${");
            AUTO_FREE char *name = read_variable(&at, err);
            if (!name)
                return -1;
            const char *value = variables ? string_map_get(variables, name) : "";
            if (!value)
                return error_set(err, ERR_INVALID, "unknown variable accessed: %s", name);
            buf_printf(out, "%s", value);
            if (out->len > MAX_NAME_BYTES)
                return error_set(err, ERR_INVALID, "%s is too long", name);
        } else {
            buf_printf(out, "%c", *at++);
        }
    }
    return 0;
}

int name_template_check(const char *template, struct error *err) {
    if (strlen(template) > MAX_TEMPLATE_BYTES)
        return error_set(err, ERR_INVALID, "over %d bytes", MAX_TEMPLATE_BYTES);
    AUTO_BUF struct buf ignored = {0};
    return fill(template, NULL, &ignored, err);
}

char *name_template_fill(const char *template, const struct string_map *variables,
                         struct error *err) {
    AUTO_BUF struct buf name = {0};
    return fill(template, variables, &name, err) < 0 ? NULL : xstrdup(buf_text(&name));
}
