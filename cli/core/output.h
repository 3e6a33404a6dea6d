/* What commands print. All text passes through text_printable, so nothing that a server says can
 * steer the terminal. */
#pragma once

#include <jansson.h>

#include "cli/core/api.h"
#include "cli/core/command.h"

#define JSON_FLAG                                                                                  \
    { "json", FLAG_BOOL, NULL, "Print JSON." }
#define VERBOSE_FLAG                                                                               \
    { "verbose", FLAG_BOOL, NULL, "Print whole IDs and more detail." }

#define SHORT_ID_LENGTH 8
#define LIST_PAGE_SIZE 1000

/* For commands that have no flags but these. */
extern const struct flag json_flags[], status_flags[];

/* One line to stdout; and to stderr, after "orch: ". */
PRINTF(1) void print_line(const char *format, ...);
PRINTF(1) void print_problem(const char *format, ...);
/* Prints text with its line breaks and tabs intact. */
void print_text(const char *text);
/* A blank line and a title. */
void print_heading(const char *title);
void print_json(const json_t *json);
/* Unix nanoseconds or RFC 3339, to the second; empty if not set. */
char *format_time(const json_t *value);

enum cell_kind {
    CELL_PLAIN, /* a string, number or boolean; a list or map of them */
    CELL_ID,    /* cut short unless -verbose is given */
    CELL_TIME,  /* Unix nanoseconds or RFC 3339 */
};

/* Shows one member of an object, or with "A.B" one of a member. A table of them ends with a zeroed
 * row. */
struct column {
    const char *title, *key;
    enum cell_kind kind;
};

/* A row for each object; `if_empty` when there is none. */
void print_table(const struct invocation *invocation, const struct column *columns,
                 const json_t *list, const char *if_empty);
/* A "title = value" line for each member that has a value. */
void print_fields(const struct invocation *invocation, const struct column *columns,
                  const json_t *object);

/* Prints a list as it arrives, as JSON with -json and otherwise as a table. Set the first two. */
struct list_printer {
    const struct invocation *invocation;
    const struct column *columns;
    size_t count;
    struct strings cells; /* held back, so that the columns of many rows line up */
    size_t *widths;
};

void list_printer_add(struct list_printer *printer, const json_t *object);
/* Without this call the JSON stays unfinished, so that no program takes a part for the whole. */
void list_printer_finish(struct list_printer *printer, const char *if_empty);
void list_printer_deinit(struct list_printer *printer);

/* Each consumes a request's result, prints it (as JSON with -json), and returns the command's exit
 * status, or -1 if the result is NULL. */
int show_list(const struct invocation *invocation, const struct column *columns, json_t *list,
              const char *if_empty);
int show_object(const struct invocation *invocation, const struct column *columns, json_t *object);
/* Like show_list, for a list that may be long: reads and prints it page by page. `route` is the one
 * word after "/v1/". */
MUST_USE int show_pages(const struct api *api, const struct invocation *invocation,
                        const struct column *columns, const char *route, const char *if_empty,
                        struct error *err);
/* Takes a request's result, and unless that is a failure prints: <noun> "<name>" <done>. */
int show_done(json_t *answer, const char *noun, const char *name, const char *done);
