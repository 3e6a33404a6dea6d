#include "gateway/backend/orch/acl_cache.h"

#include <inttypes.h>
#include <utlist.h>

#include "base/buf.h"
#include "base/log.h"

/* An entry weighs as much as its policies' text, and a little for itself. */
#define MAX_CACHE_WEIGHT (4 * MIB)
#define ENTRY_WEIGHT KIB

struct entry {
    struct entry *prev, *next;
    char *key; /* names each policy with its revision, so an entry is never stale */
    struct acl *acl;
    size_t weight;
};

struct acl_cache {
    struct view *view;
    struct acl *management;
    struct tree by_key;
    struct entry *by_use; /* the least recent first */
    size_t weight;
    struct deferred trim;
};

struct acl_cache *acl_cache_new(struct view *view) {
    struct acl_cache *cache = NEW(struct acl_cache);
    cache->view = view;
    cache->management = acl_new(true);
    return cache;
}

static void entry_free(void *value) {
    struct entry *entry = value;
    acl_free(entry->acl);
    free(entry->key);
    free(entry);
}

void acl_cache_free(struct acl_cache *cache) {
    if (!cache)
        return;
    defer_cancel(&cache->trim);
    tree_clear(&cache->by_key, entry_free);
    acl_free(cache->management);
    free(cache);
}

/* Deferred, because callers may use an entry until they return to the loop. */
static void on_trim(void *ctx) {
    struct acl_cache *cache = ctx;
    while (cache->weight > MAX_CACHE_WEIGHT && cache->by_use->next) {
        struct entry *oldest = cache->by_use;
        DL_DELETE(cache->by_use, oldest);
        cache->weight -= oldest->weight;
        entry_free(tree_remove(&cache->by_key, oldest->key));
    }
}

static struct acl *compile(const struct vec *policies) {
    CLEANUP(acl_freep) struct acl *acl = acl_new(false);
    struct error err;
    VEC_EACH (const struct policy, policy, policies)
        if (acl_add_policy(acl, policy, &err) < 0) {
            /* A newer release may have stored the policy. Skipping it could skip a "deny". */
            log_error("tokens with policy %s have no rights: %s", policy->name, err.message);
            return acl_new(false);
        }
    return TAKE(acl);
}

static struct entry *add_entry(struct acl_cache *cache, const char *key,
                               const struct vec *policies) {
    struct entry *entry = NEW(struct entry);
    entry->key = xstrdup(key);
    entry->acl = compile(policies);
    entry->weight = ENTRY_WEIGHT + strlen(key);
    VEC_EACH (const struct policy, policy, policies)
        entry->weight += strlen(policy->rules);
    tree_put(&cache->by_key, key, entry);
    cache->weight += entry->weight;
    defer(&cache->trim, on_trim, cache);
    return entry;
}

/* A name with no policy behind it grants nothing. */
static const struct acl *rights_of(struct acl_cache *cache, const struct strings *names) {
    CLEANUP(vec_clear) struct vec policies = {0};
    AUTO_BUF struct buf key = {0};
    VEC_EACH (char, name, names) {
        const struct policy *policy = view_policy(cache->view, name);
        if (policy) {
            vec_push(&policies, (void *)policy);
            buf_printf(&key, "%s@%" PRId64 " ", name, policy->stamp.modify_index);
        }
    }
    struct entry *entry = tree_get(&cache->by_key, buf_text(&key));
    if (entry)
        DL_DELETE(cache->by_use, entry);
    else
        entry = add_entry(cache, buf_text(&key), &policies);
    DL_APPEND(cache->by_use, entry);
    return entry->acl;
}

const struct acl *acl_cache_rights(struct acl_cache *cache, const struct token *token) {
    static char *anonymous[] = {ANONYMOUS_POLICY, NULL};
    if (token && token->kind == TOKEN_MANAGEMENT)
        return cache->management;
    if (!token)
        return rights_of(cache, &(struct strings){anonymous, 1});
    CLEANUP(strings_clear) struct strings names = {0};
    token_policy_names(cache->view, token, &names);
    return rights_of(cache, &names);
}

const struct acl *acl_cache_management(const struct acl_cache *cache) {
    return cache->management;
}
