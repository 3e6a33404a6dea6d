#include "node/task/plugin/serve/serve.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "node/task/plugin/serve/private.h"

#define SHUTDOWN_DELAY_MS 5 /* for the answer to Shutdown to leave */

static const int handled_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct served served;

static struct {
    struct signal_watch signals[ARRAY_SIZE(handled_signals)];
    struct timer shutdown_delay;
} self;

static void stop(void *ctx) {
    loop_stop();
}

static void serve_shutdown(struct grpc_stream *call, const void *request) {
    grpc_reply(call, NULL);
    timer_start(&self.shutdown_delay, SHUTDOWN_DELAY_MS, stop, NULL);
}

/* Ctrl-C on the host's terminal reaches the plugin too, which the host still needs to wind up. */
static void on_signal(void *ctx, int number) {
    if (number != SIGINT)
        loop_stop();
}

static const struct grpc_route routes[] = {
    {SHUTDOWN_PATH, &pb__empty__descriptor, serve_shutdown},
    {BASE_PATH("PluginInfo"), &pb__empty__descriptor, serve_plugin_info},
    {BASE_PATH("ConfigSchema"), &pb__empty__descriptor, serve_config_schema},
    {BASE_PATH("SetConfig"), &drv__set_config__descriptor, serve_set_config},
    {DRIVER_PATH("Init"), &pb__empty__descriptor, serve_init},
    {DRIVER_PATH("TaskConfigSchema"), &pb__empty__descriptor, serve_task_config_schema},
    {DRIVER_PATH("Capabilities"), &pb__empty__descriptor, serve_capabilities},
    {DRIVER_PATH("Fingerprint"), &pb__empty__descriptor, serve_fingerprint},
    {DRIVER_PATH("RecoverTask"), &drv__recover__descriptor, serve_recover},
    {DRIVER_PATH("StartTask"), &drv__start__descriptor, serve_start},
    {DRIVER_PATH("WaitTask"), &drv__task_id__descriptor, serve_wait},
    {DRIVER_PATH("StopTask"), &drv__stop__descriptor, serve_stop},
    {DRIVER_PATH("DestroyTask"), &drv__destroy__descriptor, serve_destroy},
    {DRIVER_PATH("InspectTask"), &drv__task_id__descriptor, serve_inspect},
    {DRIVER_PATH("TaskStats"), &drv__measure__descriptor, serve_stats},
    {DRIVER_PATH("TaskEvents"), &pb__empty__descriptor, serve_events},
    {DRIVER_PATH("SignalTask"), &drv__signal__descriptor, serve_signal},
    {DRIVER_PATH("ExecTask"), &drv__exec__descriptor, serve_exec},
    {DRIVER_PATH("ExecTaskStreaming"), &drv__exec_input__descriptor, serve_exec_streaming},
    {DRIVER_PATH("CreateNetwork"), &drv__alloc_id__descriptor, serve_create_network},
    {DRIVER_PATH("DestroyNetwork"), &drv__destroy_network__descriptor, serve_destroy_network},
    {0},
};

static int serve_at(const char *path, struct error *err) {
    struct grpc_server *server = grpc_server_open(path, routes, PLUGIN_MAX_MESSAGE_BYTES, err);
    if (!server)
        return -1;
    AUTO_FREE char *handshake = xasprintf("1|2|unix|%s|grpc\n", path);
    int result = fd_write_all(STDOUT_FILENO, span_of_text(handshake), err);
    if (result == 0)
        loop_run();
    grpc_server_close(server);
    unlink(path);
    return result;
}

int plugin_serve(const struct driver *driver, struct error *err) {
    if (!text_equal(getenv(PLUGIN_COOKIE_NAME) ?: "", PLUGIN_COOKIE))
        return error_set(err, ERR_INVALID,
                         "this is a plugin, for an agent to start: put orch in its plugin_dir");
    log_configure(LOG_INFO, true);
    descriptors_raise_limit();
    served.driver = driver;
    if (served_configure(span_of_text(""), err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++)
        signal_watch_start(&self.signals[i], handled_signals[i], on_signal, NULL);

    /* The folder's mode is all that keeps other users from running tasks. */
    const char *parent = getenv("TMPDIR") ?: "";
    AUTO_FREE char *folder = xasprintf("%s/orch-plugin-XXXXXX", *parent == '/' ? parent : "/tmp");
    if (!mkdtemp(folder))
        return error_errno(err, "create %s", folder);
    AUTO_FREE char *path = xasprintf("%s/socket", folder);
    int result = serve_at(path, err);
    rmdir(folder);
    return result;
}
