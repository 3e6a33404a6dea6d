/* Conditions on version numbers, such as ">= 1.2, < 2". */
#pragma once

#include "base/error.h"

enum version_rules {
    VERSION_LOOSE,  /* has "~>"; a prerelease meets only the bounds that name one of its release */
    VERSION_SEMVER, /* plain SemVer order */
};

/* 1 if `version` meets every condition, 0 if it does not or is no version, or -1 if the conditions
 * cannot be read. */
MUST_USE int version_meets(const char *version, const char *conditions, enum version_rules rules,
                           struct error *err);
