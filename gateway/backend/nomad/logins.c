/* Whose login made a token of Nomad's. The token shows only a name, which an administrator can give
 * to any other. So the gateway notes the logins that pass through it. */
#include <ctype.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"

#define ANSWER_TIMEOUT_MS 10000
#define MAX_LOGINS_OF_PERSON 1000
#define ENDLESS_LOGIN_NS (24 * HOUR_NS) /* for a token that does not expire */
#define SWEPT_BY_EACH_LOGIN 16

/* What `call->pending` stands for. */
struct noting {
    struct call *call;
    json_t *token, *request;
    struct rpc_pool_call *question;
    struct txn *commit;
    bool has_failed;
};

static void noting_free(void *ctx) {
    struct noting *noting = ctx;
    rpc_pool_call_cancel(noting->question);
    if (noting->commit)
        txn_abandon(noting->commit);
    json_decref(noting->token);
    json_decref(noting->request);
    free(noting);
}

static const char *method_of(const struct noting *noting) {
    return json_text_at(noting->request, "AuthMethodName");
}

/* Whether more is left of the name than what Nomad writes for everybody, by default. */
static bool says_more_than_method(const char *name, const char *method) {
    while (*name) {
        const char *rest = text_after(name, method) ?: text_after(name, "OIDC") ?: text_after(name, "JWT");
        if (!rest && !ispunct((unsigned char)*name) && *name != ' ')
            return true;
        name = rest ?: name + 1;
    }
    return false;
}

static bool quotes_claim(const char *name, const json_t *claim) {
    AUTO_FREE char *number = xasprintf("%jd", (intmax_t)json_integer_value(claim));
    const char *text = json_is_integer(claim) ? number : json_string_value(claim), *key;
    const json_t *inner;
    size_t index;
    bool quotes = text && *text && strstr(name, text);
    json_object_foreach ((json_t *)claim, key, inner)
        quotes |= quotes_claim(name, inner);
    json_array_foreach (claim, index, inner)
        quotes |= quotes_claim(name, inner);
    return quotes;
}

/* Only a management token may read the method's `format`. Without that, the name has to tell. */
static bool name_holds_claim(const struct noting *noting, const char *format) {
    const char *name = json_text_at(noting->token, "Name");
    AUTO_FREE char *printable = text_printable(name);
    json_auto_t *claims = jwt_payload(json_text_at(noting->request, "LoginToken"));
    return (!format || strstr(format, "${value.")) && (!claims || quotes_claim(name, claims)) &&
           text_equal(name, printable) && says_more_than_method(name, method_of(noting));
}

static void store(struct noting *noting);

/* With the store away, people must still be able to sign in. */
static void on_stored(void *ctx, int64_t revision, const struct error *err) {
    struct noting *noting = ctx;
    noting->commit = NULL;
    if (err && err->code == ERR_CONFLICT && !noting->has_failed) {
        noting->has_failed = true;
        store(noting);
        return;
    }
    if (err) {
        log_warn("a login could not be stored, so its token is no person's: %s", err->message);
        json_object_del(noting->token, "Person");
        json_object_del(noting->token, "PersonName");
    }
    call_answer(noting->call, (struct answer){.result = noting->token,
                                              json_int_at(noting->token, "ModifyIndex")});
    noting_free(noting);
}

static void sweep(struct view *view, struct txn *txn) {
    VIEW_EACH (struct login, login, view, LOGINS_BY_EXPIRY) {
        if (login->expiration_time_ns > clock_settled_ns() ||
            txn_write_count(txn) == SWEPT_BY_EACH_LOGIN)
            break;
        txn_delete(txn, &login_table, login);
    }
}

static size_t count_live(struct view *view, const struct login *like) {
    AUTO_FREE char *prefix = logins_of_person(like->region, like->person);
    size_t count = 0;
    VIEW_EACH (struct login, login, view, prefix)
        count += login->expiration_time_ns > clock_now_ns();
    return count;
}

static void store(struct noting *noting) {
    struct call *call = noting->call;
    struct view *view = call->server->view;
    AUTO_FREE char *hash = secret_hash(json_text_at(noting->token, "SecretID"));
    struct login login = {.secret_hash = hash,
                          (char *)call->region,
                          (char *)method_of(noting),
                          (char *)json_text_at(noting->token, "Person"),
                          (char *)json_text_at(noting->token, "PersonName"),
                          .expiration_time_ns = 0};
    struct error ignored;
    if (time_parse(json_text_at(noting->token, "ExpirationTime"), &login.expiration_time_ns,
                   &ignored) < 0)
        login.expiration_time_ns = clock_now_ns() + ENDLESS_LOGIN_NS;
    if (count_live(view, &login) >= MAX_LOGINS_OF_PERSON) {
        if (*login.person)
            call_refuse(call, ERR_FULL, "this person has %d tokens that have not expired",
                        MAX_LOGINS_OF_PERSON);
        else
            call_answer(call, (struct answer){.result = noting->token});
        noting_free(noting);
        return;
    }
    struct txn *txn = txn_new(view);
    if (!noting->has_failed) /* another login may be deleting the same */
        sweep(view, txn);
    txn_put(txn, &login_table, &login);
    noting->commit = txn_commit(txn, on_stored, noting);
}

static void on_method(void *ctx, json_t *reply, const struct error *err) {
    struct noting *noting = ctx;
    const json_t *method = json_object_get(reply, "AuthMethod");
    const char *name = json_text_at(noting->token, "Name");
    noting->question = NULL;
    if (err && err->code >= ERR_PROTOCOL) {
        call_refuse(noting->call, ERR_UNAVAILABLE,
                    "the auth method cannot be read, so sign in again: %s", err->message);
        noting_free(noting);
        return;
    }
    if (name_holds_claim(noting,
                         json_is_object(method) ? json_text_at(method, "TokenNameFormat") : NULL)) {
        AUTO_FREE char *person = xasprintf("%s:%s", method_of(noting), name);
        json_set_text(noting->token, "Person", person);
        json_set_text(noting->token, "PersonName", name);
    }
    store(noting);
}

void nomad_finish_login(struct call *call, json_t *token) {
    const struct nomad_backend *nomad = nomad_backend_of(call->backend);
    json_auto_t *request = record_encode(call->endpoint->request, call->request);
    const char *method = json_text_at(request, "AuthMethodName");
    if (!strings_contain(&nomad->config->person_methods, method)) {
        call_answer(call, (struct answer){.result = token, json_int_at(token, "ModifyIndex")});
        return;
    }
    struct noting *noting = NEW(struct noting);
    *noting = (struct noting){call, json_incref(token), .request = json_incref(request)};
    call->pending = (struct operation){noting_free, noting};
    if (!nomad->servers->token) {
        on_method(noting, NULL, NULL);
        return;
    }
    json_auto_t *args = json_pack("{ss}", "MethodName", method);
    json_set_text(args, "Region", call->region);
    json_set_text(args, "AuthToken", nomad->servers->token);
    noting->question = rpc_pool_call(call->server->pool, nomad->servers, "ACL.GetAuthMethod", args,
                                     ANSWER_TIMEOUT_MS, on_method, noting);
}

void nomad_find_person(const struct nomad_backend *nomad, struct principal *principal) {
    AUTO_FREE char *hash = secret_hash(principal->secret);
    const struct login *login = view_get(nomad->backend.server->view, "login/%s", hash);
    principal->person = principal->person_name = principal->why_no_person = "";
    if (!login || !*principal->accessor_id || !text_equal(login->region, nomad->backend.region) ||
        !strings_contain(&nomad->config->person_methods, login->method)) {
        principal->why_no_person = "the token did not come from a login at a gateway, by a method "
                                   "that is listed in its person_methods";
    } else if (!*login->person) {
        principal->why_no_person = "the token's name holds no claim: its auth method needs a "
                                   "TokenNameFormat such as \"${value.email}\"";
    } else {
        principal->person = login->person;
        principal->person_name = login->person_name;
    }
}
