#include "cli/core/commands.h"
#include "cli/core/output.h"

static int show_version(const struct invocation *invocation, struct error *err) {
    json_auto_t *version = json_pack("{ss}", "Version", ORCH_VERSION);
    if (flag_bool(invocation, "json", false))
        print_json(version);
    else
        print_line("orch v%s", ORCH_VERSION);
    return 0;
}

const struct command version_command = {
    .name = "version",
    .summary = "Print this program's version.",
    .flags = json_flags,
    .run = show_version,
};
