#include "auth/claims.h"

#include "base/text.h"

/* In a JSON pointer, "~1" is a slash and "~0" a tilde. */
static void unescape(char *part) {
    char *to = part;
    for (const char *from = part; *from; from++) {
        if (*from == '~' && (from[1] == '0' || from[1] == '1'))
            *to++ = *++from == '0' ? '~' : '/';
        else
            *to++ = *from;
    }
    *to = '\0';
}

/* `source` is a claim's name, or a JSON pointer. NULL if the claim is absent or null. */
static const json_t *find_claim(const json_t *claims, const char *source) {
    const json_t *value = *source == '/' ? claims : json_object_get(claims, source);
    AUTO_FREE char *pointer = *source == '/' ? xstrdup(source + 1) : NULL;
    for (char *rest = pointer, *part; (part = strsep(&rest, "/"));) {
        int64_t index;
        unescape(part);
        value = json_is_array(value) && text_to_int(part, 0, INT32_MAX, &index)
                    ? json_array_get(value, (size_t)index)
                    : json_object_get(value, part);
    }
    return json_is_null(value) ? NULL : value;
}

/* NULL for an object, for null, and for a string that a NUL byte would cut short. */
static json_t *as_text(const json_t *claim) {
    if (json_is_string(claim))
        return strlen(json_string_value(claim)) == json_string_length(claim) ? json_deep_copy(claim)
                                                                             : NULL;
    if (json_is_object(claim) || json_is_null(claim))
        return NULL;
    AUTO_FREE char *text = json_is_real(claim) ? xasprintf("%.17g", json_real_value(claim))
                                               : json_dumps(claim, JSON_COMPACT | JSON_ENCODE_ANY);
    return json_string(text);
}

/* A single value counts as a list of one. Empty strings are left out. */
static json_t *as_list(const json_t *claim) {
    json_auto_t *list = json_array();
    size_t count = json_is_array(claim) ? json_array_size(claim) : 1;
    for (size_t i = 0; i < count; i++) {
        json_auto_t *text = as_text(json_is_array(claim) ? json_array_get(claim, i) : claim);
        if (!text)
            return NULL;
        if (json_string_length(text))
            json_array_append(list, text);
    }
    return json_incref(list);
}

static json_t *map_each(const struct string_map *mappings, const json_t *claims,
                        json_t *(*convert)(const json_t *), struct error *err) {
    json_auto_t *mapped = json_object();
    for (size_t i = 0; i < mappings->count; i++) {
        const struct string_pair *mapping = &mappings->pairs[i];
        const json_t *claim = find_claim(claims, mapping->key);
        if (claim && json_object_set_new(mapped, mapping->value, convert(claim)) < 0) {
            error_set(err, ERR_INVALID, "the claim \"%s\" cannot be read as text", mapping->key);
            return NULL;
        }
    }
    return json_incref(mapped);
}

json_t *claims_map(const struct auth_method_config *config, const json_t *claims,
                   struct error *err) {
    json_auto_t *values = map_each(&config->claim_mappings, claims, as_text, err);
    json_auto_t *lists =
        values ? map_each(&config->list_claim_mappings, claims, as_list, err) : NULL;
    return lists ? json_pack("{sO sO}", "value", values, "list", lists) : NULL;
}
