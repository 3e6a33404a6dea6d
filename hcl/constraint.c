#include "hcl/constraint.h"

#include "base/text.h"

static json_t *parse_type(json_t *written, int depth, struct error *err);

static json_t *not_a_type(struct error *err) {
    error_set(err, ERR_INVALID,
              "a type is string, number, bool, list(TYPE), set(TYPE), map(TYPE), "
              "tuple([TYPE, ...]) or object({ NAME = TYPE, ... })");
    return NULL;
}

/* The types that a tuple or an object holds. */
static json_t *parse_members(json_t *written, int depth, struct error *err) {
    json_auto_t *types = json_copy(written);
    size_t index;
    const char *key;
    json_t *member;
    json_array_foreach (written, index, member)
        if (json_array_set_new(types, index, parse_type(member, depth, err)) < 0)
            return NULL;
    json_object_foreach (written, key, member)
        if (json_object_set_new(types, key, parse_type(member, depth, err)) < 0)
            return NULL;
    return TAKE(types);
}

static json_t *parse_type(json_t *written, int depth, struct error *err) {
    const char *text = json_string_value(written);
    if (!text || depth > HCL_MAX_DEPTH)
        return not_a_type(err);
    text = text_after(text, "${") ?: text; /* JSON has no bare names */
    AUTO_FREE char *name = xstrndup(text, strcspn(text, " \t(}"));
    const char *open = strchr(text, '(');
    if (!open && (text_equal(name, "string") || text_equal(name, "number") ||
                  text_equal(name, "bool") || text_equal(name, "any")))
        return json_string(name);
    size_t len = open ? hcl_bracketed_length(open) : 0;
    json_auto_t *inner = len ? hcl_parse_expression("", span_of(open + 1, len - 2), err) : NULL;
    json_t *held;
    if (text_equal(name, "list") || text_equal(name, "set") || text_equal(name, "map"))
        held = parse_type(inner, depth + 1, err);
    else if (json_is_array(inner) ? text_equal(name, "tuple")
                                  : json_is_object(inner) && text_equal(name, "object"))
        held = parse_members(inner, depth + 1, err);
    else
        return not_a_type(err);
    return held ? json_pack("[so]", name, held) : NULL;
}

json_t *hcl_constraint_parse(json_t *written, struct error *err) {
    return parse_type(written, 0, err);
}

json_t *hcl_constraint_of(const json_t *value) {
    return json_string(json_is_string(value)    ? "string"
                       : json_is_number(value)  ? "number"
                       : json_is_boolean(value) ? "bool"
                                                : "any");
}

static json_t *convert_simple(json_t *value, const char *type) {
    AUTO_FREE char *text = hcl_scalar_text(value);
    if (!text)
        return NULL;
    if (text_equal(type, "string"))
        return json_string_nocheck(text);
    if (text_equal(type, "number"))
        return json_is_number(value) ? json_incref(value) : hcl_number(span_of_text(text));
    bool is_true = text_equal(text, "true") || text_equal(text, "1");
    bool is_false = text_equal(text, "false") || text_equal(text, "0");
    return (is_true || is_false) && !json_is_number(value) ? json_boolean(is_true) : NULL;
}

static int compare_members(const void *left, const void *right) {
    json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    if (json_is_number(a) && json_is_number(b))
        return (json_number_value(a) > json_number_value(b)) -
               (json_number_value(a) < json_number_value(b));
    if (json_is_string(a) && json_is_string(b))
        return strcmp(json_string_value(a), json_string_value(b));
    AUTO_FREE char *first = json_dumps(a, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    AUTO_FREE char *second = json_dumps(b, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    return strcmp(first ?: "", second ?: "");
}

/* A set is sorted, and holds each value once. */
static json_t *to_set(json_t *list) {
    CLEANUP(vec_clear) struct vec members = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(&members, json_array_get(list, i));
    if (members.count)
        qsort(members.items, members.count, sizeof(*members.items), compare_members);
    json_t *set = json_array();
    for (size_t i = 0; i < members.count; i++)
        if (!i || compare_members(&members.items[i - 1], &members.items[i]))
            json_array_append(set, members.items[i]);
    return set;
}

static json_t *convert_list(json_t *list, const char *kind, json_t *held, struct error *err) {
    bool is_tuple = text_equal(kind, "tuple");
    if (is_tuple && json_array_size(list) != json_array_size(held)) {
        error_set(err, ERR_INVALID, "must be a list of %zu items", json_array_size(held));
        return NULL;
    }
    json_auto_t *converted = json_array();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *type = is_tuple ? json_array_get(held, i) : held;
        if (json_array_append_new(converted, hcl_convert(json_array_get(list, i), type, err)) < 0) {
            error_wrap(err, "item %zu", i + 1);
            return NULL;
        }
    }
    return text_equal(kind, "set") ? to_set(converted) : TAKE(converted);
}

/* An object loses the members that its type does not name. */
static json_t *convert_members(json_t *object, bool is_map, json_t *held, struct error *err) {
    json_auto_t *converted = json_object();
    json_t *names = is_map ? object : held;
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        const char *key = json_object_iter_key(at);
        json_t *member = json_object_get(object, key);
        json_t *type = is_map ? held : json_object_get(held, key);
        if (!member) {
            error_set(err, ERR_INVALID, "\"%s\" is missing", key);
            return NULL;
        }
        if (json_object_set_new(converted, key, hcl_convert(member, type, err)) < 0) {
            error_wrap(err, "\"%s\"", key);
            return NULL;
        }
    }
    return TAKE(converted);
}

json_t *hcl_convert(json_t *value, json_t *type, struct error *err) {
    json_t *held = json_array_get(type, 1);
    const char *kind = json_string_value(held ? json_array_get(type, 0) : type);
    if (json_is_null(value) || text_equal(kind, "any"))
        return json_incref(value);
    bool has_names = text_equal(kind, "map") || text_equal(kind, "object");
    if (has_names && json_is_object(value))
        return convert_members(value, text_equal(kind, "map"), held, err);
    if (held && !has_names && json_is_array(value))
        return convert_list(value, kind, held, err);
    json_t *simple = held ? NULL : convert_simple(value, kind);
    if (!simple)
        error_set(err, ERR_INVALID, "must be of type %s", kind);
    return simple;
}
