/* Each write is one call to etcd, but for a deletion past the quota. It is sent again only if that
 * cannot apply it twice. */
#include <utlist.h>

#include "base/text.h"
#include "store/etcd/private.h"

#define MAX_WRITES 16384
#define MAX_BYTES (64 * MIB)
/* Few enough that a probe is not held up behind them. */
#define MAX_IN_FLIGHT 64
/* Long enough for an election, or for a move to another member. */
#define QUEUE_MS 4000

struct etcd_write {
    struct etcd_store *store;
    struct store_write *write;
    size_t bytes;
    bool puts, deletes, leased;
    bool is_plain; /* it was sent as plain calls, not as a transaction */
    uint64_t expires_ms;
    struct timer expiry; /* while it is queued */
    uint64_t generation; /* of the connection that it was sent on */
    int64_t lease;
    struct etcd_write *prev, *next;
};

static const struct error full = {ERR_UNAVAILABLE, STORE_FULL_MESSAGE};

/* The messages of a transaction, which point at each other. */
struct request {
    Etcd__Txn txn;
    struct strings keys;
    Etcd__Compare *compares[STORE_MAX_OPS];
    Etcd__Operation *operations[STORE_MAX_OPS];
    struct request_part {
        Etcd__Compare compare;
        Etcd__Operation operation;
        Etcd__Put put;
        Etcd__Delete remove;
    } parts[STORE_MAX_OPS];
};

static void add_op(struct request *request, char *key, const struct store_op *op, int64_t lease) {
    struct request_part *part = &request->parts[request->keys.count];
    *part = (struct request_part){ETCD__COMPARE__INIT, ETCD__OPERATION__INIT, ETCD__PUT__INIT,
                                  ETCD__DELETE__INIT};
    strings_adopt(&request->keys, key);
    part->compare.key = part->put.key = part->remove.key = key;
    if (op->expected_revision != STORE_ANY_REVISION) {
        part->compare.target = ETCD__COMPARE__TARGET__MOD;
        part->compare.expected_case = ETCD__COMPARE__EXPECTED_MOD_REVISION;
        part->compare.mod_revision = op->expected_revision;
        request->compares[request->txn.n_compares++] = &part->compare;
    }
    if (op->kind == STORE_CHECK)
        return;
    request->operations[request->txn.n_success++] = &part->operation;
    if (op->kind == STORE_PUT) {
        part->put.value = op->value;
        part->put.lease = op->leased ? lease : 0;
        part->operation.put = &part->put;
    } else {
        part->operation.remove = &part->remove;
    }
}

static struct grpc_call *send_ops(struct etcd_store *store, const struct vec *ops,
                                  uint64_t timeout_ms, grpc_done_fn *done, void *ctx) {
    AUTO_FREE struct request *request = NEW(struct request);
    etcd__txn__init(&request->txn);
    request->txn.compares = request->compares;
    request->txn.success = request->operations;
    VEC_EACH (const struct store_op, op, ops)
        add_op(request, etcd_key(store, op->key), op, store->lease.id);

    /* A member answers a transaction with no write and no read from its own, stale, copy. */
    Etcd__Range range = ETCD__RANGE__INIT;
    range.key = store->prefix;
    Etcd__Operation read = ETCD__OPERATION__INIT, *failure = &read;
    read.range = &range;
    request->txn.failure = &failure;
    request->txn.n_failure = 1;

    struct grpc_call *call = grpc_call(store->client.connection, &etcd_txn_method,
                                       &request->txn.base, timeout_ms, done, ctx);
    strings_clear(&request->keys);
    return call;
}

struct grpc_call *etcd_put_internal(struct etcd_store *store, const char *key, const char *value,
                                    int64_t expected_revision, grpc_done_fn *done) {
    void *op =
        &(struct store_op){STORE_PUT, (char *)key, expected_revision, .value = (char *)value};
    return send_ops(store, &(struct vec){&op, 1}, WRITE_TIMEOUT_MS, done, store);
}

static void finish(struct etcd_write *write, int64_t revision, const struct error *err) {
    write->store->writes.count--;
    write->store->writes.bytes -= write->bytes;
    etcd_wake(write->store);
    write->write->done(write->write, revision, err);
    free(write);
}

static void dequeue(struct etcd_write *write) {
    DL_DELETE(write->store->writes.queue, write);
    timer_stop(&write->expiry);
}

static void refuse(void *ctx) {
    static const struct error slow = {ERR_UNAVAILABLE, "etcd is too slow to take the write"};
    struct etcd_write *write = ctx;
    const struct etcd_store *store = write->store;
    const struct error *err = &slow;
    if (!store->client.usable && store->client.problem.code)
        err = &store->client.problem;
    else if (store->quota.is_reached)
        err = &full;
    else if (write->leased && store->lease.problem.code)
        err = &store->lease.problem;
    dequeue(write);
    finish(write, 0, err);
}

static void enqueue(struct etcd_write *write) {
    DL_APPEND(write->store->writes.queue, write);
    timer_start(&write->expiry, write->expires_ms - MIN(write->expires_ms, loop_now_ms()), refuse,
                write);
    etcd_wake(write->store);
}

static bool is_read(const struct etcd_write *write) {
    return !write->puts && !write->deletes;
}

static bool is_lone_deletion(const struct etcd_write *write) {
    return write->deletes && write->write->ops.count == 1;
}

/* The message is checked too: etcd uses the same code for refusals and for unknown outcomes. */
static void describe(const struct etcd_write *write, const struct grpc_status *status,
                     struct error *err) {
    if (text_ends_with(status->message, "too many requests"))
        error_set(err, ERR_FULL, "%s", status->message);
    else if (status->code == GRPC_INVALID_ARGUMENT || status->code == GRPC_PERMISSION_DENIED ||
             status->code == GRPC_UNAUTHENTICATED || is_read(write))
        error_set(err, ERR_UNAVAILABLE, "etcd refused the request: %s", status->message);
    else
        error_set(err, ERR_UNKNOWN_OUTCOME, "etcd may or may not have stored the write: %s",
                  status->message);
}

static void on_failed(struct etcd_write *write, const struct grpc_status *status) {
    struct etcd_store *store = write->store;
    bool member_failed = status->code == GRPC_UNAVAILABLE || status->code == GRPC_DEADLINE_EXCEEDED;
    bool did_nothing =
        status->unsent || is_read(write) || text_equal(status->message, "etcdserver: no leader");
    if (member_failed && write->generation == store->client.generation)
        etcd_client_fail(store, status->message);
    bool may_work_plain =
        is_lone_deletion(write) && !write->is_plain && etcd_quota_note(store, status);
    if ((member_failed && did_nothing) || may_work_plain) {
        enqueue(write);
    } else if (write->leased && status->code == GRPC_NOT_FOUND) {
        etcd_lease_lost(store, write->lease);
        enqueue(write);
    } else if (etcd_quota_note(store, status)) {
        /* The write that crosses the quota gets this answer too, although it is stored. */
        finish(write, 0,
               is_read(write) ? &full : &(struct error){ERR_UNKNOWN_OUTCOME, STORE_FULL_MESSAGE});
    } else {
        struct error err;
        describe(write, status, &err);
        finish(write, 0, &err);
    }
}

/* `header` is NULL for a failure. */
static void conclude(struct etcd_write *write, const Etcd__Header *header, bool succeeded,
                     const struct grpc_status *status) {
    static const struct error conflict = {ERR_CONFLICT, "another write came first"};
    write->store->writes.in_flight--;
    if (!header) {
        on_failed(write, status);
        return;
    }
    if (!succeeded || !write->puts) /* only a put is sure to make an event */
        etcd_feed_reach(write->store, header->revision);
    finish(write, header->revision, succeeded ? NULL : &conflict);
}

static void on_answered(void *ctx, const void *message, const struct grpc_status *status) {
    const Etcd__TxnReply *reply = message;
    conclude(ctx, reply ? reply->header : NULL, reply && reply->succeeded, status);
}

static const struct store_op *first_op(const struct etcd_write *write) {
    return write->write->ops.count ? write->write->ops.items[0] : NULL;
}

static void on_deleted(void *ctx, const void *message, const struct grpc_status *status) {
    const Etcd__DeleteReply *reply = message;
    conclude(ctx, reply ? reply->header : NULL, true, status);
}

/* The key stays as it was checked, because nobody can put it while etcd is at its quota. */
static void send_deletion(struct etcd_write *write) {
    static const struct grpc_method method = {"/etcdserverpb.KV/DeleteRange",
                                              &etcd__delete_reply__descriptor};
    AUTO_FREE char *key = etcd_key(write->store, first_op(write)->key);
    Etcd__Delete request = ETCD__DELETE__INIT;
    request.key = key;
    grpc_call(write->store->client.connection, &method, &request.base, WRITE_TIMEOUT_MS, on_deleted,
              write);
}

static void on_checked(void *ctx, const void *message, const struct grpc_status *status) {
    struct etcd_write *write = ctx;
    const struct etcd_store *store = write->store;
    const Etcd__RangeReply *reply = message;
    const struct store_op *check = first_op(write);
    int64_t expected = check ? check->expected_revision : STORE_ANY_REVISION;
    int64_t actual = reply && reply->n_pairs ? reply->pairs[0]->mod_revision : 0;
    bool holds = expected == STORE_ANY_REVISION || expected == actual;
    if (!reply || !reply->header || !holds || !write->deletes) {
        conclude(write, reply ? reply->header : NULL, holds, status);
    } else if (store->quota.is_reached && store->client.usable &&
               write->generation == store->client.generation) {
        send_deletion(write);
    } else {
        write->store->writes.in_flight--;
        enqueue(write);
    }
}

/* Past its quota, an etcd older than Debian's 3.4.23 may refuse even a transaction that only reads
 * or deletes, but takes a plain read and a plain deletion. A refresh of the view, and a node that
 * links again, check one key at most. Withdrawing a token or a policy deletes one. */
static void send_check(struct etcd_write *write) {
    const struct store_op *check = first_op(write);
    AUTO_FREE char *key = etcd_key(write->store, check ? check->key : FORMAT_KEY);
    Etcd__Range range = ETCD__RANGE__INIT;
    range.key = key;
    grpc_call(write->store->client.connection, &etcd_range_method, &range.base, READ_TIMEOUT_MS,
              on_checked, write);
}

static void send_write(struct etcd_write *write) {
    struct etcd_store *store = write->store;
    dequeue(write);
    write->generation = store->client.generation;
    write->lease = store->lease.id;
    store->writes.in_flight++;
    write->is_plain = is_read(write) ? write->write->ops.count <= 1
                                     : is_lone_deletion(write) && store->quota.is_reached;
    if (write->is_plain)
        send_check(write);
    else
        send_ops(store, &write->write->ops, is_read(write) ? READ_TIMEOUT_MS : WRITE_TIMEOUT_MS,
                 on_answered, write);
}

void etcd_writes_send(struct etcd_store *store) {
    struct etcd_write *write, *next;
    DL_FOREACH_SAFE (store->writes.queue, write, next) {
        if (store->client.usable ? store->writes.in_flight >= MAX_IN_FLIGHT : !store->closed)
            return;
        if (!store->client.usable || loop_now_ms() >= write->expires_ms ||
            (write->puts && store->quota.is_reached))
            refuse(write);
        else if (!write->leased || store->lease.id)
            send_write(write);
    }
}

int etcd_writes_add(struct etcd_store *store, struct store_write *write, struct error *err) {
    if (!store->client.usable && etcd_client_staleness_ms(store))
        return error_set(err, ERR_UNAVAILABLE, "%s", store->client.problem.message);
    if (store->writes.count >= MAX_WRITES || store->writes.bytes >= MAX_BYTES)
        return error_set(err, ERR_FULL, "too many writes are waiting for etcd");
    struct etcd_write *queued = NEW(struct etcd_write);
    *queued = (struct etcd_write){store, write, .expires_ms = loop_now_ms() + QUEUE_MS};
    VEC_EACH (const struct store_op, op, &write->ops) {
        queued->bytes += store_op_size(op);
        queued->puts |= op->kind == STORE_PUT;
        queued->deletes |= op->kind == STORE_DELETE;
        queued->leased |= op->kind == STORE_PUT && op->leased;
    }
    store->writes.count++;
    store->writes.bytes += queued->bytes;
    enqueue(queued);
    return 0;
}
