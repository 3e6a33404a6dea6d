#include "node/task/plugin/host/plugins.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "node/task/plugin/host/operations.h"
#include "node/task/state.h"

#define SHUTDOWN_WAIT_MS 5000

struct plugins {
    struct vec loaded;
    struct node *node;
    struct timer timer;
    callback_fn *notify; /* called after a change, or once stopping, at the end */
    void *ctx;
};

struct loaded {
    struct plugin plugin;
    struct plugins *plugins;
    char *facts_path;
    struct driver_info *published; /* in the node */
    struct strings published_attributes;
};

static void unpublish(struct loaded *loaded) {
    struct node *node = loaded->plugins->node;
    VEC_EACH (char, key, &loaded->published_attributes)
        string_map_remove(&node->attributes, key);
    strings_clear(&loaded->published_attributes);
    if (loaded->published)
        vec_remove(&node->drivers, loaded->published);
    record_free(&driver_info_type, TAKE(loaded->published));
}

static void publish_attribute(struct loaded *loaded, const char *key, const char *value) {
    struct string_map *attributes = &loaded->plugins->node->attributes;
    if (string_map_get(attributes, key)) /* a plugin overrides nothing that others have said */
        return;
    string_map_set(attributes, key, value);
    strings_add(&loaded->published_attributes, key);
}

static void publish_driver(struct loaded *loaded) {
    unpublish(loaded);
    loaded->published = record_copy(&driver_info_type, loaded->plugin.info);
    text_replace(&loaded->published->name, loaded->plugin.facts->name);
    vec_push(&loaded->plugins->node->drivers, loaded->published);
}

static void on_health(void *ctx) {
    struct loaded *loaded = ctx;
    const struct plugin *plugin = &loaded->plugin;
    struct plugins *plugins = loaded->plugins;
    if (!plugin->facts)
        return;
    publish_driver(loaded);
    for (size_t i = 0; i < plugin->attributes.count; i++)
        publish_attribute(loaded, plugin->attributes.pairs[i].key,
                          plugin->attributes.pairs[i].value);
    AUTO_FREE char *own = xasprintf("driver.%s", plugin->facts->name);
    if (plugin->info->healthy)
        publish_attribute(loaded, own, "1");
    /* Servers would refuse the whole node. */
    struct error err;
    if (node_validate(plugins->node, &err) < 0) {
        publish_driver(loaded);
        loaded->published->healthy = false;
        error_wrap(&err, "its fingerprint is refused");
        text_replace(&loaded->published->description, err.message);
    }
    plugins->notify(plugins->ctx);
}

static int become_driver(struct plugin *plugin, const struct plugin_facts *declared,
                         struct error *err) {
    const struct driver *existing = driver_find(declared->name);
    if (existing && existing != &plugin->driver)
        return error_set(err, ERR_CONFLICT, "there is a driver \"%s\" already", declared->name);
    if (!plugin->facts)
        driver_add(&plugin->driver);
    record_free(&plugin_facts_type, plugin->facts);
    const struct plugin_facts *facts = plugin->facts = record_copy(&plugin_facts_type, declared);
    plugin->driver = (struct driver){
        .name = facts->name,
        .isolates_files = facts->isolates_files,
        .mounts_volumes = facts->mounts_volumes,
        .has_own_users = facts->has_images,
        .default_user = facts->default_user,
        .start = hosted_start,
        .recover = hosted_recover,
        .stop = hosted_stop,
        .signal = hosted_signal,
        .measure = hosted_measure,
        .exec = hosted_exec,
        .release = hosted_release,
        .create_network = facts->joins_networks ? hosted_create_network : NULL,
        .destroy_network = facts->joins_networks ? hosted_destroy_network : NULL,
    };
    return 0;
}

/* Blocks, but only when a plugin is new or has changed, and must be done before a task starts. */
static int on_declared(void *ctx, const struct plugin_facts *facts, struct error *err) {
    struct loaded *loaded = ctx;
    struct plugin *plugin = &loaded->plugin;
    if (plugin->facts && record_equal(&plugin_facts_type, plugin->facts, facts))
        return 0;
    json_auto_t *encoded = state_encode(&plugin_facts_type, facts);
    if (state_write(loaded->facts_path, encoded, err) < 0)
        return -1;
    return become_driver(plugin, facts, err);
}

static void load_saved_facts(struct loaded *loaded) {
    struct error err;
    CLEANUP(plugin_facts_freep)
    struct plugin_facts *facts = state_read(loaded->facts_path, &plugin_facts_type, &err);
    if (facts)
        become_driver(&loaded->plugin, facts, &err);
}

static void finish_stopping(void *ctx) {
    AUTO_FREE struct plugins *plugins = ctx;
    vec_clear(&plugins->loaded);
    plugins->notify(plugins->ctx);
}

static void on_stopped(void *ctx) {
    AUTO_FREE struct loaded *loaded = ctx;
    struct plugins *plugins = loaded->plugins;
    unpublish(loaded);
    driver_remove(&loaded->plugin.driver);
    record_free(&plugin_facts_type, loaded->plugin.facts);
    free(loaded->plugin.path);
    free(loaded->facts_path);
    vec_remove(&plugins->loaded, loaded);
    if (!plugins->loaded.count)
        timer_start(&plugins->timer, 0, finish_stopping, plugins);
}

static void load(struct plugins *plugins, const struct node_config *config,
                 const struct plugin_block *block) {
    static const struct plugin_events events = {on_declared, on_health, on_stopped};
    AUTO_FREE char *path = xasprintf("%s/%s", config->plugin_dir, block->name);
    AUTO_FREE char *facts_path = xasprintf("%s/client/plugin-%s", config->data_dir, block->name);
    /* A plugin that has run here may still have tasks, so it is loaded even if its file is missing.
     */
    if (access(path, F_OK) < 0 && access(facts_path, F_OK) < 0) {
        log_warn("plugin \"%s\" is ignored: there is no %s", block->name, path);
        return;
    }
    struct loaded *loaded = NEW(struct loaded);
    *loaded =
        (struct loaded){{.config = config, .block = block, .path = TAKE(path), .events = &events},
                        plugins,
                        .facts_path = TAKE(facts_path)};
    vec_push(&plugins->loaded, loaded);
    load_saved_facts(loaded);
    plugin_start(&loaded->plugin);
}

struct plugins *plugins_start(const struct node_config *config, struct node *node,
                              callback_fn *on_change, void *ctx) {
    struct plugins *plugins = NEW(struct plugins);
    *plugins = (struct plugins){.node = node, .notify = on_change, .ctx = ctx};
    VEC_EACH (const struct plugin_block, block, &config->plugins)
        load(plugins, config, block);
    return plugins;
}

static void end_waits(void *ctx) {
    const struct plugins *plugins = ctx;
    VEC_EACH (struct loaded, loaded, &plugins->loaded)
        plugin_end_waits(&loaded->plugin);
}

void plugins_begin_shutdown(struct plugins *plugins) {
    timer_start(&plugins->timer, SHUTDOWN_WAIT_MS, end_waits, plugins);
}

void plugins_stop(struct plugins *plugins, callback_fn *done, void *ctx) {
    plugins->notify = done;
    plugins->ctx = ctx;
    timer_stop(&plugins->timer);
    if (!plugins->loaded.count)
        timer_start(&plugins->timer, 0, finish_stopping, plugins);
    VEC_EACH (struct loaded, loaded, &plugins->loaded)
        plugin_stop(&loaded->plugin);
}
