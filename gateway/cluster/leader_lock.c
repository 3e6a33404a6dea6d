#include "gateway/cluster/leader_lock.h"

#include "base/text.h"

const struct lock *leader_lock(struct view *view) {
    return view_get(view, "lock/" LEADER_LOCK);
}

bool leader_lock_is_held(const struct server *server) {
    const struct lock *lock = leader_lock(server->view);
    return lock && text_equal(lock->server_id, server->id);
}

bool leader_lock_fence(const struct server *server, struct txn *txn) {
    if (!leader_lock_is_held(server))
        return false;
    txn_depend(txn, &lock_table, leader_lock(server->view));
    return true;
}
