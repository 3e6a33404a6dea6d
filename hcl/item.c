/* Turns parsed items into the blocks and values that settings, jobs and policies expect. */
#include <float.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "hcl/hcl.h"

/* Blocks that hcl_blocks derives share their body's items with the file. */
static void free_without_children(struct hcl_item *item) {
    VEC_EACH (struct hcl_item, block, &item->derived)
        free_without_children(block);
    vec_clear(&item->derived);
    vec_clear(&item->body);
    strings_clear(&item->labels);
    json_decref(item->value);
    free(item->name);
    free(item);
}

void hcl_free(struct hcl_item *item) {
    if (!item)
        return;
    VEC_EACH (struct hcl_item, child, &item->body)
        hcl_free(child);
    free_without_children(item);
}

void hcl_freep(struct hcl_item **item) {
    hcl_free(*item);
}

char *hcl_message(const struct hcl_item *item, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    const struct hcl_position *at = &item->position;
    return xasprintf("%s:%d:%d: %s", at->file, at->line, at->column, message);
}

int hcl_error(const struct hcl_item *item, struct error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    AUTO_FREE char *placed = hcl_message(item, "%s", message);
    return error_set(err, ERR_INVALID, "%s", placed);
}

struct block_search {
    struct hcl_item *origin;
    size_t label_count;
    struct vec labels; /* on the way from the origin */
    struct vec *blocks;
};

static void derive_block(struct block_search *search, const struct hcl_item *from) {
    struct hcl_item *block = NEW(struct hcl_item);
    block->name = xstrdup(search->origin->name);
    block->position = from->position;
    VEC_EACH (char, label, &search->labels)
        strings_add(&block->labels, label);
    VEC_EACH (struct hcl_item, child, &from->body)
        vec_push(&block->body, child);
    vec_push(&search->origin->derived, block);
    vec_push(search->blocks, block);
}

static int shape_error(const struct block_search *search, const struct hcl_item *at,
                       struct error *err) {
    AUTO_BUF struct buf labels = {0};
    for (size_t i = 0; i < search->label_count; i++)
        buf_printf(&labels, " \"NAME\"");
    return hcl_error(at, err, "expected a block like %s%s { ... }", search->origin->name,
                     buf_text(&labels));
}

static int find_blocks(struct block_search *search, struct hcl_item *item, struct error *err) {
    bool is_list = json_is_array(item->value);
    if (is_list ? json_array_size(item->value) != item->body.count
                : item->value && !json_is_object(item->value))
        return shape_error(search, item, err);
    VEC_EACH (char, label, &item->labels)
        vec_push(&search->labels, label);
    size_t depth = search->labels.count;
    if (!is_list && depth == search->label_count) {
        derive_block(search, item);
        return 0;
    }
    if (depth > search->label_count || (!item->value && !item->body.count))
        return shape_error(search, item, err);
    VEC_EACH (struct hcl_item, child, &item->body) {
        if (!is_list)
            vec_push(&search->labels, child->name);
        if (find_blocks(search, child, err) < 0)
            return -1;
        search->labels.count = depth;
    }
    return 0;
}

int hcl_blocks(struct hcl_item *item, size_t label_count, struct vec *blocks, struct error *err) {
    struct block_search search = {.origin = item, .label_count = label_count, .blocks = blocks};
    int result = find_blocks(&search, item, err);
    vec_clear(&search.labels);
    return result;
}

/* As HCL writes a number: the fewest digits that read back the same, and no exponent. */
static char *decimal_text(double number) {
    char text[32];
    int decimals = -1;
    do
        snprintf(text, sizeof(text), "%.*e", ++decimals, number);
    while (decimals < DBL_DECIMAL_DIG - 1 && strtod(text, NULL) != number);
    const char *mark = strchr(text, 'e');
    int zeros = (int)strtol(mark + 1, NULL, 10) - decimals;
    if (zeros <= 0)
        return xasprintf("%.*f", -zeros, number);
    return xasprintf("%.*s%.*s%0*d", number < 0 ? 2 : 1, text, decimals, mark - decimals, zeros, 0);
}

char *hcl_scalar_text(const json_t *value) {
    if (json_is_string(value))
        return xstrdup(json_string_value(value));
    if (json_is_boolean(value))
        return xstrdup(json_is_true(value) ? "true" : "false");
    if (json_is_integer(value))
        return xasprintf("%" PRId64, (int64_t)json_integer_value(value));
    return json_is_real(value) ? decimal_text(json_real_value(value)) : NULL;
}

static json_t *to_scalar(const json_t *value, enum hcl_type type) {
    AUTO_FREE char *text = hcl_scalar_text(value);
    bool truth;
    int64_t number;
    struct error ignored;
    if (!text)
        return NULL;
    if (type == HCL_BOOL)
        return text_to_bool(text, &truth) ? json_boolean(truth) : NULL;
    if (type == HCL_INT)
        return text_to_int(text, INT64_MIN, INT64_MAX, &number) ? json_integer(number) : NULL;
    if (type == HCL_DURATION)
        return duration_parse(text, &number, &ignored) == 0 ? json_integer(number) : NULL;
    return json_string_nocheck(text);
}

static json_t *to_strings(const json_t *list) {
    json_auto_t *strings = json_array();
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_array_append_new(strings, to_scalar(json_array_get(list, i), HCL_STRING)) < 0)
            return NULL;
    return json_is_array(list) ? TAKE(strings) : NULL;
}

static json_t *body_to_object(const struct hcl_item *block) {
    json_t *object = json_object();
    VEC_EACH (struct hcl_item, item, &block->body) {
        if (item->value) {
            json_object_set_new(object, item->name, json_deep_copy(item->value));
            continue;
        }
        json_t *inner = body_to_object(item);
        for (size_t i = item->labels.count; i-- > 0;)
            inner = json_pack("{s[o]}", item->labels.items[i], inner);
        if (!json_is_array(json_object_get(object, item->name)))
            json_object_set_new(object, item->name, json_array());
        json_array_append_new(json_object_get(object, item->name), inner);
    }
    return object;
}

static json_t *to_object(struct hcl_item *item, struct error *err) {
    if (json_is_object(item->value))
        return json_deep_copy(item->value);
    CLEANUP(vec_clear) struct vec blocks = {0};
    if (hcl_blocks(item, 0, &blocks, err) < 0)
        return NULL;
    json_t *object = json_object();
    VEC_EACH (struct hcl_item, block, &blocks)
        json_object_update_new(object, body_to_object(block));
    return object;
}

static json_t *to_string_map(struct hcl_item *item, struct error *err) {
    json_auto_t *object = to_object(item, err);
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (json_object_set_new(object, key, to_scalar(value, HCL_STRING)) < 0) {
            hcl_error(item, err, "\"%s\" in \"%s\" must be a string", key, item->name);
            return NULL;
        }
    return TAKE(object);
}

json_t *hcl_value(struct hcl_item *item, enum hcl_type type, struct error *err) {
    static const char *const wanted[] = {
        [HCL_STRING] = "a string",
        [HCL_BOOL] = "true or false",
        [HCL_INT] = "a whole number",
        [HCL_DURATION] = "a duration like \"30s\" or \"1h15m\"",
        [HCL_STRINGS] = "a list of strings, like [\"a\", \"b\"]",
    };
    if (type == HCL_OBJECT)
        return to_object(item, err);
    if (type == HCL_STRING_MAP)
        return to_string_map(item, err);
    json_t *value = type == HCL_STRINGS ? to_strings(item->value) : to_scalar(item->value, type);
    if (!value)
        hcl_error(item, err, "\"%s\" must be %s", item->name, wanted[type]);
    return value;
}
