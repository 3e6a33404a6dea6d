#include "node/task/plugin/serve/serve.h"

#include "cli/core/commands.h"

static int serve(const struct invocation *invocation, struct error *err) {
    const char *name = invocation->args.items[0];
    const struct driver *driver = driver_find(name);
    if (!driver)
        return error_set(err, ERR_INVALID, "there is no driver \"%s\": use raw_exec or exec", name);
    return plugin_serve(driver, err);
}

const struct command plugin_serve_command = {
    .name = "plugin serve",
    .arguments = "raw_exec|exec",
    .summary = "Serve a driver to a Nomad or orch node, as a plugin.",
    .details = "The node's agent runs this command. Put orch in its plugin_dir, and add:\n"
               "\n"
               "  plugin \"orch\" { args = [\"plugin\", \"serve\", \"exec\"] }\n"
               "\n"
               "Jobs then name the driver orch_exec, or orch_raw_exec.\n",
    .min_args = 1,
    .max_args = 1,
    .run = serve,
};
