#include "model/alloc.h"

#include "base/text.h"

static const char *const desired_statuses[] = {"run", "stop", NULL};
static const char *const client_statuses[] = {"pending", "running", "complete",
                                              "failed",  "lost",    NULL};
static const char *const healths[] = {"unjudged", "pending", "healthy", "unhealthy", NULL};
static const char *const task_phases[] = {"pending", "running", "dead", NULL};

static const struct field task_event_fields[] = {
    FIELD(task_event, type, "Type", FIELD_STRING),
    FIELD(task_event, message, "DisplayMessage", FIELD_STRING),
    FIELD(task_event, time_ns, "Time", FIELD_INT),
    FIELD(task_event, exit_code, "ExitCode", FIELD_INT),
    FIELD(task_event, oom_killed, "OOMKilled", FIELD_BOOL),
    FIELD(task_event, signal, "Signal", FIELD_INT),
};
const struct record_type task_event_type = RECORD_TYPE(task_event, task_event_fields);

static const struct field task_state_fields[] = {
    FIELD(task_state, name, "Name", FIELD_STRING),
    FIELD(task_state, phase, "State", FIELD_ENUM, .names = task_phases),
    FIELD(task_state, failed, "Failed", FIELD_BOOL),
    FIELD(task_state, restarts, "Restarts", FIELD_INT),
    FIELD(task_state, started_at_ns, "StartedAt", FIELD_TIME),
    FIELD(task_state, finished_at_ns, "FinishedAt", FIELD_TIME),
    FIELD(task_state, last_restart_ns, "LastRestart", FIELD_TIME),
    FIELD(task_state, events, "Events", FIELD_RECORDS, .type = &task_event_type),
};
const struct record_type task_state_type = RECORD_TYPE(task_state, task_state_fields);

static const struct field alloc_fields[] = {
    FIELD(alloc, id, "ID", FIELD_STRING),
    FIELD(alloc, name, "Name", FIELD_STRING),
    FIELD(alloc, namespace, "Namespace", FIELD_STRING),
    FIELD(alloc, node_id, "NodeID", FIELD_STRING),
    FIELD(alloc, node_name, "NodeName", FIELD_STRING),
    FIELD(alloc, job_id, "JobID", FIELD_STRING),
    FIELD(alloc, group, "TaskGroup", FIELD_STRING),
    FIELD(alloc, eval_id, "EvalID", FIELD_STRING),
    FIELD(alloc, previous_id, "PreviousAllocation", FIELD_STRING),
    FIELD(alloc, retries, "Retries", FIELD_INT),
    FIELD(alloc, job_version, "JobVersion", FIELD_INT),
    FIELD(alloc, index, "AllocIndex", FIELD_INT),
    FIELD(alloc, create_time_ns, "CreateTime", FIELD_INT),
    FIELD(alloc, modify_time_ns, "ModifyTime", FIELD_INT),
    FIELD(alloc, desired, "DesiredStatus", FIELD_ENUM, .names = desired_statuses),
    FIELD(alloc, desired_description, "DesiredDescription", FIELD_STRING),
    FIELD(alloc, status, "ClientStatus", FIELD_ENUM, .names = client_statuses),
    FIELD(alloc, status_description, "ClientDescription", FIELD_STRING),
    FIELD(alloc, task_states, "TaskStates", FIELD_RECORD_MAP, .type = &task_state_type),
    FIELD(alloc, ports, "Ports", FIELD_RECORDS, .type = &port_request_type),
    FIELD(alloc, health, "Health", FIELD_ENUM, .names = healths),
    FIELD(alloc, running_since_ns, "RunningSince", FIELD_TIME),
    FIELD(alloc, passing_since_ns, "PassingSince", FIELD_TIME),
    STAMP_FIELDS(alloc),
};
const struct record_type alloc_type = RECORD_TYPE(alloc, alloc_fields);

const char *desired_status_name(enum desired_status status) {
    return desired_statuses[status];
}

const char *client_status_name(enum client_status status) {
    return client_statuses[status];
}

const struct task_state *alloc_task_state(const struct alloc *alloc, const char *task) {
    VEC_EACH (const struct task_state, each, &alloc->task_states)
        if (text_equal(each->name, task))
            return each;
    return NULL;
}

uint16_t alloc_find_port(const struct alloc *alloc, const char *name) {
    int64_t number;
    VEC_EACH (const struct port_request, port, &alloc->ports)
        if (text_equal(port->label, name))
            return (uint16_t)port->value;
    return text_to_int(name, 1, UINT16_MAX, &number) ? (uint16_t)number : 0;
}

bool alloc_owns_port(const struct alloc *alloc, uint16_t number) {
    VEC_EACH (const struct port_request, port, &alloc->ports)
        if (port->value == number)
            return true;
    return false;
}

bool alloc_has_failed_task(const struct alloc *alloc) {
    VEC_EACH (const struct task_state, state, &alloc->task_states)
        if (state->failed)
            return true;
    return false;
}

bool alloc_are_tasks_dead(const struct alloc *alloc) {
    VEC_EACH (const struct task_state, state, &alloc->task_states)
        if (state->phase != TASK_DEAD)
            return false;
    return true;
}

void alloc_derive_status(struct alloc *alloc) {
    static const char *const descriptions[] = {
        [CLIENT_PENDING] = "No tasks have started",
        [CLIENT_RUNNING] = "Tasks are running",
        [CLIENT_COMPLETE] = "All tasks have completed",
        [CLIENT_FAILED] = "Failed tasks",
    };
    enum client_status status = alloc_has_failed_task(alloc) ? CLIENT_FAILED : CLIENT_COMPLETE;
    VEC_EACH (const struct task_state, state, &alloc->task_states) {
        if (state->phase == TASK_RUNNING)
            status = CLIENT_RUNNING;
        else if (state->phase == TASK_PENDING && status != CLIENT_RUNNING)
            status = CLIENT_PENDING;
    }
    alloc->status = status;
    text_replace(&alloc->status_description, descriptions[status]);
}

bool alloc_json_runs(const json_t *alloc, const char *task) {
    return text_equal(json_text_at(alloc, "ClientStatus"), "running") &&
           text_equal(json_text_at(alloc, "DesiredStatus"), "run") &&
           (!*task || json_object_get(json_object_get(alloc, "TaskStates"), task));
}
