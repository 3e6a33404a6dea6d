/* A plugin's process: its start, the line in which it names its socket, its log, and its end. */
#pragma once

#include "base/error.h"
#include "node/task/node_config.h"

struct plugin_process_events {
    void (*on_listening)(void *ctx, const char *socket_path);
    /* The process has been reaped, and its record freed. */
    void (*on_ended)(void *ctx, const struct error *why);
};

/* The process is killed if the agent dies. `block` must outlive it. */
MUST_USE struct plugin_process *plugin_process_start(const char *path,
                                                     const struct plugin_block *block,
                                                     const struct plugin_process_events *events,
                                                     void *ctx, struct error *err);
/* Kills the process unless it ends within the grace. on_ended gets the first reason given. */
void plugin_process_end(struct plugin_process *process, uint64_t grace_ms, const struct error *why);
