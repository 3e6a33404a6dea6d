#include "gateway/requests/announcer.h"

#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/audit/log.h"
#include "gateway/requests/chat.h"
#include "gateway/requests/webhook.h"

struct announcer {
    struct server *server;
    struct view_watch *watch;
    struct webhook *webhook; /* or NULL */
};

static const char *const event_names[] = {
    [REQUEST_PENDING] = "access-asked",   [REQUEST_APPROVED] = "access-approved",
    [REQUEST_DENIED] = "access-denied",   [REQUEST_REVOKED] = "access-revoked",
    [REQUEST_EXPIRED] = "access-expired",
};

static json_t *audit_fields(const struct access_request *request, const struct access_step *step) {
    json_t *fields = json_object();
    json_set_text(fields, "AccessRequestID", request->id);
    json_set_text(fields, "AccessorID", step->accessor_id);
    json_set_text(fields, "TokenName", step->token_name);
    json_set_text(fields, "Person", step->person);
    json_set_text(fields, "PersonName", step->person_name);
    json_set_text(fields, "Source", step->source);
    json_set_text(fields, "Asker", request->person);
    json_set_text(fields, "AskerName", request->person_name);
    json_set_text(fields, "Region", request->region);
    json_set_text(fields, "Namespace", request->namespace);
    json_set_text(fields, "JobID", request->job_id);
    json_set_text(fields, "Reason", request->reason);
    json_object_set_new(fields, "Duration", json_integer(step->duration_ns));
    if (*step->comment)
        json_set_text(fields, "Comment", step->comment);
    return fields;
}

static void announce(struct announcer *announcer, const struct access_request *request,
                     const struct access_step *step) {
    const char *event = event_names[step->state];
    /* A request has few steps, so its asker can be charged for them all. */
    struct account account = account_of_caller(request->person);
    json_auto_t *fields = audit_fields(request, step);
    audit_write_call(announcer->server->audit,
                     &(struct audit_call_line){event, fields, .account = &account}, NULL, NULL);
    if (!announcer->webhook)
        return;
    AUTO_FREE char *text = chat_line(request, step);
    AUTO_FREE char *label = xasprintf("%s of request %s", event, request->id);
    json_auto_t *message = json_object();
    json_set_text(message, "text", text);
    json_set_text(message, "Event", event);
    json_object_set_new(message, "Request", access_request_render(request));
    webhook_post(announcer->webhook, message, label, account.name);
}

/* A view that has fallen behind sees several steps as one change. */
static void on_request_changed(void *ctx, const void *before, const void *after) {
    struct announcer *announcer = ctx;
    const struct access_request *old = before, *request = after;
    for (size_t i = old ? old->steps.count : 0; request && i < request->steps.count; i++) {
        const struct access_step *step = request->steps.items[i];
        if (text_equal(step->server_id, announcer->server->id))
            announce(announcer, request, step);
    }
}

struct announcer *announcer_start(struct server *server) {
    struct announcer *announcer = NEW(struct announcer);
    const char *url = server->config->access_requests.webhook_url;
    announcer->server = server;
    announcer->webhook = *url ? webhook_new(url) : NULL;
    announcer->watch =
        view_watch(server->view, &access_request_table, on_request_changed, announcer);
    return announcer;
}

void announcer_stop(struct announcer *announcer) {
    if (!announcer)
        return;
    view_watch_cancel(announcer->watch);
    webhook_free(announcer->webhook);
    free(announcer);
}
