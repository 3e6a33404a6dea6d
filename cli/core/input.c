#include "cli/core/input.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "hcl/hcl.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

const char *input_name(const char *path) {
    return text_equal(path, "-") ? "stdin" : path;
}

int input_read(const char *path, struct buf *out, struct error *err) {
    if (!text_equal(path, "-")) {
        if (file_read(path, HCL_MAX_BYTES, out, err) < 0)
            return -1;
    } else if (fd_read_all(STDIN_FILENO, HCL_MAX_BYTES, out, err) < 0) {
        return error_wrap(err, "%s", input_name(path));
    }
    if (text_after(buf_text(out), BYTE_ORDER_MARK))
        buf_consume(out, strlen(BYTE_ORDER_MARK));
    return 0;
}
