#include "model/job/template_text.h"

#include <jansson.h>

#include "base/text.h"

#define SPACES " \t\r\n"
#define DIGITS "0123456789"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MAX_NAMES_SHOWN 6
#define MAX_SHOWN_NAME_BYTES 40
#define MAX_VARIABLES 4096

static bool is_space(char c) {
    return c && strchr(SPACES, c);
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, SPACES);
}

static size_t trimmed_len(const char *text, size_t len) {
    while (len && is_space(text[len - 1]))
        len--;
    return len;
}

/* Steps over the string in double quotes at `*at`, which has JSON's escapes, and appends it. */
static int take_quoted(const char **at, struct buf *out, struct error *err) {
    AUTO_BUF struct buf literal = {0};
    const char *c = *at;
    do {
        size_t len = *c == '\\' && c[1] ? 2 : 1;
        buf_append(&literal, *c == '\t' ? span_of_text("\\t") : span_of(c, len));
        c += len;
    } while (*c && *c != '"' && *c != '\n');
    if (*c != '"')
        return error_set(err, ERR_INVALID, "a \" is not closed");
    buf_append(&literal, span_of(c, 1));
    json_auto_t *string = json_loads(buf_text(&literal), JSON_DECODE_ANY, NULL);
    if (!string)
        return error_set(err, ERR_INVALID, "a string has an escape or a byte that is not allowed");
    buf_append(out, span_of_text(json_string_value(string)));
    *at = c + 1;
    return 0;
}

/* The same for a string that has no escapes, and ends with the character that it starts with. */
static int take_raw(const char **at, struct buf *out, struct error *err) {
    const char *end = strchr(*at + 1, **at);
    if (!end)
        return error_set(err, ERR_INVALID, "a %c is not closed", **at);
    buf_append(out, span_of(*at + 1, (size_t)(end - *at - 1)));
    *at = end + 1;
    return 0;
}

/* Templates. */

struct renderer {
    const struct template_scope *scope;
    const char *at, *right;
    struct buf *out;
    struct strings unsupported;
};

/* Steps over the end of an action, if that is next, and over the spaces that it trims. */
static bool take_end(struct renderer *renderer) {
    const char *at = skip_spaces(renderer->at);
    const char *trimmed =
        at > renderer->at && *at == '-' ? text_after(at + 1, renderer->right) : NULL;
    const char *rest = trimmed ? skip_spaces(trimmed) : text_after(at, renderer->right);
    if (rest)
        renderer->at = rest;
    return rest;
}

/* Notes the first word of what comes next, and skips the action. After a keyword, the second word
 * says more: it is what needs Consul or Vault. */
static int skip_unsupported(struct renderer *renderer, struct error *err) {
    const char *start = skip_spaces(renderer->at), *end = strstr(start, renderer->right);
    if (!end)
        return error_set(err, ERR_INVALID, "an action is not closed with %s", renderer->right);
    if (end == start)
        return error_set(err, ERR_INVALID, "an action is empty");
    const char *after = start + (*start && strchr("|($.", *start));
    if (*start == '|' || text_after(start, "with ") || text_after(start, "range ") ||
        text_after(start, "if "))
        after = skip_spaces(after + strspn(after, WORD));
    after += strspn(after, WORD);
    size_t len = trimmed_len(start, MIN((size_t)(after - start), MAX_SHOWN_NAME_BYTES));
    AUTO_FREE char *word = xstrndup(start, len ? len : 1);
    AUTO_FREE char *printable = text_printable(word);
    AUTO_FREE char *name = xasprintf("\"%s\"", printable);
    struct strings *names = &renderer->unsupported;
    bool is_consequence = names->count && (text_equal(word, "end") || text_equal(word, "else") ||
                                           *word == '.' || *word == '$');
    if (!is_consequence && names->count < MAX_NAMES_SHOWN && !strings_contain(names, name))
        strings_add(names, name);
    renderer->at = end + strlen(renderer->right);
    return 0;
}

static int render_action(struct renderer *renderer, struct error *err) {
    if (text_after(renderer->at, "/*")) {
        const char *end = strstr(renderer->at + 2, "*/");
        if (end)
            renderer->at = end + 2;
        return end && take_end(renderer) ? 0
                                         : error_set(err, ERR_INVALID, "a comment is not closed");
    }
    const char *at = skip_spaces(renderer->at), *argument = text_after(at, "env");
    bool is_env = argument && is_space(*argument);
    if (is_env)
        at = skip_spaces(argument);
    if (*at != '"' && *at != '`') {
        if (is_env && text_after(at, renderer->right))
            return error_set(err, ERR_INVALID, "env needs the name of a variable");
        renderer->at = at;
        return skip_unsupported(renderer, err);
    }
    AUTO_BUF struct buf string = {0};
    if ((*at == '"' ? take_quoted : take_raw)(&at, &string, err) < 0)
        return -1;
    renderer->at = at;
    if (!take_end(renderer))
        return skip_unsupported(renderer, err);
    const char *value = buf_text(&string);
    if (is_env)
        value = renderer->scope->look_up(renderer->scope->ctx, value);
    buf_append(renderer->out, span_of_text(value ? value : ""));
    return 0;
}

static size_t line_at(const char *text, const char *at) {
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

static int render_all(struct renderer *renderer, const char *text, struct error *err) {
    const char *left = *renderer->scope->left ? renderer->scope->left : "{{";
    const char *first_unsupported = NULL;
    for (const char *open; (open = strstr(renderer->at, left));) {
        const char *inside = open + strlen(left);
        bool trims = *inside == '-' && is_space(inside[1]);
        size_t len = (size_t)(open - renderer->at);
        buf_append(renderer->out,
                   span_of(renderer->at, trims ? trimmed_len(renderer->at, len) : len));
        renderer->at = trims ? inside + 2 : inside;
        if (render_action(renderer, err) < 0)
            return error_wrap(err, "line %zu", line_at(text, open));
        if (renderer->unsupported.count && !first_unsupported)
            first_unsupported = open;
        if (renderer->out->len > MAX_TEMPLATE_BYTES)
            break;
    }
    buf_append(renderer->out, span_of_text(renderer->at));
    if (renderer->out->len > MAX_TEMPLATE_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the result is larger than %zu MiB",
                         MAX_TEMPLATE_BYTES / MIB);
    if (!first_unsupported)
        return 0;
    AUTO_FREE char *names = strings_join(&renderer->unsupported, ", ");
    return error_set(err, ERR_INVALID,
                     "line %zu: %s %s not supported: a template can hold only text, comments and "
                     "env \"NAME\"",
                     line_at(text, first_unsupported), names,
                     renderer->unsupported.count > 1 ? "are" : "is");
}

int template_render(const char *text, const struct template_scope *scope, struct buf *out,
                    struct error *err) {
    struct renderer renderer = {scope, text, *scope->right ? scope->right : "}}", .out = out};
    int result = render_all(&renderer, text, err);
    strings_clear(&renderer.unsupported);
    return result;
}

/* Files of variables. */

static int read_value(const char *at, struct buf *value, struct error *err) {
    size_t kept = 0; /* without the spaces before a comment */
    while (*at && *at != '#') {
        bool is_blank = is_space(*at);
        if (*at != '"' && *at != '\'')
            buf_append(value, span_of(at++, 1));
        else if ((*at == '"' ? take_quoted : take_raw)(&at, value, err) < 0)
            return -1;
        if (!is_blank)
            kept = value->len;
    }
    value->len = kept;
    return 0;
}

static int read_line(const char *line, struct string_map *variables, struct error *err) {
    line = skip_spaces(line);
    if (!*line || *line == '#')
        return 0;
    const char *exported = text_after(line, "export ");
    if (exported && *skip_spaces(exported) != '=')
        line = skip_spaces(exported);
    size_t len = strspn(line, WORD "./-");
    const char *equals = skip_spaces(line + len);
    if (!len || *equals != '=' || strchr(DIGITS "./-", *line))
        return error_set(err, ERR_INVALID, "expected NAME=value");
    AUTO_FREE char *name = xstrndup(line, len);
    AUTO_BUF struct buf value = {0};
    if (read_value(skip_spaces(equals + 1), &value, err) < 0)
        return -1;
    string_map_set(variables, name, buf_text(&value));
    if (variables->count > MAX_VARIABLES)
        return error_set(err, ERR_TOO_LARGE, "there are more than %d variables", MAX_VARIABLES);
    return 0;
}

int env_file_parse(const char *text, struct string_map *variables, struct error *err) {
    AUTO_FREE char *copy = xstrdup(text_after(text, BYTE_ORDER_MARK) ?: text);
    size_t number = 1;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n")); number++)
        if (read_line(line, variables, err) < 0)
            return error_wrap(err, "line %zu", number);
    return 0;
}
