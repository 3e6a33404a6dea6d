/* The settings that exist. A new one is a member of struct settings and a row in table.c. */
#pragma once

#include "cli/agent/settings.h"

/* A table ends with a zeroed row. */
struct setting {
    const char *name;

    /* A value. */
    enum hcl_type type;
    size_t offset;
    int (*check)(const char *text,
                 struct error *err); /* of the value, each item or a label; or NULL */

    /* A block. */
    const struct setting *body;
    const char *unused; /* Nomad's settings in the block that orch ignores, separated by spaces */
    /* For a block with a label: returns the struct that the offsets in its body refer to, or NULL
     * to leave the block to `merge_other`. */
    void *(*open)(struct settings *settings, const char *label);
    void (*merge_other)(struct settings *settings, struct hcl_item *block);
};

/* The block that a whole file is, and those whose values are in structs of their own. */
extern const struct setting settings_root;
extern const struct setting etcd_rows[], plugin_rows[], region_rows[];
/* As settings files. */
extern const char default_settings[], dev_settings[], gateway_settings[];

MUST_USE int log_level_parse(const char *text, enum log_level *level, struct error *err);

MUST_USE int check_absolute(const char *text, struct error *err);
