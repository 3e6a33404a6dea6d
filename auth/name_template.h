/* Names with variables in them, such as "team-${value.team}". "$${" is a plain "${". */
#pragma once

#include "base/error.h"
#include "base/vec.h"

/* Checks the form, not that the variables exist. */
MUST_USE int name_template_check(const char *template, struct error *err);
/* To free. Fails on a variable that `variables` lacks. */
MUST_USE char *name_template_fill(const char *template, const struct string_map *variables,
                                  struct error *err);
