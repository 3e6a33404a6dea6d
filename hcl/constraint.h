/* HCL's type constraints, such as list(string), and converting values to them. */
#pragma once

#include "hcl/hcl.h"

/* Reads a type from the value of a `type` attribute. The result is the name of a simple type, or a
 * pair of a collection's name and what it holds: ["list", "string"]. */
MUST_USE json_t *hcl_constraint_parse(json_t *written, struct error *err);
/* The type of a string, a number or a bool; "any" for the rest. */
json_t *hcl_constraint_of(const json_t *value);
/* A new reference. Null is of every type. Errors do not quote the value, which may be a secret. */
MUST_USE json_t *hcl_convert(json_t *value, json_t *type, struct error *err);
