#include "gateway/audit/chain.h"

#include "base/file.h"
#include "base/format.h"
#include "base/log.h"
#include "base/record.h"
#include "base/text.h"
#include "gateway/audit/archive/spool.h"
#include "gateway/core/config.h"

#define HEAD_FORMAT 1
/* Overwritten in place, which a full disk allows and a power failure does not tear. */
#define HEAD_FILE_BYTES 256
#define TAIL_BYTES (2 * MIB) /* more than the longest line, which a crash may have torn */

static struct span take_line(struct span *lines) {
    const uint8_t *end = memchr(lines->data, '\n', lines->len);
    struct span line = span_take(lines, end ? (size_t)(end - lines->data) : lines->len);
    span_take(lines, 1);
    return line;
}

/* A failure stops nothing: the next start looks at the log too, and says if it is not sure. */
static void save_head(struct audit_chain *chain, bool is_final, bool syncs) {
    json_auto_t *fields =
        json_pack("{si ss sI ss sb}", "Format", HEAD_FORMAT, "Chain", chain->head.chain, "Seq",
                  (json_int_t)chain->head.seq, "Hash", chain->head.hash.text, "Final", is_final);
    AUTO_FREE char *text = json_dumps(fields, JSON_COMPACT);
    AUTO_FREE char *padded = xasprintf("%-*s\n", HEAD_FILE_BYTES - 1, text);
    if (chain->fd < 0)
        chain->fd = open(chain->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool has_failed = chain->fd < 0 ||
                      pwrite(chain->fd, padded, HEAD_FILE_BYTES, 0) != HEAD_FILE_BYTES ||
                      (syncs && fdatasync(chain->fd) < 0);
    if (has_failed && !chain->is_unsaved) {
        struct error err;
        error_errno(&err, "%s", chain->path);
        log_warn("cannot save the audit log's newest hash: %s", err.message);
    }
    chain->is_unsaved = has_failed;
}

/* Leaves `head` as it is if the file is missing or damaged. */
static int load_head(const char *path, struct audit_link *head, bool *is_final, struct error *err) {
    AUTO_BUF struct buf text = {0};
    if (file_read(path, 64 * KIB, &text, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    json_auto_t *fields = json_loads(buf_text(&text), 0, NULL);
    if (format_check(json_int_at(fields, "Format"), HEAD_FORMAT, err) < 0)
        return error_wrap(err, "%s", path);
    AUTO_FREE char *ending =
        xasprintf(",\"Chain\":\"%s\",\"Seq\":%jd,\"Prev\":\"%s\",\"Hash\":\"%s\"}",
                  json_text_at(fields, "Chain"), (intmax_t)json_int_at(fields, "Seq"),
                  json_text_at(fields, "Hash"), json_text_at(fields, "Hash"));
    struct audit_link saved;
    if (audit_link_read(span_of_text(ending), &saved)) {
        *head = saved;
        *is_final = json_bool_at(fields, "Final");
    }
    return 0;
}

static bool is_by_server(struct span line, const char *server) {
    json_auto_t *fields = json_loadb((const char *)line.data, line.len, 0, NULL);
    return text_equal(json_text_at(fields, "Server"), server);
}

/* The file's last link of the saved chain, or with none saved, of this server. Zeroed if none. */
static struct audit_link last_link(const struct audit_file *file, const struct audit_link *saved,
                                   const char *server) {
    AUTO_BUF struct buf tail = {0};
    audit_file_read_tail(file, TAIL_BYTES, &tail);
    struct audit_link last = {0}, link;
    for (struct span lines = buf_span(&tail); lines.len;) {
        struct span line = take_line(&lines);
        if (audit_link_read(line, &link) &&
            (saved->seq ? text_equal(link.chain, saved->chain) : is_by_server(line, server)))
            last = link;
    }
    return last;
}

int audit_chain_open(struct audit_chain *chain, const char *data_dir, const char *server,
                     const struct audit_file *file, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/audit.chain", data_dir);
    struct audit_link saved = audit_link_origin();
    bool is_final = false;
    if (load_head(path, &saved, &is_final, err) < 0)
        return -1;
    /* A log that is behind the saved head was rotated or cut. Following it would hide the cut. */
    struct audit_link last = last_link(file, &saved, server);
    *chain =
        (struct audit_chain){last.seq > saved.seq ? last : saved, .path = TAKE(path), .fd = -1};
    bool is_sure = saved.seq ? is_final || last.seq >= saved.seq : !last.seq;
    chain->after = is_sure ? NULL : AUDIT_AFTER_CRASH;
    save_head(chain, false, true);
    return 0;
}

/* Moves the head over the lines that are in the file. One that lacks only its line break counts,
 * since the next append adds that. */
static void advance(struct audit_chain *chain, struct span kept) {
    for (struct audit_link link; kept.len && audit_link_read(take_line(&kept), &link);) {
        chain->head = link;
        chain->after = NULL;
    }
}

int audit_chain_append(struct audit_chain *chain, struct audit_file *file, struct span lines,
                       size_t *durable_bytes, struct error *err) {
    if (audit_file_was_emptied(file) && !chain->after)
        chain->after = AUDIT_AFTER_TRUNCATION;
    AUTO_BUF struct buf linked = {0};
    struct audit_link link = chain->head;
    for (struct span rest = lines; rest.len;)
        audit_link_append(&link, take_line(&rest), linked.len ? NULL : chain->after, &linked);
    struct audit_appended appended;
    int result = audit_file_append(file, buf_span(&linked), &appended, err);
    advance(chain, span_of(buf_span(&linked).data, appended.kept_bytes));
    /* After the log, so that the head is never ahead of it. Stdout cannot be read back. */
    save_head(chain, false, text_equal(file->path, AUDIT_TO_STDOUT));

    if (chain->spool)
        spool_add(chain->spool, span_of(buf_span(&linked).data, appended.kept_bytes), &chain->head);
    struct span lost = lines;
    for (struct span durable = span_of(buf_span(&linked).data, appended.durable_bytes); durable.len;
         take_line(&durable))
        take_line(&lost);
    *durable_bytes = lines.len - lost.len;
    return result;
}

void audit_chain_close(struct audit_chain *chain) {
    /* A doubt that no line has stated yet is left to the next start. */
    save_head(chain, !chain->after, true);
    fd_close(&chain->fd);
    free(chain->path);
}
