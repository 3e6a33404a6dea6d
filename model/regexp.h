/* Regular expressions from users, with a bound on the work of each match. */
#pragma once

#include "base/error.h"

#define MAX_REGEXP_BYTES 1024

struct regexp;

/* Fails with ERR_INVALID and the cause. */
MUST_USE struct regexp *regexp_new(const char *pattern, struct error *err);
void regexp_freep(struct regexp **regexp);
/* 1 if it matches anywhere in `text`, 0 if not, or -1 if finding out takes too much work. */
MUST_USE int regexp_match(const struct regexp *regexp, const char *text, struct error *err);
