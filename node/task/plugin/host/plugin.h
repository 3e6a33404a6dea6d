/* A driver plugin as its host sees it: launched, configured, watched, and launched again. */
#pragma once

#include "node/task/driver/driver.h"
#include "node/task/plugin/host/facts.h"
#include "rpc/grpc/client.h"

#define PLUGIN_CALL_TIMEOUT_MS 30000
#define PLUGIN_WAIT_MS 60000 /* for a plugin that is down, by work that has not begun */

/* Embedded in whatever needs the plugin. */
struct plugin_user {
    /* The plugin has become ready or gone down, or `is_wait_over` was set. May remove only this
     * user. */
    void (*on_change)(struct plugin_user *user);
    /* Optional. Every user gets every event. */
    void (*on_event)(struct plugin_user *user, const Drv__Event *event);
    struct plugin_user *prev, *next;
};

struct plugin_events {
    /* Returning an error refuses the plugin. */
    int (*on_declared)(void *ctx, const struct plugin_facts *facts, struct error *err);
    /* `info` or `attributes` has changed. */
    void (*on_health)(void *ctx);
    void (*on_stopped)(void *ctx);
};

enum plugin_state {
    PLUGIN_DOWN, /* being launched and configured, or waiting to be launched again */
    PLUGIN_READY,
    PLUGIN_STOPPING,
};

struct plugin {
    /* The owner sets this member and the next five. */
    struct driver driver;
    struct plugin_facts *facts; /* NULL until the plugin has first declared them */
    const struct node_config *config;
    const struct plugin_block *block;
    char *path;
    const struct plugin_events *events;

    struct driver_info *info;
    struct string_map attributes;
    /* These two may be used while the plugin is ready. */
    struct grpc_connection *connection;
    Drv__SchemaReply *task_schema;
    enum plugin_state state;
    bool is_wait_over; /* the agent is shutting down, and waits for the plugin must end */

    /* Private. */
    struct plugin_user *users;
    struct plugin_process *process;
    struct plugin_facts *declaring;
    struct grpc_call *call;
    struct grpc_stream *fingerprints, *task_events, *stdio;
    struct timer timer;
    uint64_t delay_ms, launched_at_ms;
};

static inline struct plugin *plugin_of(const struct driver *driver) {
    return CONTAINER_OF(driver, struct plugin, driver);
}

static inline bool plugin_is_ready(const struct plugin *plugin) {
    return plugin->state == PLUGIN_READY;
}

/* The events' `ctx` is the plugin. */
void plugin_start(struct plugin *plugin);
void plugin_end_waits(struct plugin *plugin);
/* Only once the plugin has no users. After on_stopped the record owns no resources. */
void plugin_stop(struct plugin *plugin);

void plugin_add_user(struct plugin *plugin, struct plugin_user *user);
void plugin_remove_user(struct plugin *plugin, struct plugin_user *user);

/* "driver "NAME" is down: WHY", as ERR_UNAVAILABLE. Returns -1. */
int plugin_down_error(const struct plugin *plugin, struct error *err);
/* A failed call's status as an error. Returns -1. */
int plugin_call_error(const struct grpc_status *status, struct error *err);
