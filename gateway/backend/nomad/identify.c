#include "gateway/backend/nomad/identify.h"

#include "base/text.h"
#include "gateway/backend/nomad/objects.h"
#include "gateway/core/endpoint.h"

#define ANSWER_TIMEOUT_MS 10000

struct nomad_identify {
    struct rpc_pool *pool;
    const struct rpc_destination *nomad;
    bool has_secret, asks_anonymously;
    struct rpc_pool_call *sent;
    nomad_identified_fn *done;
    void *ctx;
};

void nomad_identify_cancel(struct nomad_identify *identify) {
    if (!identify)
        return;
    rpc_pool_call_cancel(identify->sent);
    free_later(identify);
}

static void accept_as(struct nomad_identify *identify, const struct token *token,
                      bool is_management) {
    free_later(identify);
    identify->done(identify->ctx, &(struct nomad_identity){token, is_management}, NULL);
}

/* With NULL, a denial. */
static void refuse(struct nomad_identify *identify, const struct error *err) {
    struct error denied;
    error_denied(&denied);
    free_later(identify);
    identify->done(identify->ctx, NULL, err ? err : &denied);
}

/* Nomad's errors are only text. The last two are for a workload identity. */
static bool blames_token(const struct error *err) {
    static const char *const patterns[] = {"ACL token *", "failed to verify*", "allocation *"};
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        if (text_matches(err->message, patterns[i]))
            return true;
    return err->code == ERR_DENIED;
}

static void accept_named(struct nomad_identify *identify, const char *accessor, const char *name,
                         bool is_management) {
    json_auto_t *json = json_pack("{ss ss ss}", "AccessorID", accessor, "Name", name, "Type",
                                  is_management ? "management" : "client");
    struct error err;
    CLEANUP(token_freep) struct token *token = record_decode(&token_type, json, &err);
    if (token)
        accept_as(identify, token, is_management);
    else
        refuse(identify, &err);
}

static void accept_workload(struct nomad_identify *identify, const json_t *claims) {
    const char *task = json_text_at(claims, "TaskName");
    AUTO_FREE char *accessor = xasprintf("%s/%s", json_text_at(claims, "AllocationID"), task);
    AUTO_FREE char *name = xasprintf("task %s of job %s", task, json_text_at(claims, "JobID"));
    accept_named(identify, accessor, name, false);
}

static void ask(struct nomad_identify *identify, const char *secret);

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct nomad_identify *identify = ctx;
    bool sent_secret = !identify->asks_anonymously;
    identify->sent = NULL;
    nomad_repair_text(reply);
    const json_t *identity = json_object_get(reply, "Identity");
    const json_t *token = json_object_get(identity, "ACLToken");
    const json_t *claims = json_object_get(identity, "Claims");
    const char *accessor = json_text_at(token, "AccessorID");
    if (err)
        refuse(identify, blames_token(err) ? NULL : err);
    else if (*json_text_at(claims, "AllocationID"))
        accept_workload(identify, claims);
    else if (!*accessor && sent_secret)
        /* ACLs are off, or this is a node's secret. With ACLs on, no secret is "anonymous". */
        ask(identify, "");
    else if (json_is_object(identity) && (!*accessor || text_equal(accessor, "acls-disabled")))
        accept_as(identify, NULL, true);
    else if (!*accessor || (identify->has_secret && !sent_secret))
        refuse(identify, NULL);
    else if (text_equal(accessor, "anonymous"))
        accept_as(identify, NULL, false);
    else
        accept_named(identify, accessor, json_text_at(token, "Name"),
                     text_equal(json_text_at(token, "Type"), "management"));
}

static void ask(struct nomad_identify *identify, const char *secret) {
    json_auto_t *request = json_object();
    json_set_text(request, "Region", identify->nomad->region);
    json_set_text(request, "AuthToken", secret);
    identify->asks_anonymously = !*secret;
    identify->sent = rpc_pool_call(identify->pool, identify->nomad, "ACL.WhoAmI", request,
                                   ANSWER_TIMEOUT_MS, on_reply, identify);
}

struct nomad_identify *nomad_identify(struct rpc_pool *pool, const struct rpc_destination *nomad,
                                      const char *secret, nomad_identified_fn *done, void *ctx) {
    struct nomad_identify *identify = NEW(struct nomad_identify);
    *identify = (struct nomad_identify){pool, nomad, .has_secret = *secret != '\0', .done = done,
                                        .ctx = ctx};
    ask(identify, secret);
    return identify;
}
