#include "auth/command.h"

#include "base/text.h"

#define ANY_ARGUMENT "*"
#define ANY_ARGUMENTS "**"
#define SHAPE "allow_exec must be a list of lists of strings, such as [[\"tail\", \"app.log\"]]"

static int check_pattern(const struct hcl_item *item, size_t number, const json_t *pattern,
                         struct error *err) {
    size_t count = json_array_size(pattern);
    if (!json_is_array(pattern))
        return hcl_error(item, err, SHAPE);
    if (count == 0 || count > MAX_PATTERN_WORDS)
        return hcl_error(item, err, "command %zu of allow_exec must have 1 to %d words", number,
                         MAX_PATTERN_WORDS);
    for (size_t i = 0; i < count; i++) {
        const char *word = json_string_value(json_array_get(pattern, i));
        if (!word)
            return hcl_error(item, err, SHAPE);
        if (i == 0 && (!*word || strchr(word, '*')))
            return hcl_error(item, err,
                             "command %zu of allow_exec must name its program, with no \"*\"",
                             number);
        if (text_equal(word, ANY_ARGUMENTS) && i + 1 < count)
            return hcl_error(item, err, "in command %zu of allow_exec, \"**\" must come last",
                             number);
    }
    return 0;
}

int command_patterns_check(const struct hcl_item *item, struct error *err) {
    if (!json_is_array(item->value))
        return hcl_error(item, err, SHAPE);
    if (json_array_size(item->value) > MAX_COMMAND_PATTERNS)
        return hcl_error(item, err, "allow_exec has over %d commands", MAX_COMMAND_PATTERNS);
    for (size_t i = 0; i < json_array_size(item->value); i++)
        if (check_pattern(item, i + 1, json_array_get(item->value, i), err) < 0)
            return -1;
    return 0;
}

static bool word_matches(const char *word, const char *argument) {
    if (text_equal(word, ANY_ARGUMENT) || text_equal(word, ANY_ARGUMENTS))
        return argument[0] != '-';
    return text_equal(word, argument);
}

bool command_matches(const json_t *pattern, const struct strings *argv) {
    size_t fixed = json_array_size(pattern);
    bool has_rest =
        text_equal(json_string_value(json_array_get(pattern, fixed - 1)), ANY_ARGUMENTS);
    fixed -= has_rest;
    if (argv->count < fixed || (argv->count > fixed && !has_rest))
        return false;
    for (size_t i = 0; i < argv->count; i++) {
        const char *word =
            i < fixed ? json_string_value(json_array_get(pattern, i)) : ANY_ARGUMENTS;
        if (!word_matches(word, argv->items[i]))
            return false;
    }
    return true;
}
