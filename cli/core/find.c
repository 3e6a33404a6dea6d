#include "cli/core/find.h"

#include "base/id.h"
#include "base/record.h"
#include "base/text.h"

#define MAX_CANDIDATES_SHOWN 5

static int refuse_ambiguity(const struct vec *matches, const char *noun, const char *prefix,
                            struct error *err) {
    CLEANUP(strings_clear) struct strings shown = {0};
    for (size_t i = 0; i < MIN(matches->count, MAX_CANDIDATES_SHOWN); i++) {
        const char *id = json_text_at(matches->items[i], "ID");
        const char *namespace = json_text_at(matches->items[i], "Namespace");
        strings_adopt(&shown, *namespace ? xasprintf("%s in %s", id, namespace) : xstrdup(id));
    }
    AUTO_FREE char *list = strings_join(&shown, ", ");
    return error_set(err, ERR_CONFLICT, "\"%s\" matches %zu %ss: %s%s", prefix, matches->count,
                     noun, list, shown.count < matches->count ? ", ..." : "");
}

json_t *only_match(const struct vec *matches, const char *noun, const char *prefix,
                   struct error *err) {
    if (matches->count == 1)
        return json_incref(matches->items[0]);
    if (matches->count)
        refuse_ambiguity(matches, noun, prefix, err);
    else
        error_set(err, ERR_NOT_FOUND, "no %s matches \"%s\"", noun, prefix);
    return NULL;
}

json_t *match_id(const json_t *list, const char *noun, const char *prefix, struct error *err) {
    CLEANUP(vec_clear) struct vec exact = {0}, partial = {0};
    size_t at;
    json_t *entry;
    json_array_foreach (list, at, entry) {
        const char *rest = text_after(json_text_at(entry, "ID"), prefix);
        if (rest)
            vec_push(*rest ? &partial : &exact, entry);
    }
    return only_match(exact.count ? &exact : &partial, noun, prefix, err);
}

json_t *api_list_near(const struct api *api, const char *noun, const char *prefix,
                      struct error *err) {
    /* Nomad takes only an even number of a UUID's digits, so ask for less and match here. */
    size_t len = 0, digits = 0;
    for (size_t i = 0; prefix[i] && (unsigned char)prefix[i] < 0x80; i++)
        if (prefix[i] != '-' && ++digits % 2 == 0)
            len = i + 1;
    AUTO_FREE char *start = xstrndup(prefix, len);
    return api_get(api, err, "/v1/%ss?prefix=%s", noun, start);
}

json_t *api_find(const struct api *api, const char *noun, const char *prefix, struct error *err) {
    if (!*prefix) {
        error_set(err, ERR_INVALID, "the %s's ID is empty", noun);
        return NULL;
    }
    json_auto_t *list = api_list_near(api, noun, prefix, err);
    return list ? match_id(list, noun, prefix, err) : NULL;
}

json_t *api_find_job(const struct api *api, const char *prefix, struct error *err) {
    json_t *entry = api_find(api, "job", prefix, err);
    if (!entry && err->code == ERR_DENIED) {
        entry = json_object();
        json_set_text(entry, "ID", prefix);
    }
    return entry;
}

json_t *api_find_alloc(const struct api *api, const char *prefix, struct error *err) {
    /* An ID names one allocation in the whole region. */
    struct api anywhere = *api;
    anywhere.namespace = *api->namespace ? api->namespace : "*";
    json_t *entry = api_find(&anywhere, "allocation", prefix, err);
    if (!entry && id_is_valid(prefix) && (err->code == ERR_DENIED || err->code == ERR_NOT_FOUND))
        return json_pack("{ss}", "ID", prefix);
    return entry;
}
