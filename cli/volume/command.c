#include <strings.h>

#include "base/id.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/alloc_status.h"
#include "cli/commands.h"
#include "cli/job/follow.h"
#include "cli/volume/type.h"

#define TYPE_FLAG                                                                                  \
    { "type", FLAG_STRING, "TYPE", "The type of volume: host, which is the default." }
#define NODE_FLAG                                                                                  \
    { "node", FLAG_STRING, "NODE", "Only on the node whose ID starts with this." }
#define POOL_FLAG                                                                                  \
    { "node-pool", FLAG_STRING, "NAME", "Only in this node pool." }

static const struct volume_type *const types[] = {&host_volumes};

static const struct volume_type *find_type(const char *name, struct error *err) {
    CLEANUP(strings_clear) struct strings names = {0};
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (strcasecmp(types[i]->name, name) == 0)
            return types[i];
        strings_add(&names, types[i]->name);
    }
    AUTO_FREE char *known = strings_join(&names, " or ");
    error_set(err, ERR_INVALID, "volumes of type \"%.40s\" are not supported; use %s", name, known);
    return NULL;
}

static const struct volume_type *type_of_flag(const struct invocation *invocation,
                                              struct error *err) {
    return find_type(flag_string(invocation, "type", host_volumes.name), err);
}

static const struct volume_type *type_of_file(const struct invocation *invocation,
                                              struct hcl_item *file, struct error *err) {
    const struct volume_type *type = type_of_flag(invocation, err);
    VEC_EACH (struct hcl_item, item, &file->body) {
        if (!type || strcasecmp(item->name, "type") != 0)
            continue;
        json_auto_t *name = hcl_value(item, HCL_STRING, err);
        struct error cause;
        type = name ? find_type(json_string_value(name), &cause) : NULL;
        if (name && !type)
            hcl_error(item, err, "%s", cause.message);
    }
    return type;
}

static int submit(const struct api *api, const struct invocation *invocation, const char *verb,
                  const char *done, struct error *err) {
    CLEANUP(hcl_freep) struct hcl_item *file = spec_load(invocation->args.items[0], err);
    const struct volume_type *type = file ? type_of_file(invocation, file, err) : NULL;
    json_auto_t *spec = type ? spec_read(type->spec, file, err) : NULL;
    if (!spec)
        return -1;
    struct api within = api_within(api, spec);
    json_auto_t *stored = type->submit(&within, verb, spec, err);
    if (!stored)
        return -1;
    bool is_json = flag_bool(invocation, "json", false);
    const char *id = json_text_at(stored, "ID"), *name = json_text_at(stored, "Name");
    if (!is_json)
        print_line("Volume \"%s\" %s with ID %s", name,
                   *json_text_at(spec, "ID") ? "updated" : done, id);
    bool waits = !flag_bool(invocation, "detach", false);
    json_auto_t *volume = waits ? type->await(&within, id, err) : json_incref(stored);
    if (!volume)
        return -1;
    if (is_json)
        print_json(volume);
    else if (waits)
        print_line("Volume \"%s\" is ready", name);
    return 0;
}

static int create(const struct api *api, const struct invocation *invocation, struct error *err) {
    return submit(api, invocation, "create", "created", err);
}

static int register_volume(const struct api *api, const struct invocation *invocation,
                           struct error *err) {
    return submit(api, invocation, "register", "registered", err);
}

/* A whole ID needs no right to list nodes, and its node may be gone. */
static char *chosen_node_id(const struct api *api, const struct invocation *invocation,
                            struct error *err) {
    const char *given = flag_string(invocation, "node", NULL);
    if (!given || id_is_valid(given))
        return xstrdup(given ? given : "");
    struct api unfiltered = *api;
    unfiltered.filter = "";
    json_auto_t *node = api_find(&unfiltered, "node", given, err);
    return node ? xstrdup(json_text_at(node, "ID")) : NULL;
}

static json_t *fetch_list(const struct api *api, const struct invocation *invocation,
                          const struct volume_type *type, const char *prefix, struct error *err) {
    AUTO_FREE char *node_id = chosen_node_id(api, invocation, err);
    if (!node_id)
        return NULL;
    return api_get(api, err, "/v1/volumes?type=%s&prefix=%s&node_id=%s&node_pool=%s", type->name,
                   prefix, node_id, flag_string(invocation, "node-pool", ""));
}

/* The list's entry with that name, or else the one whose ID starts with it. */
static json_t *find_volume(const struct api *api, const struct invocation *invocation,
                           const struct volume_type *type, struct error *err) {
    const char *given = invocation->args.items[0];
    if (!*given) {
        error_set(err, ERR_INVALID, "the volume's name or ID is empty");
        return NULL;
    }
    json_auto_t *list = fetch_list(api, invocation, type, given, err);
    if (!list) /* a token may be allowed to delete, and not to list */
        return err->code == ERR_DENIED && id_is_valid(given) ? json_pack("{ss}", "ID", given)
                                                             : NULL;
    CLEANUP(vec_clear) struct vec by_name = {0}, by_id = {0};
    size_t at;
    json_t *entry;
    json_array_foreach (list, at, entry) {
        if (text_equal(json_text_at(entry, "Name"), given))
            vec_push(&by_name, entry);
        if (text_after(json_text_at(entry, "ID"), given))
            vec_push(&by_id, entry);
    }
    /* Naming a volume after another's ID must not redirect what is meant for that one. */
    bool is_id = !by_name.count || (by_id.count && id_is_valid(given));
    return only_match(is_id ? &by_id : &by_name, "volume", given, err);
}

static int show_volume(const struct api *api, const struct invocation *invocation,
                       const struct volume_type *type, struct error *err) {
    json_auto_t *entry = find_volume(api, invocation, type, err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    json_auto_t *volume =
        api_get(&within, err, "/v1/volume/%s/%s", type->name, json_text_at(entry, "ID"));
    if (!volume)
        return -1;
    if (!flag_bool(invocation, "json", false))
        type->describe(volume);
    show_with_allocations(invocation, type->fields, volume, json_object_get(volume, "Allocations"));
    return 0;
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    const struct volume_type *type = type_of_flag(invocation, err);
    if (!type)
        return -1;
    if (invocation->args.count)
        return show_volume(api, invocation, type, err);
    json_t *list = fetch_list(api, invocation, type, "", err);
    for (size_t i = 0; !flag_bool(invocation, "json", false) && i < json_array_size(list); i++)
        type->describe(json_array_get(list, i));
    return show_list(invocation, type->columns, list, "No volumes");
}

static int delete_volume(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    const struct volume_type *type = type_of_flag(invocation, err);
    json_auto_t *entry = type ? find_volume(api, invocation, type, err) : NULL;
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    const char *id = json_text_at(entry, "ID");
    return show_done(api_delete(&within, err, "/v1/volume/%s/%s?force=%s", type->name, id,
                                flag_string(invocation, "force", "false")),
                     "Volume", id, "deleted");
}

static const struct flag submit_flags[] = {TYPE_FLAG, DETACH_FLAG, JSON_FLAG, {0}};

#define FILE_DETAILS                                                                               \
    "FILE is HCL or JSON, or - for standard input. A type or namespace in it counts\n"             \
    "before the flags, and with an id it changes that volume. The command waits until\n"           \
    "the volume is ready.\n"
#define VOLUME_DETAILS "VOLUME is a volume's name, its ID, or the start of its ID.\n"

const struct command volume_create_command = {
    .name = "volume create",
    .arguments = "FILE",
    .summary = "Have a plugin create a volume on a node.",
    .details = FILE_DETAILS,
    .flags = submit_flags,
    .min_args = 1,
    .max_args = 1,
    .call = create,
};

const struct command volume_register_command = {
    .name = "volume register",
    .arguments = "FILE",
    .summary = "Make a volume of a path that a node has.",
    .details = FILE_DETAILS,
    .flags = submit_flags,
    .min_args = 1,
    .max_args = 1,
    .call = register_volume,
};

const struct command volume_status_command = {
    .name = "volume status",
    .arguments = "[VOLUME]",
    .summary = "List volumes, or show one and its allocations.",
    .details = VOLUME_DETAILS,
    .flags = (const struct flag[]){TYPE_FLAG, NODE_FLAG, POOL_FLAG, JSON_FLAG, VERBOSE_FLAG, {0}},
    .max_args = 1,
    .lists = true,
    .call = status,
};

const struct command volume_delete_command = {
    .name = "volume delete",
    .arguments = "VOLUME",
    .summary = "Delete a volume that no allocation uses.",
    .details = VOLUME_DETAILS "A created volume's data is deleted; a registered one's stays.\n",
    .flags =
        (const struct flag[]){
            TYPE_FLAG,
            NODE_FLAG,
            POOL_FLAG,
            {"force", FLAG_BOOL, NULL, "Forget the volume even though its node is gone."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = delete_volume,
};
