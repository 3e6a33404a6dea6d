/* One grammar reads both forms: a JSON document is an HCL object. */
#include <ctype.h>

#include "base/text.h"
#include "hcl/scan.h"

#define MAX_LABELS 8

struct parser {
    struct scanner scanner;
    bool reads_references;
    int depth;
};

static int parse_value(struct parser *parser, struct hcl_item *item, struct error *err);
static int parse_item(struct parser *parser, struct hcl_item *parent, struct error *err);

static struct hcl_item *item_new(struct parser *parser, const char *name) {
    struct hcl_item *item = NEW(struct hcl_item);
    item->name = xstrdup(name);
    item->position = scanner_position(&parser->scanner);
    return item;
}

static int parse_element(struct parser *parser, struct hcl_item *list, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    CLEANUP(hcl_freep) struct hcl_item *element = item_new(parser, "");
    if (parse_value(parser, element, err) < 0)
        return -1;
    json_array_append(list->value, element->value);
    if (json_is_object(element->value))
        vec_push(&list->body, TAKE(element));
    return strchr(",]", *scanner->at) ? 0 : scanner_expected(scanner, "',' or ']'", err);
}

/* From an opening bracket to the one that closes it. */
static int parse_nested(struct parser *parser, struct hcl_item *parent, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    struct hcl_position start = scanner_position(scanner);
    char opening = *scanner->at++;
    bool is_list = opening == '[';
    if (++parser->depth > HCL_MAX_DEPTH)
        return position_error(start, err, "nested more than %d levels deep", HCL_MAX_DEPTH);
    while (scan_space(scanner, err) == 0) {
        if (scan_character(scanner, is_list ? ']' : '}')) {
            parser->depth--;
            return scan_space(scanner, err);
        }
        if (!*scanner->at)
            return position_error(start, err, "this '%c' is never closed", opening);
        if ((is_list ? parse_element : parse_item)(parser, parent, err) < 0)
            return -1;
        scan_character(scanner, ',');
    }
    return -1;
}

/* Any other bare word is text that lacks its quotes. */
static bool starts_reference(const char *word, char next) {
    static const char *const type_names[] = {"string", "number", "bool", "any"};
    for (size_t i = 0; i < ARRAY_SIZE(type_names); i++)
        if (text_equal(word, type_names[i]))
            return true;
    return strchr(word, '.') || next == '(' || next == '[';
}

static json_t *parse_reference(struct scanner *scanner, const char *word, struct error *err) {
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "${%s", word);
    while (*scanner->at == '(' || *scanner->at == '[')
        if (scan_bracketed(scanner, &text, err) < 0)
            return NULL;
    buf_printf(&text, "}");
    json_t *reference = json_string(buf_text(&text));
    if (!reference)
        position_error(scanner_position(scanner), err, "this expression is not valid UTF-8");
    return reference;
}

static json_t *parse_scalar(struct parser *parser, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    if (*scanner->at == '"')
        return scan_string(scanner, err);
    if (text_after(scanner->at, "<<"))
        return scan_heredoc(scanner, err);
    if (isdigit((unsigned char)*scanner->at) || *scanner->at == '-')
        return scan_number(scanner, err);
    struct hcl_position start = scanner_position(scanner);
    AUTO_FREE char *word = scan_word(scanner);
    if (!word)
        scanner_expected(scanner, "a value", err);
    else if (text_equal(word, "true") || text_equal(word, "false"))
        return json_boolean(*word == 't');
    else if (text_equal(word, "null"))
        return json_null();
    else if (parser->reads_references && !scanner->is_json && starts_reference(word, *scanner->at))
        return parse_reference(scanner, word, err);
    else
        position_error(start, err, "expected a value; text needs double quotes");
    return NULL;
}

/* Also skips the space after the value. */
static int parse_value(struct parser *parser, struct hcl_item *item, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    if (*scanner->at == '[' || *scanner->at == '{') {
        item->value = *scanner->at == '[' ? json_array() : json_object();
        return parse_nested(parser, item, err);
    }
    item->value = parse_scalar(parser, err);
    if (!item->value || scan_space(scanner, err) < 0)
        return -1;
    if (parser->reads_references && *scanner->at && strchr("+-*/%?<>=!&|", *scanner->at))
        return position_error(scanner_position(scanner), err,
                              "operators such as '%c' are not supported", *scanner->at);
    return 0;
}

/* A word or a string, and the space after it. */
static int parse_name(struct scanner *scanner, const char *expected, char **name,
                      struct error *err) {
    if (*scanner->at == '"') {
        json_auto_t *string = scan_string(scanner, err);
        if (!string)
            return -1;
        *name = xstrdup(json_string_value(string));
    } else if (!(*name = scan_word(scanner))) {
        scanner_expected(scanner, expected, err);
        return -1;
    }
    return scan_space(scanner, err);
}

static int parse_block(struct parser *parser, struct hcl_item *block, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    while (*scanner->at != '{') {
        /* Otherwise a forgotten '=' would turn the following lines into labels. */
        if (scanner_position(scanner).line != block->position.line)
            return hcl_error(block, err, "expected '=' or '{' after \"%s\"", block->name);
        if (block->labels.count == MAX_LABELS)
            return hcl_error(block, err, "a block has at most %d labels", MAX_LABELS);
        AUTO_FREE char *label = NULL;
        if (parse_name(scanner, "'=' or '{'", &label, err) < 0)
            return -1;
        strings_add(&block->labels, label);
    }
    return parse_nested(parser, block, err);
}

static int parse_item(struct parser *parser, struct hcl_item *parent, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    struct hcl_item *item = NEW(struct hcl_item);
    item->position = scanner_position(scanner);
    vec_push(&parent->body, item);
    if (parse_name(scanner, "a name", &item->name, err) < 0)
        return -1;
    if (!scan_character(scanner, '=') && !scan_character(scanner, ':')) {
        if (scanner->is_json || parent->value)
            return scanner_expected(scanner, scanner->is_json ? "':'" : "'='", err);
        return parse_block(parser, item, err);
    }
    if (scan_space(scanner, err) < 0 || parse_value(parser, item, err) < 0)
        return -1;
    if (parent->value)
        json_object_set(parent->value, item->name, item->value);
    return 0;
}

static int parse_file(struct parser *parser, struct hcl_item *file, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    if (scan_space(scanner, err) < 0)
        return -1;
    scanner->is_json = *scanner->at == '{';
    if (scanner->is_json) {
        if (parse_nested(parser, file, err) < 0)
            return -1;
        return *scanner->at ? scanner_expected(scanner, "the end of the file", err) : 0;
    }
    while (*scanner->at) {
        if (parse_item(parser, file, err) < 0)
            return -1;
        if (scan_character(scanner, ',') && scan_space(scanner, err) < 0)
            return -1;
    }
    return 0;
}

static struct hcl_item *parse(const char *filename, struct span text, bool reads_references,
                              struct error *err) {
    struct parser parser = {.reads_references = reads_references};
    struct hcl_item *file = NULL;
    if (scanner_init(&parser.scanner, filename, text, err) == 0) {
        file = item_new(&parser, "");
        if (parse_file(&parser, file, err) < 0)
            hcl_free(TAKE(file));
    }
    scanner_deinit(&parser.scanner);
    return file;
}

struct hcl_item *hcl_parse(const char *filename, struct span text, struct error *err) {
    return parse(filename, text, false, err);
}

struct hcl_item *hcl_parse_with_references(const char *filename, struct span text,
                                           struct error *err) {
    return parse(filename, text, true, err);
}
