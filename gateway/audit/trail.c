#include "gateway/audit/trail.h"

#include "base/id.h"
#include "base/text.h"
#include "gateway/audit/object.h"
#include "http/server.h"

static enum effect effect_of(const struct call *call) {
    /* Another region audits what it is sent, since only it knows whose token that is. */
    if (!call->backend || call->caller.is_internal)
        return EFFECT_NONE;
    if (call->passed)
        return effect_of_request(call->passed->http->method, call->passed->path);
    /* On the way to a node's link, a call is announced by its first server. A stream is authorised,
     * and so announced, by its last. */
    if (call->options->expects_node && call->caller.is_forwarded &&
        call->caller.role == ROLE_SERVER && !call->frames)
        return EFFECT_NONE;
    return effect_of_row(call->endpoint);
}

static json_t *describe(const struct call *call, enum effect effect) {
    const struct principal *principal = call->principal;
    const char *accessor_id = principal ? principal->accessor_id : "";
    AUTO_FREE char *id = id_new();
    json_t *fields = json_object();
    json_set_text(fields, "CallID", id);
    json_set_text(fields, "AccessorID", accessor_id);
    json_set_text(fields, "TokenName", principal ? principal->name : "");
    if (principal && *principal->person) {
        json_set_text(fields, "Person", principal->person);
        json_set_text(fields, "PersonName", principal->person_name);
    }
    json_set_text(fields, "Source", call->caller.source);
    if (!*accessor_id && *call->caller.origin.name)
        json_set_text(fields, "Peer", call->caller.origin.name);
    json_set_text(fields, "Effect", effect == EFFECT_READ ? "read" : "change");
    json_set_text(fields, "Method",
                  call->passed ? call->passed->http->method : call->endpoint->method);
    json_set_text(fields, "Region", call->region);
    object_of_call(fields, call);
    return fields;
}

static void refuse_unaudited(struct call *call, const struct error *cause) {
    if (cause->code == ERR_FULL)
        call_fail(call, cause);
    else
        call_refuse(call, ERR_FAILED, "the audit log cannot be written: %s", cause->message);
}

static void on_announced(void *ctx, const struct error *err) {
    struct trail *trail = ctx;
    trail->awaited = NULL;
    if (err)
        refuse_unaudited(trail->call, err);
    else
        trail->go_on(trail->call);
}

/* Nobody may use up their share in order to go on unseen. But nothing holds up a token's stop, and
 * a full disk keeps nobody from reading. */
static bool goes_on_unannounced(const struct call *call, enum effect effect,
                                const struct error *cause) {
    return effect != EFFECT_CHANGE &&
           (cause->code != ERR_FULL || (effect == EFFECT_STOP && !call->account.is_stranger));
}

void trail_begin(struct trail *trail, struct call *call, callback_fn *go_on) {
    struct audit *audit = call->server->audit;
    enum effect effect = trail->fields ? EFFECT_NONE : effect_of(call);
    struct error err;
    if (!effect) {
        go_on(call);
        return;
    }
    bool is_admitted = audit_check_call(audit, &call->account, &err) == 0;
    if (!is_admitted && !goes_on_unannounced(call, effect, &err)) {
        refuse_unaudited(call, &err);
        return;
    }
    *trail = (struct trail){describe(call, effect), call->account, .call = call, .go_on = go_on,
                            .is_expendable = !is_admitted};
    struct audit_call_line line = {"call", trail->fields, &trail->account, trail->is_expendable};
    trail->awaited =
        audit_write_call(audit, &line, effect == EFFECT_CHANGE ? on_announced : NULL, trail);
    if (!trail->awaited)
        go_on(call);
}

static const char *outcome_of(int status) {
    if (!status || status == ERR_UNKNOWN_OUTCOME)
        return "unknown";
    return status < ERR_INVALID ? "ok" : status == ERR_DENIED ? "denied" : "failed";
}

/* An error's text is left out, because it may quote the body. */
static void add_outcome(json_t *fields, const struct call *call, const struct answer *answer) {
    int status = call->passed_status; /* which a stream has long before it ends */
    if (!status && answer)
        status = answer->err ? (int)answer->err->code : answer->passed_status ?: HTTP_STATUS_OK;
    if (call->passed_body)
        object_of_passed_body(fields, call, buf_span(call->passed_body));
    if (answer && !answer->err)
        object_of_result(fields, answer->result);
    json_set_text(fields, "Outcome", outcome_of(status));
    if (status)
        json_object_set_new(fields, "Status", json_integer(status));
}

void trail_end(struct trail *trail, const struct call *call, const struct answer *answer) {
    json_auto_t *fields = TAKE(trail->fields);
    audit_write_cancel(TAKE(trail->awaited));
    if (!fields) {
        enum effect effect = answer && answer->err ? effect_of(call) : EFFECT_NONE;
        if (!effect)
            return;
        fields = describe(call, effect);
        *trail = (struct trail){.account = call->account, .is_expendable = true};
    }
    add_outcome(fields, call, answer);
    struct audit_call_line line = {"result", fields, &trail->account, trail->is_expendable};
    audit_write_call(call->server->audit, &line, NULL, NULL);
}
