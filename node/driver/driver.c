#include "node/driver/driver.h"

#include "base/text.h"

const struct driver *const drivers[] = {&exec_driver, &raw_exec_driver, NULL};

const struct driver *driver_find(const char *name) {
    for (const struct driver *const *driver = drivers; *driver; driver++)
        if (text_equal((*driver)->name, name))
            return *driver;
    return NULL;
}
