#include "node/task/supervisor/usage.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "home/process_tree.h"
#include "node/task/container/cgroups.h"
#include "node/task/supervisor/client.h"

#define MAX_PROC_FILE_BYTES MIB
#define STAT_USER_TICKS                                                                            \
    14 /* fields of /proc/PID/stat: then system, and both of reaped children                       \
        */

/* Empty once the process has ended. */
static const char *proc_read(pid_t pid, const char *name, struct buf *text) {
    AUTO_FREE char *path = xasprintf("/proc/%d/%s", pid, name);
    struct error ignored;
    return file_read(path, MAX_PROC_FILE_BYTES, text, &ignored) < 0 ? "" : buf_text(text);
}

static int64_t stat_ns(const char *stat, int field) {
    const char *at = strrchr(stat, ')'); /* the end of field 2, which may hold spaces */
    for (int i = 2; at && i < field; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoll(at, NULL, 10) * (SECOND_NS / sysconf(_SC_CLK_TCK)) : 0;
}

static int64_t status_bytes(const char *status, const char *label) {
    const char *line = strstr(status, label);
    return line ? strtoll(line + strlen(label), NULL, 10) * (int64_t)KIB : 0;
}

static bool add_process(void *ctx, pid_t pid) {
    struct task_usage *sample = ctx;
    if (!is_descendant(pid))
        return false;
    AUTO_BUF struct buf stat_text = {0};
    AUTO_BUF struct buf status_text = {0};
    const char *stat = proc_read(pid, "stat", &stat_text);
    const char *status = proc_read(pid, "status", &status_text);
    sample->user_cpu_ns += stat_ns(stat, STAT_USER_TICKS) + stat_ns(stat, STAT_USER_TICKS + 2);
    sample->system_cpu_ns +=
        stat_ns(stat, STAT_USER_TICKS + 1) + stat_ns(stat, STAT_USER_TICKS + 3);
    sample->rss_bytes += status_bytes(status, "\nVmRSS:");
    sample->swap_bytes += status_bytes(status, "\nVmSwap:");
    return true;
}

static int64_t timeval_ns(struct timeval time) {
    return time.tv_sec * SECOND_NS + time.tv_usec * 1000;
}

static bool measure_descendants(struct task_usage *usage) {
    static struct task_usage last;
    struct rusage reaped;
    getrusage(RUSAGE_CHILDREN, &reaped);
    struct task_usage sample = {.user_cpu_ns = timeval_ns(reaped.ru_utime),
                                .system_cpu_ns = timeval_ns(reaped.ru_stime),
                                .cache_bytes = -1,
                                .max_bytes = -1};
    if (processes_for_each(EVERY_SESSION, add_process, &sample) < 0)
        return false;
    /* A child that is reaped during the walk is missed until the next one. */
    sample.user_cpu_ns = MAX(sample.user_cpu_ns, last.user_cpu_ns);
    sample.system_cpu_ns = MAX(sample.system_cpu_ns, last.system_cpu_ns);
    *usage = last = sample;
    return true;
}

void usage_report(int connection, const struct container *container) {
    struct task_usage usage;
    if (container ? cgroups_measure(&container->cgroups, &usage) : measure_descendants(&usage))
        send(connection, &usage, sizeof(usage), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void usage_request_cancel(struct usage_request *request) {
    if (!timer_is_running(&request->timeout))
        return;
    timer_stop(&request->timeout);
    watch_stop(&request->watch);
    fd_close(&request->connection);
}

static void fail(void *ctx) {
    struct usage_request *request = ctx;
    timer_stop(&request->timeout);
    watch_stop(&request->watch);
    fd_close(&request->connection);
    request->done(request->ctx, NULL, &request->err);
}

static void on_sample(void *ctx, int events) {
    struct usage_request *request = ctx;
    struct task_usage sample;
    ssize_t got = recv(request->connection, &sample, sizeof(sample), MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN)
        return;
    if (got != sizeof(sample)) {
        fail(request);
        return;
    }
    usage_request_cancel(request);
    request->done(request->ctx, &sample, NULL);
}

void usage_request_start(struct usage_request *request, int directory, usage_fn *done, void *ctx) {
    *request = (struct usage_request){.connection = -1, .done = done, .ctx = ctx};
    request->connection =
        supervisor_call(directory, (struct message){.kind = MESSAGE_MEASURE}, NULL, &request->err);
    timer_start(&request->timeout, request->connection < 0 ? 0 : SUPERVISOR_TIMEOUT_MS, fail,
                request);
    if (request->connection < 0)
        return;
    error_set(&request->err, ERR_UNAVAILABLE, "the task's supervisor sent no measurement");
    watch_start(&request->watch, request->connection, on_sample, request);
    watch_set(&request->watch, WATCH_READ);
}
