/* The home of the sessions that one run of the agent starts. It owns their terminals, pipes,
 * connections and offsets, and has each command started by its task's supervisor.
 *
 * That agent is on its stdin. Later agents connect to its listener, and only carry on its sessions,
 * so it ends with the last of them. */
#include "node/sessions/main.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/process_limits.h"
#include "node/sessions/forward.h"
#include "node/sessions/home_server.h"
#include "node/task/helper.h"
#include "node/task/supervisor/client.h"

#define REVIEW_MS 250
#define MIN_LINGER_MS 5000
#define ACCEPT_PAUSE_MS 100

static struct {
    struct home_server server;
    struct watch listener;
    struct timer accept_pause, review;
    struct signal_watch on_terminate;
    /* How long ended sessions wait for an agent to take their journals: the longest resume grace.
     */
    uint64_t linger_ms;
    bool has_first_agent, is_stopping;
} self;

/* The loop ends once the last words to the agent have gone out. */
static void stop(const char *cause) {
    self.is_stopping = true;
    home_server_close(&self.server, cause);
    watch_stop(&self.listener);
    timer_stop(&self.accept_pause);
    timer_stop(&self.review);
}

static void on_aborted(void *ctx) {
    stop("");
}

static void on_terminate(void *ctx, int number) {
    stop("the node is shutting down");
}

static void review(void *ctx) {
    const struct sessions *sessions = &self.server.home.sessions;
    if (!sessions->by_id.count && !self.has_first_agent)
        stop("");
    else if (!self.server.agent && sessions_any_live(sessions))
        timer_start(&self.review, REVIEW_MS, review, NULL);
    else if (!self.server.agent)
        timer_start(&self.review, self.linger_ms, on_aborted, NULL);
}

static void review_soon(void *ctx) {
    if (!self.is_stopping)
        timer_start(&self.review, 0, review, NULL);
}

static void listen_for_agents(void *ctx) {
    watch_set(&self.listener, WATCH_READ);
}

static void on_disconnected(void *ctx) {
    self.has_first_agent = false;
    listen_for_agents(NULL);
    review_soon(NULL);
}

static bool serve_agent(int fd) {
    struct error ignored;
    struct channel *transport = fd < 0 ? NULL : home_socket_channel(fd, &ignored);
    if (transport)
        home_server_connect(&self.server, transport);
    return transport;
}

/* The next agent waits in the listener's queue until all that the last one sent has been read. */
static void on_connection(void *ctx, int events) {
    watch_set(&self.listener, 0);
    if (serve_agent(accept4(HELPER_LISTENER_FD, NULL, NULL, SOCK_CLOEXEC)))
        review_soon(NULL);
    else
        timer_start(&self.accept_pause, ACCEPT_PAUSE_MS, listen_for_agents, NULL);
}

static int open_terminals(const struct source_plan *plan, struct error *err) {
    struct stat status;
    int fd = open(plan->terminals, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &status) == 0 && (int64_t)status.st_dev == plan->terminals_device)
        return fd;
    fd_close(&fd);
    return error_set(err, ERR_UNAVAILABLE, "the task's terminals cannot be reached");
}

static struct source *open_command(const struct source_plan *plan, const struct exec_spec *spec,
                                   struct error *err) {
    AUTO_CLOSE int supervisor = open(plan->supervisor, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int terminals = -1;
    if (supervisor < 0) {
        error_errno(err, "reach the task's supervisor");
        return NULL;
    }
    if (*plan->terminals && (terminals = open_terminals(plan, err)) < 0)
        return NULL;
    struct exec_spec whole = *spec; /* borrows */
    if (spec->kind == EXEC_TOOLBOX)
        whole.target = plan->toolbox;
    return process_source_start(supervisor, terminals, &whole, err);
}

static struct source *open_source(struct home *home, const json_t *request,
                                  const struct session_order *order, const struct exec_spec *spec,
                                  struct error *err) {
    CLEANUP(source_plan_freep)
    struct source_plan *plan =
        record_decode(&source_plan_type, json_object_get(request, "Plan"), err);
    if (!plan || descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) < 0)
        return NULL;
    self.linger_ms =
        MAX(self.linger_ms, (uint64_t)(order->terms->resume_grace_ns / MILLISECOND_NS));
    if (spec->kind == EXEC_LISTEN)
        return forward_listen(order->info, spec, plan, err);
    return spec->kind == EXEC_FORWARD ? forward_open(order->info, spec, plan)
                                      : open_command(plan, spec, err);
}

static void on_alloc_ended(void *ctx, const char *alloc_id) {
    forwards_note_alloc_ended(alloc_id);
}

static void on_task_ended(void *ctx, const char *alloc_id, const char *task) {
    forwards_note_task_ended(alloc_id, task);
}

static int serve(void) {
    static const struct home_server_events events = {on_disconnected, on_alloc_ended, on_task_ended,
                                                     on_aborted};
    prctl(PR_SET_NAME, HOME_NAME);
    signal(SIGPIPE, SIG_IGN);
    int agent = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    dup2(STDERR_FILENO, STDIN_FILENO); /* which is /dev/null */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    self.server = (struct home_server){
        .home = {.sessions.on_emptied = review_soon, .open_source = open_source},
        .events = &events};
    self.linger_ms = MIN_LINGER_MS;
    if (!(self.has_first_agent = serve_agent(agent)))
        return EXIT_FAILURE;
    signal_watch_start(&self.on_terminate, SIGTERM, on_terminate, NULL);
    watch_start(&self.listener, HELPER_LISTENER_FD, on_connection,
                NULL); /* fails if there is none */
    loop_run();
    return EXIT_SUCCESS;
}

int home_main(void) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) < 0 || !S_ISSOCK(input.st_mode) ||
        fcntl(HELPER_LISTENER_FD, F_GETFD) < 0) {
        fprintf(stderr, "orch " HOME_NAME " is started by a node agent, not by hand\n");
        return EXIT_FAILURE;
    }
    pid_t pid = fork();
    if (pid == 0)
        return serve();
    _exit(pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
