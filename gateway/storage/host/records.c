#include "gateway/storage/host/records.h"

#include "base/clock.h"
#include "gateway/scheduler/volumes.h"

#define MAX_NAMED_USERS 8 /* so many fit an error */

/* An index of the view is no key of the store, so a marker is what two writers collide on. */
static char *name_marker(const struct host_volume *volume) {
    return xasprintf("host-volume/%s/%s", volume->node_id, volume->name);
}

void volume_add(struct txn *txn, const struct host_volume *volume) {
    AUTO_FREE char *name = name_marker(volume);
    AUTO_FREE char *registrations = xasprintf(REGISTRATIONS_MARKER, volume->namespace);
    txn_put(txn, &marker_table, &(struct marker){.name = name, .value = volume->id});
    txn_depend(txn, &namespace_table, &(struct namespace){.name = volume->namespace});
    txn_overwrite(txn, &marker_table, &(struct marker){.name = registrations, .value = volume->id});
    struct host_volume added = *volume;
    added.state = HOST_VOLUME_PENDING;
    added.create_time_ns = added.modify_time_ns = clock_now_ns();
    txn_put(txn, &host_volume_table, &added);
}

void volume_remove(struct txn *txn, const struct host_volume *volume) {
    AUTO_FREE char *name = name_marker(volume);
    txn_delete(txn, &marker_table, &(struct marker){.name = name});
    txn_delete(txn, &host_volume_table, volume);
}

static char *forgotten_marker(const struct host_volume *volume) {
    return xasprintf("forgotten-host-volume/%s/%s", volume->node_id, volume->name);
}

void volume_forget(struct txn *txn, const struct host_volume *volume) {
    AUTO_FREE char *name = forgotten_marker(volume);
    txn_put(txn, &marker_table, &(struct marker){.name = name, .value = volume->id});
    volume_remove(txn, volume);
}

const struct marker *volume_forgotten_namesake(struct view *view,
                                               const struct host_volume *volume) {
    AUTO_FREE char *name = forgotten_marker(volume);
    return view_marker(view, name);
}

void volume_put(struct view *view, struct txn *txn, struct host_volume changed) {
    changed.state = volume_due_state(view, &changed);
    changed.modify_time_ns = clock_now_ns();
    txn_put(txn, &host_volume_table, &changed);
}

bool volume_node_is_gone(struct view *view, const struct host_volume *volume) {
    const struct node *node = view_node(view, volume->node_id);
    return !node || node->status != NODE_READY;
}

enum host_volume_state volume_due_state(struct view *view, const struct host_volume *volume) {
    if (volume_node_is_gone(view, volume))
        return HOST_VOLUME_UNAVAILABLE;
    if (host_volume_is_busy(volume))
        return HOST_VOLUME_PENDING;
    return *volume->host_path ? HOST_VOLUME_READY : HOST_VOLUME_UNAVAILABLE;
}

int volume_check_unused(struct view *view, const struct host_volume *volume, struct error *err) {
    CLEANUP(vec_clear) struct vec users = {0};
    CLEANUP(strings_clear) struct strings ids = {0};
    host_volume_users(view, volume, &users);
    if (!users.count)
        return 0;
    VEC_EACH (const struct alloc, alloc, &users)
        if (ids.count < MAX_NAMED_USERS)
            strings_add(&ids, alloc->id);
    if (users.count > ids.count)
        strings_adopt(&ids, xasprintf("and %zu more", users.count - ids.count));
    AUTO_FREE char *list = strings_join(&ids, ", ");
    return error_set(err, ERR_INVALID, "volume %s in use by allocations: %s", volume->id, list);
}
