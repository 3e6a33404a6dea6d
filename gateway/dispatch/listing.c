#include "gateway/dispatch/listing.h"

#include "base/text.h"
#include "http/url.h"

struct page {
    const struct call *call;
    json_t *entries;
    size_t size; /* 0 for no limit */
    char *next_token;
};

static bool is_visible(const struct call *call, const void *record) {
    const struct listing *listing = call->endpoint->list;
    if (!listing->namespace_of)
        return true;
    const char *namespace = listing->namespace_of(record);
    return (text_equal(call->namespace, "*") || text_equal(call->namespace, namespace)) &&
           acl_allows(call->who.acl, call->endpoint->needs, namespace);
}

/* A token is the key of the first entry that did not fit, so it names nothing that is hidden. */
static void add_entry(struct page *page, const struct tree_node *at, const void *record) {
    json_auto_t *entry = is_visible(page->call, record)
                             ? page->call->endpoint->list->render(page->call, record)
                             : NULL;
    if (!entry)
        return;
    view_note(page->call->server->view, record);
    if (page->size && json_array_size(page->entries) == page->size)
        page->next_token = url_escape(at->key);
    else
        json_array_append(page->entries, entry);
}

static void walk_forward(struct page *page, const char *prefix, const char *from) {
    struct view_cursor cursor;
    for (const void *record = view_first_quietly(page->call->server->view, &cursor, prefix, from);
         record && !page->next_token; record = view_next(&cursor))
        add_entry(page, cursor.node, record);
}

static void walk_backward(struct page *page, const char *prefix, const char *from) {
    CLEANUP(vec_clear) struct vec places = {0};
    CLEANUP(vec_clear) struct vec records = {0};
    struct view_cursor cursor;
    for (const void *record = view_first_quietly(page->call->server->view, &cursor, prefix, "");
         record && (!*from || strcmp(cursor.node->key, from) <= 0); record = view_next(&cursor)) {
        vec_push(&places, cursor.node);
        vec_push(&records, (void *)record);
    }
    for (size_t i = records.count; i-- > 0 && !page->next_token;)
        add_entry(page, places.items[i], records.items[i]);
}

json_t *listing_run(const struct call *call, char **next_token, struct error *err) {
    AUTO_FREE char *prefix = call->endpoint->list->prefix(call);
    AUTO_FREE char *from = url_unescape(span_of_text(json_text_at(call->args, "NextToken")), false);
    int64_t size = json_int_at(call->args, "PerPage");
    if (*json_text_at(call->args, "Filter")) {
        error_set(err, ERR_INVALID, "filter is not supported");
        return NULL;
    }
    if (call->endpoint->check && call->endpoint->check(call, err) < 0)
        return NULL;
    if (!from || (*from && !text_after(from, prefix))) {
        error_set(err, ERR_INVALID, "next_token does not belong to this list");
        return NULL;
    }
    struct page page = {.call = call, .entries = json_array(), .size = (size_t)MAX(size, 0)};
    if (json_bool_at(call->args, "Reverse"))
        walk_backward(&page, prefix, from);
    else
        walk_forward(&page, prefix, from);
    *next_token = page.next_token;
    return page.entries;
}
