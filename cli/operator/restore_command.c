#include <signal.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/agent/plan.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/operator/restore.h"
#include "http/client.h"

#define MAX_SNAPSHOT_BYTES HTTP_MAX_RESPONSE_BYTES
#define DATA_DIR_MODE 0711 /* as an agent makes it */

static int load_snapshot(struct snapshot *snapshot, const char *path, const char *region,
                         struct error *err) {
    AUTO_BUF struct buf file = {0};
    if (text_equal(path, "-") ? fd_read_all(0, MAX_SNAPSHOT_BYTES, &file, err) < 0
                              : file_read(path, MAX_SNAPSHOT_BYTES, &file, err) < 0)
        return -1;
    json_auto_t *document = json_loadb(buf_text(&file), file.len, 0, NULL);
    if (!document)
        return error_set(err, ERR_INVALID, "%s: cut short, or not a snapshot of orch", path);
    return snapshot_read(snapshot, document, region, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

static int load_settings(struct settings *settings, const struct invocation *invocation,
                         struct error *err) {
    if (!flag_given(invocation, "config") && !flag_given(invocation, "data-dir"))
        return error_set(err, ERR_INVALID,
                         "give the server's -config or -data-dir: a restore writes to its store "
                         "directly, before it starts");
    VEC_EACH (char, path, flag_list(invocation, "config"))
        if (settings_merge_path(settings, path, err) < 0)
            return -1;
    text_replace(&settings->data_dir, flag_string(invocation, "data-dir", settings->data_dir));
    text_replace(&settings->region, flag_string(invocation, "region", settings->region));
    settings->server.enabled = true;
    settings->insecure = true; /* a restore listens on nothing */
    return 0;
}

static int restore(const struct invocation *invocation, struct error *err) {
    signal(SIGPIPE, SIG_IGN);
    CLEANUP(snapshot_deinit) struct snapshot snapshot = {0};
    CLEANUP(settings_deinit) struct settings settings;
    struct agent_plan plan = {0};
    settings_init(&settings, false);
    if (load_settings(&settings, invocation, err) < 0 ||
        agent_plan_make(&plan, &settings, err) < 0 ||
        load_snapshot(&snapshot, invocation->args.items[0], settings.region, err) < 0)
        return -1;
    if (directory_make(settings.data_dir, DATA_DIR_MODE, err) < 0 ||
        restore_snapshot(&snapshot, &plan.server.store, err) < 0)
        return -1;
    print_line("Restored %zu records of region %s", snapshot.records.count, settings.region);
    return 0;
}

const struct command snapshot_restore_command = {
    .name = "operator snapshot restore",
    .arguments = "FILE",
    .summary = "Fill an empty store from a backup.",
    .details = "Run it as the server's user and with its settings, before any server starts.\n"
               "The store may be SQLite or etcd, whichever the backup came from.\n"
               "\n"
               "  orch operator snapshot restore -config /etc/orch.d backup.snap\n",
    .flags =
        (const struct flag[]){
            {"config", FLAG_LIST, "PATH", "The server's settings: a file, or a folder of them."},
            {"data-dir", FLAG_STRING, "PATH", "The server's data_dir, if they do not give it."},
            {"region", FLAG_STRING, "NAME", "The server's region, if they do not give it."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .run = restore,
};
