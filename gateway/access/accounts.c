#include "gateway/access/accounts.h"

#include <time.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/process_limits.h"
#include "base/text.h"

#define STRANGERS_MEMORY_BYTES ((int64_t)(32 * MIB))
#define MAX_STRANGER_CALL_BYTES (8 * MIB)
/* Less than the store queues, so that no caller can fill that. */
#define QUEUED_WRITE_BYTES ((int64_t)(48 * MIB))

/* With this half-life, an account that had the loop to itself would hold CALLERS_TIME_NS. So one
 * token gets half of the loop, and one stranger a tenth. */
#define TIME_HALF_LIFE_MS 70
#define CALLERS_TIME_NS (100 * MILLISECOND_NS)
#define STRANGERS_TIME_NS (20 * MILLISECOND_NS)
#define TURN_RETRY_MS 5

struct accounts *accounts_new(const struct connection_limits *limits) {
    struct accounts *accounts = NEW(struct accounts);
    *accounts = (struct accounts){
        .strangers = {"to the HTTP port have yet to authenticate", limits->unauthenticated, 0.25,
                      .memory = {"memory for callers with no token",
                                 .capacity = STRANGERS_MEMORY_BYTES}},
        .handshakes = {"to the RPC port have yet to authenticate", limits->unauthenticated,
                       .descriptor_fraction = 0.25},
        .callers = {"are open for callers with a token", 0, 0.75,
                    .descriptors = {.resource = "file descriptors"},
                    .memory = {"memory for callers",
                               .capacity = (int64_t)(memory_limit_bytes() / 4)}},
        .stranger_time = {"processor time", STRANGERS_TIME_NS, .half_life_ms = TIME_HALF_LIFE_MS},
        .caller_time = {"processor time", CALLERS_TIME_NS, .half_life_ms = TIME_HALF_LIFE_MS},
        .queued_writes = {"queue of writes", .capacity = QUEUED_WRITE_BYTES},
    };
    return accounts;
}

void accounts_free(struct accounts *accounts) {
    budget_deinit(&accounts->strangers);
    budget_deinit(&accounts->callers);
    budget_deinit(&accounts->handshakes);
    quota_deinit(&accounts->stranger_time);
    quota_deinit(&accounts->caller_time);
    timer_stop(&accounts->next_turns);
    free_later(accounts);
}

struct account account_of_caller(const char *name) {
    struct account account = {0};
    text_copy(account.name, sizeof(account.name), name);
    return account;
}

struct account account_of_stranger(const char *address) {
    AUTO_FREE char *name = address_account(address);
    struct account account = account_of_caller(name);
    account.is_stranger = true;
    return account;
}

int accounts_admit(struct accounts *accounts, const struct account *account, struct usage *usage,
                   size_t bytes, struct error *err) {
    struct budget *budget = account->is_stranger ? &accounts->strangers : &accounts->callers;
    if (account->is_stranger && bytes > MAX_STRANGER_CALL_BYTES)
        return error_set(err, ERR_TOO_LARGE,
                         "without a token, a request may take %zu MiB of memory",
                         MAX_STRANGER_CALL_BYTES / MIB);
    if (!usage)
        return 0;
    usage_hold(usage, HELD_BY_CALL, 0); /* `bytes` replace what the call held */
    if (!account->is_stranger && budget_check(budget, account->name, usage, bytes, err) < 0)
        return -1;
    usage_assign(usage, budget, account->name);
    usage_hold(usage, HELD_BY_CALL, bytes);
    return 0;
}

static struct quota *time_of(struct accounts *accounts, const struct account *account) {
    return account->is_stranger ? &accounts->stranger_time : &accounts->caller_time;
}

static bool may_run(struct accounts *accounts, const struct account *account) {
    /* A budget is enforced once in a turn of the loop, in which many addresses could each add a
     * whole request. */
    const struct quota *memory = &accounts->strangers.memory;
    if (account->is_stranger && memory->used > memory->capacity)
        return false;
    struct quota *time = time_of(accounts, account);
    quota_decay(time);
    return quota_held(time, account->name) <= quota_share(time, account->name);
}

static int64_t thread_time_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * SECOND_NS + used.tv_nsec;
}

/* Turns that the work takes itself are charged once, to their own accounts. */
static void run_and_charge(struct accounts *accounts, const struct turn *turn) {
    struct account account = turn->account;
    int64_t began_ns = thread_time_ns() - accounts->charged_ns;
    turn->work(turn->ctx);
    int64_t used_ns = MAX(thread_time_ns() - accounts->charged_ns - began_ns, 0);
    accounts->charged_ns += used_ns;
    quota_charge(time_of(accounts, &account), account.name, used_ns);
}

/* Each turn is looked at once: one that must still wait goes to the back, so the order stays. */
static void run_waiting(void *ctx) {
    struct accounts *accounts = ctx;
    struct turn *turn;
    size_t count;
    DL_COUNT(accounts->waiting, turn, count);
    while (count-- && (turn = accounts->waiting)) {
        struct account account = turn->account;
        turn_take(turn, accounts, &account, turn->work, turn->ctx);
    }
}

void turn_take(struct turn *turn, struct accounts *accounts, const struct account *account,
               callback_fn *work, void *ctx) {
    turn_cancel(turn);
    *turn = (struct turn){.account = *account, .work = work, .ctx = ctx};
    if (may_run(accounts, account)) {
        run_and_charge(accounts, turn);
        return;
    }
    turn->accounts = accounts;
    DL_APPEND(accounts->waiting, turn);
    if (!timer_is_running(&accounts->next_turns))
        timer_start(&accounts->next_turns, TURN_RETRY_MS, run_waiting, accounts);
}

void turn_cancel(struct turn *turn) {
    struct accounts *accounts = TAKE(turn->accounts);
    if (accounts)
        DL_DELETE(accounts->waiting, turn);
}

void call_take_turn(struct turn *turn, const struct call *call, callback_fn *work, void *ctx) {
    if (access_is_by_certificate(call->endpoint->access))
        work(ctx);
    else
        turn_take(turn, call->server->accounts, &call->account, work, ctx);
}
