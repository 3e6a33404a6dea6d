/* The lease behind this server's leased keys. A failed call is retried after the next probe. */
#include "base/log.h"
#include "store/etcd/private.h"

#define TTL_S 5
#define REVOKE_TIMEOUT_MS 1000

static const struct grpc_method grant_method = {"/etcdserverpb.Lease/LeaseGrant",
                                                &etcd__lease_reply__descriptor};
static const struct grpc_method renew_method = {"/etcdserverpb.Lease/LeaseKeepAlive",
                                                &etcd__lease_reply__descriptor};
static const struct grpc_method revoke_method = {"/etcdserverpb.Lease/LeaseRevoke",
                                                 &etcd__lease_reply__descriptor};

static void on_granted(void *ctx, const void *message, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    const Etcd__LeaseReply *reply = message;
    store->lease.grant = NULL;
    if (!reply) {
        etcd_quota_note(store, status);
        error_set(&store->lease.problem, ERR_UNAVAILABLE, "etcd grants no lease: %s",
                  status->message);
        return;
    }
    store->lease.id = reply->id;
    store->lease.problem.code = 0;
    etcd_wake(store);
}

static void on_renewed(void *ctx, void *message) {
    const Etcd__LeaseReply *reply = message;
    if (reply->ttl <= 0)
        etcd_lease_lost(ctx, reply->id);
    grpc_message_free(message);
}

static void on_renewals_ended(void *ctx, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    store->lease.renewals = NULL;
}

static Etcd__Lease request_for(const struct etcd_lease *lease) {
    Etcd__Lease request = ETCD__LEASE__INIT;
    request.id = lease->id;
    return request;
}

void etcd_lease_renew(struct etcd_store *store) {
    static const struct grpc_stream_events events = {on_renewed, .on_end = on_renewals_ended};
    struct etcd_lease *lease = &store->lease;
    struct grpc_connection *connection = store->client.connection;
    if (lease->id) {
        Etcd__Lease request = request_for(lease);
        if (!lease->renewals)
            lease->renewals = grpc_stream_open(connection, &renew_method, 0, &events, store);
        if (!grpc_stream_queued(lease->renewals))
            grpc_stream_send(lease->renewals, &request.base);
    } else if (!lease->grant) {
        Etcd__LeaseGrant request = ETCD__LEASE_GRANT__INIT;
        request.ttl = TTL_S;
        lease->grant =
            grpc_call(connection, &grant_method, &request.base, READ_TIMEOUT_MS, on_granted, store);
    }
}

void etcd_lease_lost(struct etcd_store *store, int64_t id) {
    if (id != store->lease.id)
        return;
    log_warn("this server's lease in etcd has ended; taking a new one");
    store->lease.id = 0;
    if (store->client.usable)
        etcd_lease_renew(store);
}

void etcd_lease_stop(struct etcd_store *store) {
    grpc_call_cancel(TAKE(store->lease.grant));
    grpc_stream_cancel(TAKE(store->lease.renewals));
}

void etcd_lease_revoke(struct etcd_store *store, grpc_done_fn *done) {
    Etcd__Lease request = request_for(&store->lease);
    grpc_call(store->client.connection, &revoke_method, &request.base, REVOKE_TIMEOUT_MS, done,
              store);
}
