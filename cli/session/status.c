#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/session/describe.h"

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"State", "State", CELL_PLAIN},
        {"Command", "CommandLine", CELL_PLAIN},
        {"Reason", "Reason", CELL_PLAIN},
        {"Who", "Who", CELL_PLAIN},
        {"Accessor ID", "AccessorID", CELL_PLAIN},
        {"Source", "Source", CELL_PLAIN},
        {"Region", "Region", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"Alloc", "AllocID", CELL_PLAIN},
        {"Task", "Task", CELL_PLAIN},
        {"Node", "NodeName", CELL_PLAIN},
        {"Terminal", "Tty", CELL_PLAIN},
        {"Attached", "Attached", CELL_PLAIN},
        {"Started", "StartTime", CELL_TIME},
        {"Ended", "EndTime", CELL_TIME},
        {"Bytes In", "BytesIn", CELL_PLAIN},
        {"Bytes Out", "BytesOut", CELL_PLAIN},
        {"Exit Code", "ExitCode", CELL_PLAIN},
        {"Cause", "Cause", CELL_PLAIN},
        {"Kill", "KillCause", CELL_PLAIN},
        {"Recorded", "Recorded", CELL_PLAIN},
        {"Recording Error", "RecordingError", CELL_PLAIN},
        {0},
    };
    if (!*invocation->args.items[0])
        return error_set(err, ERR_INVALID, "the session's ID is empty");
    json_t *session = api_get(api, err, "/v1/session/%s", invocation->args.items[0]);
    if (session && !flag_bool(invocation, "json", false))
        session_describe(session, SIZE_MAX);
    return show_object(invocation, fields, session);
}

const struct command session_status_command = {
    .name = "session status",
    .arguments = "SESSION-PREFIX",
    .summary = "Show a session.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = status,
};
