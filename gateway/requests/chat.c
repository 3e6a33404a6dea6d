#include "gateway/requests/chat.h"

#include "base/clock.h"
#include "base/text.h"

#define ZERO_WIDTH_SPACE "\u200b"

/* A code span turns markup off in both. But each reads <!channel> and <URL|text> before that, and
 * finds addresses and @names by their look, which a character with no width spoils. */
static char *quote(const char *text) {
    AUTO_FREE char *printable = text_printable(text);
    AUTO_BUF struct buf out = {0};
    for (const char *at = printable; *at; at++)
        if (strchr("`<>", *at))
            buf_printf(&out, "%s", *at == '`' ? "'" : *at == '<' ? "\u2039" : "\u203a");
        else
            buf_printf(&out, "%c%s", *at, strchr("@:.&", *at) ? ZERO_WIDTH_SPACE : "");
    return xasprintf("`%s`", buf_text(&out));
}

static void add_deed(struct buf *line, const struct access_request *request,
                     const struct access_step *step) {
    AUTO_FREE char *name = access_step_author(step);
    AUTO_FREE char *author = quote(name);
    AUTO_FREE char *asker = quote(request->person_name);
    AUTO_FREE char *duration = duration_format(step->duration_ns);
    const char *noun = access_request_step(request, REQUEST_APPROVED) ? "access" : "request";
    switch (step->state) {
    case REQUEST_PENDING:
        buf_printf(line, "%s asks for %s", asker, duration);
        break;
    case REQUEST_APPROVED:
        buf_printf(line, "%s gave %s %s", author, asker, duration);
        break;
    case REQUEST_DENIED:
        buf_printf(line, "%s denied the request of %s", author, asker);
        break;
    case REQUEST_REVOKED:
        buf_printf(line, "%s revoked the %s of %s", author, noun, asker);
        break;
    case REQUEST_EXPIRED:
        buf_printf(line, "Time ran out for the %s of %s", noun, asker);
        break;
    }
}

char *chat_line(const struct access_request *request, const struct access_step *step) {
    AUTO_FREE char *job = quote(request->job_id);
    AUTO_FREE char *reason = quote(request->reason);
    AUTO_FREE char *comment = quote(step->comment);
    AUTO_BUF struct buf line = {0};
    add_deed(&line, request, step);
    /* Names of namespaces and regions are letters, digits and dashes. */
    buf_printf(&line, " in job %s (namespace `%s`, region `%s`). Reason: %s.", job,
               request->namespace, request->region, reason);
    if (*step->comment)
        buf_printf(&line, " Comment: %s.", comment);
    buf_printf(&line,
               step->state == REQUEST_PENDING ? " To grant it: `orch access approve %s`"
                                              : " Request `%s`",
               request->id);
    return xstrdup(buf_text(&line));
}
