#include "model/check.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"

#define MAX_MAP_ENTRIES 1024
/* The kernel refuses to run a program that has a variable of 128 KiB. */
#define MAX_MAP_VALUE_BYTES (127 * KIB)

int check_text(const char *what, const char *text, size_t max_bytes, struct error *err) {
    if (strlen(text) > max_bytes)
        return error_set(err, ERR_INVALID, "%s is longer than %zu bytes", what, max_bytes);
    AUTO_FREE char *printable = text_printable(text);
    if (!text_equal(text, printable))
        return error_set(err, ERR_INVALID, "%s \"%s\" has a character that cannot be printed", what,
                         printable);
    return 0;
}

int check_name(const char *what, const char *name, const char *forbidden, struct error *err) {
    if (!*name)
        return error_set(err, ERR_INVALID, "%s is missing", what);
    if (check_text(what, name, MAX_NAME_BYTES, err) < 0)
        return -1;
    const char *bad = strpbrk(name, forbidden);
    return bad ? error_set(err, ERR_INVALID, "%s \"%s\" must not contain '%c'", what, name, *bad)
               : 0;
}

int check_identifier(const char *what, const char *name, const char *punctuation,
                     struct error *err) {
    if (check_name(what, name, "", err) < 0)
        return -1;
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr(punctuation, *at))
            return error_set(err, ERR_INVALID,
                             "invalid %s \"%s\": use only letters, digits and \"%s\"", what, name,
                             punctuation);
    return 0;
}

int check_range(const char *what, int64_t value, int64_t min, int64_t max, struct error *err) {
    if (value >= min && value <= max)
        return 0;
    return error_set(err, ERR_INVALID, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64,
                     what, min, max, value);
}

int check_size(const char *what, const json_t *json, size_t max_bytes, struct error *err) {
    size_t bytes = json_dumpb(json, NULL, 0, JSON_COMPACT);
    if (bytes > max_bytes)
        return error_set(err, ERR_TOO_LARGE, "%s is larger than the limit of %zu bytes", what,
                         max_bytes);
    return bytes ? 0 : error_set(err, ERR_INVALID, "%s holds text that is not UTF-8", what);
}

int check_map(const char *what, const struct string_map *map, struct error *err) {
    if (map->count > MAX_MAP_ENTRIES)
        return error_set(err, ERR_INVALID, "%s has more than %d entries", what, MAX_MAP_ENTRIES);
    for (size_t i = 0; i < map->count; i++) {
        if (check_name("key", map->pairs[i].key, "=", err) < 0)
            return error_wrap(err, "%s", what);
        if (strlen(map->pairs[i].value) > MAX_MAP_VALUE_BYTES)
            return error_set(err, ERR_INVALID, "%s: \"%s\" is longer than %zu bytes", what,
                             map->pairs[i].key, MAX_MAP_VALUE_BYTES);
    }
    return 0;
}
