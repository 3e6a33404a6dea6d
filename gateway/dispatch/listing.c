#include "gateway/dispatch/listing.h"

#include "base/clock.h"
#include "base/text.h"
#include "gateway/dispatch/page_token.h"
#include "model/filter/filter.h"

/* A page is made on the loop, where everybody's keys wait for it. */
#define MAX_BYTES MIB
#define MAX_VISITED 10000
#define MAX_WALK_NS (10 * MILLISECOND_NS)
#define MIN_VISITED 128 /* however busy the machine is, so that short lists come in one page */
#define MAX_FILTERING_NS SECOND_NS

#define VALUE_BYTES 8 /* of a number, or a string's punctuation */

struct page {
    const struct call *call;
    json_t *entries;
    size_t size; /* 0 for no limit */
    size_t bytes;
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
           acl_allows(call->rights.acl, call->endpoint->needs, namespace);
}

/* About the length of its text. */
static size_t estimate_bytes(json_t *json) {
    size_t bytes = json_string_length(json) + VALUE_BYTES, index;
    const char *key;
    json_t *member;
    json_array_foreach (json, index, member)
        bytes += estimate_bytes(member);
    json_object_foreach (json, key, member)
        bytes += strlen(key) + estimate_bytes(member);
    return bytes;
}

/* Returns false if the record belongs in the list and the page is full. */
static bool add_entry(struct page *page, const void *record) {
    json_auto_t *entry = is_visible(page->call, record)
                             ? page->call->endpoint->list->render(page->call, record)
                             : NULL;
    if (!entry)
        return true;
    view_note(page->call->server->view, record);
    if (page->filter && !passes_filter(page, entry))
        return true;
    if (page->size && (json_array_size(page->entries) == page->size || page->bytes > MAX_BYTES))
        return false;
    page->bytes += estimate_bytes(entry);
    json_array_append(page->entries, entry);
    return true;
}

/* Returns the key at which the next page starts, or NULL. */
static const char *walk(struct page *page, const char *prefix, const char *from) {
    struct view *view = page->call->server->view;
    bool is_reverse = page->call->options->is_reverse;
    struct view_cursor cursor;
    const void *record = is_reverse ? view_last_quietly(view, &cursor, prefix, from)
                                    : view_first_quietly(view, &cursor, prefix, from);
    if (page->call->endpoint->list_fallback)
        record = view_fall_back(&cursor, page->call->endpoint->list_fallback(page->call), from,
                                is_reverse);
    uint64_t deadline_ns = uv_hrtime() + MAX_WALK_NS;
    for (size_t visited = 0; record && !page->failed; visited++) {
        bool is_spent =
            visited == MAX_VISITED || (visited >= MIN_VISITED && uv_hrtime() > deadline_ns);
        if ((page->size && is_spent) || !add_entry(page, record))
            return cursor.node->key;
        record = is_reverse ? view_previous(&cursor) : view_next(&cursor);
    }
    return NULL;
}

static int read_filter(const struct call *call, struct filter **filter, struct error *err) {
    const char *expression = call->options->filter;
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
    json_auto_t *matches = json_array();
    struct page page = {.filter = filter, .err = err};
    for (size_t i = 0; i < json_array_size(whole) && !page.failed; i++)
        if (passes_filter(&page, json_array_get(whole, i)))
            json_array_append(matches, json_array_get(whole, i));
    return page.failed ? NULL : TAKE(matches);
}

json_t *listing_run(const struct call *call, char **next_token, struct error *err) {
    struct view *view = call->server->view;
    const char *token = call->options->next_token;
    AUTO_FREE char *prefix = call->endpoint->list->prefix(call);
    AUTO_FREE char *from = *token ? page_token_open(view, token) : xstrdup("");
    int64_t size = call->options->wants_whole_list ? LISTING_MAX_ENTRIES : call->options->per_page;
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
                        .size = (size_t)MIN(MAX(size, 0), LISTING_MAX_ENTRIES),
                        .filter = filter,
                        .err = err};
    const char *next_key = walk(&page, prefix, from);
    if (page.failed)
        json_decref(TAKE(page.entries));
    *next_token = next_key ? page_token_seal(view, next_key) : NULL;
    return page.entries;
}
