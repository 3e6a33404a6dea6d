/* A parsed filter. */
#pragma once

#include "base/vec.h"
#include "model/filter/filter.h"
#include "model/regexp.h"

enum filter_kind {
    FILTER_OR,
    FILTER_AND,
    FILTER_EQUALS,
    FILTER_CONTAINS,
    FILTER_MATCHES,
    FILTER_EMPTY
};

struct filter {
    enum filter_kind kind;
    bool negated;
    struct vec operands;     /* of "or" and "and" */
    struct strings selector; /* of the others */
    char *value;
    struct regexp *regexp;
};
