#pragma once

#include "model/stamp.h"

#define DEFAULT_NAMESPACE "default"

struct namespace {
    struct stamp stamp;
    char *name, *description;
    struct string_map meta;
};

DECLARE_RECORD(namespace)

MUST_USE int namespace_validate(const struct namespace *namespace, struct error *err);
