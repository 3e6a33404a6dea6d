#include "base/record.h"

#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include <string.h>

#define EACH_FIELD(field, type)                                                                    \
    for (const struct field *field = (type)->fields;                                               \
         (field) < (type)->fields + (type)->field_count; (field)++)

static void *member(const void *record, const struct field *field) {
    return (char *)record + field->offset;
}

void *record_new(const struct record_type *type) {
    void *record = xcalloc(1, type->size);
    EACH_FIELD(field, type) {
        if (field->kind == FIELD_STRING)
            *(char **)member(record, field) = xstrdup("");
        else if (field->kind == FIELD_BOOL)
            *(bool *)member(record, field) = field->initial;
        else if (field->initial)
            *(int64_t *)member(record, field) = field->initial;
    }
    return record;
}

static void free_field(const struct field *field, void *at) {
    switch (field->kind) {
    case FIELD_STRING:
        free(*(char **)at);
        break;
    case FIELD_STRINGS:
        strings_clear(at);
        break;
    case FIELD_STRING_MAP:
        string_map_clear(at);
        break;
    case FIELD_RECORD:
        record_free(field->type, *(void **)at);
        break;
    case FIELD_RECORDS:
    case FIELD_RECORD_MAP:
        VEC_EACH (void, item, (struct vec *)at)
            record_free(field->type, item);
        vec_clear(at);
        break;
    case FIELD_JSON:
        json_decref(*(json_t **)at);
        break;
    default:
        break;
    }
}

void record_free(const struct record_type *type, void *record) {
    if (!record)
        return;
    EACH_FIELD(field, type) {
        free_field(field, member(record, field));
    }
    free(record);
}

static json_t *encode_time(int64_t unix_ns) {
    AUTO_FREE char *text = time_format(unix_ns);
    return unix_ns ? json_string(text) : json_null();
}

static json_t *encode_string_map(const struct string_map *map) {
    json_t *object = json_object();
    for (size_t i = 0; i < map->count; i++)
        json_set_text(object, map->pairs[i].key, map->pairs[i].value);
    return object;
}

static json_t *encode_records(const struct field *field, const struct vec *records) {
    json_t *all = field->kind == FIELD_RECORDS ? json_array() : json_object();
    VEC_EACH (void, item, records) {
        json_t *encoded = record_encode(field->type, item);
        if (field->kind == FIELD_RECORDS)
            json_array_append_new(all, encoded);
        else
            json_object_set_new_nocheck(all, *(char **)member(item, field->type->fields), encoded);
    }
    return all;
}

static json_t *encode_field(const struct field *field, const void *at) {
    switch (field->kind) {
    case FIELD_STRING:
        return json_string_nocheck(*(char *const *)at);
    case FIELD_BOOL:
        return json_boolean(*(const bool *)at);
    case FIELD_INT:
    case FIELD_DURATION:
        return json_integer(*(const int64_t *)at);
    case FIELD_TIME:
        return encode_time(*(const int64_t *)at);
    case FIELD_ENUM:
        return json_string(field->names[*(const unsigned *)at]);
    case FIELD_STRINGS:
        return json_from_strings(at);
    case FIELD_STRING_MAP:
        return encode_string_map(at);
    case FIELD_RECORD:
        return *(void *const *)at ? record_encode(field->type, *(void *const *)at) : json_null();
    case FIELD_RECORDS:
    case FIELD_RECORD_MAP:
        return encode_records(field, at);
    case FIELD_JSON:
        return *(json_t *const *)at ? json_deep_copy(*(json_t *const *)at) : json_null();
    }
    abort();
}

json_t *record_encode(const struct record_type *type, const void *record) {
    json_t *object = json_object();
    EACH_FIELD(field, type) {
        json_object_set_new_nocheck(object, field->key, encode_field(field, member(record, field)));
    }
    return object;
}

static int expect(bool holds, const char *what, struct error *err) {
    return holds ? 0 : error_set(err, ERR_INVALID, "must be %s", what);
}

static int expect_string(const json_t *json, struct error *err) {
    if (expect(json_is_string(json), "a string", err) < 0)
        return -1;
    return expect(strlen(json_string_value(json)) == json_string_length(json), "free of NUL bytes",
                  err);
}

static int decode_enum(const struct field *field, const char *text, unsigned *at,
                       struct error *err) {
    CLEANUP(strings_clear) struct strings choices = {0};
    for (unsigned i = 0; field->names[i]; i++) {
        if (!*text || text_equal(field->names[i], text)) {
            *at = i;
            return 0;
        }
        strings_add(&choices, field->names[i]);
    }
    AUTO_FREE char *list = strings_join(&choices, ", ");
    return error_set(err, ERR_INVALID, "\"%s\" is not one of %s", text, list);
}

static int decode_text(const struct field *field, const json_t *json, void *at, struct error *err) {
    if (expect_string(json, err) < 0)
        return -1;
    const char *text = json_string_value(json);
    if (field->kind == FIELD_ENUM)
        return decode_enum(field, text, at, err);
    if (field->kind == FIELD_TIME)
        return time_parse(text, at, err);
    if (field->kind == FIELD_DURATION)
        return *text ? duration_parse(text, at, err) : 0;
    text_replace(at, text);
    return 0;
}

/* Adds one element of an array, or with `key` of an object, to the collection at `at`. */
static int decode_element(const struct field *field, const char *key, const json_t *json, void *at,
                          struct error *err) {
    if (field->type) {
        void *record = record_decode(field->type, json, err);
        if (!record)
            return -1;
        if (key)
            text_replace(member(record, field->type->fields), key);
        vec_push(at, record);
    } else if (expect_string(json, err) < 0) {
        return -1;
    } else if (key) {
        string_map_set(at, key, json_string_value(json));
    } else {
        strings_add(at, json_string_value(json));
    }
    return 0;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Decodes in key order: filling a sorted map in any other order takes quadratic time. */
static int decode_members(const struct field *field, json_t *json, void *at, struct error *err) {
    CLEANUP(vec_clear) struct vec keys = {0};
    for (void *iter = json_object_iter(json); iter; iter = json_object_iter_next(json, iter))
        vec_push(&keys, (char *)json_object_iter_key(iter));
    if (field->kind == FIELD_STRING_MAP && keys.count)
        qsort(keys.items, keys.count, sizeof(char *), compare_keys);
    VEC_EACH (const char, key, &keys)
        if (decode_element(field, key, json_object_get(json, key), at, err) < 0)
            return error_wrap(err, "%s", key);
    return expect(json_is_object(json), "an object", err);
}

static int decode_field(const struct field *field, json_t *json, void *at, struct error *err) {
    size_t index;
    json_t *element;
    switch (field->kind) {
    case FIELD_BOOL:
        *(bool *)at = json_is_true(json);
        return expect(json_is_boolean(json), "true or false", err);
    case FIELD_DURATION:
    case FIELD_INT:
        if (field->kind == FIELD_DURATION && json_is_string(json))
            return decode_text(field, json, at, err);
        *(int64_t *)at = json_integer_value(json);
        return expect(json_is_integer(json), "a whole number", err);
    case FIELD_STRINGS:
    case FIELD_RECORDS:
        json_array_foreach (json, index, element)
            if (decode_element(field, NULL, element, at, err) < 0)
                return error_wrap(err, "item %zu", index + 1);
        return expect(json_is_array(json), "a list", err);
    case FIELD_STRING_MAP:
    case FIELD_RECORD_MAP:
        return decode_members(field, json, at, err);
    case FIELD_RECORD:
        *(void **)at = record_decode(field->type, json, err);
        return *(void **)at ? 0 : -1;
    case FIELD_JSON:
        *(json_t **)at = json_incref(json);
        return 0;
    default:
        return decode_text(field, json, at, err);
    }
}

static json_t *find_key(const json_t *object, const char *wanted) {
    json_t *value = json_object_get(object, wanted);
    if (value)
        return value;
    const char *key;
    json_object_foreach ((json_t *)object, key, value)
        if (strcasecmp(key, wanted) == 0)
            return value;
    return NULL;
}

void *record_decode(const struct record_type *type, const json_t *json, struct error *err) {
    if (expect(json_is_object(json), "an object", err) < 0)
        return NULL;
    void *record = record_new(type);
    EACH_FIELD(field, type) {
        json_t *value = find_key(json, field->key);
        if (value && !json_is_null(value) &&
            decode_field(field, value, member(record, field), err) < 0) {
            error_wrap(err, "%s", field->key);
            record_free(type, record);
            return NULL;
        }
    }
    return record;
}

void *record_copy(const struct record_type *type, const void *record) {
    json_auto_t *json = record_encode(type, record);
    struct error err;
    void *copy = record_decode(type, json, &err);
    if (!copy)
        abort(); /* what was encoded always decodes */
    return copy;
}

bool record_equal(const struct record_type *type, const void *a, const void *b) {
    json_auto_t *first = record_encode(type, a);
    json_auto_t *second = record_encode(type, b);
    return json_equal(first, second);
}

const char *json_text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t json_int_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

bool json_bool_at(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

void json_set_text(json_t *object, const char *key, const char *text) {
    json_object_set_new_nocheck(object, key, json_string_nocheck(text));
}

json_t *json_from_strings(const struct strings *strings) {
    json_t *array = json_array();
    VEC_EACH (char, text, strings)
        json_array_append_new(array, json_string_nocheck(text));
    return array;
}

/* As jansson allocates them, a member's key included. */
#define VALUE_BYTES 80
#define CONTAINER_BYTES 240

size_t json_parsed_size(struct span text) {
    size_t size = text.len;
    bool in_string = false;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (byte == '"')
            in_string = !in_string;
        else if (in_string)
            i += byte == '\\';
        else if (byte == ',' || byte == ':')
            size += VALUE_BYTES;
        else if (byte == '{' || byte == '[')
            size += CONTAINER_BYTES;
    }
    return size;
}

size_t json_held_size(json_t *value) {
    if (!json_is_array(value) && !json_is_object(value))
        return VALUE_BYTES + json_string_length(value);
    size_t size = CONTAINER_BYTES, index;
    const char *key;
    json_t *member;
    json_array_foreach (value, index, member)
        size += json_held_size(member);
    json_object_foreach (value, key, member)
        size += VALUE_BYTES + strlen(key) + json_held_size(member);
    return size;
}
