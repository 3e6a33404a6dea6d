#include "base/text.h"
#include "model/filter/tree.h"

/* NULL if it is absent. */
static const json_t *select_field(const json_t *value, const struct strings *selector) {
    int64_t index;
    VEC_EACH (char, part, selector)
        value = json_is_array(value) && text_to_int(part, 0, INT32_MAX, &index)
                    ? json_array_get(value, (size_t)index)
                    : json_object_get(value, part);
    return value;
}

static int misuse(const struct filter *filter, const char *why, struct error *err) {
    AUTO_FREE char *field = strings_join(&filter->selector, ".");
    return error_set(err, ERR_INVALID, "%s %s", field, why);
}

static int equals(const struct filter *filter, const json_t *field, struct error *err) {
    bool flag;
    int64_t number;
    if (json_is_string(field))
        return text_equal(json_string_value(field), filter->value);
    if (json_is_boolean(field))
        return text_to_bool(filter->value, &flag) ? flag == json_is_true(field)
                                                  : misuse(filter, "is true or false", err);
    if (json_is_integer(field))
        return text_to_int(filter->value, INT64_MIN, INT64_MAX, &number)
                   ? number == json_integer_value(field)
                   : misuse(filter, "is a whole number", err);
    if (json_is_real(field))
        return strtod(filter->value, NULL) == json_real_value(field);
    return field && !json_is_null(field) ? misuse(filter, "holds several values: use contains", err)
                                         : 0;
}

static int contains(const struct filter *filter, const json_t *field, struct error *err) {
    if (json_is_string(field))
        return strstr(json_string_value(field), filter->value) != NULL;
    if (json_is_number(field) || json_is_boolean(field))
        return misuse(filter, "is not a string, list or map", err);
    int found = json_object_get(field, filter->value) != NULL;
    for (size_t i = 0; !found && i < json_array_size(field); i++)
        found = equals(filter, json_array_get(field, i), err);
    return found;
}

static int test_field(const struct filter *filter, const json_t *entry, struct error *err) {
    const json_t *field = select_field(entry, &filter->selector);
    /* Deeper down, a missing key may be one of a map's. */
    if (!json_object_get(entry, filter->selector.items[0]))
        return misuse(filter, "is not a field of this list", err);
    if (filter->kind == FILTER_EQUALS)
        return equals(filter, field, err);
    if (filter->kind == FILTER_CONTAINS)
        return contains(filter, field, err);
    if (filter->kind == FILTER_EMPTY)
        return !json_is_number(field) && !json_is_boolean(field) && !json_string_length(field) &&
               !json_array_size(field) && !json_object_size(field);
    if (json_is_string(field))
        return regexp_match(filter->regexp, json_string_value(field), err);
    return field && !json_is_null(field) ? misuse(filter, "is not a string", err) : 0;
}

int filter_matches(const struct filter *filter, const json_t *entry, struct error *err) {
    int undecided = filter->kind == FILTER_AND;
    int result = filter->operands.count ? undecided : test_field(filter, entry, err);
    for (size_t i = 0; i < filter->operands.count && result == undecided; i++)
        result = filter_matches(filter->operands.items[i], entry, err);
    return result < 0 ? -1 : result != filter->negated;
}
