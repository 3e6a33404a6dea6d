#include <stdio.h>
#include <strings.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/alloc/status.h"
#include "cli/core/commands.h"
#include "cli/job/follow.h"
#include "cli/volume/find.h"
#include "cli/volume/storage.h"

#define TYPE_FLAG                                                                                  \
    { "type", FLAG_STRING, "TYPE", "The type of volume: host or csi." }
#define NODE_FLAG                                                                                  \
    { "node", FLAG_STRING, "NODE", "Only host volumes, on the node whose ID starts with this." }
#define POOL_FLAG                                                                                  \
    { "node-pool", FLAG_STRING, "NAME", "Only host volumes, in this node pool." }

static const struct volume_type *type_of_file(const struct invocation *invocation,
                                              struct hcl_item *file, struct error *err) {
    const struct volume_type *type =
        volume_type_named(flag_string(invocation, "type", host_volumes.name), err);
    VEC_EACH (struct hcl_item, item, &file->body) {
        if (!type || strcasecmp(item->name, "type") != 0)
            continue;
        json_auto_t *name = hcl_value(item, HCL_STRING, err);
        struct error cause;
        type = name ? volume_type_named(json_string_value(name), &cause) : NULL;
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
    bool is_update = false;
    json_auto_t *stored = type->submit(&within, verb, spec, &is_update, err);
    if (!stored)
        return -1;
    bool is_json = flag_bool(invocation, "json", false);
    const char *id = json_text_at(stored, "ID"), *name = json_text_at(stored, "Name");
    if (!is_json)
        type->announce(stored, is_update ? "updated" : done);
    bool waits = type->await && !flag_bool(invocation, "detach", false);
    json_auto_t *volume = waits ? type->await(&within, id, err) : json_incref(stored);
    if (!volume)
        return -1;
    volume_mark(volume, type);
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

static int show_volume(const struct api *api, const struct invocation *invocation,
                       const struct volume_type *wanted, struct error *err) {
    json_auto_t *entry = volume_find(api, invocation, wanted, err);
    if (!entry)
        return -1;
    const struct volume_type *type = volume_type_of(entry);
    struct api within = api_within(api, entry);
    json_auto_t *volume =
        api_get(&within, err, "/v1/volume/%s/%s", type->name, json_text_at(entry, "ID"));
    if (!volume)
        return -1;
    bool is_json = flag_bool(invocation, "json", false);
    volume_mark(volume, type);
    if (!is_json)
        type->describe(volume);
    show_with_allocations(invocation, type->fields, volume, json_object_get(volume, "Allocations"));
    if (!is_json && type->print_more)
        type->print_more(invocation, volume);
    return 0;
}

/* A table for each type that `list` has. */
static void print_volumes(const struct invocation *invocation, const json_t *list) {
    if (!json_array_size(list))
        print_line("No volumes");
    bool is_first = true;
    for (const struct volume_type *const *type = volume_types; *type; type++) {
        json_auto_t *rows = json_array();
        size_t at;
        json_t *entry;
        json_array_foreach (list, at, entry)
            if (volume_type_of(entry) == *type) {
                (*type)->describe(entry);
                json_array_append(rows, entry);
            }
        if (!json_array_size(rows))
            continue;
        if (json_array_size(rows) < json_array_size(list))
            printf("%s%s\n", is_first ? "" : "\n", (*type)->title);
        print_table(invocation, (*type)->columns, rows, "");
        is_first = false;
    }
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    const struct volume_type *type;
    if (volume_type_of_flags(invocation, &type, err) < 0)
        return -1;
    if (invocation->args.count)
        return show_volume(api, invocation, type, err);
    json_auto_t *list = volume_list(api, invocation, type, "", err);
    if (!list)
        return -1;
    if (flag_bool(invocation, "json", false)) {
        print_json(list);
        return 0;
    }
    print_volumes(invocation, list);
    bool shows_storage = flag_bool(invocation, "verbose", false) && type != &host_volumes;
    return shows_storage ? csi_print_external(api, invocation, err) : 0;
}

static int delete_volume(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    const struct volume_type *type;
    if (volume_type_of_flags(invocation, &type, err) < 0)
        return -1;
    json_auto_t *entry = volume_find(api, invocation, type, err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    const char *id = json_text_at(entry, "ID");
    return show_done(volume_type_of(entry)->delete (&within, invocation, id, err), "Volume", id,
                     "deleted");
}

static const struct flag submit_flags[] = {TYPE_FLAG, DETACH_FLAG, JSON_FLAG, {0}};

#define FILE_DETAILS                                                                               \
    "FILE is HCL or JSON, or - for standard input. A type or namespace in it counts\n"             \
    "before the flags; the default type is host. With the id of a volume that exists,\n"           \
    "it changes that volume. The command waits until the volume is ready.\n"
#define VOLUME_DETAILS                                                                             \
    "VOLUME is a volume's ID, the start of its ID, or a host volume's name. Without\n"             \
    "-type, the command looks among both types.\n"

const struct command volume_create_command = {
    .name = "volume create",
    .arguments = "FILE",
    .summary = "Have a plugin create a host or CSI volume.",
    .details = FILE_DETAILS,
    .flags = submit_flags,
    .min_args = 1,
    .max_args = 1,
    .call = create,
};

const struct command volume_register_command = {
    .name = "volume register",
    .arguments = "FILE",
    .summary = "Make a volume of a node's path or of CSI storage.",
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
    .details = VOLUME_DETAILS
    "With -verbose, the list is followed by what each CSI plugin's storage holds.\n",
    .flags = (const struct flag[]){TYPE_FLAG, NODE_FLAG, POOL_FLAG, JSON_FLAG, VERBOSE_FLAG, {0}},
    .max_args = 1,
    .lists = true,
    .call = status,
};

const struct command volume_delete_command = {
    .name = "volume delete",
    .arguments = "VOLUME",
    .summary = "Delete a volume that no allocation uses.",
    .details = VOLUME_DETAILS
    "A created host volume's data is deleted; a registered one's stays. A CSI volume\n"
    "needs its whole ID, and its data is always deleted: volume deregister keeps it.\n",
    .flags =
        (const struct flag[]){
            TYPE_FLAG,
            NODE_FLAG,
            POOL_FLAG,
            {"force", FLAG_BOOL, NULL, "Forget a host volume even though its node is gone."},
            SECRET_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = delete_volume,
};
