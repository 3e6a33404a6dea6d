#include "gateway/cluster/token_file.h"

#include <ctype.h>

#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"

#define MAX_FILE_BYTES (16 * KIB) /* a workload identity is a JWT */
#define READ_AGAIN_MS 1000
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"

struct token_file {
    char *path;
    char **token;       /* NULL once it is closed */
    struct timer timer; /* runs unless a read is under way */
    bool is_unusable;
    /* What a read gives. */
    char *found;
    struct error failure;
};

/* No message quotes the file, since any part of it may be the secret. */
static char *read_token(const char *path, struct error *err) {
    AUTO_BUF struct buf file = {0};
    if (file_read(path, MAX_FILE_BYTES, &file, err) < 0)
        return NULL;
    const char *text = buf_text(&file), *file_end = text + buf_span(&file).len;
    const char *start = text_after(text, BYTE_ORDER_MARK) ?: text;
    start += strspn(start, SPACE);
    const char *end = start;
    while (isalnum((unsigned char)*end) || (*end && strchr("-_.", *end)))
        end++;
    if (end != start && end + strspn(end, SPACE) == file_end)
        return xstrndup(start, (size_t)(end - start));
    error_set(err, ERR_INVALID, "%s must hold a token's Secret ID and nothing else, in UTF-8",
              path);
    return NULL;
}

static void token_file_free(struct token_file *file) {
    timer_stop(&file->timer);
    free(file->path);
    free(file);
}

static void read_on_thread(void *ctx) {
    struct token_file *file = ctx;
    file->found = read_token(file->path, &file->failure);
}

static void on_due(void *ctx);

static void on_read(void *ctx) {
    struct token_file *file = ctx;
    AUTO_FREE char *found = TAKE(file->found);
    if (!file->token) {
        token_file_free(file);
        return;
    }
    if (found && !text_equal(found, *file->token)) {
        text_replace(file->token, found);
        log_info("token_file: %s holds a new token", file->path);
    } else if (!found && !file->is_unusable) {
        log_error("token_file: the old token stays: %s", file->failure.message);
    }
    file->is_unusable = !found;
    timer_start(&file->timer, READ_AGAIN_MS, on_due, file);
}

static void on_due(void *ctx) {
    loop_work(read_on_thread, on_read, ctx);
}

struct token_file *token_file_follow(const char *path, char **token, struct error *err) {
    if (!(*token = read_token(path, err))) {
        error_wrap(err, "token_file");
        return NULL;
    }
    struct token_file *file = NEW(struct token_file);
    *file = (struct token_file){xstrdup(path), .token = token};
    timer_start(&file->timer, READ_AGAIN_MS, on_due, file);
    return file;
}

void token_file_close(struct token_file *file) {
    if (file && timer_is_running(&file->timer))
        token_file_free(file);
    else if (file)
        file->token = NULL;
}
