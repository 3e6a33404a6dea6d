#include <utlist.h>

#include "base/format.h"
#include "base/log.h"
#include "base/text.h"
#include "store/tables.h"
#include "store/view_private.h"

struct view_watch {
    struct view *view;
    const struct table *table;
    view_change_fn *changed;
    void *ctx;
    struct view_watch *prev, *next;
};

/* NULL for the key of an index, or of a table that only a later release knows. */
static const struct table *table_of(const char *key) {
    for (const struct table *const *table = all_tables; *table; table++) {
        const char *rest = text_after(key, (*table)->name);
        if (rest && *rest == '/')
            return *table;
    }
    return NULL;
}

static void list_keys(const struct table *table, const char *key, const void *record,
                      struct strings *keys) {
    if (!record)
        return;
    strings_add(keys, key);
    if (table->index)
        table->index(record, keys);
}

/* Takes `after`, which is NULL for a deletion. */
static void replace(struct view *view, const struct table *table, const char *key, void *after,
                    int64_t revision) {
    void *before = tree_get(&view->records, key);
    if (!before && !after)
        return;
    CLEANUP(strings_clear) struct strings old_keys = {0};
    CLEANUP(strings_clear) struct strings new_keys = {0};
    list_keys(table, key, before, &old_keys);
    list_keys(table, key, after, &new_keys);
    VEC_EACH (char, each, &new_keys) {
        tree_put(&view->records, each, after);
        queries_key_written(view, each, revision);
    }
    VEC_EACH (char, each, &old_keys)
        if (tree_get(&view->records, each) == before) {
            tree_remove(&view->records, each);
            queries_key_removed(view, each, revision);
        }
    for (const struct view_watch *watch = view->watches; watch; watch = watch->next)
        if (watch->table == table)
            watch->changed(watch->ctx, before, after);
    record_free(table->type, before);
}

/* A record that cannot be decoded counts as absent. No write can replace it, because every write
 * expects the key to be missing. */
static int apply(struct view *view, const struct store_entry *entry, struct error *err) {
    const struct table *table = table_of(entry->key);
    if (!table)
        return 0;
    struct stamp *record = entry->value ? table_decode(table, entry->value, err) : NULL;
    if (record)
        *record = (struct stamp){entry->create_revision, entry->modify_revision};
    replace(view, table, entry->key, record, entry->modify_revision);
    return entry->value && !record ? error_wrap(err, "stored record %s", entry->key) : 0;
}

static void on_changes(void *ctx, const struct vec *entries, int64_t revision) {
    struct view *view = ctx;
    struct error err;
    VEC_EACH (const struct store_entry, entry, entries)
        if (apply(view, entry, &err) < 0)
            log_error("%s", err.message);
    view->revision = revision;
    txns_answer_applied(view);
}

static void on_open_failed(void *ctx, const struct error *err) {
    struct view *view = ctx;
    TAKE(view->ready)(view->ctx, err);
}

static void load(struct view *view, const struct vec *entries, int64_t revision) {
    struct error err;
    VEC_EACH (const struct store_entry, entry, entries)
        if (apply(view, entry, &err) < 0) {
            on_open_failed(view, &err);
            return;
        }
    view->revision = revision;
    TAKE(view->ready)(view->ctx, NULL);
}

/* Turns a later snapshot into the changes that the watch has missed. */
static void catch_up(struct view *view, const struct vec *entries, int64_t revision) {
    struct tree present = {0};
    CLEANUP(store_entries_clear) struct vec changes = {0};
    VEC_EACH (struct store_entry, entry, entries) {
        tree_put(&present, entry->key, entry);
        const struct stamp *known = tree_get(&view->records, entry->key);
        if (!known || known->modify_index != entry->modify_revision)
            vec_push(&changes, store_entry_new(entry->key, entry->value, entry->create_revision,
                                               entry->modify_revision));
    }
    TREE_EACH (node, &view->records, "")
        if (table_of(node->key) && !tree_get(&present, node->key))
            vec_push(&changes, store_entry_new(node->key, NULL, 0, revision));
    tree_clear(&present, NULL);
    on_changes(view, &changes, revision);
}

static void on_snapshot(void *ctx, const struct vec *entries, int64_t revision) {
    struct view *view = ctx;
    view->snapshot_revision = revision;
    if (view->ready)
        load(view, entries, revision);
    else
        catch_up(view, entries, revision);
}

struct view *view_open(const struct store_config *config,
                       void (*ready)(void *ctx, const struct error *err), void *ctx) {
    static const struct store_events events = {on_snapshot, on_changes, on_open_failed};
    struct view *view = NEW(struct view);
    view->ready = ready;
    view->ctx = ctx;
    view->store = store_open(config, &events, view);
    return view;
}

static void on_store_closed(void *ctx) {
    AUTO_FREE struct view *view = ctx;
    txns_drop(view);
    TREE_EACH (node, &view->records, "") {
        const struct table *table = table_of(node->key);
        if (table)
            record_free(table->type, node->value);
    }
    tree_clear(&view->records, NULL);
    tree_clear(&view->removals, free);
    tree_clear(&view->writes, free);
    view->closed(view->ctx);
}

void view_close(struct view *view, callback_fn *done, void *ctx) {
    view->closed = done;
    view->ctx = ctx;
    if (view->refresh_round)
        txn_abandon(view->refresh_round);
    store_close(view->store, on_store_closed, view);
}

int64_t view_revision(const struct view *view) {
    return view->revision;
}

uint64_t view_staleness_ms(const struct view *view) {
    return store_staleness_ms(view->store);
}

bool view_is_full(const struct view *view) {
    return store_is_full(view->store);
}

const void *view_get(struct view *view, const char *key_format, ...) {
    va_list args;
    va_start(args, key_format);
    AUTO_FREE char *key = xvasprintf(key_format, args);
    va_end(args);
    const void *record = tree_get(&view->records, key);
    query_read_key(view, key, record);
    return record;
}

void view_note(struct view *view, const void *record) {
    query_read_record(view, record);
}

static const void *current(const struct view_cursor *cursor) {
    if (!cursor->node)
        return NULL;
    if (!cursor->quiet)
        view_note(cursor->view, cursor->node->value);
    return cursor->node->value;
}

const void *view_first_quietly(struct view *view, struct view_cursor *cursor, const char *prefix,
                               const char *from) {
    *cursor =
        (struct view_cursor){prefix, tree_first(&view->records, prefix, from), view, .quiet = true};
    query_read_prefix(view, prefix);
    return current(cursor);
}

const void *view_first(struct view *view, struct view_cursor *cursor, const char *prefix,
                       const char *from) {
    view_first_quietly(view, cursor, prefix, from);
    cursor->quiet = false;
    return current(cursor);
}

/* Goes on in whichever tree has the nearer key. */
static const void *nearer(struct view_cursor *cursor, bool is_reverse) {
    struct tree_node *node = cursor->node, *rival = cursor->rival;
    if (!rival)
        return current(cursor);
    int order = !node        ? 1
                : is_reverse ? strcmp(rival->key, node->key)
                             : strcmp(node->key, rival->key);
    if (order > 0 || (!order && cursor->is_in_fallback)) {
        cursor->node = rival;
        cursor->rival = node;
        cursor->is_in_fallback = !cursor->is_in_fallback;
    }
    if (!order)
        cursor->rival = (is_reverse ? tree_previous : tree_next)(cursor->rival, cursor->prefix);
    return current(cursor);
}

const void *view_fall_back(struct view_cursor *cursor, const struct tree *fallback,
                           const char *from, bool is_reverse) {
    if (fallback)
        cursor->rival = (is_reverse ? tree_last : tree_first)(fallback, cursor->prefix, from);
    return nearer(cursor, is_reverse);
}

const void *view_next(struct view_cursor *cursor) {
    cursor->node = tree_next(cursor->node, cursor->prefix);
    return nearer(cursor, false);
}

const void *view_last_quietly(struct view *view, struct view_cursor *cursor, const char *prefix,
                              const char *from) {
    *cursor =
        (struct view_cursor){prefix, tree_last(&view->records, prefix, from), view, .quiet = true};
    query_read_prefix(view, prefix);
    return current(cursor);
}

const void *view_previous(struct view_cursor *cursor) {
    cursor->node = tree_previous(cursor->node, cursor->prefix);
    return nearer(cursor, true);
}

struct view_watch *view_watch(struct view *view, const struct table *table, view_change_fn *changed,
                              void *ctx) {
    struct view_watch *watch = NEW(struct view_watch);
    *watch = (struct view_watch){.view = view, .table = table, .changed = changed, .ctx = ctx};
    DL_APPEND(view->watches, watch);
    return watch;
}

void view_watch_cancel(struct view_watch *watch) {
    DL_DELETE(watch->view->watches, watch);
    free(watch);
}

const void *view_changed_record(const void *before, const void *after) {
    return after ? after : before;
}

char *table_key(const struct table *table, const void *record) {
    AUTO_FREE char *parts = table->key(record);
    return xasprintf("%s/%s", table->name, parts);
}

char *table_encode(const struct table *table, const void *record, struct error *err) {
    json_t *fields = record_encode(table->type, record);
    json_object_del(fields, "CreateIndex"); /* the store knows both */
    json_object_del(fields, "ModifyIndex");
    int format = table->needs_format_2 && table->needs_format_2(record) ? 2 : 1;
    json_auto_t *json = json_pack("{si so}", "Format", format, "Record", fields);
    AUTO_FREE char *value = json_dumps(json, JSON_COMPACT);
    if (!value) {
        error_set(err, ERR_INVALID, "the %s holds text that is not UTF-8", table->name);
        return NULL;
    }
    /* JSON can be written that is nested too deeply to read, and would stop the next start. */
    void *read_back = table_decode(table, value, err);
    if (!read_back) {
        error_wrap(err, "the %s cannot be stored", table->name);
        return NULL;
    }
    record_free(table->type, read_back);
    return TAKE(value);
}

void *table_decode(const struct table *table, const char *value, struct error *err) {
    json_error_t problem;
    json_auto_t *json = json_loads(value, JSON_ALLOW_NUL, &problem);
    if (!json) /* not its message, which quotes the record */
        error_set(err, ERR_INVALID, "%s",
                  json_error_code(&problem) == json_error_stack_overflow ? "nested too deeply"
                                                                         : "not valid JSON");
    else if (format_check(json_int_at(json, "Format"), RECORD_FORMAT, err) == 0)
        return record_decode(table->type, json_object_get(json, "Record"), err);
    return NULL;
}
