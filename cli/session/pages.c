#include "cli/session/pages.h"

#include "base/record.h"
#include "cli/core/request.h"

void pages_deinit(struct pages *pages) {
    json_decref(TAKE(pages->page));
}

int pages_next(struct pages *pages, struct span *text, struct error *err) {
    const char *cursor = json_text_at(pages->page, "NextCursor");
    if (pages->page && !*cursor)
        return 0;
    const char *id = pages->page ? json_text_at(pages->page, "ID") : pages->id;
    if (!*id)
        return error_set(err, ERR_INVALID, "the session's ID is empty");
    json_t *page = api_get(pages->api, err, "/v1/session/%s/recording?cursor=%s", id, cursor);
    if (!page)
        return -1;
    json_decref(pages->page);
    pages->page = page;
    if (!json_is_string(json_object_get(page, "Cast")))
        return error_set(err, ERR_PROTOCOL, "the answer is not a page of a recording");
    *text = span_of_text(json_text_at(page, "Cast"));
    return 1;
}
