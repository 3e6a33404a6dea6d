#include <signal.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/core/commands.h"
#include "cli/exec/caller.h"
#include "cli/ssh/forwards.h"
#include "cli/ssh/sessions.h"
#include "cli/ssh/stdio_socket.h"

#define LAST_HANG_UPS_MS 2000

struct proxy {
    struct client *client; /* NULL once ssh has left */
    struct channel_sessions sessions;
    struct forwards forwards;
    struct timer leave;
    int status;
    struct error *err;
};

static void on_request(void *ctx, ssh_message request) {
    struct proxy *proxy = ctx;
    int subtype = libssh.ssh_message_subtype(request);
    if (libssh.ssh_message_type(request) == SSH_REQUEST_GLOBAL) {
        if (subtype == SSH_GLOBAL_REQUEST_TCPIP_FORWARD)
            forwards_listen(&proxy->forwards, request);
        else if (subtype == SSH_GLOBAL_REQUEST_CANCEL_TCPIP_FORWARD)
            forwards_cancel(&proxy->forwards, request);
        else
            client_refuse(proxy->client, request);
    } else if (subtype == SSH_CHANNEL_SESSION) {
        channel_sessions_open(&proxy->sessions, request);
    } else if (subtype == SSH_CHANNEL_DIRECT_TCPIP) {
        forwards_connect(&proxy->forwards, request);
    } else {
        client_refuse(proxy->client, request);
    }
}

static void on_turn(void *ctx) {
    forwards_start_waiting(&((struct proxy *)ctx)->forwards);
}

static void leave(void *ctx) {
    loop_stop();
}

static void leave_if_done(void *ctx) {
    struct proxy *proxy = ctx;
    if (!proxy->client && !proxy->forwards.draining)
        timer_start(&proxy->leave, proxy->sessions.all ? LAST_HANG_UPS_MS : 0, leave, proxy);
}

static void on_ended(void *ctx, const struct error *err) {
    struct proxy *proxy = ctx;
    if (err) {
        *proxy->err = *err;
        proxy->status = -1;
    }
    forwards_deinit(&proxy->forwards);
    client_free(TAKE(proxy->client));
    leave_if_done(proxy);
}

static void on_terminate(void *ctx, int number) {
    struct proxy *proxy = ctx;
    if (proxy->client)
        client_end(proxy->client);
}

static int serve(int fd, struct destination *destination, struct error *err) {
    static const struct client_events events = {on_request, on_turn, on_ended};
    struct proxy proxy = {.err = err};
    if (!(proxy.client = client_start(fd, &events, &proxy, err)))
        return -1;
    proxy.sessions =
        (struct channel_sessions){proxy.client, destination, leave_if_done, .ctx = &proxy};
    proxy.forwards = (struct forwards){proxy.client, destination, leave_if_done, .ctx = &proxy};
    /* The end of our input says when ssh has left. A ControlMaster outlives the terminal that it
     * was started on, and that terminal's signals still reach us. */
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    struct signal_watch terminate = {0};
    signal_watch_start(&terminate, SIGTERM, on_terminate, &proxy);
    loop_run();
    signal_watch_stop(&terminate);
    channel_sessions_deinit(&proxy.sessions);
    timer_stop(&proxy.leave);
    return proxy.status;
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    if (isatty(STDIN_FILENO))
        return error_set(err, ERR_INVALID, "this is for ssh to run; see orch ssh config -h");
    CLEANUP(destination_deinit) struct destination destination;
    if (destination_init(&destination, api, invocation, err) < 0 || libssh_load(err) < 0)
        return -1;
    descriptors_raise_limit();
    int fd = stdio_socket_open(err);
    return fd < 0 ? -1 : serve(fd, &destination, err);
}

const struct command ssh_proxy_command = {
    .name = "ssh proxy",
    .arguments = "HOST",
    .summary = "Serve one SSH connection, as ssh's ProxyCommand.",
    .details =
        "It speaks SSH on standard input and output, and makes each channel a session in the\n"
        "task that HOST names. orch ssh config sets it up.",
    .flags = (const struct flag[]){HOST_SUFFIX_FLAG, CALLER_FLAGS, {0}},
    .min_args = 1,
    .max_args = 1,
    .failure_status = 255,
    .call = run,
};
