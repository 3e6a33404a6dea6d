/* Everything that a Nomad job can say, and what orch does with it. Job files and submitted JSON
 * are both read by this one table. */
#pragma once

#include "hcl/hcl.h"

enum job_support {
    JOB_SUPPORTED,
    JOB_IGNORED, /* with a warning: the same programs run without it */
    JOB_REFUSED, /* ignoring it would change what runs, or where */
    JOB_DROPPED, /* servers set it, so a job that was read back has it */
};

/* A table ends with a row that has neither name. */
struct job_field {
    const char *name; /* in a job file; NULL if only JSON has it */
    const char *key;  /* in JSON; NULL if only a job file has it */
    enum job_support support;
    enum hcl_type type;           /* unless it has a body */
    const struct job_field *body; /* of a block */
    bool is_list;                 /* the block may be repeated */
    bool is_map;                  /* the same, but JSON keys them by their labels */
    bool is_sent;          /* unsupported, but left to the server to judge, which may be Nomad */
    const char *label_key; /* the member that holds its label, if it has one */
};

#define ROW_VALUE(hcl, json, value_type)                                                           \
    { .name = (hcl), .key = (json), .type = (value_type) }
#define ROW_BLOCK(hcl, json, table)                                                                \
    { .name = (hcl), .key = (json), .body = (table) }
#define ROW_BLOCKS(hcl, json, table)                                                               \
    { .name = (hcl), .key = (json), .body = (table), .is_list = true }
#define ROW_LABELLED(hcl, json, table, label)                                                      \
    { .name = (hcl), .key = (json), .body = (table), .is_list = true, .label_key = (label) }
#define ROW_KEYED(hcl, json, table, label)                                                         \
    { .name = (hcl), .key = (json), .body = (table), .is_map = true, .label_key = (label) }
#define ROW_IGNORED(hcl, json)                                                                     \
    { .name = (hcl), .key = (json), .support = JOB_IGNORED }
#define ROW_REFUSED(hcl, json)                                                                     \
    { .name = (hcl), .key = (json), .support = JOB_REFUSED }
#define ROW_SENT(hcl, json, value_type, verdict)                                                   \
    { .name = (hcl), .key = (json), .support = (verdict), .type = (value_type), .is_sent = true }
#define ROW_DROPPED(json)                                                                          \
    { .key = (json), .support = JOB_DROPPED }

extern const struct job_field job_schema[], constraint_schema[], mount_options_schema[];

#define JOB_FIELD_EACH(field, table)                                                               \
    for (const struct job_field *field = (table); (field)->name || (field)->key; (field)++)

/* Each takes the field's name. */
#define JOB_IGNORED_FORMAT "\"%s\" is ignored: orch does not carry it out"
#define JOB_REFUSED_FORMAT "\"%s\" is not supported"
