#include "cli/agent/settings.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>

#include "base/file.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/agent/plugin_block.h"
#include "cli/agent/table.h"
#include "model/node.h"

#define SETTING_EACH(row, block)                                                                   \
    for (const struct setting *row = (block)->body; (row)->name; (row)++)

/* Where a block's items go. */
struct place {
    struct settings *settings;
    const struct setting *block;
    void *base;
    const char *prefix; /* for messages: "client." */
};

static int merge_body(const struct place *place, struct hcl_item *block, struct error *err);

static const struct setting *find_row(const struct setting *block, const char *name) {
    SETTING_EACH(row, block) {
        if (text_equal(row->name, name))
            return row;
    }
    return NULL;
}

static void split(const char *text, const char *separators, struct strings *parts) {
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    for (const char *part; (part = strtok_r(rest, separators, &rest));)
        strings_add(parts, part);
}

static int check_value(const struct setting *row, const json_t *value, struct error *err) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (check_value(row, json_array_get(value, i), err) < 0)
            return -1;
    AUTO_FREE char *text = hcl_scalar_text(value);
    return text && row->check ? row->check(text, err) : 0;
}

static int store_value(const struct setting *row, json_t *value, void *base, struct error *err) {
    if (check_value(row, value, err) < 0)
        return -1;
    void *at = (char *)base + row->offset;
    size_t index;
    const char *key;
    json_t *part;
    if (json_is_string(value))
        text_replace(at, json_string_value(value));
    else if (json_is_boolean(value))
        *(bool *)at = json_is_true(value);
    else if (json_is_integer(value))
        *(int64_t *)at = json_integer_value(value);
    json_array_foreach (value, index, part)
        if (!strings_contain(at, json_string_value(part)))
            strings_add(at, json_string_value(part));
    json_object_foreach (value, key, part)
        string_map_set(at, key, json_string_value(part));
    return 0;
}

static void warn_unused(struct settings *settings, const struct hcl_item *item, const char *path) {
    AUTO_FREE char *warning = hcl_message(item, "\"%s\" is ignored: orch has no use for it", path);
    if (!string_map_get(&settings->warnings, path))
        string_map_set(&settings->warnings, path, warning);
}

static int merge_unlisted(const struct place *place, const struct hcl_item *item, const char *path,
                          struct error *err) {
    CLEANUP(strings_clear) struct strings names = {0};
    SETTING_EACH(row, place->block) {
        strings_add(&names, row->name);
    }
    split(place->block->unused ? place->block->unused : "", " ", &names);
    if (strings_contain(&names, item->name)) {
        warn_unused(place->settings, item, path);
        return 0;
    }
    AUTO_FREE char *hint = suggestion_for(item->name, (const char *const *)names.items);
    return hcl_error(item, err, "unknown setting \"%s\"%s", path, hint);
}

static int merge_blocks(const struct place *place, const struct setting *row, struct hcl_item *item,
                        const char *path, struct error *err) {
    CLEANUP(vec_clear) struct vec blocks = {0};
    if (hcl_blocks(item, row->open ? 1 : 0, &blocks, err) < 0)
        return -1;
    VEC_EACH (struct hcl_item, block, &blocks) {
        const char *label = row->open ? block->labels.items[0] : NULL;
        if (label && row->check && row->check(label, err) < 0)
            return hcl_error(block, err, "%s: %s", path, err->message);
        AUTO_FREE char *own_path = label ? xasprintf("%s.%s", path, label) : xstrdup(path);
        AUTO_FREE char *prefix = xasprintf("%s.", own_path);
        void *base = row->open ? row->open(place->settings, label) : place->base;
        if (!base)
            row->merge_other(place->settings, block);
        else if (merge_body(&(struct place){place->settings, row, base, prefix}, block, err) < 0)
            return -1;
    }
    return 0;
}

static int merge_item(const struct place *place, struct hcl_item *item, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s%s", place->prefix, item->name);
    const struct setting *row = find_row(place->block, item->name);
    if (!row)
        return merge_unlisted(place, item, path, err);
    if (json_is_null(item->value))
        return 0;
    if (row->body)
        return merge_blocks(place, row, item, path, err);
    json_auto_t *value = hcl_value(item, row->type, err);
    if (!value)
        return -1;
    if (store_value(row, value, place->base, err) < 0)
        return hcl_error(item, err, "%s: %s", path, err->message);
    return 0;
}

static int merge_body(const struct place *place, struct hcl_item *block, struct error *err) {
    VEC_EACH (struct hcl_item, item, &block->body)
        if (merge_item(place, item, err) < 0)
            return -1;
    return 0;
}

int settings_merge_text(struct settings *settings, const char *filename, struct span text,
                        struct error *err) {
    CLEANUP(hcl_freep) struct hcl_item *file = hcl_parse(filename, text, err);
    return file ? merge_body(&(struct place){settings, &settings_root, settings, ""}, file, err)
                : -1;
}

static int merge_file(struct settings *settings, const char *path, struct error *err) {
    AUTO_BUF struct buf text = {0};
    if (file_read(path, HCL_MAX_BYTES, &text, err) < 0)
        return -1;
    strings_adopt(&settings->files, realpath(path, NULL) ?: xstrdup(path));
    return settings_merge_text(settings, path, buf_span(&text), err);
}

/* Editors keep their locks and drafts in hidden files. */
static int is_settings_file(const struct dirent *entry) {
    const char *name = entry->d_name;
    return *name != '.' && (text_ends_with(name, ".hcl") || text_ends_with(name, ".json"));
}

int settings_merge_path(struct settings *settings, const char *path, struct error *err) {
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_settings_file, alphasort);
    if (count < 0)
        return errno == ENOTDIR ? merge_file(settings, path, err) : error_errno(err, "%s", path);
    if (!count) {
        AUTO_FREE char *warning = xasprintf("%s holds no .hcl or .json file", path);
        string_map_set(&settings->warnings, path, warning);
    }
    int result = 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *file =
            xasprintf("%s%s%s", path, text_ends_with(path, "/") ? "" : "/", entries[i]->d_name);
        if (result == 0)
            result = merge_file(settings, file, err);
        free(entries[i]);
    }
    return result;
}

static json_t *value_from_text(enum hcl_type type, const char *text, struct error *err) {
    if (type == HCL_STRINGS) {
        CLEANUP(strings_clear) struct strings parts = {0};
        split(text, ", ", &parts);
        return json_from_strings(&parts);
    }
    if (type == HCL_BOOL)
        return json_boolean(text_equal(text, "true"));
    int64_t number;
    if (type == HCL_INT) {
        if (text_to_int(text, INT64_MIN, INT64_MAX, &number))
            return json_integer(number);
        error_set(err, ERR_INVALID, "expected a whole number");
        return NULL;
    }
    const char *equals = strchr(text, '=');
    json_t *value = type == HCL_STRING ? json_string(text)
                    : equals ? json_pack("{s%s}", text, (size_t)(equals - text), equals + 1)
                             : NULL;
    if (!value)
        error_set(err, ERR_INVALID, "expected %s in UTF-8",
                  type == HCL_STRING ? "text" : "KEY=VALUE");
    return value;
}

static int set_row(const struct setting *row, void *base, const char *text, struct error *err) {
    if (row->type == HCL_STRINGS)
        strings_clear((struct strings *)((char *)base + row->offset));
    json_auto_t *value = value_from_text(row->type, text, err);
    return value ? store_value(row, value, base, err) : -1;
}

int settings_set(struct settings *settings, const char *path, const char *text, struct error *err) {
    CLEANUP(strings_clear) struct strings names = {0};
    split(path, ".", &names);
    const struct setting *row = &settings_root;
    void *base = settings;
    for (size_t i = 0; i < names.count; i++) {
        row = find_row(row, names.items[i]);
        assert(row);
        if (row->open)
            base = row->open(settings, names.items[++i]);
    }
    return set_row(row, base, text, err);
}

static void each_value(void *base, const struct setting *rows,
                       void (*visit)(enum hcl_type type, void *at)) {
    for (const struct setting *row = rows; row->name; row++) {
        if (!row->body)
            visit(row->type, (char *)base + row->offset);
        else if (!row->open) /* otherwise its offsets may be of another struct */
            each_value(base, row->body, visit);
    }
}

static void init_value(enum hcl_type type, void *at) {
    if (type == HCL_STRING)
        text_replace(at, "");
}

static void clear_value(enum hcl_type type, void *at) {
    if (type == HCL_STRING)
        free(TAKE(*(char **)at));
    else if (type == HCL_STRINGS)
        strings_clear(at);
    else if (type == HCL_STRING_MAP)
        string_map_clear(at);
}

struct region_settings *settings_region(struct settings *settings, const char *name) {
    VEC_EACH (struct region_settings, region, &settings->regions)
        if (text_equal(region->remote.name, name))
            return region;
    struct region_settings *added = NEW(struct region_settings);
    each_value(added, region_rows, init_value);
    added->remote.name = xstrdup(name);
    added->remote.allows_tls = added->remote.passes_http = true;
    added->remote.http_max_conns = 100; /* Nomad's default */
    vec_push(&settings->regions, added);
    return added;
}

void settings_init(struct settings *settings, bool is_dev) {
    *settings = (struct settings){0};
    each_value(settings, settings_root.body, init_value);
    each_value(&settings->etcd, etcd_rows, init_value);
    each_value(&settings->exec, plugin_rows, init_value);
    each_value(&settings->raw_exec, plugin_rows, init_value);
    AUTO_FREE char *text = xasprintf("%s%s", default_settings, is_dev ? dev_settings : "");
    struct error err;
    if (settings_merge_text(settings, "defaults", span_of_text(text), &err) < 0)
        abort();
}

void settings_deinit(struct settings *settings) {
    VEC_EACH (struct static_volume, volume, &settings->client.volumes.statics)
        record_free(&static_volume_type, volume);
    vec_clear(&settings->client.volumes.statics);
    each_value(settings, settings_root.body, clear_value);
    each_value(&settings->etcd, etcd_rows, clear_value);
    each_value(&settings->exec, plugin_rows, clear_value);
    each_value(&settings->raw_exec, plugin_rows, clear_value);
    VEC_EACH (struct region_settings, region, &settings->regions) {
        each_value(region, region_rows, clear_value);
        free(region->remote.name);
        free(region);
    }
    vec_clear(&settings->regions);
    VEC_EACH (struct plugin_block, plugin, &settings->plugins)
        plugin_block_free(plugin);
    vec_clear(&settings->plugins);
    strings_clear(&settings->files);
    string_map_clear(&settings->warnings);
}
