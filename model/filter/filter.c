#include "model/filter/filter.h"

#include <ctype.h>

#include "base/text.h"
#include "base/vec.h"
#include "model/regexp.h"

#define MAX_DEPTH 32

enum filter_kind {
    FILTER_OR,
    FILTER_AND,
    FILTER_EQUALS,
    FILTER_CONTAINS,
    FILTER_MATCHES,
    FILTER_EMPTY,
    FILTER_NIL
};

struct filter {
    enum filter_kind kind;
    bool negated;
    struct vec operands;     /* of "or" and "and" */
    struct strings selector; /* of the others */
    char *value;
    struct regexp *regexp;
};

struct parser {
    const char *start, *at;
    struct error *err;
};

void filter_freep(struct filter **variable) {
    struct filter *filter = *variable;
    if (!filter)
        return;
    VEC_EACH (struct filter, operand, &filter->operands)
        filter_freep(&operand);
    vec_clear(&filter->operands);
    strings_clear(&filter->selector);
    regexp_freep(&filter->regexp);
    free(filter->value);
    free(filter);
}

static int expected(const struct parser *parser, const char *what) {
    return error_set(parser->err, ERR_INVALID, "expected %s at character %td", what,
                     parser->at - parser->start + 1);
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '-' || c == '/';
}

static void skip_space(struct parser *parser) {
    parser->at += strspn(parser->at, " \t\r\n");
}

static bool take(struct parser *parser, const char *token) {
    skip_space(parser);
    const char *rest = text_after(parser->at, token);
    if (!rest || (isalpha((unsigned char)*token) && (is_word_character(*rest) || *rest == '.')))
        return false;
    parser->at = rest;
    return true;
}

/* In backquotes nothing is an escape. */
static char *read_string(struct parser *parser) {
    const char *open = parser->at, *close = open + 1;
    while (*close && *close != *open)
        close += *open == '"' && *close == '\\' && close[1] ? 2 : 1;
    json_auto_t *string = !*close ? NULL
                          : *open == '`'
                              ? json_stringn(open + 1, (size_t)(close - open - 1))
                              : json_loadb(open, (size_t)(close - open + 1), JSON_DECODE_ANY, NULL);
    if (!string) {
        expected(parser, "a whole string with valid escapes");
        return NULL;
    }
    parser->at = close + 1;
    return xstrdup(json_string_value(string));
}

static bool at_string(const struct parser *parser) {
    return *parser->at == '"' || *parser->at == '`';
}

/* Which side of an operator is the field is known only later, so both are read alike: as a string,
 * or as words joined by dots and ["keys"]. Returns 1 for a string. */
static int read_term(struct parser *parser, struct strings *parts) {
    skip_space(parser);
    bool is_string = at_string(parser);
    for (bool is_key = false;;) {
        const char *word = parser->at;
        if (at_string(parser) && (is_string || is_key)) {
            char *text = read_string(parser);
            if (!text)
                return -1;
            strings_adopt(parts, text);
        } else {
            while (is_word_character(*parser->at))
                parser->at++;
            if (parser->at == word)
                return expected(parser, "a field or a value");
            strings_adopt(parts, xstrndup(word, (size_t)(parser->at - word)));
        }
        if (is_key && !take(parser, "]"))
            return expected(parser, "]");
        if (is_string || (*parser->at != '.' && *parser->at != '['))
            return is_string;
        is_key = *parser->at++ == '[';
    }
}

/* A field in quotes is a JSON pointer, such as "/Meta/team". */
static int set_selector(struct parser *parser, struct filter *filter, const struct strings *parts,
                        bool is_string) {
    if (!is_string) {
        VEC_EACH (char, part, parts)
            strings_add(&filter->selector, part);
        return 0;
    }
    if (*parts->items[0] != '/')
        return expected(parser, "a field, not a string,");
    AUTO_FREE char *pointer = xstrdup(parts->items[0] + 1);
    for (char *rest = pointer, *part; (part = strsep(&rest, "/"));)
        strings_add(&filter->selector, part);
    return 0;
}

static int read_match(struct parser *parser, struct filter *filter) {
    CLEANUP(strings_clear) struct strings left = {0};
    CLEANUP(strings_clear) struct strings right = {0};
    int left_is_string = read_term(parser, &left);
    if (left_is_string < 0)
        return -1;
    bool is = take(parser, "is"), is_reversed = false;
    filter->negated = take(parser, "not");
    if (is) {
        filter->kind = take(parser, "nil") ? FILTER_NIL : FILTER_EMPTY;
        return filter->kind == FILTER_NIL || take(parser, "empty")
                   ? set_selector(parser, filter, &left, left_is_string)
                   : expected(parser, "\"empty\" or \"nil\"");
    }
    if (take(parser, "matches"))
        filter->kind = FILTER_MATCHES;
    else if (take(parser, "contains") || (is_reversed = take(parser, "in")))
        filter->kind = FILTER_CONTAINS;
    else if (!filter->negated && (take(parser, "==") || (filter->negated = take(parser, "!="))))
        filter->kind = FILTER_EQUALS;
    else
        return expected(parser, "==, !=, in, contains, matches or is");
    int right_is_string = read_term(parser, &right);
    if (right_is_string < 0 || set_selector(parser, filter, is_reversed ? &right : &left,
                                            is_reversed ? right_is_string : left_is_string) < 0)
        return -1;
    filter->value = strings_join(is_reversed ? &left : &right, ".");
    return filter->kind == FILTER_MATCHES &&
                   !(filter->regexp = regexp_new(filter->value, parser->err))
               ? -1
               : 0;
}

static struct filter *read_chain(struct parser *parser, enum filter_kind kind, int depth);

static struct filter *read_operand(struct parser *parser, int depth) {
    CLEANUP(filter_freep) struct filter *filter = NULL;
    bool negated = false;
    while (take(parser, "not"))
        negated = !negated;
    if (!take(parser, "(")) {
        filter = NEW(struct filter);
        if (read_match(parser, filter) < 0)
            return NULL;
    } else if (depth == MAX_DEPTH) {
        error_set(parser->err, ERR_INVALID, "over %d levels of parentheses", MAX_DEPTH);
        return NULL;
    } else if (!(filter = read_chain(parser, FILTER_OR, depth + 1)) ||
               (!take(parser, ")") && expected(parser, ")") < 0)) {
        return NULL;
    }
    filter->negated ^= negated;
    return TAKE(filter);
}

static struct filter *read_chain(struct parser *parser, enum filter_kind kind, int depth) {
    CLEANUP(filter_freep) struct filter *chain = NEW(struct filter);
    chain->kind = kind;
    do {
        struct filter *operand =
            kind == FILTER_OR ? read_chain(parser, FILTER_AND, depth) : read_operand(parser, depth);
        if (!operand)
            return NULL;
        vec_push(&chain->operands, operand);
    } while (take(parser, kind == FILTER_OR ? "or" : "and"));
    return TAKE(chain);
}

struct filter *filter_parse(const char *text, struct error *err) {
    struct parser parser = {text, text, err};
    if (strlen(text) > MAX_FILTER_BYTES) {
        error_set(err, ERR_INVALID, "over %d bytes", MAX_FILTER_BYTES);
        return NULL;
    }
    CLEANUP(filter_freep) struct filter *filter = read_chain(&parser, FILTER_OR, 0);
    return filter && *parser.at && expected(&parser, "\"and\", \"or\" or the end") < 0
               ? NULL
               : TAKE(filter);
}

/* NULL if it is absent. */
static const json_t *select_field(const json_t *value, const struct strings *selector) {
    int64_t index;
    VEC_EACH (char, part, selector)
        value = json_is_array(value) && text_to_int(part, 0, INT32_MAX, &index)
                    ? json_array_get(value, (size_t)index)
                    : json_object_get(value, part);
    return value;
}

static int selector_error(const struct filter *filter, const char *why, struct error *err) {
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
                                                  : selector_error(filter, "is true or false", err);
    if (json_is_integer(field))
        return text_to_int(filter->value, INT64_MIN, INT64_MAX, &number)
                   ? number == json_integer_value(field)
                   : selector_error(filter, "is a whole number", err);
    if (json_is_real(field))
        return strtod(filter->value, NULL) == json_real_value(field);
    return field && !json_is_null(field)
               ? selector_error(filter, "holds several values: use contains", err)
               : 0;
}

static int contains(const struct filter *filter, const json_t *field, struct error *err) {
    if (json_is_string(field))
        return strstr(json_string_value(field), filter->value) != NULL;
    if (json_is_number(field) || json_is_boolean(field))
        return selector_error(filter, "is not a string, list or map", err);
    int found = json_object_get(field, filter->value) != NULL;
    for (size_t i = 0; !found && i < json_array_size(field); i++)
        found = equals(filter, json_array_get(field, i), err);
    return found;
}

static int test_field(const struct filter *filter, const json_t *entry, struct error *err) {
    const json_t *field = select_field(entry, &filter->selector);
    /* Deeper down, a missing key may be one of a map's. */
    if (!json_object_get(entry, filter->selector.items[0]))
        return selector_error(filter, "is not a field of this list", err);
    if (filter->kind == FILTER_EQUALS)
        return equals(filter, field, err);
    if (filter->kind == FILTER_CONTAINS)
        return contains(filter, field, err);
    /* Nomad filters whole jobs, whose missing blocks a list's entries show as false. */
    if (filter->kind == FILTER_NIL)
        return !field || json_is_null(field) || json_is_false(field);
    if (filter->kind == FILTER_EMPTY)
        return !json_is_number(field) && !json_is_boolean(field) && !json_string_length(field) &&
               !json_array_size(field) && !json_object_size(field);
    if (json_is_string(field))
        return regexp_match(filter->regexp, json_string_value(field), err);
    return field && !json_is_null(field) ? selector_error(filter, "is not a string", err) : 0;
}

int filter_matches(const struct filter *filter, const json_t *entry, struct error *err) {
    int undecided = filter->kind == FILTER_AND;
    int result = filter->operands.count ? undecided : test_field(filter, entry, err);
    for (size_t i = 0; i < filter->operands.count && result == undecided; i++)
        result = filter_matches(filter->operands.items[i], entry, err);
    return result < 0 ? -1 : result != filter->negated;
}
