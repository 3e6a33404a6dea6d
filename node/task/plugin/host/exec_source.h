/* An exec in a plugin's task, as the source of a session. */
#pragma once

#include "node/task/plugin/host/plugin.h"

/* The plugin must be ready. An option that it cannot take is refused by name. */
MUST_USE struct source *exec_source_open(struct plugin *plugin, char *task_id,
                                         const struct exec_spec *spec, struct error *err);
