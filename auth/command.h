/* The argument lists that `allow_exec` grants. A pattern is a JSON list of strings. */
#pragma once

#include "hcl/hcl.h"

#define MAX_COMMAND_PATTERNS 256 /* in one rule */
#define MAX_PATTERN_WORDS 64

/* Checks that an `allow_exec` attribute holds a list of patterns. */
MUST_USE int command_patterns_check(const struct hcl_item *item, struct error *err);
/* "*" stands for one argument and a last "**" for none or more, but neither for an option. Every
 * other word, and always the program, stands for itself. */
bool command_matches(const json_t *pattern, const struct strings *argv);
