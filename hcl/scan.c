#include "hcl/scan.h"

#include <ctype.h>

#include "base/text.h"

#define BLANKS " \t"

int position_error(struct hcl_position at, struct error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    return hcl_error(&(struct hcl_item){.position = at}, err, "%s", message);
}

int scanner_init(struct scanner *scanner, const char *filename, struct span text,
                 struct error *err) {
    *scanner = (struct scanner){.position = {filename, 1, 1}};
    if (text.len > HCL_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "%s: larger than the limit of %zu bytes", filename,
                         HCL_MAX_BYTES);
    if (text.len >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        span_take(&text, 3);
    char *end = scanner->text = xcalloc(text.len + 1, 1);
    scanner->at = scanner->counted = scanner->text;
    for (size_t i = 0; i < text.len; i++) {
        if (!text.data[i]) {
            scanner->at = end;
            return position_error(scanner_position(scanner), err,
                                  "found a NUL byte; save the file as UTF-8 text");
        }
        if (text.data[i] == '\r')
            *end++ = '\n';
        else if (text.data[i] != '\n' || !i || text.data[i - 1] != '\r')
            *end++ = (char)text.data[i];
    }
    return 0;
}

void scanner_deinit(struct scanner *scanner) {
    free(scanner->text);
}

static bool is_continuation_byte(char byte) {
    return (byte & 0xc0) == 0x80;
}

struct hcl_position scanner_position(struct scanner *scanner) {
    for (; scanner->counted < scanner->at; scanner->counted++) {
        if (*scanner->counted == '\n') {
            scanner->position.line++;
            scanner->position.column = 1;
        } else if (!is_continuation_byte(*scanner->counted)) {
            scanner->position.column++;
        }
    }
    return scanner->position;
}

/* Quotes one character only: what follows may be a secret. */
int scanner_expected(struct scanner *scanner, const char *what, struct error *err) {
    struct hcl_position at = scanner_position(scanner);
    if (!*scanner->at)
        return position_error(at, err, "expected %s, found the end of the file", what);
    size_t len = 1;
    while (len < 4 && is_continuation_byte(scanner->at[len]))
        len++;
    AUTO_FREE char *character = xstrndup(scanner->at, len);
    AUTO_FREE char *shown = text_printable(character);
    return position_error(at, err, "expected %s, found '%s'%s", what, shown,
                          len > 1 ? ", which is not ASCII" : "");
}

int scan_space(struct scanner *scanner, struct error *err) {
    for (;;) {
        scanner->at += strspn(scanner->at, BLANKS "\n");
        if (*scanner->at == '#' || text_after(scanner->at, "//")) {
            scanner->at += strcspn(scanner->at, "\n");
        } else if (text_after(scanner->at, "/*")) {
            const char *end = strstr(scanner->at + 2, "*/");
            if (!end)
                return position_error(scanner_position(scanner), err, "this comment never ends");
            scanner->at = end + 2;
        } else {
            return 0;
        }
    }
}

bool scan_character(struct scanner *scanner, char character) {
    if (*scanner->at != character)
        return false;
    scanner->at++;
    return true;
}

char *scan_word(struct scanner *scanner) {
    const char *start = scanner->at;
    if (!isalnum((unsigned char)*start) && *start != '_')
        return NULL;
    while (isalnum((unsigned char)*scanner->at) || (*scanner->at && strchr("_-.", *scanner->at)))
        scanner->at++;
    return xstrndup(start, (size_t)(scanner->at - start));
}

size_t hcl_bracketed_length(const char *text) {
    size_t depth = 0;
    bool quoted = false;
    for (const char *end = text; *end && !(quoted && *end == '\n'); end++) {
        if (*end == '\\' && end[1])
            end++;
        else if (*end == '"')
            quoted = !quoted;
        else if (!quoted && strchr("([{", *end))
            depth++;
        else if (!quoted && strchr(")]}", *end) && !--depth)
            return (size_t)(end + 1 - text);
    }
    return 0;
}

int scan_bracketed(struct scanner *scanner, struct buf *out, struct error *err) {
    size_t len = hcl_bracketed_length(scanner->at);
    if (!len)
        return position_error(scanner_position(scanner), err, "this '%c' is never closed",
                              *scanner->at);
    buf_append(out, span_of(scanner->at, len));
    scanner->at += len;
    return 0;
}

static bool scan_hex(struct scanner *scanner, size_t digits, uint32_t *value) {
    if (strspn(scanner->at, "0123456789abcdefABCDEF") < digits)
        return false;
    AUTO_FREE char *text = xstrndup(scanner->at, digits);
    *value = (uint32_t)strtoul(text, NULL, 16);
    scanner->at += digits;
    return true;
}

/* After the backslash. JSON writes a character beyond U+FFFF as a pair of escapes. */
static bool scan_code_point(struct scanner *scanner, uint32_t *code) {
    if (scan_character(scanner, 'U'))
        return scan_hex(scanner, 8, code);
    if (!scan_character(scanner, 'u') || !scan_hex(scanner, 4, code))
        return false;
    if (*code >> 10 != 0xd800 >> 10)
        return true;
    uint32_t low;
    if (!scan_character(scanner, '\\') || !scan_character(scanner, 'u') ||
        !scan_hex(scanner, 4, &low))
        return false;
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    return low >> 10 == 0xdc00 >> 10;
}

static void append_utf8(struct buf *out, uint32_t code) {
    static const uint8_t lead[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t last = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = last; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3f);
    bytes[0] = (uint8_t)(lead[last] | code);
    buf_append(out, span_of(bytes, last + 1));
}

static int scan_escape(struct scanner *scanner, struct buf *out, struct error *err) {
    static const char letters[] = "nrtbf\"\\/", meanings[] = "\n\r\t\b\f\"\\/";
    struct hcl_position start = scanner_position(scanner);
    scanner->at++;
    for (size_t i = 0; letters[i]; i++)
        if (scan_character(scanner, letters[i])) {
            buf_append(out, span_of(&meanings[i], 1));
            return 0;
        }
    uint32_t code;
    if (!scan_code_point(scanner, &code) || code > 0x10ffff)
        return position_error(start, err, "unknown escape; write a backslash as \\\\");
    if (!code)
        return position_error(start, err, "a string cannot hold a NUL character");
    append_utf8(out, code);
    return 0;
}

static json_t *finish_string(struct buf *text, struct hcl_position start, struct error *err) {
    json_t *string = json_string(buf_text(text));
    if (!string)
        position_error(start, err, "this string is not valid UTF-8");
    return string;
}

static int scan_string_part(struct scanner *scanner, struct buf *out, struct error *err) {
    if (*scanner->at == '\\')
        return scan_escape(scanner, out, err);
    bool interpolates = !scanner->is_json && text_after(scanner->at, "${");
    size_t len = text_after(scanner->at, "$${") ? 3 : 1;
    buf_append(out, span_of(scanner->at, len));
    scanner->at += len;
    return interpolates ? scan_bracketed(scanner, out, err) : 0;
}

json_t *scan_string(struct scanner *scanner, struct error *err) {
    struct hcl_position start = scanner_position(scanner);
    AUTO_BUF struct buf text = {0};
    for (scanner->at++; !scan_character(scanner, '"');) {
        if (!*scanner->at || *scanner->at == '\n') {
            position_error(start, err, "this string does not end on its line");
            return NULL;
        }
        if (scan_string_part(scanner, &text, err) < 0)
            return NULL;
    }
    return finish_string(&text, start, err);
}

static const char *next_line(const char *line) {
    const char *end = line + strcspn(line, "\n");
    return *end ? end + 1 : end;
}

static bool line_holds_only(const char *line, const char *word) {
    const char *rest = text_after(line + strspn(line, BLANKS), word);
    return rest && strchr("\n", rest[strspn(rest, BLANKS)]);
}

static size_t common_indent(const char *first, const char *end) {
    size_t indent = SIZE_MAX;
    for (const char *line = first; line < end; line = next_line(line))
        if (!line_holds_only(line, ""))
            indent = MIN(indent, strspn(line, BLANKS));
    return indent;
}

json_t *scan_heredoc(struct scanner *scanner, struct error *err) {
    struct hcl_position start = scanner_position(scanner);
    scanner->at += strlen("<<");
    bool is_indented = scan_character(scanner, '-');
    AUTO_FREE char *marker = scan_word(scanner);
    if (!marker || !line_holds_only(scanner->at, "")) {
        scanner_expected(scanner, "a word such as EOF, and a new line, after <<", err);
        return NULL;
    }
    const char *first = next_line(scanner->at), *end = first;
    while (*end && !line_holds_only(end, marker))
        end = next_line(end);
    if (!*end) {
        position_error(start, err, "no line with only %s ends this text", marker);
        return NULL;
    }
    size_t indent = is_indented ? common_indent(first, end) : 0;
    AUTO_BUF struct buf text = {0};
    for (const char *line = first; line < end; line = next_line(line)) {
        const char *content = line_holds_only(line, "") ? line : line + indent;
        buf_append(&text, span_of(content, (size_t)(next_line(line) - content)));
    }
    scanner->at = end + strcspn(end, "\n");
    return finish_string(&text, start, err);
}

json_t *hcl_number(struct span text) {
    AUTO_BUF struct buf plain = {0};
    if (text.len && *text.data == '-')
        buf_append(&plain, span_take(&text, 1));
    while (text.len > 1 && *text.data == '0' && isdigit(text.data[1]))
        span_take(&text, 1);
    buf_append(&plain, text);
    json_auto_t *number = json_loadb(buf_text(&plain), plain.len, JSON_DECODE_ANY, NULL);
    return json_is_number(number) ? TAKE(number) : NULL;
}

json_t *scan_number(struct scanner *scanner, bool allows_leading_zeros, struct error *err) {
    struct hcl_position start = scanner_position(scanner);
    size_t len = strspn(scanner->at, "0123456789.eE+-");
    json_t *number = allows_leading_zeros ? hcl_number(span_of(scanner->at, len))
                                          : json_loadb(scanner->at, len, JSON_DECODE_ANY, NULL);
    scanner->at += len;
    if (number && !isalpha((unsigned char)*scanner->at) && *scanner->at != '_')
        return number;
    json_decref(number);
    position_error(start, err, "not a valid number; text such as \"30s\" needs quotes");
    return NULL;
}
