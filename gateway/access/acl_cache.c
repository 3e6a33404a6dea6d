#include "gateway/access/acl_cache.h"

#include <utlist.h>

#include "base/buf.h"
#include "base/loop.h"
#include "base/tree.h"

/* An entry weighs as much as its policies' text, and a little for itself. */
#define MAX_CACHE_WEIGHT (4 * MIB)
#define ENTRY_WEIGHT KIB

struct entry {
    struct entry *prev, *next;
    char *key;
    struct acl *acl;
    size_t weight;
};

struct acl_cache {
    struct acl *management;
    struct tree by_key;
    struct entry *by_use; /* the least recent first */
    size_t weight;
    struct deferred trim;
};

struct acl_cache *acl_cache_new(void) {
    struct acl_cache *cache = NEW(struct acl_cache);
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

const struct acl *acl_cache_get(struct acl_cache *cache, const char *key) {
    struct entry *entry = tree_get(&cache->by_key, key);
    if (!entry)
        return NULL;
    DL_DELETE(cache->by_use, entry);
    DL_APPEND(cache->by_use, entry);
    return entry->acl;
}

const struct acl *acl_cache_put(struct acl_cache *cache, const char *key, struct acl *acl,
                                size_t text_bytes) {
    struct entry *entry = NEW(struct entry);
    *entry = (struct entry){.key = xstrdup(key), acl, ENTRY_WEIGHT + strlen(key) + text_bytes};
    tree_put(&cache->by_key, key, entry);
    DL_APPEND(cache->by_use, entry);
    cache->weight += entry->weight;
    defer(&cache->trim, on_trim, cache);
    return acl;
}

const struct acl *acl_cache_management(const struct acl_cache *cache) {
    return cache->management;
}
