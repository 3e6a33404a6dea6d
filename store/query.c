/* Blocking queries. A waiting query is indexed under each key that it read, and under each prefix
 * cut at its last separator. So a write checks only a few buckets, however many queries wait. */
#include <utlist.h>

#include "base/text.h"
#include "store/tables.h"
#include "store/view_private.h"

#define SEPARATORS "/" JOB_ID_END

struct interest {
    struct view_interests *owner;
    char *text;
    bool is_prefix;
    struct interest *prev, *next;
};

struct view_interests {
    struct view *view;
    int64_t read_at;
    struct tree read; /* of interests; a prefix stands in for the key of the same text */
    bool indexed;
    struct deferred wake;
    callback_fn *changed;
    void *ctx;
};

static char *bucket_of(const struct interest *interest) {
    size_t len = strlen(interest->text);
    while (interest->is_prefix && len && !strchr(SEPARATORS, interest->text[len - 1]))
        len--;
    return xstrndup(interest->text, len);
}

static void set_indexed(struct view_interests *interests, bool indexed) {
    if (interests->indexed == indexed)
        return;
    interests->indexed = indexed;
    struct tree *waiting = &interests->view->waiting;
    TREE_EACH (node, &interests->read, "") {
        struct interest *interest = node->value;
        AUTO_FREE char *bucket = bucket_of(interest);
        struct interest *list = tree_get(waiting, bucket);
        if (indexed)
            DL_APPEND(list, interest);
        else
            DL_DELETE(list, interest);
        if (list)
            tree_put(waiting, bucket, list);
        else
            tree_remove(waiting, bucket);
    }
}

static void interest_free(void *interest) {
    free(((struct interest *)interest)->text);
    free(interest);
}

void view_query_clear(struct view_query *query) {
    AUTO_FREE struct view_interests *interests = TAKE(query->interests);
    if (!interests)
        return;
    if (interests->view->tracked == query)
        view_untrack(interests->view);
    set_indexed(interests, false);
    defer_cancel(&interests->wake);
    tree_clear(&interests->read, interest_free);
}

void view_track(struct view *view, struct view_query *query) {
    view_query_clear(query);
    *query = (struct view_query){.index = 1, .interests = NEW(struct view_interests)};
    query->interests->view = view;
    query->interests->read_at = view->revision;
    view->tracked = query;
}

void view_untrack(struct view *view) {
    view->tracked = NULL;
}

static void on_wake(void *ctx) {
    struct view_interests *interests = ctx;
    set_indexed(interests, false);
    interests->changed(interests->ctx);
}

void view_query_wait(struct view_query *query, callback_fn *changed, void *ctx) {
    struct view_interests *interests = query->interests;
    interests->changed = changed;
    interests->ctx = ctx;
    if (interests->read_at == interests->view->revision)
        set_indexed(interests, true);
    else /* writes since the read were not checked against this query */
        defer(&interests->wake, on_wake, interests);
}

static char *first_part(const char *key) {
    return xstrndup(key, strcspn(key, "/"));
}

static void note_interest(struct view_interests *interests, const char *text, bool is_prefix) {
    struct interest *interest = tree_get(&interests->read, text);
    if (!interest) {
        interest = NEW(struct interest);
        *interest = (struct interest){.owner = interests, .text = xstrdup(text)};
        tree_put(&interests->read, text, interest);
    }
    interest->is_prefix |= is_prefix;
}

static void note_removals(struct view *view, const char *key) {
    AUTO_FREE char *part = first_part(key);
    const int64_t *removed = tree_get(&view->removals, part);
    int64_t revision = MAX(view->snapshot_revision, removed ? *removed : 0);
    view->tracked->index = MAX(view->tracked->index, revision);
}

void query_read_record(struct view *view, const struct stamp *record) {
    if (view->tracked)
        view->tracked->index = MAX(view->tracked->index, record->modify_index);
}

void query_read_key(struct view *view, const char *key, const struct stamp *record) {
    if (!view->tracked)
        return;
    note_interest(view->tracked->interests, key, false);
    if (record)
        query_read_record(view, record);
    else
        note_removals(view, key);
}

void query_read_prefix(struct view *view, const char *prefix) {
    if (!view->tracked)
        return;
    note_interest(view->tracked->interests, prefix, true);
    note_removals(view, prefix);
}

static void wake_bucket(struct view *view, const char *key, size_t len) {
    AUTO_FREE char *bucket = xstrndup(key, len);
    for (struct interest *each = tree_get(&view->waiting, bucket); each; each = each->next)
        if (each->is_prefix ? text_after(key, each->text) != NULL : text_equal(key, each->text))
            defer(&each->owner->wake, on_wake, each->owner);
}

void view_query_cover_prefixes(struct view_query *query) {
    TREE_EACH (node, &query->interests->read, "") {
        AUTO_FREE char *part = first_part(node->key);
        const int64_t *written = tree_get(&query->interests->view->writes, part);
        if (written && ((const struct interest *)node->value)->is_prefix)
            query->index = MAX(query->index, *written);
    }
}

static void note_revision(struct tree *by_table, const char *key, int64_t revision) {
    AUTO_FREE char *part = first_part(key);
    int64_t *noted = tree_get(by_table, part);
    if (!noted)
        tree_put(by_table, part, noted = NEW(int64_t));
    *noted = MAX(*noted, revision);
}

void queries_key_written(struct view *view, const char *key, int64_t revision) {
    note_revision(&view->writes, key, revision);
    if (!view->waiting.count)
        return;
    for (size_t len = 0, whole = strlen(key); len <= whole; len++)
        if (!len || len == whole || strchr(SEPARATORS, key[len - 1]))
            wake_bucket(view, key, len);
}

void queries_key_removed(struct view *view, const char *key, int64_t revision) {
    note_revision(&view->removals, key, revision);
    queries_key_written(view, key, revision);
}
