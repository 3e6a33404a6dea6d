#include "gateway/backend/orch/login/login.h"

#include "auth/jwt.h"
#include "base/clock.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/backend/orch/login/mint.h"
#include "gateway/backend/orch/login/oidc.h"

#define MAX_LOGINS 256
#define MAX_COMMIT_ATTEMPTS 64

struct logins {
    struct providers providers;
    struct quota under_way;
};

struct attempt {
    struct call *call;
    const struct login_request *request;
    struct auth_method *method;
    struct charge place;

    /* It waits for one of these, and then goes on with `next`. */
    struct turn turn;
    struct provider_wait provider;
    struct fetch *fetch;
    struct txn *commit;
    callback_fn *next;

    char *verifier; /* of an OIDC login */
    json_t *grant;  /* what its code was redeemed for */
    bool has_asked_for_news;
    json_t *claims, *token;
};

struct logins *logins_new(void) {
    struct logins *logins = NEW(struct logins);
    logins->under_way = (struct quota){"logins under way", .capacity = MAX_LOGINS};
    return logins;
}

void logins_free(struct logins *logins) {
    providers_clear(&logins->providers);
    quota_deinit(&logins->under_way);
    free(logins);
}

static void attempt_free(void *ctx) {
    struct attempt *attempt = ctx;
    attempt->call->pending.cancel = NULL;
    turn_cancel(&attempt->turn);
    provider_wait_cancel(&attempt->provider);
    fetch_cancel(attempt->fetch);
    if (attempt->commit)
        txn_abandon(attempt->commit);
    charge_release(&attempt->place);
    record_free(&auth_method_type, attempt->method);
    free(attempt->verifier);
    json_decref(attempt->grant);
    json_decref(attempt->claims);
    json_decref(attempt->token);
    free(attempt);
}

static void finish(struct attempt *attempt, struct answer answer) {
    struct call *call = attempt->call;
    attempt_free(attempt);
    call_answer(call, answer);
}

static void fail(struct attempt *attempt, struct error err, const char *step) {
    if (step)
        error_wrap(&err, "%s", step);
    finish(attempt, (struct answer){.err = &err});
}

static void take_turn(struct attempt *attempt, callback_fn *step) {
    call_take_turn(&attempt->turn, attempt->call, step, attempt);
}

static void on_provider_known(void *ctx) {
    struct attempt *attempt = ctx;
    if (attempt->provider.facts.keys)
        take_turn(attempt, attempt->next);
    else
        fail(attempt, attempt->provider.failure, NULL);
}

static void ask_provider(struct attempt *attempt, bool wants_news, callback_fn *next) {
    struct server *server = attempt->call->server;
    attempt->next = next;
    providers_ask(&server->logins->providers, server->view, attempt->method, wants_news,
                  &attempt->provider, on_provider_known, attempt);
}

/* Making the token. */

static void mint(void *ctx);

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct attempt *attempt = ctx;
    json_auto_t *token = TAKE(attempt->token);
    attempt->commit = NULL;
    if (!err) {
        stamp_result(attempt->call, token, revision);
        finish(attempt, (struct answer){.result = token, .index = revision});
    } else if (err->code == ERR_CONFLICT && ++attempt->call->write_attempt < MAX_COMMIT_ATTEMPTS) {
        take_turn(attempt, mint);
    } else {
        fail(attempt, *err, NULL);
    }
}

static void mint(void *ctx) {
    struct attempt *attempt = ctx;
    struct server *server = attempt->call->server;
    struct error err;
    CLEANUP(txn_freep) struct txn *txn = txn_new(server->view);
    attempt->token = mint_token(server, attempt->method, attempt->claims, txn, &err);
    if (attempt->token)
        attempt->commit = txn_commit(TAKE(txn), on_committed, attempt);
    else
        fail(attempt, err, NULL);
}

/* Getting the claims. */

static void on_user_info(void *ctx, const struct fetch_reply *reply, const struct error *failure) {
    struct attempt *attempt = ctx;
    struct error err;
    attempt->fetch = NULL;
    json_auto_t *user_info = provider_read_reply(reply, failure, &err);
    if (!user_info || oidc_add_user_info(attempt->claims, user_info, &err) < 0)
        fail(attempt, err, "fetch the user info");
    else
        take_turn(attempt, mint);
}

static void verify(void *ctx) {
    struct attempt *attempt = ctx;
    const struct provider_facts *facts = &attempt->provider.facts;
    const struct auth_method_config *config = attempt->method->config;
    const char *jwt =
        attempt->grant ? json_text_at(attempt->grant, "id_token") : attempt->request->jwt;
    AUTO_FREE char *nonce = attempt->grant ? oidc_nonce(attempt->verifier) : NULL;
    const struct jwt_context context = {json_text_at(facts->discovery, "issuer"), nonce,
                                        clock_now_ns()};
    struct error err;
    attempt->claims = jwt_verify(jwt, config, facts->keys, &err);
    if (!attempt->claims && err.code == ERR_NOT_FOUND && !facts->is_fixed &&
        !attempt->has_asked_for_news) {
        attempt->has_asked_for_news = true;
        ask_provider(attempt, true, verify);
    } else if (!attempt->claims || jwt_check_claims(attempt->claims, config, &context, &err) < 0) {
        err.code = err.code == ERR_NOT_FOUND ? ERR_DENIED : err.code;
        fail(attempt, err,
             attempt->grant ? "the provider's ID token is refused"
                            : "unable to validate provided token");
    } else if (attempt->grant && !config->disable_user_info &&
               *json_text_at(facts->discovery, "userinfo_endpoint")) {
        attempt->fetch = oidc_fetch_user_info(attempt->method, facts->discovery,
                                              json_text_at(attempt->grant, "access_token"),
                                              on_user_info, attempt);
    } else {
        mint(attempt);
    }
}

static void on_redeemed(void *ctx, const struct fetch_reply *reply, const struct error *failure) {
    struct attempt *attempt = ctx;
    struct error err;
    attempt->fetch = NULL;
    attempt->grant = provider_read_reply(reply, failure, &err);
    if (attempt->grant)
        take_turn(attempt, verify);
    else
        fail(attempt, err, "redeem the code");
}

static void redeem(void *ctx) {
    struct attempt *attempt = ctx;
    const json_t *discovery = attempt->provider.facts.discovery;
    const char *issuer = attempt->request->issuer;
    /* RFC 9207. It cannot be required, since older clients do not pass it on. */
    if (*issuer && !text_equal(issuer, json_text_at(discovery, "issuer")))
        fail(attempt, (struct error){ERR_DENIED, "the code is from another issuer (iss)"}, NULL);
    else
        attempt->fetch = oidc_redeem_code(attempt->method, discovery, attempt->request,
                                          attempt->verifier, on_redeemed, attempt);
}

static void send_auth_url(void *ctx) {
    struct attempt *attempt = ctx;
    AUTO_FREE char *url = oidc_auth_url(attempt->call->server->view, attempt->method,
                                        attempt->provider.facts.discovery, attempt->request);
    json_auto_t *result = json_object();
    json_set_text(result, "AuthURL", url);
    finish(attempt, (struct answer){.result = result});
}

/* Starting. */

static int check_arguments(const struct call *call, struct error *err) {
    const struct record_type *type = call->endpoint->request;
    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        const char *value = *(char *const *)((const char *)call->request + field->offset);
        if (!*value && field->offset != offsetof(struct login_request, issuer))
            return error_set(err, ERR_INVALID, "invalid login request: missing %s", field->key);
    }
    return 0;
}

static int check_call(const struct call *call, const struct auth_method *method, const char *kind,
                      struct error *err) {
    const struct login_request *request = call->request;
    if (check_arguments(call, err) < 0)
        return -1;
    AUTO_FREE char *name = text_printable(request->method_name);
    if (!method)
        return error_set(err, ERR_INVALID, "auth-method \"%s\" not found", name);
    if (!text_equal(method->kind, kind))
        return error_set(err, ERR_INVALID, "unsupported auth-method type: %s", method->kind);
    if (auth_method_is_oidc(method) && oidc_check_redirect(method, request->redirect_uri, err) < 0)
        return -1;
    if (mint_check_method(call->server, method, err) < 0)
        return -1;
    return quota_check(&call->server->logins->under_way, call->account.name, 1, err);
}

/* NULL if it has refused the call. */
static struct attempt *attempt_new(struct call *call, const char *kind) {
    const struct login_request *request = call->request;
    const struct auth_method *method = view_auth_method(call->server->view, request->method_name);
    struct error err;
    if (check_call(call, method, kind, &err) < 0) {
        call_fail(call, &err);
        return NULL;
    }
    struct attempt *attempt = NEW(struct attempt);
    *attempt = (struct attempt){call, request, .method = record_copy(&auth_method_type, method)};
    charge_set(&attempt->place, &call->server->logins->under_way, call->account.name, 1);
    call->pending = (struct operation){attempt_free, attempt};
    return attempt;
}

void login_begin_oidc(struct call *call) {
    struct attempt *attempt = attempt_new(call, AUTH_METHOD_OIDC);
    if (attempt)
        ask_provider(attempt, false, send_auth_url);
}

void login_complete_oidc(struct call *call) {
    struct attempt *attempt = attempt_new(call, AUTH_METHOD_OIDC);
    struct error err;
    if (!attempt)
        return;
    attempt->verifier = oidc_open_state(call->server->view, attempt->request, &err);
    if (attempt->verifier)
        ask_provider(attempt, false, redeem);
    else
        fail(attempt, err, NULL);
}

void login_with_jwt(struct call *call) {
    struct attempt *attempt = attempt_new(call, AUTH_METHOD_JWT);
    if (attempt)
        ask_provider(attempt, false, verify);
}
