#include "gateway/audit/archive/spool.h"

#include <dirent.h>
#include <stdatomic.h>
#include <stdio.h>
#include <uv.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/core/config.h"

#define FULL_FILE_BYTES (4 * MIB)
#define MAX_BYTES (1024 * (int64_t)MIB)
#define RETRY_NS (10 * SECOND_NS)

struct spool {
    char *folder, *open_path;
    char *last_path; /* has the last line that was sealed */
    const char *log_path;
    _Atomic int64_t bytes;

    uv_mutex_t lock; /* for the rest */
    int fd;
    size_t open_bytes;
    int64_t first_seq; /* of the open file */
    struct audit_link last;
    struct buf last_line;
    uint64_t retry_at_ns;
    bool is_failing;
};

static struct span take_line(struct span *lines) {
    const uint8_t *end = memchr(lines->data, '\n', lines->len);
    struct span line = span_take(lines, end ? (size_t)(end - lines->data) : lines->len);
    span_take(lines, 1);
    return line;
}

static int seal(struct spool *spool, struct error *err) {
    if (!spool->open_bytes)
        return 0;
    AUTO_FREE char *path = xasprintf("%s/%s-%019jd-%019jd.log", spool->folder, spool->last.chain,
                                     (intmax_t)spool->first_seq, (intmax_t)spool->last.seq);
    if (ftruncate(spool->fd, (off_t)spool->open_bytes) < 0 || fdatasync(spool->fd) < 0)
        return error_errno(err, "sync %s", spool->open_path);
    if (file_replace(spool->last_path, buf_span(&spool->last_line), 0600, err) < 0)
        return -1;
    if (rename(spool->open_path, path) < 0)
        return error_errno(err, "rename %s", spool->open_path);
    fd_close(&spool->fd);
    spool->open_bytes = 0;
    return 0;
}

static void note_line(struct spool *spool, struct span line, const struct audit_link *link) {
    if (!spool->open_bytes)
        spool->first_seq = link->seq;
    spool->open_bytes += line.len + 1;
    spool->bytes += (int64_t)line.len + 1;
    spool->last = *link;
    buf_clear(&spool->last_line);
    buf_append(&spool->last_line, line);
}

static int64_t last_seq_of(const struct spool *spool, const char *chain) {
    return text_equal(spool->last.chain, chain) ? spool->last.seq : 0;
}

/* Passes over a line that is not a new one of that chain. */
static int add_line(struct spool *spool, struct span line, const char *chain, struct error *err) {
    struct audit_link link;
    if (!audit_link_read(line, &link) || !text_equal(link.chain, chain) ||
        link.seq <= last_seq_of(spool, chain) || line.len >= SPOOL_MAX_FILE_BYTES - FULL_FILE_BYTES)
        return 0;
    if (spool->bytes >= MAX_BYTES)
        return error_set(err, ERR_FULL, "1 GiB of them are waiting");
    if ((spool->open_bytes >= FULL_FILE_BYTES || !last_seq_of(spool, chain)) &&
        seal(spool, err) < 0)
        return -1;
    if (spool->fd < 0)
        spool->fd = open(spool->open_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (spool->fd < 0 || lseek(spool->fd, (off_t)spool->open_bytes, SEEK_SET) < 0)
        return error_errno(err, "%s", spool->open_path);
    if (fd_write_all(spool->fd, line, err) < 0 ||
        fd_write_all(spool->fd, span_of_text("\n"), err) < 0)
        return -1;
    note_line(spool, line, &link);
    return 0;
}

static int catch_up(struct spool *spool, const char *chain, struct error *err) {
    struct stat status;
    if (text_equal(spool->log_path, AUDIT_TO_STDOUT) || stat(spool->log_path, &status) < 0 ||
        !S_ISREG(status.st_mode))
        return 0;
    FILE *log = fopen(spool->log_path, "re");
    if (!log)
        return error_errno(err, "%s", spool->log_path);
    AUTO_FREE char *line = xmalloc(SPOOL_MAX_FILE_BYTES);
    int result = 0;
    while (result == 0 && fgets(line, SPOOL_MAX_FILE_BYTES, log))
        result = add_line(spool, span_of(line, strcspn(line, "\n")), chain, err);
    fclose(log);
    return result;
}

static int add_lines(struct spool *spool, struct span lines, const struct audit_link *head,
                     struct error *err) {
    struct span rest = lines;
    struct audit_link first;
    int64_t before = audit_link_read(take_line(&rest), &first) ? first.seq - 1 : head->seq;
    if (before > last_seq_of(spool, head->chain) && spool->bytes < MAX_BYTES &&
        catch_up(spool, head->chain, err) < 0)
        return -1;
    while (lines.len)
        if (add_line(spool, take_line(&lines), head->chain, err) < 0)
            return -1;
    return 0;
}

void spool_add(struct spool *spool, struct span lines, const struct audit_link *head) {
    struct error err;
    uv_mutex_lock(&spool->lock);
    if (uv_hrtime() >= spool->retry_at_ns) {
        bool has_failed = add_lines(spool, lines, head, &err) < 0;
        if (has_failed && !spool->is_failing)
            log_error("archive: cannot set the audit log's lines aside, so do not rotate it: %s",
                      err.message);
        spool->is_failing = has_failed;
        spool->retry_at_ns = has_failed ? uv_hrtime() + RETRY_NS : 0;
    }
    uv_mutex_unlock(&spool->lock);
}

int spool_list_sealed(const struct spool *spool, struct strings *paths, struct error *err) {
    struct dirent **entries;
    int count = scandir(spool->folder, &entries, NULL, alphasort);
    if (count < 0)
        return error_errno(err, "%s", spool->folder);
    for (int i = 0; i < count; i++) {
        if (text_ends_with(entries[i]->d_name, ".log"))
            strings_adopt(paths, xasprintf("%s/%s", spool->folder, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return 0;
}

int spool_seal(struct spool *spool, struct error *err) {
    uv_mutex_lock(&spool->lock);
    int result = seal(spool, err);
    uv_mutex_unlock(&spool->lock);
    return result;
}

void spool_remove(struct spool *spool, const char *path, size_t bytes) {
    if (unlink(path) == 0)
        spool->bytes -= (int64_t)bytes;
}

int64_t spool_bytes(const struct spool *spool) {
    return spool->bytes;
}

/* A crash may have torn the open file. What that took is read from the log again. */
static int recover(struct spool *spool, struct error *err) {
    AUTO_BUF struct buf sealed = {0}, unsealed = {0};
    CLEANUP(strings_clear) struct strings paths = {0};
    if ((file_read(spool->last_path, SPOOL_MAX_FILE_BYTES, &sealed, err) < 0 &&
         err->code != ERR_NOT_FOUND) ||
        (file_read(spool->open_path, SPOOL_MAX_FILE_BYTES, &unsealed, err) < 0 &&
         err->code != ERR_NOT_FOUND) ||
        spool_list_sealed(spool, &paths, err) < 0)
        return -1;
    struct stat status;
    VEC_EACH (char, path, &paths)
        spool->bytes += stat(path, &status) == 0 ? status.st_size : 0;
    struct audit_link link;
    if (audit_link_read(buf_span(&sealed), &link))
        spool->last = link;
    for (struct span rest = buf_span(&unsealed); memchr(rest.data, '\n', rest.len);) {
        struct span line = take_line(&rest);
        if (!audit_link_read(line, &link) || !audit_link_matches(&link, line))
            break;
        note_line(spool, line, &link);
    }
    spool->fd = open(spool->open_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (spool->fd < 0 || ftruncate(spool->fd, (off_t)spool->open_bytes) < 0)
        return error_errno(err, "%s", spool->open_path);
    return 0;
}

struct spool *spool_open(const char *data_dir, const char *log_path, struct error *err) {
    struct spool *spool = NEW(struct spool);
    spool->folder = xasprintf("%s/audit.spool", data_dir);
    spool->open_path = xasprintf("%s/open", spool->folder);
    spool->last_path = xasprintf("%s/last", spool->folder);
    spool->log_path = log_path;
    spool->fd = -1;
    if (uv_mutex_init(&spool->lock) < 0)
        abort();
    if (directory_make(spool->folder, 0700, err) == 0 && recover(spool, err) == 0)
        return spool;
    spool_close(spool);
    return NULL;
}

void spool_close(struct spool *spool) {
    fd_close(&spool->fd);
    uv_mutex_destroy(&spool->lock);
    buf_clear(&spool->last_line);
    free(spool->folder);
    free(spool->open_path);
    free(spool->last_path);
    free(spool);
}
