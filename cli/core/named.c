#include "cli/core/named.h"

#include "base/record.h"
#include "cli/core/request.h"

/* The paths are constants in each kind's table. */
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
#pragma GCC diagnostic ignored "-Wformat-security"

const struct flag description_flags[] = {
    {"description", FLAG_STRING, "TEXT", "What it is for. Kept as it is if not given."},
    {0},
};

int named_write(const struct named_kind *kind, const struct api *api,
                const struct invocation *invocation, json_t *record, struct error *err) {
    if (flag_given(invocation, "description"))
        json_set_text(record, "Description", flag_string(invocation, "description", ""));
    return show_done(api_put(api, record, err, kind->write_path), kind->noun,
                     json_text_at(record, "Name"), "applied");
}

int named_apply(const struct named_kind *kind, const struct api *api,
                const struct invocation *invocation, struct error *err) {
    const char *name = invocation->args.items[0];
    /* A write replaces the whole record, so start from what is there. */
    json_auto_t *record = api_get(api, err, kind->item_path, name);
    if (!record && err->code != ERR_NOT_FOUND)
        return -1;
    if (!record)
        record = json_object();
    json_set_text(record, "Name", name);
    return named_write(kind, api, invocation, record, err);
}

int named_list(const struct named_kind *kind, const struct api *api,
               const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"Name", "Name", CELL_PLAIN},
        {"Description", "Description", CELL_PLAIN},
        {0},
    };
    return show_list(invocation, columns, api_get(api, err, kind->list_path), kind->if_none);
}

int named_show(const struct named_kind *kind, const struct api *api,
               const struct invocation *invocation, struct error *err) {
    return show_object(invocation, kind->fields,
                       api_get(api, err, kind->item_path, invocation->args.items[0]));
}

int named_delete(const struct named_kind *kind, const struct api *api,
                 const struct invocation *invocation, struct error *err) {
    const char *name = invocation->args.items[0];
    return show_done(api_delete(api, err, kind->item_path, name), kind->noun, name, "deleted");
}
