#include "gateway/dispatch/listing.h"

#include "base/clock.h"
#include "base/text.h"
#include "http/url.h"
#include "model/filter.h"

/* It runs on the loop. */
#define MAX_FILTERING_NS SECOND_NS

struct page {
    const struct call *call;
    json_t *entries;
    size_t size; /* 0 for no limit */
    char *next_token;
    const struct filter *filter; /* or NULL */
    uint64_t filtering_ns;
    struct error *err;
    bool failed;
};

static bool passes_filter(struct page *page, const json_t *entry) {
    uint64_t began_ns = uv_hrtime();
    int verdict = filter_matches(page->filter, entry, page->err);
    page->filtering_ns += uv_hrtime() - began_ns;
    if (page->filtering_ns > MAX_FILTERING_NS)
        verdict = error_set(page->err, ERR_INVALID, "it takes over a second on this list");
    page->failed = verdict < 0 && error_wrap(page->err, "filter") < 0;
    return verdict > 0;
}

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
    if (page->filter && !passes_filter(page, entry))
        return;
    if (page->size && json_array_size(page->entries) == page->size)
        page->next_token = url_escape(at->key);
    else
        json_array_append(page->entries, entry);
}

static void walk_forward(struct page *page, const char *prefix, const char *from) {
    struct view_cursor cursor;
    for (const void *record = view_first_quietly(page->call->server->view, &cursor, prefix, from);
         record && !page->next_token && !page->failed; record = view_next(&cursor))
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
    for (size_t i = records.count; i-- > 0 && !page->next_token && !page->failed;)
        add_entry(page, places.items[i], records.items[i]);
}

static int read_filter(const struct call *call, struct filter **filter, struct error *err) {
    const char *expression = json_text_at(call->args, "Filter");
    return *expression && !(*filter = filter_parse(expression, err)) ? error_wrap(err, "filter")
                                                                     : 0;
}

json_t *listing_narrow(const struct call *call, json_t *result, struct error *err) {
    json_auto_t *whole = result;
    CLEANUP(filter_freep) struct filter *filter = NULL;
    if (json_is_array(whole) && read_filter(call, &filter, err) < 0)
        return NULL;
    if (!filter)
        return TAKE(whole);
    json_auto_t *kept = json_array();
    struct page page = {.filter = filter, .err = err};
    for (size_t i = 0; i < json_array_size(whole) && !page.failed; i++)
        if (passes_filter(&page, json_array_get(whole, i)))
            json_array_append(kept, json_array_get(whole, i));
    return page.failed ? NULL : TAKE(kept);
}

json_t *listing_run(const struct call *call, char **next_token, struct error *err) {
    AUTO_FREE char *prefix = call->endpoint->list->prefix(call);
    AUTO_FREE char *from = url_unescape(span_of_text(json_text_at(call->args, "NextToken")), false);
    int64_t size = json_int_at(call->args, "PerPage");
    CLEANUP(filter_freep) struct filter *filter = NULL;
    if (read_filter(call, &filter, err) < 0)
        return NULL;
    if (call->endpoint->check && call->endpoint->check(call, err) < 0)
        return NULL;
    if (!from || (*from && !text_after(from, prefix))) {
        error_set(err, ERR_INVALID, "next_token does not belong to this list");
        return NULL;
    }
    struct page page = {.call = call,
                        .entries = json_array(),
                        .size = (size_t)MAX(size, 0),
                        .filter = filter,
                        .err = err};
    if (json_bool_at(call->args, "Reverse"))
        walk_backward(&page, prefix, from);
    else
        walk_forward(&page, prefix, from);
    if (page.failed)
        json_decref(TAKE(page.entries));
    *next_token = page.next_token;
    return page.entries;
}
