/* A group's private network namespace, which its first task's driver makes. */
#include "base/text.h"
#include "node/alloc/preparation.h"
#include "node/task/driver/driver.h"

static bool is_private(const struct preparation *preparation) {
    const struct group *group = preparation->group;
    VEC_EACH (const struct network, network, &group->networks)
        if (text_equal(network->mode, "none"))
            return group->tasks.count > 0;
    return false;
}

/* Every task's driver must have networks: one that has not would run its task on the host's. */
static const struct driver *network_driver(const struct group *group, struct error *err) {
    const struct driver *first = NULL;
    VEC_EACH (const struct task, task, &group->tasks) {
        const struct driver *driver = driver_find(task->driver);
        if (!driver || !driver->create_network) {
            error_set(err, ERR_UNSUPPORTED,
                      "driver \"%s\" of task \"%s\" does not support network mode \"none\"",
                      task->driver, task->name);
            return NULL;
        }
        first = first ? first : driver;
    }
    return first;
}

static void on_network(void *ctx, const char *network, const struct error *err) {
    struct preparation *preparation = ctx;
    free(preparation->network);
    preparation->network = network ? xstrdup(network) : NULL;
    preparation_hook_done(preparation, err);
}

static void create(struct preparation *preparation) {
    struct error err;
    const struct driver *driver = network_driver(preparation->group, &err);
    if (driver)
        driver->create_network(driver, preparation->state_dir, on_network, preparation);
    else
        preparation_hook_done(preparation, &err);
}

static void destroy(struct preparation *preparation) {
    struct error never_made;
    const struct driver *driver = network_driver(preparation->group, &never_made);
    if (driver)
        driver->destroy_network(driver, preparation->state_dir, on_network, preparation);
    else
        preparation_hook_done(preparation, NULL);
}

const struct preparation_hooks network_hooks = {is_private, create, .release = destroy};
