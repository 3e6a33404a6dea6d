#include "node/sessions/forward.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

#include "base/process_limits.h"
#include "base/text.h"
#include "home/multiplexer.h"
#include "home/socket_source.h"

#define FORWARDING_MEMORY_BYTES (1024 * MIB)

/* What a multiplexed forward or a listen was granted at its start. */
struct forward {
    struct forward *prev, *next;
    char *alloc_id, *task;
    struct source *listen; /* NULL for a forward */
    struct source_plan *plan;
    bool has_alloc_ended;
};

static struct forward *forwards;
/* Shared by the connections of all of them. */
static struct quota descriptors = {.resource = "the node's file descriptors"};
static struct quota memory = {.resource = "the node's memory for forwarded connections",
                              .capacity = FORWARDING_MEMORY_BYTES};

/* 0 if the plan has no such port. */
static uint16_t port_number(const struct source_plan *plan, const char *name) {
    int64_t number;
    const char *text = string_map_get(&plan->ports, name);
    return text && text_to_int(text, 1, UINT16_MAX, &number) ? (uint16_t)number : 0;
}

static struct source *dial_port(const struct source_plan *plan, const char *name) {
    const char *ip = string_map_get(&plan->addresses, name);
    return ip ? socket_source_dial_address(ip, port_number(plan, name))
              : socket_source_dial(port_number(plan, name), plan->network);
}

static struct source *dial(void *ctx, const char *port, struct error *err) {
    const struct forward *forward = ctx;
    if (forward->has_alloc_ended)
        error_set(err, ERR_INVALID, "allocation %s has ended", forward->alloc_id);
    else if (!port_number(forward->plan, port))
        error_set(err, ERR_DENIED, "the session was not started for this port");
    else if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) == 0)
        return dial_port(forward->plan, port);
    return NULL;
}

static void forward_free(void *ctx) {
    struct forward *forward = ctx;
    DL_DELETE(forwards, forward);
    free(forward->alloc_id);
    free(forward->task);
    source_plan_freep(&forward->plan);
    free(forward);
}

static const struct multiplexer_server server = {dial, forward_free, &descriptors, &memory};

static struct forward *forward_new(const struct session_info *info,
                                   const struct source_plan *plan) {
    struct forward *forward = NEW(struct forward);
    forward->alloc_id = xstrdup(info->alloc_id);
    forward->task = xstrdup(info->task);
    forward->plan = record_copy(&source_plan_type, plan);
    DL_APPEND(forwards, forward);
    descriptors.capacity = (int64_t)descriptors_limit();
    return forward;
}

struct source *forward_open(const struct session_info *info, const struct exec_spec *spec,
                            const struct source_plan *plan) {
    if (!spec->ports.count)
        return spec->is_trial ? socket_source_dial(0, "") : dial_port(plan, spec->target);
    return multiplexer_serve(&server, session_account(info), forward_new(info, plan));
}

/* Gives up or takes back the right to bind low ports, if the process has it. Without it the kernel
 * judges a port by the settings of its network, as it would for the task. */
static int allow_low_ports(bool is_allowed, struct error *err) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    uint32_t right = CAP_TO_MASK(CAP_NET_BIND_SERVICE);
    if (syscall(SYS_capget, &header, sets) < 0)
        return error_errno(err, "read the home's capabilities");
    sets->effective = (sets->effective & ~right) | (is_allowed ? sets->permitted & right : 0);
    return syscall(SYS_capset, &header, sets) < 0 ? error_errno(err, "take the task's rights") : 0;
}

struct source *forward_listen(const struct session_info *info, const struct exec_spec *spec,
                              const struct source_plan *plan, struct error *err) {
    int port = exec_spec_listen_port(spec, err);
    if (port < 0 || allow_low_ports(plan->is_privileged, err) < 0)
        return NULL;
    struct forward *forward = forward_new(info, plan);
    forward->listen = multiplexer_listen(&server, session_account(info), forward, (uint16_t)port,
                                         plan->network, err);
    struct error ignored;
    /* The home takes the capability back: it needs all of the agent's to open its descriptors. */
    allow_low_ports(true, &ignored);
    if (forward->listen)
        return forward->listen;
    forward_free(forward);
    return NULL;
}

static void end_listen(const struct forward *forward) {
    if (forward->listen)
        multiplexer_fail(forward->listen,
                         &(struct error){ERR_FAILED, "the task is not running any more"});
}

void forwards_note_task_ended(const char *alloc_id, const char *task) {
    for (const struct forward *each = forwards; each; each = each->next)
        if (text_equal(each->alloc_id, alloc_id) && text_equal(each->task, task))
            end_listen(each);
}

void forwards_note_alloc_ended(const char *alloc_id) {
    for (struct forward *each = forwards; each; each = each->next) {
        if (!text_equal(each->alloc_id, alloc_id))
            continue;
        each->has_alloc_ended = true;
        end_listen(each);
    }
}
