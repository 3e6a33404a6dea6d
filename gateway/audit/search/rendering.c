#include "gateway/audit/search/rendering.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

static const struct field request_fields[] = {
    FIELD(render_request, columns, "Columns", FIELD_INT),
    FIELD(render_request, rows, "Rows", FIELD_INT),
    FIELD(render_request, tty, "Tty", FIELD_BOOL),
    FIELD(render_request, shows_input, "ShowsInput", FIELD_BOOL),
    FIELD(render_request, is_plain, "Plain", FIELD_BOOL),
    FIELD(render_request, screen, "Screen", FIELD_STRING),
};
const struct record_type render_request_type = RECORD_TYPE(render_request, request_fields);

void line_write(const struct line *line, struct buf *out) {
    uint8_t head[RENDER_HEAD_BYTES] = {(uint8_t)line->kind, (uint8_t)line->ending};
    store_be(head + 2, 6, (uint64_t)line->time_ms);
    store_be(head + 8, 4, line->text.len);
    buf_append(out, span_of(head, sizeof(head)));
    buf_append(out, line->text);
}

bool line_take(struct span *lines, struct line *line) {
    if (lines->len < RENDER_HEAD_BYTES ||
        load_be(lines->data + 8, 4) > lines->len - RENDER_HEAD_BYTES)
        return false;
    const uint8_t *head = span_take(lines, RENDER_HEAD_BYTES).data;
    *line = (struct line){head[0], head[1], (int64_t)load_be(head + 2, 6),
                          span_take(lines, load_be(head + 8, 4))};
    return true;
}

static bool is_printable(struct span text) {
    bool is_ascii = true;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (byte < ' ' || byte == 0x7f || (i && text.data[i - 1] == 0xc2 && byte < 0xa0))
            return false;
        is_ascii &= byte < 0x80;
    }
    json_auto_t *utf8 = is_ascii ? NULL : json_stringn((const char *)text.data, text.len);
    return is_ascii || utf8;
}

/* The child is not trusted. */
static bool is_well_formed(struct span lines) {
    size_t screens = 0;
    for (struct line line; line_take(&lines, &line);) {
        size_t most = line.kind == LINE_SCREEN ? RENDER_MAX_SCREEN_BYTES : RENDER_MAX_LINE_BYTES;
        if (line.kind > LINE_SCREEN || line.ending > LINE_GOES_ON || line.text.len > most ||
            line.time_ms >> 41 || !is_printable(line.text))
            return false;
        screens += line.kind == LINE_SCREEN;
    }
    return !lines.len && screens == 1;
}

/* Returns the child's status as waitpid has it, or -1. It ends itself when its time is up. */
static int run_child(int input, int output, struct error *err) {
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);

    /* The server's other variables may hold secrets. */
    const char *libraries = getenv("LD_LIBRARY_PATH");
    AUTO_FREE char *variable = libraries ? xasprintf("LD_LIBRARY_PATH=%s", libraries) : NULL;
    pid_t pid;
    int status;
    if ((errno =
             posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
                         (char *[]){"orch", RENDER_COMMAND, NULL}, (char *[]){variable, NULL})) ||
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_errno(err, "run \"orch " RENDER_COMMAND "\"");
    return status;
}

static int render_once(const struct render_request *request, struct span events, struct buf *lines,
                       struct error *err) {
    json_auto_t *fields = record_encode(&render_request_type, request);
    AUTO_FREE char *head = json_dumps(fields, JSON_COMPACT);
    AUTO_CLOSE int input = memfd_create("events", MFD_CLOEXEC);
    AUTO_CLOSE int output = memfd_create("lines", MFD_CLOEXEC);
    if (input < 0 || output < 0)
        return error_errno(err, "make the renderer's files");
    if (fd_write_all(input, span_of_text(head), err) < 0 ||
        fd_write_all(input, span_of_text("\n"), err) < 0 || fd_write_all(input, events, err) < 0)
        return -1;
    lseek(input, 0, SEEK_SET);
    int status = run_child(input, output, err);
    AUTO_BUF struct buf written = {0};
    lseek(output, 0, SEEK_SET);
    if (status < 0 || fd_read_all(output, RENDER_MAX_OUTPUT_BYTES, &written, err) < 0)
        return -1;
    if (WIFEXITED(status) && WEXITSTATUS(status) == RENDER_UNAVAILABLE)
        return error_set(err, ERR_UNSUPPORTED, "%s", buf_text(&written));
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        return error_set(err, ERR_UNAVAILABLE, "the machine is too busy to render a recording");
    if (status || !is_well_formed(buf_span(&written)))
        return error_set(err, ERR_INVALID, "a part of the recording cannot be rendered");
    buf_append(lines, buf_span(&written));
    return 0;
}

/* Output that breaks the terminal, or its limits, must not hide the text around it. */
int render(const struct render_request *request, struct span events, struct buf *lines,
           struct error *err) {
    if (render_once(request, events, lines, err) == 0)
        return 0;
    struct render_request plain = *request;
    plain.is_plain = true;
    return err->code == ERR_INVALID ? render_once(&plain, events, lines, err) : -1;
}
