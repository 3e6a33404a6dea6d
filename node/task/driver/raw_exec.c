/* Runs a program on the host, with no isolation. */
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/task/driver/supervised.h"

static void raw_exec_fingerprint(const struct driver *driver, const struct node_config *config,
                                 struct driver_info *info) {
    info->detected = info->healthy = config->raw_exec_enabled;
    text_replace(&info->description, info->healthy ? "Healthy" : "disabled");
    AUTO_CLOSE int process = pidfd_open(getpid(), 0);
    if (info->healthy && process < 0)
        text_replace(&info->description, "Healthy, but ending a supervisor that hangs needs Linux "
                                         "5.3 or later, for pidfd_open");
}

static struct driver_task *raw_exec_start(const struct driver *driver,
                                          const struct task_config *config, struct error *err) {
    struct task_launch *launch = supervised_plan(driver, config, NULL, err);
    return launch ? supervised_start(config->state_dir, launch) : NULL;
}

static struct driver_task *raw_exec_recover(const struct driver *driver, const char *state_dir,
                                            struct error *err) {
    return supervised_recover(state_dir, "", err);
}

const struct driver raw_exec_driver = {
    .name = "raw_exec",
    .default_user = "",
    .fingerprint = raw_exec_fingerprint,
    .start = raw_exec_start,
    .recover = raw_exec_recover,
    .stop = supervised_stop,
    .signal = supervised_signal,
    .measure = supervised_measure,
    .exec = supervised_exec,
    .find_supervisor = supervised_find_supervisor,
    .release = supervised_release,
};
