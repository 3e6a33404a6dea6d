#include "cli/core/output.h"

#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/core/request.h"
#include "gateway/dispatch/page_token.h"

/* Beyond ASCII there are control characters that JSON need not escape. */
#define JSON_STYLE (JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY)

const struct flag json_flags[] = {JSON_FLAG, {0}};
const struct flag status_flags[] = {JSON_FLAG, VERBOSE_FLAG, {0}};

__attribute__((format(printf, 3, 0))) static void print_to(FILE *out, const char *prefix,
                                                           const char *format, va_list args) {
    AUTO_FREE char *text = xvasprintf(format, args);
    AUTO_FREE char *printable = text_printable(text);
    fprintf(out, "%s%s\n", prefix, printable);
}

void print_line(const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_to(stdout, "", format, args);
    va_end(args);
    fflush(stdout); /* it may be progress, in a log */
}

void print_problem(const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_to(stderr, "orch: ", format, args);
    va_end(args);
}

void print_text(const char *text) {
    while (*text) {
        size_t len = strcspn(text, "\t\r\n");
        AUTO_FREE char *part = xstrndup(text, len);
        AUTO_FREE char *printable = text_printable(part);
        fputs(printable, stdout);
        text += len + (text_after(text + len, "\r\n") ? 1 : 0);
        if (*text == '\r') /* alone, it would let the rest of the line hide its start */
            fputs("\\x0d", stdout);
        else if (*text)
            putchar(*text);
        if (!*text || (*text++ != '\n' && !*text))
            putchar('\n');
    }
}

void print_heading(const char *title) {
    putchar('\n');
    print_line("%s", title);
}

void print_json(const json_t *json) {
    json_dumpf(json, stdout, JSON_STYLE);
    putchar('\n');
}

char *format_time(const json_t *value) {
    int64_t unix_ns = json_integer_value(value);
    struct error err;
    if (json_is_string(value) && time_parse(json_string_value(value), &unix_ns, &err) < 0)
        return xstrdup(json_string_value(value));
    return unix_ns > 0 ? time_format(unix_ns - unix_ns % SECOND_NS) : xstrdup("");
}

static char *format_plain(json_t *value) {
    if (!value || json_is_null(value) || json_is_string(value))
        return xstrdup(json_is_string(value) ? json_string_value(value) : "");
    if (!json_is_array(value) && !json_is_object(value))
        return json_dumps(value, JSON_ENCODE_ANY);
    CLEANUP(strings_clear) struct strings parts = {0};
    size_t at;
    const char *key;
    json_t *member;
    json_array_foreach (value, at, member)
        strings_adopt(&parts, format_plain(member));
    json_object_foreach (value, key, member) {
        AUTO_FREE char *text = format_plain(member);
        strings_adopt(&parts, xasprintf("%s=%s", key, text));
    }
    return strings_join(&parts, ", ");
}

static json_t *member_at(const json_t *object, const char *path) {
    size_t len = strcspn(path, ".");
    json_t *member = json_object_getn(object, path, len);
    return path[len] ? member_at(member, path + len + 1) : member;
}

static char *format_cell(const struct invocation *invocation, const struct column *column,
                         const json_t *object) {
    json_t *value = member_at(object, column->key);
    AUTO_FREE char *text = column->kind == CELL_TIME ? format_time(value) : format_plain(value);
    if (column->kind == CELL_ID && !flag_bool(invocation, "verbose", false))
        text[strnlen(text, SHORT_ID_LENGTH)] = 0;
    return text_printable(text);
}

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* `cells` holds one row after another. The columns' widths grow to fit them. */
static void print_grid(const struct strings *cells, size_t *widths, size_t row_length,
                       const char *separator) {
    for (size_t i = 0; i < cells->count; i++)
        widths[i % row_length] = MAX(widths[i % row_length], count_characters(cells->items[i]));
    for (size_t i = 0; i < cells->count; i++) {
        const char *cell = cells->items[i];
        if ((i + 1) % row_length)
            printf("%s%*s%s", cell, (int)(widths[i % row_length] - count_characters(cell)), "",
                   separator);
        else
            puts(cell);
    }
}

static void print_held_rows(struct list_printer *printer) {
    size_t row_length = 1;
    while (printer->columns[row_length].title)
        row_length++;
    if (!printer->widths)
        printer->widths = xcalloc(row_length, sizeof(*printer->widths));
    print_grid(&printer->cells, printer->widths, row_length, "  ");
    strings_clear(&printer->cells);
}

static void add_row(struct list_printer *printer, const json_t *object) {
    for (const struct column *column = printer->columns; !printer->count && column->title; column++)
        strings_add(&printer->cells, column->title);
    for (const struct column *column = printer->columns; column->title; column++) {
        AUTO_FREE char *cell = format_cell(printer->invocation, column, object);
        strings_add(&printer->cells, *cell ? cell : "-");
    }
    if (++printer->count % LIST_PAGE_SIZE == 0)
        print_held_rows(printer);
}

static void finish_table(struct list_printer *printer, const char *if_empty) {
    if (printer->count)
        print_held_rows(printer);
    else
        puts(if_empty);
}

void list_printer_add(struct list_printer *printer, const json_t *object) {
    if (!flag_bool(printer->invocation, "json", false)) {
        add_row(printer, object);
        return;
    }
    /* Dump the object inside an array, to get an array member's indentation. */
    json_auto_t *alone = json_pack("[O]", object);
    AUTO_FREE char *text = json_dumps(alone, JSON_STYLE);
    putchar(printer->count++ ? ',' : '[');
    fwrite(text + strlen("["), 1, strlen(text) - strlen("[\n]"), stdout);
}

void list_printer_finish(struct list_printer *printer, const char *if_empty) {
    if (flag_bool(printer->invocation, "json", false))
        puts(printer->count ? "\n]" : "[]");
    else
        finish_table(printer, if_empty);
}

void list_printer_deinit(struct list_printer *printer) {
    strings_clear(&printer->cells);
    free(TAKE(printer->widths));
}

void print_table(const struct invocation *invocation, const struct column *columns,
                 const json_t *list, const char *if_empty) {
    CLEANUP(list_printer_deinit) struct list_printer printer = {invocation, .columns = columns};
    for (size_t row = 0; row < json_array_size(list); row++)
        add_row(&printer, json_array_get(list, row));
    finish_table(&printer, if_empty);
}

void print_fields(const struct invocation *invocation, const struct column *columns,
                  const json_t *object) {
    CLEANUP(strings_clear) struct strings cells = {0};
    for (const struct column *column = columns; column->title; column++) {
        AUTO_FREE char *cell = format_cell(invocation, column, object);
        if (*cell) {
            strings_add(&cells, column->title);
            strings_add(&cells, cell);
        }
    }
    print_grid(&cells, (size_t[2]){0}, 2, " = ");
}

int show_list(const struct invocation *invocation, const struct column *columns, json_t *list,
              const char *if_empty) {
    if (!list)
        return -1;
    if (flag_bool(invocation, "json", false))
        print_json(list);
    else
        print_table(invocation, columns, list, if_empty);
    json_decref(list);
    return 0;
}

int show_pages(const struct api *api, const struct invocation *invocation,
               const struct column *columns, const char *route, const char *if_empty,
               struct error *err) {
    CLEANUP(list_printer_deinit) struct list_printer printer = {invocation, .columns = columns};
    AUTO_FREE char *token = xstrdup("");
    AUTO_FREE char *per_page = xasprintf("%d", LIST_PAGE_SIZE);
    for (bool is_first = true; is_first || *token; is_first = false) {
        json_auto_t *page = api_get_page(api, &token, err, "/v1/%s?per_page=%s&next_token=%s",
                                         route, per_page, token);
        /* Nomad's own pages can repeat entries and leave some out, so its list is read whole. */
        if (page && is_first && *token && !text_after(token, PAGE_TOKEN_PREFIX)) {
            json_decref(page);
            page = api_get_page(api, &token, err, "/v1/%s", route);
        }
        if (!page)
            return -1;
        for (size_t i = 0; i < json_array_size(page); i++)
            list_printer_add(&printer, json_array_get(page, i));
    }
    list_printer_finish(&printer, if_empty);
    return 0;
}

int show_object(const struct invocation *invocation, const struct column *columns, json_t *object) {
    if (!object)
        return -1;
    if (flag_bool(invocation, "json", false))
        print_json(object);
    else
        print_fields(invocation, columns, object);
    json_decref(object);
    return 0;
}

int show_done(json_t *answer, const char *noun, const char *name, const char *done) {
    if (!answer)
        return -1;
    print_line("%s \"%s\" %s", noun, name, done);
    json_decref(answer);
    return 0;
}
