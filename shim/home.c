#include "shim/home.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "home/descriptor_channel.h"
#include "home/outbox.h"
#include "home/service.h"
#include "mux/yamux.h"
#include "shim/protocol.h"
#include "shim/rendezvous.h"
#include "shim/sources.h"

#define MEMORY_BYTES (8 * MIB)
#define KEPT_FREE_BYTES (MEMORY_BYTES / 4)
#define MAX_LINKS 512

/* The stdin and stdout of one exec in Nomad, or a companion's connection. */
struct link {
    struct link *prev, *next;
    int connection; /* to the shim that brought them, or -1 for the home's own */
    struct watch arrival;
    struct channel *unproven;  /* a companion's, until its key has come */
    struct yamux *yamux;       /* NULL until they or the key have arrived */
    struct shim_ticket ticket; /* of an exec */
    unsigned waiting_ticks;
};

static struct quota memory = {"the shim's memory for buffers", .capacity = MEMORY_BYTES};
static struct home home;
static struct link *links;
static size_t link_count;
static pid_t task_process;
static struct watch arrivals;
static struct timer tick;
static struct deferred idle_check;

static void stop_if_idle(void *ctx) {
    if (!links && !home.sessions.by_id.count && !sources_have_processes())
        loop_stop();
}

static void check_idle_soon(void *ctx) {
    defer(&idle_check, stop_if_idle, NULL);
}

static void link_free(struct link *link) {
    if (link->yamux)
        yamux_close(link->yamux);
    channel_close(link->unproven);
    watch_stop(&link->arrival);
    fd_close(&link->connection);
    DL_DELETE(links, link);
    link_count--;
    free_later(link);
    check_idle_soon(NULL);
}

static void on_stream(void *ctx, struct channel *stream) {
    yamux_widen(stream, STREAM_CREDIT_BYTES);
    home_serve(&home, frame_stream_on_channel(stream));
}

static void on_link_failure(void *ctx, const struct error *err) {
    link_free(ctx);
}

static void link_serve(struct link *link, struct channel *channel, const char *greeting) {
    static const struct yamux_events events = {on_stream, on_link_failure};
    channel_write(channel, span_of_text(greeting));
    link->yamux = yamux_new(channel, false, &events, link);
}

static void link_open(struct link *link, const int stdio[2]) {
    AUTO_FREE char *key = id_new(), *proof = id_new();
    text_copy(link->ticket.key, sizeof(link->ticket.key), key);
    text_copy(link->ticket.proof, sizeof(link->ticket.proof), proof);
    AUTO_FREE char *greeting = xasprintf(SHIM_TICKET "%s %s\n" SHIM_READY "\n", key, proof);
    link_serve(link, descriptor_channel_new(stdio[0], stdio[1], 0), greeting);
}

static size_t on_key(void *ctx, struct span data) {
    struct link *link = ctx;
    if (data.len < TICKET_CHARS)
        return 0;
    const struct link *exec = links;
    while (exec && !(*exec->ticket.key && memcmp(exec->ticket.key, data.data, TICKET_CHARS) == 0))
        exec = exec->next;
    if (exec)
        link_serve(link, TAKE(link->unproven), exec->ticket.proof);
    else
        link_free(link);
    return TICKET_CHARS;
}

static void await_key(struct link *link) {
    static const struct channel_events events = {.on_data = on_key, .on_end = on_link_failure};
    link->unproven =
        descriptor_channel_new(link->connection, fcntl(link->connection, F_DUPFD_CLOEXEC, 0), 0);
    link->connection = -1;
    channel_listen(link->unproven, &events, link);
}

static struct link *link_new(int connection) {
    struct link *link = NEW(struct link);
    link->connection = connection;
    DL_APPEND(links, link);
    link_count++;
    return link;
}

static void on_first_byte(void *ctx, int events) {
    struct link *link = ctx;
    int stdio[2];
    watch_stop(&link->arrival);
    if (rendezvous_is_companion(link->connection))
        await_key(link);
    else if (rendezvous_take_over(link->connection, stdio))
        link_open(link, stdio);
    else
        link_free(link);
}

static void on_connection(void *ctx, int events) {
    errno = 0;
    int connection = accept4(*(int *)ctx, NULL, NULL, SOCK_CLOEXEC);
    if (errno == EMFILE) /* the listener would stay readable; the next tick tries again */
        watch_set(&arrivals, 0);
    if (link_count >= MAX_LINKS)
        fd_close(&connection);
    if (connection < 0)
        return;
    struct link *link = link_new(connection);
    watch_start(&link->arrival, connection, on_first_byte, link);
    watch_set(&link->arrival, WATCH_READ);
}

static void on_tick(void *ctx) {
    bool has_task_ended = task_process && kill(task_process, 0) < 0 && errno == ESRCH;
    if (has_task_ended)
        home_abort(&home, &(struct error){ERR_FAILED, "the task is not running any more"});
    for (struct link *link = links, *next; link; link = next) {
        next = link->next;
        if ((link->yamux ? yamux_tick(link->yamux) : link->waiting_ticks++) >= SHIM_SILENT_TICKS)
            link_free(link);
    }
    watch_set(&arrivals, WATCH_READ);
    timer_start(&tick, SHIM_TICK_MS, on_tick, NULL);
}

static struct source *open_source(struct home *self, const json_t *request,
                                  const struct session_order *order, const struct exec_spec *spec,
                                  struct error *err) {
    return sources_open(spec, &memory, check_idle_soon, err);
}

/* The numbers 0 and 1 stay taken, so that no command's pipe gets them. */
static int move_from_stdio(int fd) {
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDIO_COUNT);
    dup2(STDERR_FILENO, fd);
    return moved;
}

void shim_home_run(int listener, pid_t task) {
    home = (struct home){{.memory = &memory, .needs_keeper = true, .on_emptied = check_idle_soon},
                         .open_source = open_source};
    task_process = task;
    /* Buffers are freed whenever they empty. If a window of them went back to the kernel each time,
     * every byte would pay for page faults. */
    mallopt(M_MMAP_THRESHOLD, (int)KEPT_FREE_BYTES);
    mallopt(M_TRIM_THRESHOLD, (int)KEPT_FREE_BYTES);
    link_open(link_new(-1), (int[]){move_from_stdio(STDIN_FILENO), move_from_stdio(STDOUT_FILENO)});
    watch_start(&arrivals, listener, on_connection, &listener);
    watch_set(&arrivals, WATCH_READ);
    timer_start(&tick, SHIM_TICK_MS, on_tick, NULL);
    loop_run();
}
