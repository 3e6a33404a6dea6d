/* Copies what is on this server's disk to the archive. It blocks. */
#pragma once

#include "gateway/audit/archive/layout.h"
#include "gateway/audit/archive/s3.h"
#include "gateway/audit/archive/spool.h"

/* For one thread at a time. */
struct uploader {
    struct s3 s3;
    const char *root, *server_name;
    int64_t written_objects;
};

/* These fail with ERR_UNAVAILABLE if the archive does, and otherwise for this one thing. */
MUST_USE int upload_audit_log(struct uploader *uploader, struct spool *spool, struct error *err);
/* Returns 1 if it has left some of it for another call. */
MUST_USE int upload_recording(struct uploader *uploader, const char *name, struct error *err);

/* Whether this server has a part of the recording. */
bool upload_has_folder(const struct uploader *uploader, const char *name);
/* Puts the record beside the recording's files, if there are any here, since an outage may outlast
 * the session's place in the history. */
MUST_USE int upload_save_record(const struct uploader *uploader, const struct session_info *info,
                                struct error *err);
/* Adds the names of the recordings of which the archive lacks a part, or the end. */
MUST_USE int upload_survey(const struct uploader *uploader, struct strings *names,
                           struct error *err);
