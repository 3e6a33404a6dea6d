/* libarchive, once copy_load has loaded it: lib.archive_read_new(), and so on. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/memory.h"

#include "base/library.h"

#define LIBRARY_NAME LIBRARY_FILE(archive, 13)

#define LIBRARY_FUNCTIONS(X)                                                                       \
    X(archive_entry_copy_pathname)                                                                 \
    X(archive_entry_copy_stat)                                                                     \
    X(archive_entry_copy_symlink)                                                                  \
    X(archive_entry_filetype)                                                                      \
    X(archive_entry_free)                                                                          \
    X(archive_entry_hardlink)                                                                      \
    X(archive_entry_linkify)                                                                       \
    X(archive_entry_linkresolver_free)                                                             \
    X(archive_entry_linkresolver_new)                                                              \
    X(archive_entry_linkresolver_set_strategy)                                                     \
    X(archive_entry_mtime)                                                                         \
    X(archive_entry_mtime_nsec)                                                                    \
    X(archive_entry_new)                                                                           \
    X(archive_entry_pathname)                                                                      \
    X(archive_entry_perm)                                                                          \
    X(archive_entry_size)                                                                          \
    X(archive_entry_sparse_add_entry)                                                              \
    X(archive_entry_symlink)                                                                       \
    X(archive_entry_unset_atime)                                                                   \
    X(archive_entry_unset_ctime)                                                                   \
    X(archive_errno)                                                                               \
    X(archive_error_string)                                                                        \
    X(archive_read_data_block)                                                                     \
    X(archive_read_free)                                                                           \
    X(archive_read_new)                                                                            \
    X(archive_read_next_header)                                                                    \
    X(archive_read_open)                                                                           \
    X(archive_read_support_format_tar)                                                             \
    X(archive_write_close)                                                                         \
    X(archive_write_data)                                                                          \
    X(archive_write_fail)                                                                          \
    X(archive_write_free)                                                                          \
    X(archive_write_header)                                                                        \
    X(archive_write_new)                                                                           \
    X(archive_write_open_fd)                                                                       \
    X(archive_write_set_bytes_in_last_block)                                                       \
    X(archive_write_set_bytes_per_block)                                                           \
    X(archive_write_set_format_pax)

struct library {
#define MEMBER(name) __typeof__(name) *(name);
    LIBRARY_FUNCTIONS(MEMBER)
#undef MEMBER
};

extern struct library lib;

/* Passes over `len` bytes of the entry being written. In a hole of its map libarchive only counts
 * them; elsewhere it writes zeros. */
static inline bool library_write_zeros(struct archive *archive, int64_t len) {
    static uint8_t zeros[MIB]; /* not const, which would make the program larger */
    for (; len > 0; len -= (int64_t)sizeof(zeros))
        if (lib.archive_write_data(archive, zeros, (size_t)MIN(len, (int64_t)sizeof(zeros))) < 0)
            return false;
    return true;
}

/* Why the last call on `archive` failed. Never NULL. */
static inline const char *library_failure(struct archive *archive) {
    const char *text = lib.archive_error_string(archive);
    return text ? text : "it is damaged";
}
