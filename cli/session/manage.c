#include "cli/session/describe.h"

#include "base/buf.h"
#include "base/record.h"
#include "base/text.h"

#define BARE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"

bool session_json_is_live(const json_t *session) {
    const char *state = json_text_at(session, "State");
    return !text_equal(state, "ended") && !text_equal(state, "lost");
}

static void add_argument(struct buf *line, const char *argument) {
    if (*argument && !argument[strspn(argument, BARE_CHARACTERS)]) {
        buf_printf(line, "%s", argument);
        return;
    }
    buf_printf(line, "'");
    for (const char *quote; (quote = strchr(argument, '\'')); argument = quote + 1)
        buf_printf(line, "%.*s'\\''", (int)(quote - argument), argument);
    buf_printf(line, "%s'", argument);
}

static char *command_line(const json_t *command, size_t max_bytes) {
    AUTO_BUF struct buf line = {0};
    for (size_t i = 0; i < json_array_size(command); i++) {
        const char *argument = json_string_value(json_array_get(command, i));
        buf_printf(&line, "%s", i ? " " : "");
        add_argument(&line, argument ? argument : "");
    }
    const char *whole = json_array_size(command) ? buf_text(&line) : "(shell)";
    if (strlen(whole) <= max_bytes)
        return xstrdup(whole);
    AUTO_FREE char *start = text_cut(whole, max_bytes);
    return xasprintf("%s...", start);
}

void session_describe(json_t *session, size_t max_bytes) {
    AUTO_FREE char *line = command_line(json_object_get(session, "Command"), max_bytes);
    const char *name = json_text_at(session, "TokenName");
    const char *accessor_id = json_text_at(session, "AccessorID");
    const char *kind = json_text_at(session, "Kind");
    AUTO_FREE char *labelled = xasprintf("(%s) %s", kind, line);
    json_set_text(session, "CommandLine", *kind && !text_equal(kind, "command") ? labelled : line);
    json_set_text(session, "Who", *name ? name : *accessor_id ? accessor_id : "anonymous");
}
