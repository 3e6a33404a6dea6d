#include "gateway/endpoints/bootstrap_reset.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_FILE_BYTES 256
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"

static char *reset_path(const struct server_config *config) {
    return xasprintf("%s/server/acl-bootstrap-reset", config->store.data_dir);
}

static int read_index(const char *path, int64_t *index, struct error *err) {
    AUTO_BUF struct buf file = {0};
    if (file_read(path, MAX_FILE_BYTES, &file, err) < 0)
        return -1;
    const char *start = buf_text(&file) + strspn(buf_text(&file), BYTE_ORDER_MARK SPACE);
    AUTO_FREE char *word = xstrndup(start, strcspn(start, SPACE));
    if (!text_to_int(word, 1, INT64_MAX, index))
        return error_set(err, ERR_INVALID, "%s does not hold a reset index", path);
    return 0;
}

int bootstrap_reset_check(const struct server_config *config, int64_t reset_index,
                          struct error *err) {
    AUTO_FREE char *path = reset_path(config);
    int64_t specified = 0;
    if (read_index(path, &specified, err) < 0) {
        if (err->code != ERR_NOT_FOUND) /* logged, as the caller may be anyone */
            log_warn("%s", err->message);
        return error_set(err, ERR_INVALID, "ACL bootstrap already done (reset index: %" PRId64 ")",
                         reset_index);
    }
    if (specified != reset_index)
        return error_set(err, ERR_INVALID,
                         "Invalid bootstrap reset index (specified %" PRId64
                         ", reset index: %" PRId64 ")",
                         specified, reset_index);
    return 0;
}

void bootstrap_reset_remove(const struct server_config *config) {
    AUTO_FREE char *path = reset_path(config);
    if (unlink(path) == 0)
        log_warn("the ACL bootstrap was reset, and a new management token made");
    else if (errno != ENOENT)
        log_error("remove %s by hand: %s", path, strerror(errno));
}
