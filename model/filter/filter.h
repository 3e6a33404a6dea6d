/* Nomad's filter expressions, over the JSON entries of a list. docs/api.md has the grammar. */
#pragma once

#include <jansson.h>

#include "base/error.h"

#define MAX_FILTER_BYTES 4096

struct filter;

/* Fails with ERR_INVALID, and says where. */
MUST_USE struct filter *filter_parse(const char *text, struct error *err);
void filter_freep(struct filter **variable);
/* 1 or 0; or -1 if the filter names a field that the entry lacks, or misuses one. */
MUST_USE int filter_matches(const struct filter *filter, const json_t *entry, struct error *err);
