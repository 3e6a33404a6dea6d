#include "cli/acl/edit.h"

#include "base/record.h"
#include "base/text.h"

void apply_text_flags(json_t *record, const struct invocation *invocation,
                      const struct text_flag *flags) {
    for (; flags->flag; flags++)
        if (flag_given(invocation, flags->flag))
            json_set_text(record, flags->key, flag_string(invocation, flags->flag, ""));
}

int require_text_flags(const struct invocation *invocation, const struct text_flag *flags,
                       struct error *err) {
    for (; flags->flag; flags++)
        if (flags->is_required && !*flag_string(invocation, flags->flag, ""))
            return error_set(err, ERR_INVALID, "give a -%s", flags->flag);
    return 0;
}

int require_a_change(const struct invocation *invocation, struct error *err) {
    for (const struct flag *flag = invocation->command->flags; flag->name; flag++)
        if (!text_equal(flag->name, "json") && flag_given(invocation, flag->name))
            return 0;
    return error_set(err, ERR_INVALID, "give a flag that says what to change; see -h");
}

static bool has_link(const json_t *links, const char *key, const char *value) {
    for (size_t i = 0; i < json_array_size(links); i++)
        if (text_equal(json_text_at(json_array_get(links, i), key), value))
            return true;
    return false;
}

void add_links(json_t *links, const char *key, const struct strings *values) {
    VEC_EACH (const char, value, values) {
        if (has_link(links, key, value))
            continue;
        json_t *link = json_object();
        json_set_text(link, key, value);
        json_array_append_new(links, link);
    }
}

static void name_links(json_t *links) {
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        const char *name = json_text_at(link, "Name");
        json_array_set_new(links, i, json_string(*name ? name : json_text_at(link, "ID")));
    }
}

json_t *with_link_names(const struct invocation *invocation, json_t *result, const char *key) {
    if (flag_bool(invocation, "json", false))
        return result;
    name_links(json_object_get(result, key));
    for (size_t i = 0; i < json_array_size(result); i++)
        name_links(json_object_get(json_array_get(result, i), key));
    return result;
}
