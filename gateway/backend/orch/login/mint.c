#include "gateway/backend/orch/login/mint.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/global_tokens.h"
#include "gateway/backend/orch/render.h"

#define MAX_TOKENS_OF_HOLDER 100
#define MAX_EVICTIONS 8 /* in one login; logins on several servers at once may overshoot */
#define MAX_EMAIL_BYTES 254

int mint_check_method(const struct server *server, const struct auth_method *method,
                      struct error *err) {
    return auth_method_makes_global_tokens(method) ? check_makes_global_tokens(server->config, err)
                                                   : 0;
}

/* Some providers send "true" as text. */
static const char *verified_email(const json_t *claims) {
    const char *email = json_text_at(claims, "email");
    AUTO_FREE char *printable = text_printable(email);
    bool is_verified = json_bool_at(claims, "email_verified") ||
                       text_equal(json_text_at(claims, "email_verified"), "true");
    return is_verified && *email && strlen(email) <= MAX_EMAIL_BYTES && text_equal(email, printable)
               ? email
               : NULL;
}

static void name_person(struct token *token, const struct auth_method *method,
                        const json_t *claims) {
    if (!*json_text_at(claims, "sub"))
        return;
    free(token->person);
    token->person = xasprintf("%s:%s", method->name, json_text_at(claims, "sub"));
    const char *email = verified_email(claims), *subject = json_text_at(claims, "sub");
    /* A subject is often a mere number, but the token's name may be one that its user chose. */
    bool adds_name = !email && strstr(method->token_name_format, "${value.") && *token->name &&
                     !text_equal(token->name, subject);
    AUTO_FREE char *printable = text_printable(token->name);
    free(token->person_name);
    token->person_name =
        adds_name ? xasprintf("%s (%s)", printable, subject) : xstrdup(email ?: subject);
}

static int bind_rights(struct view *view, const struct auth_method *method, const json_t *claims,
                       struct token *token, struct error *err) {
    AUTO_FREE char *prefix = binding_rules_of_method(method->name);
    CLEANUP(vec_clear) struct vec rules = {0};
    CLEANUP(bindings_clear) struct bindings bindings = {0};
    VIEW_EACH (struct binding_rule, rule, view, prefix)
        vec_push(&rules, (void *)rule);
    if (bindings_compute(method, &rules, claims, &bindings, err) < 0)
        return -1;

    text_replace(&token->name, bindings.token_name);
    name_person(token, method, claims);
    token->kind = bindings.management ? TOKEN_MANAGEMENT : TOKEN_CLIENT;
    VEC_EACH (char, name, &bindings.policies)
        if (view_policy(view, name) && !*policy_origin(name))
            strings_add(&token->policies, name);
    VEC_EACH (char, name, &bindings.roles) {
        const struct acl_role *role = view_acl_role_by_name(view, name);
        if (role)
            strings_add(&token->role_ids, role->id);
    }
    if (token->policies.count > MAX_TOKEN_LINKS || token->role_ids.count > MAX_TOKEN_LINKS)
        return error_set(err, ERR_INVALID, "a token has at most %d policies, and as many roles",
                         MAX_TOKEN_LINKS);
    if (bindings.management || token->policies.count || token->role_ids.count)
        return 0;
    log_info("no binding rule of auth method %s matches %s", method->name,
             *token->person ? token->person_name : "a JWT without a subject");
    return error_set(err, ERR_INVALID, "no role or policy bindings matched");
}

static int compare_ages(const void *a, const void *b) {
    const struct token *first = *(void *const *)a, *second = *(void *const *)b;
    return (first->create_time_ns > second->create_time_ns) -
           (first->create_time_ns < second->create_time_ns);
}

/* A person's oldest token gives way, so that nobody is locked out by their own logins. */
static void make_room_for_person(struct view *view, const char *person, struct txn *txn) {
    CLEANUP(vec_clear) struct vec held = {0};
    VIEW_EACH (struct token, token, view, "token/")
        if (text_equal(token->person, person) && !*token->origin)
            vec_push(&held, (void *)token);
    if (held.count < MAX_TOKENS_OF_HOLDER)
        return;
    qsort(held.items, held.count, sizeof(*held.items), compare_ages);
    for (size_t i = 0; i <= held.count - MAX_TOKENS_OF_HOLDER && i < MAX_EVICTIONS; i++)
        txn_delete(txn, &token_table, held.items[i]);
}

/* Without a person, only the name tells whose a token is. That is too little to delete it by. */
static int check_room_for_name(struct view *view, const struct token *wanted, struct error *err) {
    size_t count = 0;
    VIEW_EACH (struct token, token, view, "token/")
        count += token->expiration_time_ns > wanted->create_time_ns && !*token->person &&
                 text_equal(token->name, wanted->name);
    if (count < MAX_TOKENS_OF_HOLDER)
        return 0;
    return error_set(err, ERR_FULL, "JWTs without a subject (sub) already hold %d tokens named %s",
                     MAX_TOKENS_OF_HOLDER, wanted->name);
}

json_t *put_new_token(struct view *view, struct txn *txn, struct token *token,
                      const char *chosen_secret) {
    AUTO_FREE char *secret = *chosen_secret ? xstrdup(chosen_secret) : id_new();
    token_identify(token, secret);
    txn_put(txn, &token_table, token);
    json_t *reply = render_token(view, token);
    json_set_text(reply, "SecretID", secret);
    return reply;
}

json_t *mint_token(struct server *server, const struct auth_method *method, const json_t *claims,
                   struct txn *txn, struct error *err) {
    struct view *view = server->view;
    const struct auth_method *stored = view_auth_method(view, method->name);
    if (!stored || stored->stamp.modify_index != method->stamp.modify_index)
        return refuse(err, ERR_CONFLICT, "auth method %s has changed: sign in again", method->name);
    txn_depend(txn, &auth_method_table, stored);

    CLEANUP(token_freep) struct token *token = record_new(&token_type);
    token->global = auth_method_makes_global_tokens(method);
    token->create_time_ns = clock_now_ns();
    token->expiration_time_ns = token->create_time_ns + method->token_lifetime_ns;
    text_replace(&token->auth_method, method->name);
    if (bind_rights(view, method, claims, token, err) < 0)
        return NULL;
    if (*token->person)
        make_room_for_person(view, token->person, txn);
    else if (check_room_for_name(view, token, err) < 0)
        return NULL;

    return put_new_token(view, txn, token, "");
}
