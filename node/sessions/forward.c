#include "node/sessions/forward.h"

#include <utlist.h>

#include "base/process_limits.h"
#include "base/text.h"
#include "home/multiplexer.h"
#include "home/socket_source.h"

#define FORWARDING_MEMORY_BYTES (1024 * MIB)

/* What a multiplexed forward was granted at its start. */
struct forward {
    struct forward *prev, *next;
    char *alloc_id;
    struct source_plan *plan;
    bool has_alloc_ended;
};

static struct forward *forwards;
/* Shared by the connections of all multiplexed forwards. */
static struct quota descriptors = {.resource = "the node's file descriptors"};
static struct quota memory = {.resource = "the node's memory for forwarded connections",
                              .capacity = FORWARDING_MEMORY_BYTES};

/* 0 if the plan has no such port. */
static uint16_t port_number(const struct source_plan *plan, const char *name) {
    int64_t number;
    const char *text = string_map_get(&plan->ports, name);
    return text && text_to_int(text, 1, UINT16_MAX, &number) ? (uint16_t)number : 0;
}

static struct source *dial(void *ctx, const char *port, struct error *err) {
    const struct forward *forward = ctx;
    uint16_t number = port_number(forward->plan, port);
    if (forward->has_alloc_ended)
        error_set(err, ERR_INVALID, "allocation %s has ended", forward->alloc_id);
    else if (!number)
        error_set(err, ERR_DENIED, "the session was not started for this port");
    else if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) == 0)
        return socket_source_dial(number, forward->plan->network);
    return NULL;
}

static void forward_free(void *ctx) {
    struct forward *forward = ctx;
    DL_DELETE(forwards, forward);
    free(forward->alloc_id);
    source_plan_freep(&forward->plan);
    free(forward);
}

struct source *forward_open(const struct session_info *info, const struct exec_spec *spec,
                            const struct source_plan *plan) {
    static const struct multiplexer_dialer dialer = {dial, forward_free, &descriptors, &memory};
    if (!spec->ports.count)
        return socket_source_dial(spec->is_trial ? 0 : port_number(plan, spec->target),
                                  plan->network);
    struct forward *forward = NEW(struct forward);
    forward->alloc_id = xstrdup(info->alloc_id);
    forward->plan = record_copy(&source_plan_type, plan);
    DL_APPEND(forwards, forward);
    descriptors.capacity = (int64_t)descriptors_limit();
    return multiplexer_serve(&dialer, session_account(info), forward);
}

void forwards_note_alloc_ended(const char *alloc_id) {
    for (struct forward *each = forwards; each; each = each->next)
        each->has_alloc_ended |= text_equal(each->alloc_id, alloc_id);
}
