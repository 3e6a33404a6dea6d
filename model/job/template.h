/* A task's `template` block. */
#pragma once

#include "model/job/job.h"
#include "model/job/schema.h"

struct template {
    char *data, *source; /* one is empty */
    char *destination;
    char *perms;                            /* in octal; empty for 644 */
    int64_t uid, gid;                       /* negative for the agent's */
    char *left_delimiter, *right_delimiter; /* empty for {{ and }} */
    bool is_env;                            /* the result also sets variables */
};

DECLARE_RECORD(template)
extern const struct job_field template_schema[];

MUST_USE int templates_validate(const struct task *task, struct error *err);
/* Of a valid template. As in Nomad, it has no set-ID or sticky bit. */
unsigned template_mode(const struct template *template);
