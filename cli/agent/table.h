/* The settings that exist. A new one is a member of struct settings and a row in table.c. */
#pragma once

#include "cli/agent/settings.h"

/* A table ends with a zeroed row. */
struct setting {
    const char *name;

    /* A value. */
    enum hcl_type type;
    size_t offset;
    int (*check)(const char *text, struct error *err); /* of it, or of each item; may be NULL */

    /* A block. */
    const struct setting *body;
    const char *unused; /* Nomad's names in it that orch has no use for, separated by spaces */
    /* For a block with a label: returns the struct that the offsets in its body refer to, or NULL
     * if orch has no use for that label. */
    void *(*open)(struct settings *settings, const char *label);
};

/* The block that a whole file is. */
extern const struct setting settings_root;
/* As settings files. */
extern const char default_settings[], dev_settings[];

MUST_USE int log_level_parse(const char *text, enum log_level *level, struct error *err);
