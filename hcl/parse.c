/* One grammar reads both forms: a JSON document is an HCL object. */
#include <ctype.h>

#include "base/text.h"
#include "hcl/scan.h"

#define MAX_LABELS 8
#define OPERATORS "+-*/%?<>=!&|"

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

static bool reads_expressions(const struct parser *parser) {
    return parser->reads_references && !parser->scanner.is_json;
}

static json_t *as_reference(struct scanner *scanner, const char *start, struct error *err) {
    json_t *reference = json_sprintf("${%.*s}", (int)(scanner->at - start), start);
    if (!reference)
        position_error(scanner_position(scanner), err, "this expression is not valid UTF-8");
    return reference;
}

/* Reads on to the end of the expression that began at `start`. */
static json_t *parse_expression(struct scanner *scanner, const char *start, struct error *err) {
    AUTO_BUF struct buf skipped = {0};
    while (!strchr("\n,)]}#", *scanner->at) && !text_after(scanner->at, "//")) {
        if (*scanner->at == '"') {
            json_auto_t *string = scan_string(scanner, err);
            if (!string)
                return NULL;
        } else if (!strchr("([{", *scanner->at)) {
            scanner->at++;
        } else if (scan_bracketed(scanner, &skipped, err) < 0) {
            return NULL;
        }
    }
    return as_reference(scanner, start, err);
}

/* What follows a name: arguments, indexes and members. */
static json_t *parse_reference(struct scanner *scanner, const char *start, struct error *err) {
    AUTO_BUF struct buf skipped = {0};
    for (;;) {
        const char *next = scanner->at + strspn(scanner->at, " \t");
        if (*next == '(' || *next == '[') {
            scanner->at = next;
            if (scan_bracketed(scanner, &skipped, err) < 0)
                return NULL;
        } else if (scan_character(scanner, '.')) {
            free(scan_word(scanner));
        } else {
            return as_reference(scanner, start, err);
        }
    }
}

/* Whether the value at `text` is one that only an evaluator could read: (...), !x or [for ...]. */
static bool starts_expression(const char *text) {
    if (*text != '[' && *text != '{')
        return *text == '(' || *text == '!';
    const char *rest = text_after(text + 1 + strspn(text + 1, " \t\n"), "for ");
    return rest && !strchr("=:", rest[strspn(rest, " \t")]);
}

static json_t *parse_scalar(struct parser *parser, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    if (*scanner->at == '"')
        return scan_string(scanner, err);
    if (text_after(scanner->at, "<<"))
        return scan_heredoc(scanner, err);
    if (isdigit((unsigned char)*scanner->at) || *scanner->at == '-')
        return scan_number(scanner, reads_expressions(parser), err);
    struct hcl_position start = scanner_position(scanner);
    const char *first = scanner->at;
    AUTO_FREE char *word = scan_word(scanner);
    if (!word)
        scanner_expected(scanner, "a value", err);
    else if (text_equal(word, "true") || text_equal(word, "false"))
        return json_boolean(*word == 't');
    else if (text_equal(word, "null"))
        return json_null();
    else if (reads_expressions(parser))
        return parse_reference(scanner, first, err);
    else
        position_error(start, err, "expected a value; text needs double quotes");
    return NULL;
}

/* Also skips the space after the value. */
static int parse_value(struct parser *parser, struct hcl_item *item, struct error *err) {
    struct scanner *scanner = &parser->scanner;
    const char *start = scanner->at;
    if (!reads_expressions(parser) || !starts_expression(start)) {
        if (*start == '[' || *start == '{') {
            item->value = *start == '[' ? json_array() : json_object();
            return parse_nested(parser, item, err);
        }
        item->value = parse_scalar(parser, err);
        if (!item->value || scan_space(scanner, err) < 0)
            return -1;
        if (!reads_expressions(parser) || !*scanner->at || !strchr(OPERATORS, *scanner->at))
            return 0;
        json_decref(item->value);
    }
    item->value = parse_expression(scanner, start, err);
    return item->value ? scan_space(scanner, err) : -1;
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
    file->is_json = scanner->is_json = *scanner->at == '{';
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

json_t *hcl_parse_expression(const char *source, struct span text, struct error *err) {
    struct parser parser = {.reads_references = true};
    struct scanner *scanner = &parser.scanner;
    CLEANUP(hcl_freep) struct hcl_item *item = NEW(struct hcl_item);
    json_t *value = NULL;
    if (scanner_init(scanner, source, text, err) == 0 && scan_space(scanner, err) == 0 &&
        parse_value(&parser, item, err) == 0) {
        if (*scanner->at)
            scanner_expected(scanner, "the end of the value", err);
        else
            value = json_incref(item->value);
    }
    scanner_deinit(scanner);
    return value;
}
