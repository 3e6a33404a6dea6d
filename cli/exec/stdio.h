/* Standard input, output and error without blocking. Other programs share them, so their flags are
 * never changed. */
#pragma once

#include "base/buf.h"
#include "base/loop.h"

struct stdio_file {
    int fd;             /* may block: use stdio_read and stdio_write */
    struct watch watch; /* stopped for a file, which is always ready */
    bool is_pipe, has_grown;
    enum {
        STDIO_OWN, /* opened anew, or a file */
        STDIO_SOCKET,
        STDIO_SHARED, /* a pipe or a device that cannot be opened anew */
    } kind;
};

void stdio_file_open(struct stdio_file *file, int fd, watch_fn *ready, void *ctx);
void stdio_file_close(struct stdio_file *file);
/* All three, indexed by their numbers. */
void stdio_open(struct stdio_file files[3], watch_fn *const ready[3], void *ctx);
void stdio_close(struct stdio_file files[3]);

/* As read and write on a descriptor that is non-blocking. */
ssize_t stdio_read(struct stdio_file *file, void *bytes, size_t len);
ssize_t stdio_write(struct stdio_file *file, struct span data);
