/* The characters of an HCL file: space, comments and literals. */
#pragma once

#include "hcl/hcl.h"

struct scanner {
    char *text;     /* with '\n' line ends and no NUL inside */
    const char *at; /* only moves forward */
    bool is_json;
    const char *counted; /* `position` is that of this character */
    struct hcl_position position;
};

/* Deinit the scanner even if this fails. */
MUST_USE int scanner_init(struct scanner *scanner, const char *filename, struct span text,
                          struct error *err);
void scanner_deinit(struct scanner *scanner);
struct hcl_position scanner_position(struct scanner *scanner);
/* "expected <what>, found ...", at the current position. Returns -1. */
int scanner_expected(struct scanner *scanner, const char *what, struct error *err);
PRINTF(3) int position_error(struct hcl_position at, struct error *err, const char *format, ...);

/* Skips white space, line ends and comments. */
MUST_USE int scan_space(struct scanner *scanner, struct error *err);
/* Steps over `character` if it is next. */
bool scan_character(struct scanner *scanner, char character);
/* A name, which may hold dots and dashes, to free. NULL if none is next. */
char *scan_word(struct scanner *scanner);

/* Each of these starts at its first character. */
MUST_USE json_t *scan_string(struct scanner *scanner, struct error *err);
MUST_USE json_t *scan_heredoc(struct scanner *scanner, struct error *err);
/* HCL 1 reads 022 as octal and HCL 2 as decimal, so the caller says whether it is a number. */
MUST_USE json_t *scan_number(struct scanner *scanner, bool allows_leading_zeros, struct error *err);
/* Appends a bracket, what it holds and the bracket that closes it, as they are written. */
MUST_USE int scan_bracketed(struct scanner *scanner, struct buf *out, struct error *err);
