/* A task's `artifact` block. No error quotes a source or a header, which may hold secrets. */
#pragma once

#include "model/job/job.h"
#include "model/job/schema.h"

enum artifact_mode {
    ARTIFACT_ANY,
    ARTIFACT_FILE, /* the destination is the file itself, not a folder */
    ARTIFACT_DIR,
};

struct artifact {
    char *source;
    char *destination; /* empty for "local" */
    enum artifact_mode mode;
    struct string_map options; /* override the parameters of the source's query */
    struct string_map headers;
    bool is_insecure, chowns;
};

DECLARE_RECORD(artifact)
extern const struct job_field artifact_schema[];

MUST_USE int artifacts_validate(const struct task *task, struct error *err);

/* The two below are for values whose references have been replaced. */

/* The HTTP or HTTPS URL in `source`. Any other kind of source is refused by name. */
MUST_USE const char *artifact_url(const char *source, struct error *err);

struct checksum {
    const char *algorithm; /* "md5", "sha1", "sha256" or "sha512" */
    char digits[129];
};

/* Reads "sha256:<digits>", or digits alone. */
MUST_USE int checksum_parse(const char *text, struct checksum *checksum, struct error *err);
