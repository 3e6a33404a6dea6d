#include "node/task/mounts.h"

#include "base/text.h"

int mounts_add(struct vec *mounts, const struct task_mount *mount, struct error *err) {
    VEC_EACH (const struct task_mount, other, mounts) {
        if (!text_equal(other->task_path, mount->task_path))
            continue;
        if (text_equal(other->host_path, mount->host_path) &&
            other->read_only == mount->read_only && other->propagation == mount->propagation)
            return 0;
        return error_set(err, ERR_INVALID, "two mounts that differ are at %s", mount->task_path);
    }
    struct task_mount *copy = NEW(struct task_mount);
    *copy = *mount;
    copy->host_path = xstrdup(mount->host_path);
    copy->task_path = xstrdup(mount->task_path);
    vec_push(mounts, copy);
    return 0;
}

static int by_task_path(const void *a, const void *b) {
    return strcmp((*(struct task_mount *const *)a)->task_path,
                  (*(struct task_mount *const *)b)->task_path);
}

void mounts_sort(struct vec *mounts) {
    if (mounts->count)
        qsort(mounts->items, mounts->count, sizeof(void *), by_task_path);
}

void mounts_clear(struct vec *mounts) {
    VEC_EACH (struct task_mount, mount, mounts) {
        free(mount->host_path);
        free(mount->task_path);
        free(mount);
    }
    vec_clear(mounts);
}
