#include "cli/volume/find.h"

#include <strings.h>

#include "base/id.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/find.h"

const struct volume_type *const volume_types[] = {&host_volumes, &csi_volumes, NULL};

const struct volume_type *volume_type_named(const char *name, struct error *err) {
    for (const struct volume_type *const *type = volume_types; *type; type++)
        if (strcasecmp((*type)->name, name) == 0)
            return *type;
    error_set(err, ERR_INVALID, "volumes of type \"%.40s\" are not supported; use host or csi",
              name);
    return NULL;
}

const struct volume_type *volume_type_of(const json_t *entry) {
    return text_equal(json_text_at(entry, "Type"), csi_volumes.name) ? &csi_volumes : &host_volumes;
}

void volume_mark(json_t *volume, const struct volume_type *type) {
    if (type != &host_volumes)
        json_set_text(volume, "Type", type->name);
}

int volume_type_of_flags(const struct invocation *invocation, const struct volume_type **type,
                         struct error *err) {
    bool is_placed = flag_given(invocation, "node") || flag_given(invocation, "node-pool");
    *type = is_placed ? &host_volumes : NULL;
    if (!flag_given(invocation, "type"))
        return 0;
    *type = volume_type_named(flag_string(invocation, "type", ""), err);
    if (*type && *type != &host_volumes && is_placed)
        return error_set(err, ERR_INVALID, "-node and -node-pool are for host volumes");
    return *type ? 0 : -1;
}

/* A whole ID needs no right to list nodes, and its node may be gone. */
char *volume_node_id(const struct api *api, const char *given, struct error *err) {
    if (id_is_valid(given))
        return xstrdup(given);
    struct api unfiltered = *api;
    unfiltered.filter = "";
    json_auto_t *node = api_find(&unfiltered, "node", given, err);
    return node ? xstrdup(json_text_at(node, "ID")) : NULL;
}

static json_t *list_type(const struct api *api, const struct invocation *invocation,
                         const struct volume_type *type, const char *prefix, struct error *err) {
    const char *node = flag_string(invocation, "node", NULL);
    AUTO_FREE char *node_id = node ? volume_node_id(api, node, err) : xstrdup("");
    if (!node_id)
        return NULL;
    json_t *list = api_get(api, err, "/v1/volumes?type=%s&prefix=%s&node_id=%s&node_pool=%s",
                           type->name, prefix, node_id, flag_string(invocation, "node-pool", ""));
    for (size_t i = 0; i < json_array_size(list); i++)
        volume_mark(json_array_get(list, i), type);
    return list;
}

json_t *volume_list(const struct api *api, const struct invocation *invocation,
                    const struct volume_type *type, const char *prefix, struct error *err) {
    if (type)
        return list_type(api, invocation, type, prefix, err);
    json_auto_t *all = NULL;
    struct error causes[ARRAY_SIZE(volume_types)] = {0};
    for (size_t i = 0; volume_types[i]; i++) {
        json_auto_t *list = list_type(api, invocation, volume_types[i], prefix, &causes[i]);
        if (!list && causes[i].code != ERR_DENIED &&
            !(*api->filter && causes[i].code == ERR_INVALID)) {
            *err = causes[i];
            return NULL;
        }
        if (all)
            json_array_extend(all, list);
        else
            all = TAKE(list);
    }
    if (!all)
        *err = causes[0];
    return TAKE(all);
}

static json_t *match_volume(json_t *list, const char *given, struct error *err) {
    CLEANUP(vec_clear) struct vec by_name = {0}, by_id = {0};
    size_t at;
    json_t *entry;
    json_array_foreach (list, at, entry) {
        const char *rest = text_after(json_text_at(entry, "ID"), given);
        if (text_equal(json_text_at(entry, volume_type_of(entry)->handle_key), given))
            vec_push(&by_name, entry);
        if (rest && (!*rest || !id_is_valid(given)))
            vec_push(&by_id, entry);
    }
    /* A whole ID wins over a name, so that naming a volume after another's ID redirects nothing. */
    bool is_id = !by_name.count || (by_id.count && id_is_valid(given));
    const struct vec *matches = is_id ? &by_id : &by_name;
    VEC_EACH (const json_t, match, matches)
        if (volume_type_of(match) != volume_type_of(matches->items[0])) {
            error_set(err, ERR_CONFLICT,
                      "\"%s\" matches a host volume and a CSI volume; give -type", given);
            return NULL;
        }
    return only_match(matches, "volume", given, err);
}

json_t *volume_find(const struct api *api, const struct invocation *invocation,
                    const struct volume_type *type, struct error *err) {
    const char *given = invocation->args.items[0];
    if (!*given) {
        error_set(err, ERR_INVALID, "the volume's name or ID is empty");
        return NULL;
    }
    json_auto_t *list = volume_list(api, invocation, type, given, err);
    json_t *entry = list ? match_volume(list, given, err) : NULL;
    if (entry)
        return entry;
    /* A token may be allowed to delete, and not to list; or to list only the other type. */
    bool may_be_unlisted = err->code == ERR_DENIED || (list && !type && err->code == ERR_NOT_FOUND);
    if (!may_be_unlisted || (type != &csi_volumes && !id_is_valid(given)))
        return NULL;
    if (list)
        return volume_find(api, invocation, &host_volumes, err);
    entry = json_object();
    json_set_text(entry, "ID", given);
    volume_mark(entry, type ? type : &host_volumes);
    return entry;
}
