#include "gateway/backend/orch/bootstrap.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/crypto.h>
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

/* The file's first word, to free. */
static char *read_word(const char *path, struct error *err) {
    AUTO_BUF struct buf file = {0};
    if (file_read(path, MAX_FILE_BYTES, &file, err) < 0)
        return NULL;
    const char *start = buf_text(&file) + strspn(buf_text(&file), BYTE_ORDER_MARK SPACE);
    return xstrndup(start, strcspn(start, SPACE));
}

static bool is_operators_secret(const struct server_config *config, const char *secret) {
    struct error err;
    if (!*secret || !*config->bootstrap_token_file)
        return false;
    AUTO_FREE char *known = read_word(config->bootstrap_token_file, &err);
    if (!known)
        log_warn("acl.bootstrap_token_file: %s", err.message);
    return known && strlen(known) == strlen(secret) && !CRYPTO_memcmp(known, secret, strlen(known));
}

int bootstrap_check_caller(const struct call *call, const char *secret, struct error *err) {
    bool is_local = call->caller.origin.trust == ORIGIN_AGENT_USER && !call->caller.is_forwarded;
    if (is_local || is_operators_secret(call->server->config, secret))
        return 0;
    return error_set(
        err, ERR_DENIED,
        "Permission denied: bootstrap on the server's machine, as root or the agent's "
        "user and with no proxy between. Or put a UUID in the file that the server's "
        "acl.bootstrap_token_file names, and run \"orch acl bootstrap FILE\" with a copy");
}

static int read_index(const char *path, int64_t *index, struct error *err) {
    AUTO_FREE char *word = read_word(path, err);
    if (!word)
        return -1;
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
