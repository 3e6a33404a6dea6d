/* Writes the replies of SFTP version 3. */
#pragma once

#include <sys/stat.h>

#include "copy/sftp_request.h"

enum sftp_reply_type {
    SFTP_REPLY_VERSION = 2,
    SFTP_REPLY_STATUS = 101,
    SFTP_REPLY_HANDLE,
    SFTP_REPLY_DATA,
    SFTP_REPLY_NAMES,
    SFTP_REPLY_ATTRIBUTES,
    SFTP_REPLY_EXTENDED = 201
};

enum sftp_status {
    SFTP_OK,
    SFTP_END_OF_FILE,
    SFTP_NO_SUCH_FILE,
    SFTP_PERMISSION_DENIED,
    SFTP_FAILURE,
    SFTP_BAD_MESSAGE,
    SFTP_UNSUPPORTED = 8
};

void sftp_put_number(struct buf *out, size_t width, uint64_t value);
void sftp_put_string(struct buf *out, struct span bytes);
/* NULL for none. */
void sftp_put_attributes(struct buf *out, const struct stat *status);
/* An entry of a list of names. With a `status`, it has a line like that of `ls -ln`, in UTC. */
void sftp_put_name(struct buf *out, const char *name, const struct stat *status);
void sftp_put_status(struct buf *out, enum sftp_status status, const char *text);
/* The status for an errno, or for 0. */
void sftp_put_errno(struct buf *out, int cause);
