#include "cli/agent/plugin_block.h"

#include "base/text.h"

static struct plugin_block *open_block(struct settings *settings, const char *name) {
    VEC_EACH (struct plugin_block, plugin, &settings->plugins)
        if (text_equal(plugin->name, name))
            return plugin;
    struct plugin_block *plugin = NEW(struct plugin_block);
    plugin->name = xstrdup(name);
    vec_push(&settings->plugins, plugin);
    return plugin;
}

static void merge_config(json_t **config, json_t *later) {
    if (!*config)
        *config = json_object();
    json_object_update(*config, later);
}

static int read_item(struct hcl_item *item, json_t **args, json_t **config, struct error *err) {
    static const char *const names[] = {"args", "config", NULL};
    bool is_args = text_equal(item->name, "args");
    if (!is_args && !text_equal(item->name, "config")) {
        AUTO_FREE char *hint = suggestion_for(item->name, names);
        return hcl_error(item, err, "unknown setting \"%s\"%s", item->name, hint);
    }
    if (json_is_null(item->value))
        return 0;
    json_auto_t *value = hcl_value(item, is_args ? HCL_STRINGS : HCL_OBJECT, err);
    if (!value)
        return -1;
    if (is_args) {
        json_decref(*args);
        *args = TAKE(value);
    } else {
        merge_config(config, value);
    }
    return 0;
}

static int merge_block(struct settings *settings, struct hcl_item *block, struct error *err) {
    const char *name = block->labels.items[0];
    if (!*name || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
        return hcl_error(block, err, "the label must be the name of a file in plugin_dir");
    json_auto_t *args = NULL;
    json_auto_t *config = NULL;
    VEC_EACH (struct hcl_item, item, &block->body)
        if (read_item(item, &args, &config, err) < 0)
            return -1;
    struct plugin_block *plugin = open_block(settings, name);
    if (args)
        strings_clear(&plugin->args);
    for (size_t i = 0; i < json_array_size(args); i++)
        strings_add(&plugin->args, json_string_value(json_array_get(args, i)));
    if (config)
        merge_config(&plugin->config, config);
    return 0;
}

void plugin_block_merge(struct settings *settings, struct hcl_item *block) {
    struct error err;
    if (merge_block(settings, block, &err) == 0)
        return;
    const char *name = block->labels.items[0];
    AUTO_FREE char *key = xasprintf("plugin.%s", name);
    AUTO_FREE char *warning =
        xasprintf("a block of plugin \"%s\" is ignored: %s", name, err.message);
    string_map_set(&settings->warnings, key, warning);
}

void plugin_block_free(struct plugin_block *plugin) {
    free(plugin->name);
    strings_clear(&plugin->args);
    json_decref(plugin->config);
    free(plugin);
}
