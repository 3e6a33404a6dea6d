#include "gateway/access/token_copies.h"

#include "base/id.h"
#include "base/text.h"

/* A policy past this size might not fit into a write with others. */
#define LARGE_RULES_BYTES (64 * KIB)

struct copies {
    struct tree tokens, policies; /* by accessor ID, and by the copy's name */
};

static void release_token(void *token) {
    record_free(&token_type, token);
}

static void release_policy(void *policy) {
    record_free(&policy_type, policy);
}

void copies_free(struct copies *copies) {
    if (!copies)
        return;
    tree_clear(&copies->tokens, release_token);
    tree_clear(&copies->policies, release_policy);
    free(copies);
}

static int add_token(struct copies *copies, const json_t *json, const char *origin,
                     struct error *err) {
    struct token *token = record_decode(&token_type, json, err);
    if (!token)
        return error_wrap(err, "a global token");
    release_token(tree_put(&copies->tokens, token->accessor_id, token));
    if (!id_is_valid(token->accessor_id) || !token->global)
        return error_set(err, ERR_PROTOCOL, "a token is not global, or has no accessor ID");
    text_replace(&token->origin, origin);
    CLEANUP(strings_clear) struct strings names = token->policies;
    token->policies = (struct strings){0};
    VEC_EACH (char, name, &names)
        strings_adopt(&token->policies, policy_copy_name(name, origin));
    return 0;
}

static int add_all(struct copies *copies, json_t *reply, const char *origin, struct error *err) {
    json_t *tokens = json_object_get(reply, "Tokens"), *json;
    json_t *rules = json_object_get(reply, "Policies");
    const char *name;
    size_t i;
    if (!json_is_array(tokens) || !json_is_object(rules))
        return error_set(err, ERR_PROTOCOL, "the answer lacks tokens or policies");
    json_array_foreach (tokens, i, json)
        if (add_token(copies, json, origin, err) < 0)
            return -1;
    json_object_foreach (rules, name, json) {
        if (policy_check_name(name, err) < 0)
            return -1;
        struct policy *policy = record_new(&policy_type);
        free(policy->name);
        policy->name = policy_copy_name(name, origin);
        text_replace(&policy->rules, json_text_at(rules, name));
        tree_put(&copies->policies, policy->name, policy);
    }
    return 0;
}

struct copies *copies_read(json_t *reply, const char *origin, struct error *err) {
    struct copies *copies = NEW(struct copies);
    if (add_all(copies, reply, origin, err) < 0)
        copies_free(TAKE(copies));
    return copies;
}

/* False if the write must end before all are in it. */
static bool put_policies(const struct copies *wanted, struct view *view, struct txn *txn) {
    TREE_EACH (each, &wanted->policies, "") {
        const struct policy *policy = each->value, *held = view_policy(view, policy->name);
        if (held && text_equal(held->rules, policy->rules))
            continue;
        if (!txn_room(txn) || (txn_write_count(txn) && strlen(policy->rules) > LARGE_RULES_BYTES))
            return false;
        txn_put(txn, &policy_table, policy);
    }
    return true;
}

static void put_tokens(const struct copies *wanted, struct view *view, struct txn *txn) {
    TREE_EACH (each, &wanted->tokens, "") {
        if (!txn_room(txn))
            return;
        const struct token *held = view_token(view, each->key);
        struct token token = *(const struct token *)each->value;
        if (held)
            token.stamp = held->stamp;
        if (!held || (*held->origin && !record_equal(&token_type, held, &token)))
            txn_put(txn, &token_table, &token);
    }
}

/* Revocations go first. Policies come before the tokens that name them and leave after those,
 * because a missing one may hold a "deny". */
void copies_write(const struct copies *wanted, struct view *view, struct txn *txn) {
    VIEW_EACH (struct token, token, view, COPIED_TOKENS)
        if (txn_room(txn) && !tree_get(&wanted->tokens, token->accessor_id))
            txn_delete(txn, &token_table, token);
    if (!put_policies(wanted, view, txn))
        return;
    put_tokens(wanted, view, txn);
    VIEW_EACH (struct policy, policy, view, "policy/")
        if (txn_room(txn) && *policy_origin(policy->name) &&
            !tree_get(&wanted->policies, policy->name))
            txn_delete(txn, &policy_table, policy);
}

static bool is_other(const char *origin, const char *followed) {
    return *origin && !(followed && text_equal(origin, followed));
}

void copies_drop_others(const char *origin, struct view *view, struct txn *txn) {
    VIEW_EACH (struct token, token, view, COPIED_TOKENS)
        if (txn_room(txn) && is_other(token->origin, origin))
            txn_delete(txn, &token_table, token);
    VIEW_EACH (struct policy, policy, view, "policy/")
        if (txn_room(txn) && is_other(policy_origin(policy->name), origin))
            txn_delete(txn, &policy_table, policy);
}
