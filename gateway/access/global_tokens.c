#include "gateway/access/global_tokens.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/cluster/regions.h"
#include "store/reconciler.h"
#include "store/tables.h"

#define SUBJECT "copies"
#define WAIT_MS 30000
#define CALL_TIMEOUT_MS 45000
#define RETRY_MS 1000

/* A policy larger than this gets a transaction of its own, since it might not fit with others. */
#define LARGE_RULES_BYTES (64 * KIB)

/* The copies that this region should hold of another's global tokens and their policies. */
struct copies {
    struct tree tokens, policies; /* by accessor ID, and by the copy's name */
};

static void release_token(void *token) {
    record_free(&token_type, token);
}

static void release_policy(void *policy) {
    record_free(&policy_type, policy);
}

static void copies_free(struct copies *copies) {
    if (!copies)
        return;
    tree_clear(&copies->tokens, release_token);
    tree_clear(&copies->policies, release_policy);
    free(copies);
}

/* This region may have a method of the same name, with another provider behind it. */
static void qualify_person(struct token *token) {
    if (!*token->person)
        return;
    AUTO_FREE char *person = token->person;
    int method_len = (int)strcspn(person, ":");
    token->person = xasprintf("%.*s@%s%s", method_len, person, token->origin, person + method_len);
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
    strings_clear(&token->role_ids);
    qualify_person(token);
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

/* Decodes a reply to GLOBAL_TOKENS_METHOD. */
static struct copies *copies_read(json_t *reply, const char *origin, struct error *err) {
    struct copies *copies = NEW(struct copies);
    if (add_all(copies, reply, origin, err) < 0)
        copies_free(TAKE(copies));
    return copies;
}

/* False if the transaction filled up before all policies were added. */
static bool put_policies(const struct copies *desired, struct view *view, struct txn *txn) {
    TREE_EACH (each, &desired->policies, "") {
        const struct policy *policy = each->value, *stored = view_policy(view, policy->name);
        if (stored && text_equal(stored->rules, policy->rules))
            continue;
        if (!txn_ops_left(txn) ||
            (txn_write_count(txn) && strlen(policy->rules) > LARGE_RULES_BYTES))
            return false;
        txn_put(txn, &policy_table, policy);
    }
    return true;
}

static bool is_same_token(const struct token *stored, const struct token *desired) {
    struct token token = *desired;
    token.stamp = stored->stamp;
    return record_equal(&token_type, stored, &token);
}

static void put_tokens(const struct copies *desired, struct view *view, struct txn *txn) {
    TREE_EACH (each, &desired->tokens, "") {
        if (!txn_ops_left(txn))
            return;
        const struct token *stored = view_token(view, each->key);
        if (!stored || (*stored->origin && !is_same_token(stored, each->value)))
            txn_put(txn, &token_table, each->value);
    }
}

/* Writes as much of the difference as fits, and never touches the region's own records.
 * Revocations go first. Policies are added before the tokens that name them and deleted after those
 * tokens, because a missing policy may hold a "deny". */
static void copies_write(const struct copies *desired, struct view *view, struct txn *txn) {
    VIEW_EACH (struct token, token, view, COPIED_TOKENS)
        if (txn_ops_left(txn) && !tree_get(&desired->tokens, token->accessor_id))
            txn_delete(txn, &token_table, token);
    if (!put_policies(desired, view, txn))
        return;
    put_tokens(desired, view, txn);
    VIEW_EACH (struct policy, policy, view, "policy/")
        if (txn_ops_left(txn) && *policy_origin(policy->name) &&
            !tree_get(&desired->policies, policy->name))
            txn_delete(txn, &policy_table, policy);
}

static bool is_foreign(const char *origin, const char *followed) {
    return *origin && !(followed && text_equal(origin, followed));
}

/* Deletes the copies that are not from `origin`; with NULL, all. */
static void copies_drop_foreign(const char *origin, struct view *view, struct txn *txn) {
    VIEW_EACH (struct token, token, view, COPIED_TOKENS)
        if (txn_ops_left(txn) && is_foreign(token->origin, origin))
            txn_delete(txn, &token_table, token);
    VIEW_EACH (struct policy, policy, view, "policy/")
        if (txn_ops_left(txn) && is_foreign(policy_origin(policy->name), origin))
            txn_delete(txn, &policy_table, policy);
}

/* Whether a copied token and its policies are as their originals are. */
static bool is_current(const struct copies *desired, struct view *view, const struct token *token) {
    const struct token *original = tree_get(&desired->tokens, token->accessor_id);
    if (!original || !is_same_token(token, original))
        return false;
    VEC_EACH (char, name, &token->policies) {
        const struct policy *policy = tree_get(&desired->policies, name);
        const struct policy *stored = view_policy(view, name);
        if (!text_equal(policy ? policy->rules : "", stored ? stored->rules : ""))
            return false;
    }
    return true;
}

struct global_tokens {
    struct server *server;
    struct reconciler *reconciler;
    const char *origin;     /* NULL if no region is followed */
    struct copies *desired; /* NULL until that region has answered */
    int64_t index;
    struct rpc_pool_call *call;
    struct timer retry;
    bool is_failing;
};

const char *followed_region(const struct server_config *config) {
    const char *region = config->authoritative_region;
    return *region && !text_equal(region, config->region) ? region : NULL;
}

int check_makes_global_tokens(const struct server_config *config, struct error *err) {
    const char *authority = followed_region(config);
    if (!authority)
        return 0;
    return error_set(err, ERR_INVALID,
                     "global tokens are made in the authoritative region: use -region %s",
                     authority);
}

static bool begin(void *ctx, struct txn *txn) {
    const struct global_tokens *global = ctx;
    return leader_lock_fence(global->server, txn);
}

static uint64_t reconcile_copies(void *ctx, const char *subject, struct txn *txn) {
    const struct global_tokens *global = ctx;
    if (global->desired)
        copies_write(global->desired, global->server->view, txn);
    else
        copies_drop_foreign(global->origin, global->server->view, txn);
    return RECONCILE_NEVER;
}

/* A full store takes only one deletion at a time, and with no fence. */
static uint64_t delete_outdated_copy(void *ctx, const char *subject, struct txn *txn) {
    const struct global_tokens *global = ctx;
    struct view *view = global->server->view;
    VIEW_EACH (struct token, token, view, COPIED_TOKENS) {
        if (global->desired ? is_current(global->desired, view, token)
                            : !is_foreign(token->origin, global->origin))
            continue;
        log_warn(
            "deleting the copy of global token %s: it is out of date, and etcd is at its quota",
            token->accessor_id);
        txn_delete(txn, &token_table, token);
        break;
    }
    return RECONCILE_NEVER;
}

static void send_query(void *ctx);

static void retry_query(struct global_tokens *global, const struct error *err) {
    if (!global->is_failing)
        log_warn("cannot follow the global tokens of region %s, so they stay as they are: %s",
                 global->origin, err->message);
    global->is_failing = true;
    global->index = 0; /* the region may come back from a snapshot, with lower indexes */
    timer_start(&global->retry, random_jitter(RETRY_MS), send_query, global);
}

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct global_tokens *global = ctx;
    struct error unreadable;
    global->call = NULL;
    struct copies *desired = err ? NULL : copies_read(reply, global->origin, &unreadable);
    if (!desired) {
        retry_query(global, err ? err : &unreadable);
        return;
    }
    if (!global->index)
        log_info("following the global tokens of region %s", global->origin);
    copies_free(global->desired);
    global->desired = desired;
    global->index = json_int_at(reply, "Index");
    global->is_failing = false;
    reconciler_add(global->reconciler, SUBJECT);
    send_query(global);
}

static void send_query(void *ctx) {
    struct global_tokens *global = ctx;
    json_auto_t *args =
        json_pack("{ss sI sI}", "Region", global->origin, "MinQueryIndex",
                  (json_int_t)global->index, "MaxQueryTime", (json_int_t)WAIT_MS * MILLISECOND_NS);
    global->call = rpc_pool_call(global->server->pool, region_named(global->server, global->origin),
                                 GLOBAL_TOKENS_METHOD, args, CALL_TIMEOUT_MS, on_reply, global);
}

static struct global_tokens *follow(struct server *server, const struct reconciler_rules *rules) {
    struct global_tokens *global = NEW(struct global_tokens);
    global->server = server;
    global->reconciler = reconciler_new(server->view, rules, global);
    global->origin = server->config->acl_enabled ? followed_region(server->config) : NULL;
    reconciler_add(global->reconciler, SUBJECT);
    if (global->origin)
        send_query(global);
    return global;
}

struct global_tokens *global_tokens_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = reconcile_copies};
    return follow(server, &rules);
}

struct global_tokens *global_tokens_start_deleting(struct server *server) {
    static const struct reconciler_rules rules = {.look = delete_outdated_copy};
    return follow(server, &rules);
}

void global_tokens_stop(struct global_tokens *global) {
    rpc_pool_call_cancel(global->call);
    timer_stop(&global->retry);
    reconciler_free(global->reconciler);
    copies_free(global->desired);
    free(global);
}
