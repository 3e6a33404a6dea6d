#include "node/alloc/preparation.h"

#include "base/log.h"
#include "base/text.h"
#include "node/task/driver/driver.h"

static const struct preparation_hooks *const all_hooks[] = {&network_hooks, &volume_hooks,
                                                            &csi_hooks};

void preparation_hook_done(struct preparation *preparation, const struct error *err) {
    preparation->busy = false;
    if (err && preparation->released) {
        log_error("allocation %.8s: %s", preparation->alloc->id, err->message);
    } else if (err) {
        preparation->err = *err;
        preparation->stage = PREPARATION_FAILED;
    }
    preparation->wake(preparation->ctx);
}

void preparation_prepare(struct preparation *preparation) {
    while (!preparation->busy && preparation->stage == PREPARATION_PENDING) {
        if (preparation->prepared == ARRAY_SIZE(all_hooks)) {
            preparation->stage = PREPARATION_READY;
            return;
        }
        const struct preparation_hooks *hooks = all_hooks[preparation->prepared++];
        if ((preparation->busy = hooks->applies(preparation)))
            hooks->prepare(preparation);
    }
}

void preparation_interrupt(struct preparation *preparation) {
    if (!preparation->busy || preparation->released ||
        !all_hooks[preparation->prepared - 1]->abandon)
        return;
    all_hooks[--preparation->prepared]->abandon(preparation);
    preparation->busy = false;
}

void preparation_release(struct preparation *preparation) {
    preparation_interrupt(preparation);
    while (!preparation->busy && preparation->stage != PREPARATION_RELEASED) {
        if (preparation->released == ARRAY_SIZE(all_hooks)) {
            preparation->stage = PREPARATION_RELEASED;
            return;
        }
        const struct preparation_hooks *hooks =
            all_hooks[ARRAY_SIZE(all_hooks) - ++preparation->released];
        if ((preparation->busy = hooks->release && hooks->applies(preparation)))
            hooks->release(preparation);
    }
}

void preparation_deinit(struct preparation *preparation) {
    free(preparation->network);
}

/* A group's private network namespace, which its first task's driver makes. */

static bool has_private_network(const struct preparation *preparation) {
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

static void create_network_hook(struct preparation *preparation) {
    struct error err;
    const struct driver *driver = network_driver(preparation->group, &err);
    if (driver)
        driver->create_network(driver, preparation->state_dir, on_network, preparation);
    else
        preparation_hook_done(preparation, &err);
}

static void destroy_network_hook(struct preparation *preparation) {
    struct error never_made;
    const struct driver *driver = network_driver(preparation->group, &never_made);
    if (driver)
        driver->destroy_network(driver, preparation->state_dir, on_network, preparation);
    else
        preparation_hook_done(preparation, NULL);
}

const struct preparation_hooks network_hooks = {has_private_network, create_network_hook,
                                                .release = destroy_network_hook};
