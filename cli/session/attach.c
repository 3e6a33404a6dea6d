#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/exec/caller.h"
#include "cli/exec/console.h"

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    bool writes = flag_bool(invocation, "write", false),
         watches = flag_bool(invocation, "watch", false);
    struct console_options options = {.tty = true, .reads_input = true, .may_resume = true};
    if (writes && watches)
        return error_set(err, ERR_INVALID, "give -write or -watch, not both");
    if (console_read_escape(invocation, &options, err) < 0)
        return -1;
    json_auto_t *start = json_pack("{ss}", "Mode", writes ? "write" : watches ? "watch" : "");
    json_set_text(start, "SessionID", invocation->args.items[0]);
    caller_read_flags(invocation, start);
    int status = console_run(api, start, &options, err);
    if (status < 0 && text_equal(err->message, "Permission denied"))
        return error_set(err, ERR_DENIED,
                         "Permission denied; watching takes session-watch, and typing takes "
                         "session-join and the rights that starting the session took");
    return status;
}

const struct command session_attach_command = {
    .name = "session attach",
    .arguments = "SESSION-PREFIX",
    .summary = "Return to a terminal, or watch or join another's.",
    .details =
        "The person or token that started the session gets it back, with its recent output; any\n"
        "other watches. Watchers leave with Ctrl-C, and those who joined with ~. or ~d.",
    .flags =
        (const struct flag[]){
            {"write", FLAG_BOOL, NULL, "Join beside the owner, and type."},
            {"watch", FLAG_BOOL, NULL, "Only watch, also a session of your own."},
            {"e", FLAG_STRING, "CHAR", "The escape character, or \"none\" (default ~)."},
            REASON_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .failure_status = 255,
    .call = run,
};
