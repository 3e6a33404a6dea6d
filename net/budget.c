#include "net/budget.h"

#include <utlist.h>

#include "base/log.h"
#include "base/process_limits.h"
#include "base/text.h"

/* What an account may hold whatever its share. */
#define GUARANTEED_DESCRIPTORS 12 /* four WebSockets */
#define GUARANTEED_BYTES ((int64_t)MIB)
/* Rounding spares a busy connection most updates of the quota. */
#define CHARGED_IN_BYTES (16 * KIB)

/* The open-file limit can change while the process runs. */
static void follow_descriptor_limit(struct budget *budget) {
    budget->descriptors.capacity =
        MAX((int64_t)((double)descriptors_limit() * budget->descriptor_fraction), 1);
}

static bool is_exceeded(const struct quota *quota) {
    return quota->capacity && quota->used > quota->capacity;
}

static bool has_too_many_connections(const struct budget *budget) {
    return is_exceeded(&budget->descriptors) ||
           (budget->max_connections && budget->connections > budget->max_connections);
}

/* How many connections fit, if they take as many descriptors each as the present ones do. */
static int64_t connection_limit(const struct budget *budget) {
    int64_t fitting = budget->descriptors.capacity * budget->connections / budget->descriptors.used;
    return budget->max_connections ? MIN(budget->max_connections, fitting) : fitting;
}

static struct usage *oldest_of_largest(const struct budget *budget) {
    int64_t most = quota_held(&budget->descriptors, quota_largest(&budget->descriptors));
    struct usage *usage = budget->usages;
    while (!usage->descriptors || quota_held(&budget->descriptors, usage->account) < most)
        usage = usage->next;
    return usage;
}

static struct usage *fullest_of_largest(const struct budget *budget) {
    const char *account = quota_largest(&budget->memory);
    struct usage *fullest = budget->usages;
    for (struct usage *each = budget->usages; each; each = each->next)
        if (text_equal(each->account, account) &&
            (!text_equal(fullest->account, account) || each->bytes > fullest->bytes))
            fullest = each;
    return fullest;
}

static void evict(struct budget *budget, struct usage *usage, const struct error *why) {
    if (log_is_due(&budget->quiet_until_ms))
        log_warn("%s; closing those of %s", why->message, usage->account);
    usage_release(usage);
    if (usage->on_evicted)
        usage->on_evicted(usage->ctx, why);
    if (usage->disconnect)
        usage->disconnect(usage, why);
}

static void on_enforce(void *ctx) {
    struct budget *budget = ctx;
    struct error why;
    while (has_too_many_connections(budget)) {
        error_set(&why, ERR_FULL, "over %jd connections %s", (intmax_t)connection_limit(budget),
                  budget->members);
        evict(budget, oldest_of_largest(budget), &why);
    }
    while (is_exceeded(&budget->memory)) {
        error_set(&why, ERR_FULL, "the server is out of the %jd MiB of %s",
                  (intmax_t)(budget->memory.capacity / (int64_t)MIB), budget->memory.resource);
        evict(budget, fullest_of_largest(budget), &why);
    }
}

static void charge(struct usage *usage, int64_t descriptors, int64_t bytes) {
    struct budget *budget = usage->budget;
    if (descriptors)
        quota_charge(&budget->descriptors, usage->account, descriptors);
    quota_charge(&budget->memory, usage->account, bytes);
    if (has_too_many_connections(budget) || is_exceeded(&budget->memory))
        defer(&budget->enforce, on_enforce, budget);
}

void budget_deinit(struct budget *budget) {
    while (budget->usages)
        usage_release(budget->usages);
    defer_cancel(&budget->enforce);
}

int budget_check(struct budget *budget, const char *account, const struct usage *usage,
                 size_t bytes, struct error *err) {
    follow_descriptor_limit(budget);
    bool is_counted = usage->budget == budget && text_equal(usage->account, account);
    if (!is_counted && quota_held(&budget->descriptors, account) >= GUARANTEED_DESCRIPTORS &&
        quota_check(&budget->descriptors, account, usage->descriptors, err) < 0)
        return -1;
    if (quota_held(&budget->memory, account) + (int64_t)bytes <= GUARANTEED_BYTES)
        return 0;
    return quota_check(&budget->memory, account, (int64_t)bytes, err);
}

void usage_release(struct usage *usage) {
    if (!usage || !usage->budget)
        return;
    usage->budget->connections -= usage->descriptors > 0;
    charge(usage, -usage->descriptors, -usage->bytes);
    DL_DELETE(usage->budget->usages, usage);
    usage->budget = usage->promoted_budget = NULL;
    free(TAKE(usage->account));
    free(TAKE(usage->promoted_account));
}

void usage_assign(struct usage *usage, struct budget *budget, const char *account) {
    if (!usage || !usage->disconnect)
        return;
    char *copy = xstrdup(account); /* `account` may be the usage's own */
    usage_release(usage);
    usage->budget = budget;
    usage->account = copy;
    DL_APPEND(budget->usages, usage);
    follow_descriptor_limit(budget);
    budget->connections += usage->descriptors > 0;
    charge(usage, usage->descriptors, usage->bytes);
}

void usage_add_descriptors(struct usage *usage, int64_t count) {
    if (!usage)
        return;
    usage->descriptors += count;
    if (usage->budget)
        charge(usage, count, 0);
}

void usage_hold(struct usage *usage, enum holder holder, size_t bytes) {
    if (!usage)
        return;
    bytes -= bytes % CHARGED_IN_BYTES;
    int64_t growth = (int64_t)bytes - (int64_t)usage->held[holder];
    usage->held[holder] = bytes;
    usage->bytes += growth;
    if (growth && usage->budget)
        charge(usage, 0, growth);
}

void usage_plan_promotion(struct usage *usage, struct budget *budget, const char *account) {
    if (!usage || !usage->budget)
        return;
    usage->promoted_budget = budget;
    text_replace(&usage->promoted_account, account);
}

void usage_promote(struct usage *usage) {
    if (usage && usage->promoted_budget)
        usage_assign(usage, usage->promoted_budget, usage->promoted_account);
}
