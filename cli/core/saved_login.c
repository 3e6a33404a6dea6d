#include "cli/core/saved_login.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/format.h"
#include "http/url.h"

#define FORMAT 1
#define MAX_FILE_BYTES (64 * KIB)

static const struct field fields[] = {
    FIELD(saved_login, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(saved_login, secret, "SecretID", FIELD_STRING),
    FIELD(saved_login, region, "Region", FIELD_STRING),
    FIELD(saved_login, expiration_ns, "ExpirationTime", FIELD_TIME),
};
const struct record_type saved_login_type = RECORD_TYPE(saved_login, fields);

/* A relative one would put a secret wherever the command happens to run. */
static const char *folder_in(const char *variable) {
    const char *value = getenv(variable);
    return value && *value == '/' ? value : NULL;
}

char *saved_login_path(const struct address *address, bool uses_tls, const char *path_prefix) {
    const char *state = folder_in("XDG_STATE_HOME"), *home = folder_in("HOME");
    if (!state && !home)
        return NULL;
    AUTO_FREE char *prefix =
        url_escape(path_prefix); /* a proxy may have several agents behind it */
    AUTO_FREE char *host = url_escape(address->host);
    for (char *each = host; *each; each++)
        *each = (char)tolower((unsigned char)*each);
    return xasprintf("%s%s/orch/logins/%s_%s_%d%s.json", state ? state : home,
                     state ? "" : "/.local/state", uses_tls ? "https" : "http", host, address->port,
                     prefix);
}

static struct saved_login *read_from(int fd, struct error *err) {
    struct stat status;
    AUTO_BUF struct buf text = {0};
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
        status.st_mode & (S_IRWXG | S_IRWXO)) {
        error_set(err, ERR_INVALID, "it is not a file that is yours alone");
        return NULL;
    }
    if (fd_read_all(fd, MAX_FILE_BYTES, &text, err) < 0)
        return NULL;
    json_auto_t *json = json_loads(buf_text(&text), 0, NULL);
    if (format_check(json_int_at(json, "Format"), FORMAT, err) < 0)
        return NULL;
    if (!*json_text_at(json, "SecretID")) {
        error_set(err, ERR_INVALID, "it holds no token");
        return NULL;
    }
    return record_decode(&saved_login_type, json, err);
}

struct saved_login *saved_login_read(const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        /* Under sudo or in a container, HOME is often another's, or no folder at all. */
        bool is_out_of_reach = errno == ENOTDIR || errno == EACCES || errno == ENAMETOOLONG;
        error_errno(err, "%s", path);
        err->code = is_out_of_reach ? ERR_NOT_FOUND : err->code;
        return NULL;
    }
    struct saved_login *login = read_from(fd, err);
    if (!login)
        error_wrap(err, "%s", path);
    return login;
}

int saved_login_prepare(const char *path, struct error *err) {
    AUTO_FREE char *folder = xstrndup(path, (size_t)(strrchr(path, '/') - path));
    return directory_make(folder, S_IRWXU, err);
}

int saved_login_write(const char *path, const struct saved_login *login, struct error *err) {
    json_auto_t *json = record_encode(&saved_login_type, login);
    json_object_set_new(json, "Format", json_integer(FORMAT));
    AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2));
    return file_replace(path, span_of_text(text), S_IRUSR | S_IWUSR, err);
}

bool saved_login_has_expired(const struct saved_login *login) {
    return login->expiration_ns && login->expiration_ns <= clock_now_ns();
}
