/* Rules on the nodes that a job or a volume may be placed on. Either side of a constraint is text,
 * or one whole reference such as "${attr.kernel.name}". */
#pragma once

#include "model/node.h"

/* Rewrites each constraint of a JSON list that has a shorthand member, such as "regexp", to
 * "LTarget", "Operand" and "RTarget", and makes "=" the operator of one that has none. */
MUST_USE int constraints_expand(json_t *list, struct error *err);
MUST_USE int constraints_validate(const struct vec *constraints, struct error *err);
/* NULL if the node meets every constraint. Otherwise the first unmet one, as text that the caller
 * frees. Skips distinct_hosts and distinct_property, which only the caller can count. */
char *constraints_first_unmet(const struct vec *constraints, const struct node *node);
/* "${meta.rack} = r1", to free. */
char *constraint_describe(const struct constraint *constraint);

/* For distinct_hosts and distinct_property, how many allocations may share a value. Otherwise 0. */
int64_t constraint_distinct_limit(const struct constraint *constraint);
/* The value that a distinct constraint counts on this node, or NULL if the node has none. */
const char *constraint_distinct_value(const struct constraint *constraint, const struct node *node);
