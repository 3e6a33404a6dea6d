/* A Nomad task's `local` folder, as root sees it from outside. The task may have put anything
 * there, and change it at any moment: no link is followed, and nothing is opened for reading before
 * it is known to be a plain file. All of these block. */
#pragma once

#include "base/error.h"

/* Returns its descriptor. */
MUST_USE int task_folder_open(const char *nomad_data_dir, const char *alloc_id, const char *task,
                              struct error *err);
/* Returns a socket that is connected to the task's shim. */
MUST_USE int task_folder_connect(int local, struct error *err);
/* Writes the shim into TOOLS_FOLDER, and the program at `toolbox` unless that is NULL. */
MUST_USE int task_folder_place_tools(int local, const char *toolbox, struct error *err);
