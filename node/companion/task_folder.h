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
/* Writes PLACED_SHIM, in the container that has this folder as its /local. */
MUST_USE int task_folder_place_shim(int local, struct error *err);
/* Writes the program at that path into TOOLS_FOLDER. */
MUST_USE int task_folder_place_toolbox(int local, const char *toolbox, struct error *err);
