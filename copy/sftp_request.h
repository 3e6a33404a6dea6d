/* Reads the requests of SFTP version 3, with OpenSSH's extensions. The server and the audit log
 * both read them here, so that they cannot disagree about what a request means. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define SFTP_LENGTH_BYTES 4
#define SFTP_HEAD_BYTES 5                 /* a packet's length and type */
#define SFTP_MAX_PACKET_BYTES (256 * KIB) /* after its length; OpenSSH's clients take no more */
#define SFTP_MAX_REQUEST_BYTES (16 * KIB) /* the same, of any request but a write */

enum sftp_operation {
    SFTP_UNKNOWN,
    SFTP_MALFORMED,
    SFTP_INIT,
    SFTP_OPEN,
    SFTP_CLOSE,
    SFTP_READ,
    SFTP_WRITE,
    SFTP_LSTAT,
    SFTP_FSTAT,
    SFTP_SETSTAT,
    SFTP_FSETSTAT,
    SFTP_OPENDIR,
    SFTP_READDIR,
    SFTP_REMOVE,
    SFTP_MKDIR,
    SFTP_RMDIR,
    SFTP_REALPATH,
    SFTP_STAT,
    SFTP_RENAME,
    SFTP_READLINK,
    SFTP_SYMLINK,
    SFTP_POSIX_RENAME,
    SFTP_STATVFS,
    SFTP_FSTATVFS,
    SFTP_HARDLINK,
    SFTP_FSYNC,
    SFTP_LSETSTAT,
    SFTP_LIMITS,
    SFTP_EXPAND_PATH,
    SFTP_HOME_DIRECTORY,
    SFTP_OPERATION_COUNT
};

/* How an operation looks on the wire. */
struct sftp_form {
    uint8_t type;
    const char *fields;              /* a letter for each; see take_field */
    const char *extension, *version; /* or NULL */
};

extern const struct sftp_form sftp_forms[SFTP_OPERATION_COUNT];

enum {
    SFTP_OPEN_READ = 1,
    SFTP_OPEN_WRITE = 2,
    SFTP_OPEN_APPEND = 4,
    SFTP_OPEN_CREATE = 8,
    SFTP_OPEN_TRUNCATE = 16,
    SFTP_OPEN_EXCLUSIVE = 32
};

enum {
    SFTP_HAS_SIZE = 1,
    SFTP_HAS_OWNER = 2,
    SFTP_HAS_MODE = 4,
    SFTP_HAS_TIMES = 8
};

struct sftp_attributes {
    uint32_t present;
    uint64_t size;
    uint32_t uid, gid, mode, accessed, modified;
};

/* A handle names its file, so that a keeper which never saw the file opened can log a change to it.
 * The server takes only a handle that it gave out, byte for byte. */
struct sftp_handle {
    uint8_t slot;
    uint64_t opened_at; /* the offset of the request that opened it */
    struct span path;   /* the last SFTP_HANDLE_PATH_BYTES of it */
};

#define SFTP_HANDLE_HEAD_BYTES 9
#define SFTP_HANDLE_PATH_BYTES 200 /* the protocol allows a handle 256 bytes */

/* Borrows from its packet. A path has no NUL, and is shorter than PATH_MAX. */
struct sftp_request {
    enum sftp_operation operation;
    uint8_t type;
    uint32_t id;
    struct span extension;
    struct span path, new_path; /* of a link: what it points to, and the link */
    struct sftp_handle handle;
    uint32_t open_flags;
    struct sftp_attributes attributes;
    uint64_t position;
    uint32_t length;
    struct span data;
};

/* The size of the packet that begins with these SFTP_HEAD_BYTES, or -1 if that is not allowed. */
MUST_USE ssize_t sftp_packet_size(const uint8_t *head, struct error *err);
/* `packet` is whole, as sftp_packet_size measures it. */
struct sftp_request sftp_request_parse(struct span packet);

/* Follows requests as they pass, in pieces of any size. Starts zeroed. */
struct sftp_follower {
    struct buf packet; /* as much as has come; of a write, only its head */
    size_t size;       /* of that packet, once its head has come */
    size_t skip;       /* what is left of a write */
};

/* Takes bytes off `data`, up to the end of a request. Returns that request, whole and valid until
 * the next call, in `packet`; or there an empty span. Writes are skipped. */
MUST_USE int sftp_follow(struct sftp_follower *follower, struct span *data, struct span *packet,
                         struct error *err);
/* Appends the bytes that bring a new follower to the same place within a packet. */
void sftp_follower_place(const struct sftp_follower *follower, struct buf *out);
void sftp_follower_deinit(struct sftp_follower *follower);
