#include "node/task/toolbox.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include "base/file.h"

#define MAX_TOOLBOX_BYTES (16 * MIB)
#ifndef MFD_EXEC
#define MFD_EXEC 0x10U /* Linux 6.3 */
#endif

static bool is_static(struct span program) {
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    if (program.len < sizeof(header))
        return false;
    memcpy(&header, program.data, sizeof(header));
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(segment) ||
        header.e_phoff > program.len ||
        header.e_phnum > (program.len - header.e_phoff) / sizeof(segment))
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        memcpy(&segment, program.data + header.e_phoff + i * sizeof(segment), sizeof(segment));
        if (segment.p_type == PT_INTERP)
            return false;
    }
    return true;
}

int toolbox_read(const char *path, struct buf *program, struct error *err) {
    if (file_read(path, MAX_TOOLBOX_BYTES, program, err) == 0) {
        if (is_static(buf_span(program)))
            return 0;
        error_set(err, ERR_UNSUPPORTED, "%s is not a static program", path);
    }
    return error_wrap(err, "the node needs the package busybox-static");
}

int toolbox_seal(struct span program, struct error *err) {
    int fd = memfd_create("busybox", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_EXEC);
    if (fd < 0 && errno == EINVAL)
        fd = memfd_create("busybox", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return error_errno(err, "create a memory file for the toolbox");
    if (fd_write_all(fd, program, err) < 0) {
        fd_close(&fd);
    } else if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) <
               0) {
        error_errno(err, "seal the toolbox");
        fd_close(&fd);
    }
    return fd;
}
