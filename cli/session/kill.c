#include "base/clock.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/session/describe.h"

#define END_WAIT_NS (4 * SECOND_NS)

/* The kill is stored, so a failure to learn more only leaves it pending. */
static void await_end(const struct api *api, json_t **session) {
    uint64_t deadline_ns = uv_hrtime() + END_WAIT_NS;
    int64_t index = 0;
    struct error ignored;
    while (session_json_is_live(*session) && uv_hrtime() < deadline_ns) {
        json_t *newer =
            api_await(api, &index, &ignored, "/v1/session/%s", json_text_at(*session, "ID"));
        if (!newer)
            return;
        json_decref(*session);
        *session = newer;
    }
}

static const char *outcome_of(const json_t *session, bool had_ended) {
    if (had_ended)
        return "had already ended";
    if (text_equal(json_text_at(session, "State"), "ended"))
        return "killed";
    if (session_json_is_live(session))
        return "has not ended yet: the kill is pending, and holds until its node has acted on it";
    return "is lost: the kill is pending, in case its node returns with it";
}

static int kill_session(const struct api *api, const struct invocation *invocation,
                        struct error *err) {
    if (!*invocation->args.items[0])
        return error_set(err, ERR_INVALID, "the session's ID is empty");
    json_auto_t *session = api_delete(api, err, "/v1/session/%s", invocation->args.items[0]);
    if (!session)
        return -1;
    bool had_ended = text_equal(json_text_at(session, "State"), "ended");
    await_end(api, &session);
    if (flag_bool(invocation, "json", false))
        print_json(session);
    else
        print_line("Session \"%s\" %s", json_text_at(session, "ID"),
                   outcome_of(session, had_ended));
    return 0;
}

const struct command session_kill_command = {
    .name = "session kill",
    .arguments = "SESSION-PREFIX",
    .summary = "End a session, and tell its callers who did.",
    .details = "Another's session takes session-kill. It waits a few seconds for the end. If the\n"
               "node has no link, the kill takes effect when that is back.\n",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = kill_session,
};
