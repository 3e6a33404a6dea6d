#include "node/task/driver/driver.h"

#include "base/text.h"

const struct driver *const drivers[] = {&exec_driver, &raw_exec_driver, NULL};

static struct vec added;

void list_agent_paths(const struct node_config *config, struct strings *paths) {
    VEC_EACH (char, file, config->exec.settings_files)
        strings_add(paths, file);
    if (config->tls)
        strings_adopt(paths, realpath(config->tls->key_file, NULL) ?: xstrdup(""));
    strings_add(paths, config->data_dir);
}

void driver_add(const struct driver *driver) {
    vec_push(&added, (void *)driver);
}

void driver_remove(const struct driver *driver) {
    vec_remove(&added, driver);
}

const struct driver *driver_find(const char *name) {
    VEC_EACH (const struct driver, driver, &added)
        if (text_equal(driver->name, name))
            return driver;
    for (const struct driver *const *driver = drivers; *driver; driver++)
        if (text_equal((*driver)->name, name))
            return *driver;
    return NULL;
}
