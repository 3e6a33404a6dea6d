#include "node/task/plugin/value_type.h"

#include <ctype.h>

#include "base/text.h"
#include "hcl/hcl.h"

enum kind {
    ANY,
    STRING,
    NUMBER,
    BOOLEAN,
    LIST,
    SET,
    MAP,
    OBJECT,
    TUPLE
};

static const struct {
    const char *name, *wanted;
} kinds[] = {
    [ANY] = {"any", "anything"},       [STRING] = {"string", "a string"},
    [NUMBER] = {"number", "a number"}, [BOOLEAN] = {"bool", "true or false"},
    [LIST] = {"list", "a list"},       [SET] = {"set", "a list"},
    [MAP] = {"map", "a map"},          [OBJECT] = {"object", "an object"},
    [TUPLE] = {"tuple", "a list"},
};

struct value_type {
    enum kind kind;
    struct vec parts;     /* one for a list, a set or a map */
    struct strings names; /* of an object's parts */
};

void value_type_freep(struct value_type **type) {
    if (!*type)
        return;
    VEC_EACH (struct value_type, part, &(*type)->parts)
        value_type_freep(&(struct value_type *){part});
    vec_clear(&(*type)->parts);
    strings_clear(&(*type)->names);
    free(*type);
}

static void skip_space(const char **at) {
    while (isspace((unsigned char)**at))
        ++*at;
}

static bool take(const char **at, char character) {
    skip_space(at);
    if (**at != character)
        return false;
    ++*at;
    return true;
}

static char *take_word(const char **at) {
    skip_space(at);
    const char *start = *at;
    while (isalnum((unsigned char)**at) || **at == '_' || **at == '-')
        ++*at;
    return xstrndup(start, (size_t)(*at - start));
}

static bool parse_type(const char **at, struct value_type *type, int depth);

static bool parse_part(const char **at, struct value_type *whole, int depth) {
    struct value_type *part = NEW(struct value_type);
    vec_push(&whole->parts, part);
    return depth < HCL_MAX_DEPTH && parse_type(at, part, depth + 1);
}

/* `{ name = TYPE, ... }` or `[TYPE, ...]`. */
static bool parse_members(const char **at, struct value_type *whole, int depth) {
    bool has_names = whole->kind == OBJECT;
    if (!take(at, has_names ? '{' : '['))
        return false;
    while (!take(at, has_names ? '}' : ']')) {
        if (has_names) {
            strings_adopt(&whole->names, take_word(at));
            if (!*whole->names.items[whole->names.count - 1] || !(take(at, '=') || take(at, ':')))
                return false;
        }
        if (!parse_part(at, whole, depth))
            return false;
        take(at, ',');
    }
    return true;
}

static bool parse_type(const char **at, struct value_type *type, int depth) {
    AUTO_FREE char *word = take_word(at);
    for (enum kind kind = ANY; kind <= TUPLE; kind++) {
        if (!text_equal(word, kinds[kind].name))
            continue;
        type->kind = kind;
        if (kind < LIST)
            return true;
        return take(at, '(') && (kind < OBJECT ? parse_part : parse_members)(at, type, depth) &&
               take(at, ')');
    }
    return false;
}

struct value_type *value_type_parse(const char *text, struct error *err) {
    CLEANUP(value_type_freep) struct value_type *type = NEW(struct value_type);
    const char *at = text;
    if (!*text || (parse_type(&at, type, 0) && take(&at, '\0')))
        return TAKE(type);
    error_set(err, ERR_PROTOCOL, "\"%.100s\" is not a type", text);
    return NULL;
}

char *value_path(const char *path, const char *name) {
    return xasprintf("%.200s%s%.100s", path, *path ? "." : "", name);
}

int value_check_keys(const json_t *object, const struct strings *names, const char *path,
                     struct error *err) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (strings_contain(names, key))
            continue;
        AUTO_FREE char *own_path = value_path(path, key);
        AUTO_FREE char *hint =
            names->count ? suggestion_for(key, (const char *const *)names->items) : xstrdup("");
        return error_set(err, ERR_INVALID, "%s: unknown setting%s", own_path, hint);
    }
    return 0;
}

json_t *value_without_repeats(const json_t *array) {
    json_auto_t *seen = json_object();
    json_t *unique = json_array(), *item;
    size_t index;
    json_array_foreach (array, index, item) {
        AUTO_FREE char *text = json_dumps(item, JSON_ENCODE_ANY | JSON_SORT_KEYS);
        if (text && json_object_get(seen, text))
            continue;
        json_object_set_new(seen, text, json_true());
        json_array_append(unique, item);
    }
    return unique;
}

/* A whole number becomes an integer: Go plugins do not read a float into one. */
static json_t *to_number(const json_t *value) {
    int64_t whole;
    if (json_is_integer(value))
        return json_integer(json_integer_value(value));
    double number = json_real_value(value);
    if (!json_is_real(value)) {
        const char *text = json_string_value(value);
        if (!text || !*text || text[strspn(text, "0123456789+-.eE")])
            return NULL;
        if (text_to_int(text, INT64_MIN, INT64_MAX, &whole))
            return json_integer(whole);
        char *end;
        number = strtod(text, &end);
        if (*end)
            return NULL;
    }
    bool is_whole = number > -9e18 && number < 9e18 && (double)(int64_t)number == number;
    return is_whole ? json_integer((int64_t)number) : json_real(number);
}

static json_t *to_scalar(enum kind kind, const json_t *value) {
    if (kind == NUMBER)
        return to_number(value);
    AUTO_FREE char *text = hcl_scalar_text(value);
    if (!text)
        return NULL;
    if (kind == STRING)
        return json_string_nocheck(text);
    if (json_is_number(value))
        return NULL;
    if (text_equal(text, "true") || text_equal(text, "1"))
        return json_true();
    return text_equal(text, "false") || text_equal(text, "0") ? json_false() : NULL;
}

static json_t *to_array(const struct value_type *type, const json_t *array, const char *path,
                        struct error *err) {
    if (type->kind == TUPLE && json_array_size(array) != type->parts.count) {
        error_set(err, ERR_INVALID, "%s: must be a list of %zu", path, type->parts.count);
        return NULL;
    }
    json_auto_t *result = json_array();
    for (size_t i = 0; i < json_array_size(array); i++) {
        AUTO_FREE char *own_path = xasprintf("%s[%zu]", path, i);
        const struct value_type *part = type->parts.items[type->kind == TUPLE ? i : 0];
        json_t *item = value_convert(part, json_array_get(array, i), own_path, err);
        if (!item)
            return NULL;
        json_array_append_new(result, item);
    }
    return type->kind == SET ? value_without_repeats(result) : TAKE(result);
}

static json_t *to_map(const struct value_type *type, const json_t *object, const char *path,
                      struct error *err) {
    json_auto_t *result = json_object();
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        AUTO_FREE char *own_path = value_path(path, key);
        json_t *member = value_convert(type->parts.items[0], value, own_path, err);
        if (!member)
            return NULL;
        json_object_set_new(result, key, member);
    }
    return TAKE(result);
}

static json_t *to_object(const struct value_type *type, const json_t *object, const char *path,
                         struct error *err) {
    if (value_check_keys(object, &type->names, path, err) < 0)
        return NULL;
    json_auto_t *result = json_object();
    for (size_t i = 0; i < type->names.count; i++) {
        const char *name = type->names.items[i];
        AUTO_FREE char *own_path = value_path(path, name);
        const json_t *value = json_object_get(object, name);
        if (!value) {
            error_set(err, ERR_INVALID, "%s: is required", own_path);
            return NULL;
        }
        json_t *member = value_convert(type->parts.items[i], value, own_path, err);
        if (!member)
            return NULL;
        json_object_set_new(result, name, member);
    }
    return TAKE(result);
}

static bool is_keyed(const struct value_type *type) {
    return type->kind == MAP || type->kind == OBJECT;
}

/* `m { a = 1 }` is read as a list of one object and `m = { a = 1 }` as the object. Jobs write
 * either for the other. */
json_t *value_convert(const struct value_type *type, const json_t *value, const char *path,
                      struct error *err) {
    if (type->kind == ANY || json_is_null(value))
        return json_deep_copy(value);
    if (type->kind < LIST) {
        json_t *scalar = to_scalar(type->kind, value);
        if (scalar)
            return scalar;
    } else if (is_keyed(type)) {
        const json_t *object = json_array_size(value) == 1 ? json_array_get(value, 0) : value;
        if (json_is_object(object))
            return (type->kind == MAP ? to_map : to_object)(type, object, path, err);
    } else if (json_is_array(value)) {
        return to_array(type, value, path, err);
    } else if (json_is_object(value) && type->kind != TUPLE && is_keyed(type->parts.items[0])) {
        json_t *only = value_convert(type->parts.items[0], value, path, err);
        return only ? json_pack("[o]", only) : NULL;
    }
    error_set(err, ERR_INVALID, "%s: must be %s", path, kinds[type->kind].wanted);
    return NULL;
}
