#include "node/task/setup/download.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"

#define MAX_MESSAGE_BYTES 450

static const struct field order_fields[] = {
    FIELD(download_order, artifact, "Artifact", FIELD_RECORD, .type = &artifact_type),
    FIELD(download_order, root, "Root", FIELD_STRING),
    FIELD(download_order, destination, "Destination", FIELD_STRING),
    FIELD(download_order, scratch_dir, "ScratchDir", FIELD_STRING),
    FIELD(download_order, owner, "Owner", FIELD_STRING),
    FIELD(download_order, agent_pid, "AgentPID", FIELD_INT),
};
const struct record_type download_order_type = RECORD_TYPE(download_order, order_fields);

struct download {
    pid_t pid;
    int output; /* closed once the processes have ended, and `pid` is being reaped */
    int status;
    struct watch watch;
    struct buf message;
    downloaded_fn *done;
    void *ctx;
};

/* The agent's other variables may hold secrets. */
static void list_variables(struct strings *variables) {
    static const char *const names[] = {
        "http_proxy", "https_proxy", "HTTPS_PROXY",   "all_proxy",       "ALL_PROXY",
        "no_proxy",   "NO_PROXY",    "SSL_CERT_FILE", "LD_LIBRARY_PATH",
    };
    strings_add(variables, "LC_ALL=C");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *value = getenv(names[i]);
        if (value)
            strings_adopt(variables, xasprintf("%s=%s", names[i], value));
    }
}

static pid_t spawn(int input, int output, struct error *err) {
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
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    CLEANUP(strings_clear) struct strings variables = {0};
    list_variables(&variables);
    pid_t pid;
    errno = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
                        (char *[]){"orch", DOWNLOAD_COMMAND, NULL}, variables.items);
    return errno ? error_errno(err, "run \"orch " DOWNLOAD_COMMAND "\"") : pid;
}

static void reap(void *ctx) {
    struct download *download = ctx;
    TEMP_FAILURE_RETRY(waitpid(download->pid, &download->status, 0));
}

static void on_reaped(void *ctx) {
    AUTO_FREE struct download *download = ctx;
    AUTO_FREE char *message = text_printable(buf_text(&download->message));
    buf_clear(&download->message);
    struct error err;
    error_set(&err, ERR_FAILED, "%s", *message ? message : "the download was cut short");
    download->done(download->ctx, download->status ? &err : NULL);
}

static void on_output(void *ctx, int events) {
    struct download *download = ctx;
    char text[MAX_MESSAGE_BYTES];
    ssize_t len = read(download->output, text, sizeof(text));
    if (len > 0)
        buf_append(&download->message,
                   span_of(text, MIN((size_t)len, sizeof(text) - download->message.len)));
    if (len > 0 || (len < 0 && (errno == EAGAIN || errno == EINTR)))
        return;
    watch_stop(&download->watch);
    fd_close(&download->output);
    loop_work(reap, on_reaped, download);
}

struct download *download_start(const struct download_order *order, downloaded_fn *done, void *ctx,
                                struct error *err) {
    json_auto_t *encoded = record_encode(&download_order_type, order);
    AUTO_CLOSE int input = memfd_create("order", MFD_CLOEXEC);
    int ends[2];
    if (input < 0 || json_dumpfd(encoded, input, JSON_COMPACT) < 0 ||
        lseek(input, 0, SEEK_SET) < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        error_errno(err, "prepare the download");
        return NULL;
    }
    pid_t pid = spawn(input, ends[1], err);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return NULL;
    }
    struct download *download = NEW(struct download);
    *download = (struct download){pid, .output = ends[0], .status = -1, .done = done, .ctx = ctx};
    watch_start(&download->watch, download->output, on_output, download);
    watch_set(&download->watch, WATCH_READ);
    return download;
}

void download_interrupt(struct download *download) {
    if (download->output >= 0)
        kill(download->pid, SIGTERM);
}
